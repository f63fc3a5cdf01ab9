//! Chooses what trains the model: fedclock's own kernels, which are the native engine, or PyTorch.
//!
//! The choice follows from the settings, the user's files and the kind of processor alone. So every learner of a run
//! makes the same one, also after a resume. A learner's device names its engine, and the aggregator compares devices.

use crate::built_in::load_workload;
use crate::model::EngineConfig;
use crate::python::{self, Tracing};
use crate::settings::Settings;
use crate::workload::Workload;
use fedclock_base::{Error, Result};

pub(crate) enum Engine {
    Native(Box<Workload>),
    /// `fallback` tells the user why `model.engine = "auto"` came to this.
    PyTorch {
        fallback: Option<String>,
    },
}

impl Engine {
    /// Loads the workload if the native engine is to train it. That traces the user's own model.
    pub(crate) fn choose(settings: &Settings) -> Result<Self> {
        if !settings.needs_pytorch()? {
            return Ok(Self::Native(Box::new(load_workload(settings.clone())?)));
        }
        let Some(hook) = settings.model.hook()?.filter(|_| settings.model.engine != EngineConfig::Pytorch) else {
            return Ok(Self::PyTorch { fallback: None });
        };
        let reason = match python::trace(settings)? {
            Tracing::Done(workload) => return Ok(Self::Native(workload)),
            Tracing::Refused(reason) => reason,
        };
        let problem = format!("the native engine cannot train {hook}: {reason}");
        if settings.model.engine == EngineConfig::Native {
            return Err(Error::Input(format!("{problem}\nTo train it in PyTorch, set model.engine = \"pytorch\"")));
        }
        Ok(Self::PyTorch { fallback: Some(format!("training in PyTorch, because {problem}")) })
    }
}
