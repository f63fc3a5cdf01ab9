//! Takes a run from its start to its end.
//!
//! The loss of a shard ends the run like any other failure. If another shard takes its place, the run is then resumed
//! from its last checkpoint, in this process and with the same learners.

use super::start::{Origin, start};
use crate::experiment::Experiment;
use crate::memory;
use crate::pool::Pool;
use crate::progress::{Conclusion, Event, Stop};
use crate::resume::Resumable;
use fedclock_base::{Error, Result};
use fedclock_profiles::Profiles;
use fedclock_protocol::Summary;
use std::path::Path;
use std::time::Instant;
use tokio_util::sync::CancellationToken;

pub(super) struct Player<'a, Observer> {
    pub(super) experiment: &'a Experiment,
    pub(super) pool: &'a mut Pool,
    pub(super) cancel: &'a CancellationToken,
    /// The wall time for `stop.wall_s` counts from here.
    pub(super) began: Instant,
    pub(super) observe: Observer,
    /// Whether the observer has heard that the run has started.
    pub(super) is_announced: bool,
}

impl<Observer: FnMut(Event)> Player<'_, Observer> {
    pub(super) async fn play(&mut self, origin: Origin<'_>, profiles: Profiles) -> Result<Conclusion> {
        let summary = self.gather().await?;
        memory::check(self.experiment, &summary, &self.pool.cast()?)?;
        let mut conclusion = self.attempt(summary, origin, profiles, self.began).await?;
        while self.pool.has_lost_a_slice() && !self.cancel.is_cancelled() {
            match self.go_back(&conclusion.dir).await {
                Ok(later) => conclusion = later,
                Err(_) if self.cancel.is_cancelled() => return Ok(Conclusion { stop: Stop::Cancelled, ..conclusion }),
                Err(error) => return Ok(Conclusion { stop: Stop::Failed(error.to_string()), ..conclusion }),
            }
        }
        Ok(conclusion)
    }

    async fn gather(&mut self) -> Result<Summary> {
        self.cancel.run_until_cancelled(self.pool.gather()).await.ok_or_else(interrupted_early)?
    }

    /// Waits until the run in `dir` has all its shards again, and plays on from its last checkpoint.
    async fn go_back(&mut self, dir: &Path) -> Result<Conclusion> {
        let began = Instant::now();
        let stored = Resumable::open(dir)?;
        let summary = self.gather().await?;
        let round = stored.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.round);
        tracing::warn!("the run has all its shards again, and goes back to round {round}");
        let profiles = Profiles::load(&self.experiment.profiles)?;
        self.attempt(summary, Origin::Stored(Box::new(stored)), profiles, began).await
    }

    /// Opens the run, plays it until it stops, and completes its files. The manifest's wall time goes on from `began`.
    async fn attempt(
        &mut self,
        summary: Summary,
        origin: Origin<'_>,
        profiles: Profiles,
        began: Instant,
    ) -> Result<Conclusion> {
        let mut questions = self.experiment.questions();
        questions.test_set = true;
        let surveying = self.pool.survey(summary.clone(), questions);
        let survey = self.cancel.run_until_cancelled(surveying).await.ok_or_else(interrupted_early)??;
        let learners = self.pool.learners();
        let (mut run, opening) = start(self.experiment, self.pool, survey, profiles, origin, began)?;
        let loaded = match run.load(opening).await {
            Err(error) if !run.pool.has_lost_a_slice() => return Err(error),
            loaded => loaded,
        };
        if !self.is_announced {
            self.is_announced = true;
            let round = run.state.progress.round;
            (self.observe)(Event::Started { dir: run.recorder.path(), summary: &summary, learners, round });
        }
        if let Err(loss) = loaded {
            return Ok(run.conclude(Stop::Failed(loss.to_string()), None));
        }
        let mut stop = Stop::of(self.cancel.run_until_cancelled(run.play(self.began, &mut self.observe)).await);
        let weights = run.wind_up(&mut stop).await;
        Ok(run.conclude(stop, weights.as_deref().map(|weights| &weights[..])))
    }
}

fn interrupted_early() -> Error {
    Error::Run("interrupted before the run began".into())
}
