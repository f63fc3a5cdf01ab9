use super::{MANIFEST, RunDir};
use crate::{Conclusion, Experiment, Progress, Stop};
use fedclock_base::{Input, Machine, Result};
use fedclock_profiles::{Fleet, Profiles};
use fedclock_protocol::Description;
use serde::Serialize;
use std::time::Instant;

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
    status: Status,
    /// Why it stopped.
    reason: Option<String>,
    rounds: u32,
    clock: f64,
    wall_s: f64,
    #[serde(flatten)]
    machine: Machine,
    pub(crate) device: String,
    pub(crate) learners: usize,
    parameters: usize,
    model_kbit: f64,
    inputs: Vec<Input>,
}

impl Manifest {
    /// The manifest of a run that is starting, and the fleet that it records.
    pub(crate) fn with_fleet(experiment: &Experiment, description: &Description, profiles: Profiles) -> (Self, Fleet) {
        let (inputs, parameters) = ([&description.inputs, profiles.inputs()].concat(), description.weights.len());
        let fleet = profiles.into_fleet(experiment.seed, description.sizes.len(), parameters);
        let manifest = Self {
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
            parameters,
            model_kbit: fleet.model_kbit(),
            inputs,
        };
        (manifest, fleet)
    }

    /// Records how the run ended.
    pub(crate) fn conclude(
        &mut self,
        dir: &RunDir,
        stop: Stop,
        progress: Progress,
        began: Instant,
    ) -> Result<Conclusion> {
        (self.status, self.reason) = (stop.status(), Some(stop.reason().to_owned()));
        (self.rounds, self.clock, self.wall_s) =
            (progress.round, progress.clock.seconds(), began.elapsed().as_secs_f64());
        self.write(dir)?;
        Ok(Conclusion { dir: dir.path().to_owned(), stop, progress, best: None, wall_s: self.wall_s })
    }

    pub(crate) fn write(&self, dir: &RunDir) -> Result<()> {
        dir.replace(MANIFEST, serde_json::to_vec_pretty(self))
    }
}
