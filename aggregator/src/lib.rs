//! The aggregator plays an experiment. It keeps the virtual clock and the global model, hands the accepted updates to
//! learners to compute, and fills the run directory. It learns the clients' sizes and the tensors' names from the
//! learners, and knows nothing of layers.
//!
//! [`run`] starts an [`Experiment`], [`resume`] goes on with a stored one, and [`replay`] plays its schedule without
//! training. Each tells its caller of every round through an [`Event`], and ends in a [`Conclusion`].

mod changes;
mod checkpoint;
mod engine;
mod evaluation;
mod experiment;
mod memory;
mod method;
mod model;
mod optimizer;
mod pool;
mod privacy;
mod progress;
mod replay;
mod resume;
mod rules;
mod run;
mod settings;
mod setup;
mod shard;
mod slice;
mod tables;

pub use engine::RoundConfig;
pub use experiment::{CheckpointConfig, EvalConfig, Experiment, OwnPolicy, StopConfig};
pub use fedclock_rundir::{Destination, Evaluation};
pub use optimizer::ServerConfig;
pub use pool::{Learners, Traffic};
pub use progress::{Conclusion, Event, Progress, Stop, Tally, Timing};
pub use replay::{Usage, replay};
pub use resume::Resumable;
pub use rules::{Aggregation, ClientUpdate, OwnRule, Rule};
pub use run::{resume, run};

// These are public only for the `fedclock` crate.
#[doc(hidden)]
pub use {
    evaluation::unused_in_evaluation,
    fedclock_rundir::folder_name,
    replay::replay_examined,
    settings::{dotted_keys, setting},
    shard::{ShardOptions, serve_shard},
};
