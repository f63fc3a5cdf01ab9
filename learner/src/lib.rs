//! The learner: a process that holds the data and does the arithmetic of simulated clients.
//!
//! It describes the data and the initial model, trains blocks of a cohort and evaluates. It never sees the virtual
//! clock, and the same order gives the same bits whichever learner or thread runs it.
//!
//! [`serve`] makes the calling process a learner. [`describe`] and [`Census`] look at an experiment's model and data
//! without running it. Both take [`Settings`], which is the part of a config that learners need.
#![warn(missing_docs)]

// The modules are grouped in layers. Each imports only from its own group and from earlier ones, never in a circle.

// The config's sections, and the rules of local training.
mod client;
mod data_config;
mod local;
mod model;
mod options;
mod settings;

// What a back end is given, and what it must do.
mod backend;
mod staged;
mod threads;
mod workload;

// The back ends.
mod cpu;
mod cuda;
mod python;

// Choosing a back end, and looking at an experiment without running it.
mod built_in;
mod census;
mod engine;
mod examine;

// Working for an aggregator.
mod meter;
mod serve;
mod shards;
mod work;

#[cfg(test)]
mod testing;

pub use census::Census;
pub use client::ClientConfig;
pub use cuda::{CudaSurvey, GpuSurvey};
pub use data_config::{DataConfig, find_fashion_mnist};
pub use examine::describe;
pub use model::ModelConfig;
pub use options::LearnerOptions;
pub use serve::serve;
pub use settings::Settings;

// These are public only for the crate `fedclock`.
#[doc(hidden)]
pub use {
    cpu::vector_instructions,
    cuda::cuda_driver_version,
    examine::{engine_is_open, examine, model_interpreter, trains_natively},
};
