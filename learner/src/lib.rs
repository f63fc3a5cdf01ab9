//! The learner: a process that holds the data and does the arithmetic of simulated clients.
//!
//! It describes the data and the initial model, trains blocks of a cohort and evaluates. It never sees the virtual
//! clock, and the same job gives the same bits whichever learner or thread runs it.

mod census;
mod cpu;
mod cuda;
mod data_config;
mod load;
mod local;
mod model;
mod python;
mod serve;
#[cfg(test)]
mod testing;
mod work;
mod workload;

pub use census::Census;
pub use cpu::vector_instructions;
pub use cuda::{CudaSurvey, GpuSurvey, cuda_driver_version};
pub use data_config::{DataConfig, find_fashion_mnist};
pub use local::ClientConfig;
pub use model::ModelConfig;
pub use serve::{LearnerOptions, serve};
pub use workload::{Settings, describe, examine, model_interpreter};

use fedclock_base::Result;
use fedclock_protocol::{Job, Report};
use std::ops::Range;

/// A back end for the built-in models. Weights cross this seam as one flat buffer in PyTorch's layouts.
trait Trainer {
    /// The back end and the kind of processor: whatever decides how sums round.
    fn device(&self) -> String;

    /// How many jobs it runs side by side.
    fn width(&self) -> usize;

    /// Keeps `weights` as `version`, and forgets the versions below `oldest`.
    fn store(&mut self, version: u32, oldest: u32, weights: &[f32]) -> Result<()>;

    /// Trains at least one job, each from a stored version.
    fn train(&mut self, jobs: &[Job]) -> Result<Trained>;

    /// The loss of each of these test samples, and how many classes rank ahead of its label, up to 255.
    fn evaluate(&mut self, version: u32, samples: Range<usize>) -> Result<Vec<(f32, u8)>>;

    /// The same for every sample of another table.
    fn score(&mut self, version: u32, samples: &fedclock_data::Samples) -> Result<Vec<(f32, u8)>>;
}

#[derive(Debug, PartialEq)]
struct Trained {
    /// Σ weight × delta, added in the order of [`fedclock_protocol::SumTree`].
    sum: Vec<f32>,
    /// `None` for a job that diverged.
    reports: Vec<Option<Report>>,
}
