//! Plays one experiment from its start, or from a checkpoint, to its end.
//!
//! - `start` asks the learners what they have loaded, checks it, and makes or reopens the run directory.
//! - `rounds` is the loop: the engine schedules, the learners compute, and the optimiser steps.
//! - `state` has the parts of a run in memory, and takes them to and from a checkpoint.
//! - `recorder` keeps the run's files up to date.

mod recorder;
mod rounds;
mod start;
mod state;

use crate::experiment::Experiment;
use crate::memory;
use crate::pool::{Learners, Pool, Survey};
use crate::progress::{Conclusion, Event, Stop};
use crate::resume::Resumable;
use fedclock_base::{Error, Result};
use fedclock_profiles::Profiles;
use fedclock_protocol::Summary;
use fedclock_rundir::Destination;
use start::{Origin, start};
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
    let conclusion = play(experiment, &mut pool, origin, profiles, cancel, began, observe).await;

    // Those that were started elsewhere stay for a run that may be resumed.
    let is_over_for_good = conclusion.as_ref().is_ok_and(|conclusion| conclusion.stop.status().is_whole());
    pool.stop(is_over_for_good).await;
    conclusion
}

/// Plays the run to its end. Whenever a shard is lost and another takes its place, the run goes back to its last
/// checkpoint, just as if it had been killed and resumed.
async fn play(
    experiment: &Experiment,
    pool: &mut Pool,
    mut origin: Origin<'_>,
    mut profiles: Profiles,
    cancel: &CancellationToken,
    began: Instant,
    mut observe: impl FnMut(Event),
) -> Result<Conclusion> {
    let summary = cancel.run_until_cancelled(pool.gather()).await.ok_or_else(interrupted_early)??;
    memory::check(experiment, &summary, &pool.cast()?)?;
    let mut survey = survey_of(experiment, pool, &summary, cancel).await?;
    let mut attempt_began = began;
    let mut is_announced = false;
    loop {
        let learners = pool.learners();
        let (mut run, opening) = start(experiment, pool, survey, profiles, origin, attempt_began)?;
        let loaded = run.load(opening).await;
        if !std::mem::replace(&mut is_announced, true) {
            let round = run.state.progress.round;
            observe(Event::Started { dir: run.recorder.path(), summary: &summary, learners, round });
        }
        let mut stop = match loaded {
            Ok(()) => Stop::of(cancel.run_until_cancelled(run.play(began, &mut observe)).await),
            Err(error) => Stop::Failed(error.to_string()),
        };
        let weights = run.wind_up(&mut stop).await;
        if !run.pool.has_lost_a_slice() || cancel.is_cancelled() {
            return Ok(run.conclude(stop, weights.as_deref().map(|weights| &weights[..])));
        }

        let replacing = async {
            run.pool.gather().await?;
            survey_of(experiment, run.pool, &summary, cancel).await
        };
        survey = match cancel.run_until_cancelled(replacing).await {
            Some(Ok(survey)) => survey,
            Some(Err(error)) if !cancel.is_cancelled() => {
                return Ok(run.conclude(Stop::Failed(error.to_string()), None));
            }
            _ => return Ok(run.conclude(Stop::Cancelled, None)),
        };
        let stored = Resumable::of_locked(run.recorder.abandon(&run.state.progress)?)?;
        let round = stored.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.round);
        tracing::warn!("the run has all its shards again, and goes back to round {round}");
        origin = Origin::Stored(Box::new(stored));
        profiles = Profiles::load(&experiment.profiles)?;
        attempt_began = Instant::now();
    }
}

async fn survey_of(
    experiment: &Experiment,
    pool: &mut Pool,
    summary: &Summary,
    cancel: &CancellationToken,
) -> Result<Survey> {
    let mut questions = experiment.questions();
    questions.test_set = true;
    cancel.run_until_cancelled(pool.survey(summary.clone(), questions)).await.ok_or_else(interrupted_early)?
}

fn interrupted_early() -> Error {
    Error::Run("interrupted before the run began".into())
}
