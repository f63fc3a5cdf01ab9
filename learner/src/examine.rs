//! Loads an experiment's data and model in this process, to say what they are without running the experiment.

use crate::backend::Backend;
use crate::engine::Engine;
use crate::model::EngineConfig;
use crate::python;
use crate::settings::Settings;
use fedclock_base::Result;
use fedclock_protocol::{Description, Findings, Questions};
use fedclock_python::PythonConfig;

/// The clients and the initial model, as a learner would describe them. `settings` is from [`Settings::to_toml`].
pub fn describe(settings: &str) -> Result<Description> {
    let (description, _) = examine(settings, Questions::default())?;
    Ok(description)
}

/// As [`describe`], together with what only loading the model and the data can show, and the answers to the
/// `questions`.
pub fn examine(settings: &str, questions: Questions) -> Result<(Description, Findings)> {
    let settings = Settings::parse(settings)?;
    // Both engines describe a model alike, so it is traced only to count its cost in the way that its run would.
    let is_untraced = settings.needs_pytorch()? && !questions.forward_mflop;
    if !is_untraced && let Engine::Native(workload) = Engine::choose(&settings)? {
        return Ok((workload.describe(), workload.findings(questions)?));
    }
    let mut learner = python::Learner::start(settings, 1, None)?;
    Ok((learner.describe(), learner.findings(questions)?))
}

/// Whether it takes [`trains_natively`] to tell which engine trains. `settings` is from [`Settings::to_toml`].
pub fn engine_is_open(settings: &str) -> Result<bool> {
    let settings = Settings::parse(settings)?;
    Ok(settings.model.engine == EngineConfig::Auto && settings.only_model_needs_pytorch()?)
}

/// Makes the choice of engine that a learner would make, which loads the data and may trace the model.
pub fn trains_natively(settings: &str) -> Result<bool> {
    Ok(matches!(Engine::choose(&Settings::parse(settings)?)?, Engine::Native(_)))
}

/// The interpreter that may train the model, or `None` if fedclock is sure to train it by itself. `settings` is from
/// [`Settings::to_toml`].
pub fn model_interpreter(settings: &str) -> Result<Option<PythonConfig>> {
    let settings = Settings::parse(settings)?;
    let is_traced = settings.model.engine == EngineConfig::Native && settings.only_model_needs_pytorch()?;
    Ok((settings.needs_pytorch()? && !is_traced).then_some(settings.python))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::workload;
    use fedclock_data::Shape;

    #[test]
    fn findings_have_the_batch_limit_and_only_the_answers_that_were_asked_for() {
        let lenet = workload("model.preset = 'lenet'", Shape::image(1, 28, 28), &[3, 1], 1).unwrap();
        let mut questions = Questions::default();
        let findings = lenet.findings(questions).unwrap();
        assert!(findings.mean_labels.is_empty() && findings.forward_mflop.is_none());
        // The image, each convolution with its relu and its pool, and the linear layers. Flattening moves nothing.
        let activations = 784 + (2 * 4704 + 1176) + (2 * 1600 + 400) + 2 * 120 + 2 * 84 + 5;
        assert_eq!(findings.batch_limit, Some((1 << 30) / activations));

        questions.mean_labels = true;
        questions.forward_mflop = true;
        let findings = lenet.findings(questions).unwrap();
        // The labels are 4, 2 and 0, and then 3.
        assert_eq!(findings.mean_labels[..], [2.0, 3.0]);
        let multiply_adds = 6 * 28 * 28 * 25 + 16 * 10 * 10 * 6 * 25 + 400 * 120 + 120 * 84 + 84 * 5;
        assert_eq!(findings.forward_mflop, Some(f64::from(2 * multiply_adds) / 1e6));
    }
}
