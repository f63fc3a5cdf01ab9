//! Choosing what learners compute on.
//!
//! Every command first gets a [`Finding`] and then lets it [`decide`](Finding::decide), which is the one place that
//! falls back to the CPU.

use crate::log::note;
use fedclock_aggregator::Experiment;
use fedclock_base::{Error, Result};
use fedclock_learner::{CudaSurvey, cuda_driver_version, engine_is_open, model_interpreter, trains_natively};
use fedclock_python::PythonConfig;
use serde::{Deserialize, Serialize};
use std::fmt;

const USING_THE_CPU: &str = "Using the CPU, because";
const NOT_USING: &str = "Not using";

/// What learners compute on. A GPU rounds differently from a CPU, so a run repeats to the byte only on the same kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The GPUs if they work, or else the CPU.
    #[default]
    Auto,
    /// The CPU, without a look at any GPU.
    Cpu,
    /// NVIDIA's GPUs. It is an error if none works.
    Cuda,
}

/// The value of `--device`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
        })
    }
}

/// What the GPUs of a machine are good for. A `cause` is a whole clause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Finding {
    /// The user asked for the CPU, so nothing was tried.
    NotWanted,
    /// Nothing suggests that the machine has a GPU.
    Absent { cause: String },
    /// It seems to have one, but none can be used.
    Unusable { cause: String },
    /// The working GPUs of one kind, at least one, and for each other one its name and why it is left out.
    Usable { gpus: Vec<usize>, left_out: Vec<String> },
}

impl Finding {
    /// For the model of a run's learner settings.
    pub(crate) fn for_settings(device: Device, settings: &str) -> Result<Self> {
        Self::without_trying(device).map_or_else(|| Trials::default().for_settings(settings), Ok)
    }

    fn usable_gpus(&self) -> &[usize] {
        if let Self::Usable { gpus, .. } = self { gpus } else { &[] }
    }

    /// For built-in models, on all visible GPUs or only on number `only`.
    fn for_built_in(device: Device, only: Option<usize>) -> Self {
        match Self::without_trying(device) {
            // Whoever names a GPU expects one.
            Some(Self::Absent { cause }) if only.is_some() => Self::Unusable { cause },
            Some(finding) => finding,
            None => Self::of_survey(&CudaSurvey::take(only), only.unwrap_or(0)),
        }
    }

    /// Trying GPUs starts Python, so `auto` does it only where there is a sign of one.
    fn without_trying(device: Device) -> Option<Self> {
        match device {
            Device::Cpu => Some(Self::NotWanted),
            Device::Auto if !CudaSurvey::gpu_is_expected() => {
                cuda_driver_version().err().map(|cause| Self::Absent { cause: cause.to_string() })
            }
            Device::Auto | Device::Cuda => None,
        }
    }

    pub(crate) fn of_survey(survey: &CudaSurvey, first: usize) -> Self {
        let names = survey.gpus.clone().map(|gpus| gpus.into_iter().map(|gpu| Ok(gpu?.name)).collect());
        Self::of_trials(names, first)
    }

    /// `trials` has the name of each GPU that works, or else the reason. They are numbered from `first`.
    pub(crate) fn of_trials(trials: Result<Vec<Result<String>>>, first: usize) -> Self {
        let trials = match trials {
            Ok(trials) => trials,
            Err(cause) => return Self::Unusable { cause: cause.to_string() },
        };
        let kind = trials.iter().flatten().next();
        let mut gpus = Vec::new();
        let mut reasons = Vec::new();
        for (index, trial) in (first..).zip(&trials) {
            let reason = match trial {
                Ok(name) if Some(name) == kind => {
                    gpus.push(index);
                    continue;
                }
                Ok(_) => format!("it is of another kind than GPU {}, and may round differently", gpus[0]),
                Err(cause) => cause.to_string(),
            };
            reasons.push((format!("GPU {index}"), reason));
        }
        let left_out = by_reason(reasons);
        if gpus.is_empty() {
            return Self::Unusable { cause: format!("no GPU works. {}", left_out.join(". ")) };
        }
        Self::Usable { gpus, left_out }
    }

    /// The GPUs to use, where none means the CPU. It tells the user of every GPU that is not among them.
    pub(crate) fn decide(self, device: Device) -> Result<Vec<usize>> {
        match self {
            Self::Usable { gpus, left_out } => {
                left_out.iter().for_each(|reason| note(format_args!("{NOT_USING} {reason}")));
                return Ok(gpus);
            }
            Self::Absent { cause } | Self::Unusable { cause } if device == Device::Cuda => {
                return Err(Error::Input(format!(
                    "--device cuda: {cause}. `fedclock doctor` shows what this machine has"
                )));
            }
            Self::Unusable { cause } => note(format_args!("{USING_THE_CPU} {cause}")),
            Self::Absent { .. } | Self::NotWanted => {}
        }
        Ok(Vec::new())
    }

    /// The GPUs that both findings allow, for a comparison whose variants have different kinds of model.
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Usable { mut gpus, mut left_out }, Self::Usable { gpus: others, left_out: more }) => {
                gpus.retain(|gpu| others.contains(gpu));
                left_out.extend(more);
                left_out.sort();
                left_out.dedup();
                if gpus.is_empty() {
                    return Self::Unusable { cause: format!("no GPU suits every variant. {}", left_out.join(". ")) };
                }
                Self::Usable { gpus, left_out }
            }
            (Self::Usable { .. }, worse) | (worse, _) => worse,
        }
    }
}

/// What trying the GPUs has shown so far: with the PyTorch of each interpreter, and under `None` with the native engine.
#[derive(Default)]
struct Trials(Vec<(Option<PythonConfig>, Finding)>);

impl Trials {
    /// The finding of the engine that will train under these learner settings.
    fn for_settings(&mut self, settings: &str) -> Result<Finding> {
        let finding = self.of_engine(model_interpreter(settings)?, settings)?;
        if !engine_is_open(settings)? {
            return Ok(finding);
        }
        // Tracing takes time, so it is done only if the GPUs that can be used depend on it.
        let native = self.of_engine(None, settings)?;
        let is_alike = native.usable_gpus() == finding.usable_gpus();
        Ok(if is_alike || trains_natively(settings)? { native } else { finding })
    }

    fn of_engine(&mut self, interpreter: Option<PythonConfig>, settings: &str) -> Result<Finding> {
        if let Some((_, finding)) = self.0.iter().find(|(tried, _)| *tried == interpreter) {
            return Ok(finding.clone());
        }
        let finding = match &interpreter {
            Some(python) => Finding::of_trials(python.try_torch_gpus(), 0),
            None => Finding::of_survey(&CudaSurvey::for_settings(settings)?, 0),
        };
        self.0.push((interpreter, finding.clone()));
        Ok(finding)
    }
}

/// Turns pairs of a name and a reason into lines of the form "name, name: reason", so that each reason is given once.
pub(crate) fn by_reason(pairs: Vec<(String, String)>) -> Vec<String> {
    let mut groups: Vec<(Vec<String>, String)> = Vec::new();
    for (name, reason) in pairs {
        match groups.iter_mut().find(|(_, known)| *known == reason) {
            Some((names, _)) => names.push(name),
            None => groups.push((vec![name], reason)),
        }
    }
    groups.into_iter().map(|(names, reason)| format!("{}: {reason}", names.join(", "))).collect()
}

/// Whether a line of a run's output is one in which [`Finding::decide`] explains an unused GPU.
pub(crate) fn explains_choice(line: &str) -> bool {
    line.starts_with(USING_THE_CPU) || line.starts_with(NOT_USING)
}

/// The GPUs that suit all of these experiments. None means the CPU.
pub(crate) fn choose_for<'a>(
    device: Device,
    experiments: impl IntoIterator<Item = &'a Experiment>,
) -> Result<Vec<usize>> {
    if let Some(finding) = Finding::without_trying(device) {
        return finding.decide(device);
    }
    let mut trials = Trials::default();
    let mut findings = Vec::new();
    for Experiment { learner_settings, .. } in experiments {
        let finding = trials.for_settings(learner_settings)?;
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    findings.into_iter().reduce(Finding::and).unwrap_or(Finding::NotWanted).decide(device)
}

/// As [`choose`], before the model is known: a GPU that was asked for may be one that only PyTorch can use.
pub(crate) fn choose_for_learner(device: Device, only: Option<usize>) -> Result<Vec<usize>> {
    if let (Device::Cpu, Some(index)) = (device, only) {
        note(format_args!("{NOT_USING} GPU {index}: --device cpu overrides --gpu"));
    }
    choose(device, only).or_else(|error| {
        let index = only.unwrap_or(0);
        let torch_sees_it =
            CudaSurvey::gpu_is_expected() && PythonConfig::default().torch_gpus().is_ok_and(|gpus| index < gpus.len());
        if torch_sees_it { Ok(vec![index]) } else { Err(error) }
    })
}

/// The GPUs to use for built-in models, out of all that are visible or only number `only`. None means the CPU.
pub fn choose(device: Device, only: Option<usize>) -> Result<Vec<usize>> {
    Finding::for_built_in(device, only).decide(device)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a GPU of that kind, except that `x` fails.
    fn finding(letters: &str) -> Finding {
        let trial = |letter: char| if letter == 'x' { Err(Error::Run("it failed".into())) } else { Ok(letter.into()) };
        Finding::of_trials(Ok(letters.chars().map(trial).collect()), 0)
    }

    #[test]
    fn every_gpu_is_used_or_has_a_reason() {
        let left_out =
            ["GPU 0, GPU 4: it failed", "GPU 2: it is of another kind than GPU 1, and may round differently"];
        assert_eq!(finding("xabax"), Finding::Usable { gpus: vec![1, 3], left_out: left_out.map(String::from).into() });
        assert_eq!(finding("xx"), Finding::Unusable { cause: "no GPU works. GPU 0, GPU 1: it failed".into() });
    }

    #[test]
    fn variants_with_no_gpu_in_common_say_so() {
        let cause = "no GPU suits every variant. GPU 0: it failed. GPU 1: it failed".into();
        assert_eq!(finding("ax").and(finding("xa")), Finding::Unusable { cause });
        assert_eq!(finding("aa").and(finding("xa")), finding("xa"));
        assert_eq!(finding("aa").and(finding("xx")), finding("xx"));
        assert_eq!(finding("xx").and(finding("aa")), finding("xx"));
    }
}
