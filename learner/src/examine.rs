//! Loads an experiment's data and model in this process, to say what they are without running the experiment.

use crate::backend::Backend;
use crate::built_in::load_workload;
use crate::python;
use crate::settings::Settings;
use fedclock_base::Result;
use fedclock_protocol::{Description, Findings};
use fedclock_python::PythonConfig;

/// The clients and the initial model, as a learner would describe them. `settings` is from [`Settings::to_toml`].
pub fn describe(settings: &str) -> Result<Description> {
    let (description, _) = examine(settings)?;
    Ok(description)
}

/// As [`describe`], together with what only loading the model and the data can show.
pub fn examine(settings: &str) -> Result<(Description, Findings)> {
    let settings = Settings::parse(settings)?;
    if let Some(hook) = settings.model.hook()? {
        let learner = python::Learner::start(settings, &hook, 1, None)?;
        return Ok((learner.describe(), learner.findings()));
    }
    let workload = load_workload(settings)?;
    Ok((workload.describe(), workload.findings))
}

/// The interpreter that trains the model, or `None` for a built-in model. `settings` is from [`Settings::to_toml`].
pub fn model_interpreter(settings: &str) -> Result<Option<PythonConfig>> {
    let settings = Settings::parse(settings)?;
    let is_python_model = settings.model.hook()?.is_some();
    Ok(is_python_model.then_some(settings.python))
}
