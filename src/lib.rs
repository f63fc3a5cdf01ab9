//! A fast, repeatable federated-learning simulator.
//!
//! A [`Config`] describes an experiment. [`run`] trains it, [`resume`] goes on with a run that has stopped, [`replay`]
//! plays its schedule without training, and [`compare`] runs variants of it over the same seeds. They write the same
//! files, and make the same checks, as the `fedclock` command, which is built on them.
//!
//! ```
//! use fedclock::{Config, Options};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let out = folder.path().join("run");
//! let config = Config::from_toml("data.source = 'synthetic'").set("rounds", 3).set("sampler.policy", "oort");
//! let run = fedclock::run(&config, Options::new().out(out))?;
//! println!("{run}");
//! # assert_eq!(run.progress.round, 3);
//! # Ok::<(), fedclock::Error>(())
//! ```
//!
//! To choose the clients yourself, or to plan their work, implement [`Sampler`] and give it to [`Config::policy`]. To
//! combine their updates yourself, implement [`Rule`] and give it to [`Config::rule`].
//!
//! The four functions block until their work has ended, so async code must call them on a thread that may block.
//! Warnings, such as that a setting has no effect, go through the `tracing` crate. If your program has set no
//! subscriber by its first call, fedclock sets one that prints them on standard error.

mod compare;
mod config;
mod device;
mod doctor;
mod launch;
mod learners;
mod log;
mod options;
mod outcome;
mod replay;
mod resume;
mod run;
mod runtime;
mod slurm;
mod stored;
mod text;

pub use compare::{Study, compare};
pub use config::Config;
pub use device::Device;
pub use options::{Event, Options};
pub use outcome::{Comparison, Resumed, Run};
pub use replay::replay;
pub use resume::resume;
pub use run::run;

pub use fedclock_aggregator::{Aggregation, ClientUpdate, Rule};
pub use fedclock_aggregator::{Evaluation, Progress, Stop, Tally, Timing, Traffic, Usage};
pub use fedclock_base::{ClientId, Error, Phases, Result, Rng, VirtualTime};
pub use fedclock_protocol::TensorInfo;
pub use fedclock_rundir::{Guarantee, Noise};
pub use fedclock_sampler::{Assignment, Client, Feedback, Outcome, Plan, Request, Sampler};
/// The traits that a policy needs to draw from its [`Rng`].
pub use rand;
pub use tokio_util::sync::CancellationToken;

/// What the `fedclock` command needs beyond the library. It is no part of the API, and may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::compare::check_comparison;
    pub use crate::config::{census, passport};
    pub use crate::device::choose as choose_gpus;
    pub use crate::doctor::diagnose;
    pub use crate::launch::this_program;
    pub use crate::learners::{LearnerCommand, Placement, ShardCommand};
    pub use crate::log::NOTES;
    pub use crate::resume::run_or_resume;
    pub use crate::runtime::block_on;
    pub use crate::slurm::describe_node;
    pub use crate::text::{aligned, plural, printable, quoted};
}
