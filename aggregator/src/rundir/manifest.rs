use super::{MANIFEST, RunDir};
use crate::Experiment;
use fedclock_base::{Input, Machine, Result};
use serde::Serialize;

/// The version of the run directory's formats.
const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Running,
    Finished,
    Interrupted,
    Diverged,
    Failed,
}

/// What ran, on what, and how it ended.
#[derive(Serialize)]
pub(crate) struct Manifest {
    format: u32,
    name: String,
    seed: u64,
    pub(crate) status: Status,
    /// Why it stopped.
    pub(crate) reason: Option<String>,
    pub(crate) rounds: u32,
    pub(crate) clock: f64,
    pub(crate) wall_s: f64,
    #[serde(flatten)]
    machine: Machine,
    pub(crate) device: String,
    pub(crate) learners: usize,
    pub(crate) parameters: usize,
    pub(crate) model_kbit: f64,
    pub(crate) inputs: Vec<Input>,
}

impl Manifest {
    pub(crate) fn new(experiment: &Experiment) -> Self {
        Self {
            format: FORMAT,
            name: experiment.name.clone(),
            seed: experiment.seed,
            status: Status::Running,
            reason: None,
            rounds: 0,
            clock: 0.0,
            wall_s: 0.0,
            machine: Machine::this(),
            device: String::new(),
            learners: 0,
            parameters: 0,
            model_kbit: 0.0,
            inputs: Vec::new(),
        }
    }

    pub(crate) fn write(&self, dir: &RunDir) -> Result<()> {
        dir.replace(MANIFEST, serde_json::to_vec_pretty(self))
    }
}
