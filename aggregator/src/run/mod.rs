//! Plays one experiment from its start, or from a checkpoint, to its end.
//!
//! - `player` takes a run from its start to its end, and back to a checkpoint if a shard is lost.
//! - `start` asks the learners what they have loaded, checks it, and makes or reopens the run directory.
//! - `rounds` is the loop: the engine schedules, the learners compute, and the optimiser steps.
//! - `state` has the parts of a run in memory, and takes them to and from a checkpoint.
//! - `recorder` keeps the run's files up to date.

mod player;
mod recorder;
mod rounds;
mod start;
mod state;

use crate::experiment::Experiment;
use crate::pool::{Learners, Pool};
use crate::progress::{Conclusion, Event};
use crate::resume::Resumable;
use fedclock_base::Result;
use fedclock_profiles::Profiles;
use fedclock_rundir::Destination;
use player::Player;
use start::Origin;
use std::time::Instant;
use tokio_util::sync::CancellationToken;

/// Runs `experiment` until it ends or `cancel` is cancelled, and tells `observe` how it goes.
///
/// An error means that the run did not reach its first round. After that, a failure comes as the `stop` of the
/// [`Conclusion`], and the rounds so far are kept. No learner that the run started outlives the call.
pub async fn run(
    experiment: &Experiment,
    learners: Learners,
    destination: &Destination,
    cancel: &CancellationToken,
    observe: impl FnMut(Event),
) -> Result<Conclusion> {
    destination.check()?;
    drive(experiment, learners, Origin::New(destination), cancel, observe).await
}

/// As [`run`], but it goes on from the checkpoint of `earlier`.
///
/// `experiment` may differ from that run's only in where it ends, and in the paths of inputs that have moved. Any other
/// change is refused.
pub async fn resume(
    experiment: &Experiment,
    learners: Learners,
    earlier: Resumable,
    cancel: &CancellationToken,
    observe: impl FnMut(Event),
) -> Result<Conclusion> {
    earlier.check_settings(experiment)?;
    earlier.check_end(experiment)?;
    drive(experiment, learners, Origin::Stored(Box::new(earlier)), cancel, observe).await
}

/// Starts the learners and the shards, plays the run, and dismisses them however it ends.
async fn drive(
    experiment: &Experiment,
    learners: Learners,
    origin: Origin<'_>,
    cancel: &CancellationToken,
    observe: impl FnMut(Event),
) -> Result<Conclusion> {
    let began = Instant::now();
    experiment.validate()?;
    if learners.has_shards() {
        experiment.validate_for_shards()?;
    }
    let profiles = Profiles::load(&experiment.profiles)?;
    let mut pool = Pool::start(learners, experiment)?;
    let mut player = Player { experiment, pool: &mut pool, cancel, began, observe, is_announced: false };
    let conclusion = player.play(origin, profiles).await;

    // Those that were started elsewhere stay for a run that may be resumed.
    let is_over_for_good = conclusion.as_ref().is_ok_and(|conclusion| conclusion.stop.status().is_whole());
    pool.stop(is_over_for_good).await;
    conclusion
}
