//! The loop over a run's rounds, and its end.

use super::state::{Phase, Run, State, Symptom, TimingRow};
use crate::engine::{Scheduled, Step};
use crate::evaluation::Scores;
use crate::method::{Combined, Gathered};
use crate::progress::{Conclusion, Event, Stop, Timing};
use crate::slice::{self, Verdict};
use fedclock_base::{Error, Result};
use fedclock_protocol::Packed;
use fedclock_rundir::{Evaluation, Status};
use std::sync::Arc;
use std::time::{Duration, Instant};

impl Run<'_> {
    /// Plays rounds until there is a reason to stop. The wall time for `stop.wall_s` counts from `began`.
    pub(super) async fn play(&mut self, began: Instant, observe: &mut impl FnMut(Event)) -> Result<Stop> {
        let first_round = self.state.progress.round;
        let mut checkpoint_due = Instant::now() + self.experiment.checkpoint.interval(Duration::ZERO);
        loop {
            let end = self.judge_last_round().await?;
            self.write_wall_tables()?;
            self.recorder.write_history_if_due()?;
            observe(Event::Round(&self.state.progress));
            if let Some(end) = end {
                if end.status() == Status::Finished {
                    self.write_final_accuracies().await?;
                }
                return Ok(end);
            }
            // However short the limit on the wall time, each resume gets a round further. Such a stop adds no
            // evaluation, so an interrupted run's files are the start of a whole run's.
            if self.state.progress.round > first_round
                && let Some(interruption) = self.experiment.interrupted(began)
            {
                return Ok(interruption);
            }
            let now = Instant::now();
            if now >= checkpoint_due {
                self.checkpoint().await?;
                checkpoint_due = Instant::now() + self.experiment.checkpoint.interval(now.elapsed());
            }
            // A round with no update waits for nothing, and the learners' heartbeats still need their turn.
            tokio::task::yield_now().await;
            self.play_round().await?;
        }
    }

    /// Evaluates the model if that is due, and tells whether the run ends with the round that has just closed.
    async fn judge_last_round(&mut self) -> Result<Option<Stop>> {
        let round = self.state.progress.round;
        if let Phase::Diverged(symptom) = self.state.phase {
            return Ok(Some(divergence(round, symptom)));
        }
        let end = self.experiment.finished(&self.state.progress);
        if end.is_none() && !round.is_multiple_of(self.experiment.eval.every) {
            return Ok(None);
        }
        let evaluation = match self.state.progress.evaluation {
            Some(from_checkpoint) if from_checkpoint.round == round => from_checkpoint,
            _ => self.evaluate().await?,
        };
        if !evaluation.loss.is_finite() {
            return Ok(Some(divergence(round, Symptom::LossNotFinite)));
        }
        if self.experiment.stop.top_1.is_some_and(|target| evaluation.top_1 >= target) {
            return Ok(Some(Stop::Target));
        }
        Ok(end)
    }

    /// Scores the present model on every test sample.
    async fn score(&mut self) -> Result<Scores> {
        if !self.evaluator.is_personal {
            return self.pool.evaluate(&self.evaluator.measures).await;
        }
        let round = self.state.progress.round;
        let name_the_round = |error| match error {
            Error::Input(cause) => Error::Input(format!("in the evaluation after round {round}: {cause}")),
            other => other,
        };
        self.state.method.evaluate_by_client(self.pool, &self.evaluator).await.map_err(name_the_round)
    }

    async fn evaluate(&mut self) -> Result<Evaluation> {
        let began = Instant::now();
        let scores = self.score().await?;
        let State { method, progress, latest_scores, .. } = &mut self.state;
        let owners = if self.experiment.eval.per_client { self.evaluator.owners() } else { &[] };
        let evaluation = scores.evaluation(progress.round, progress.clock, owners)?;
        let epsilon = method.epsilon(progress.round).map(|epsilon| ("epsilon".to_owned(), epsilon));
        self.recorder.add_evaluation(evaluation, scores.other_metrics().chain(epsilon));
        progress.evaluation = Some(evaluation);
        progress.timing.eval_s = began.elapsed().as_secs_f64();
        *latest_scores = Some(scores);
        Ok(evaluation)
    }

    /// A run finishes with an evaluation. If that came from a checkpoint, its scores are worked out again.
    async fn write_final_accuracies(&mut self) -> Result<()> {
        let scores = match self.state.latest_scores.take() {
            Some(scores) => scores,
            None => self.score().await?,
        };
        self.recorder.write_accuracies(&self.evaluator.accuracies(&scores)?)
    }

    fn write_wall_tables(&mut self) -> Result<()> {
        let state = &mut self.state;
        let timing = (state.timing_row == TimingRow::Due).then_some(&state.progress.timing);
        let written = self.recorder.write_wall_tables(state.progress.round, timing, &self.pool.take_beats());
        state.timing_row = TimingRow::Written;
        if written.is_err() {
            // A table may end in half a row, which no checkpoint must mark.
            state.phase = Phase::Changing;
        }
        written
    }

    /// Plays one round, or the rest of the one that a checkpoint was made in.
    async fn play_round(&mut self) -> Result<()> {
        let mut stopwatch = Stopwatch::start();
        // What was sent since the last round belongs to an evaluation.
        self.pool.take_traffic();
        loop {
            match &self.state.phase {
                Phase::Ready => {
                    self.state.phase = Phase::Changing;
                    let step = self.state.engine.schedule()?;
                    self.state.phase = Phase::Waiting(step);
                }
                Phase::Waiting(Step::Losses(clients)) => {
                    let losses = self.pool.probe(clients).await?;
                    self.state.engine.answer(clients.clone(), losses);
                    self.state.phase = Phase::Ready;
                }
                Phase::Waiting(Step::Train(scheduled)) => {
                    let schedule_s = stopwatch.lap_s();
                    let gathered = self.state.method.gather(self.pool, &scheduled.updates).await?;
                    let timing = Timing { schedule_s, train_s: stopwatch.lap_s(), ..Timing::default() };
                    let Phase::Waiting(Step::Train(scheduled)) =
                        std::mem::replace(&mut self.state.phase, Phase::Changing)
                    else {
                        unreachable!("the learners do not change the phase")
                    };
                    self.state.phase = self.close_round(scheduled, gathered, timing)?;
                    return self.await_step().await;
                }
                Phase::Changing | Phase::Stepping(_) | Phase::Diverged(_) => {
                    unreachable!("a run that has failed or diverged plays no round")
                }
            }
        }
    }

    /// Takes a round's results into the engine, the model and the tables, and returns the phase that follows.
    fn close_round(&mut self, scheduled: Scheduled, mut gathered: Gathered, mut timing: Timing) -> Result<Phase> {
        let state = &mut self.state;
        let mut stopwatch = Stopwatch::start();
        let number = state.progress.round + 1;
        let discount = |staleness| self.experiment.round.discount(staleness);
        let weights = self.pool.weights_at_hand();
        let combined = state.method.combine(number, &scheduled.updates, &mut gathered, weights, discount)?;
        timing.step_s = stopwatch.lap_s();
        let reports = &gathered.measured;
        let round = state.engine.settle(scheduled, reports)?;
        timing.schedule_s += stopwatch.lap_s();

        match combined {
            Some(combined) => self.step(round.number, combined, round.divisor)?,
            None => self.pool.skip_step(&state.method.layout),
        }
        let has_no_finite_update = !reports.is_empty() && reports.iter().all(Option::is_none);
        timing.step_s += stopwatch.lap_s();

        let state = &mut self.state;
        self.recorder.tables.write_round(&round, &state.engine.gauges())?;
        tracing::debug!(round = round.number, clock = %round.clock, updates = reports.len(), loss = round.train_loss, "closed");
        timing.write_s = stopwatch.lap_s();

        state.clock_before_last = state.progress.clock;
        state.progress.round = round.number;
        state.progress.clock = round.clock;
        state.progress.tally.add(round.tally());
        state.progress.timing = timing;
        state.progress.traffic = self.pool.take_traffic();
        state.timing_row = TimingRow::Due;
        Ok(Phase::Stepping(has_no_finite_update.then_some(Symptom::NoFiniteUpdate)))
    }

    /// Makes the version of the model that follows `round`. `usual_divisor` is the round's own total of weights.
    fn step(&mut self, round: u32, combined: Combined, usual_divisor: f64) -> Result<()> {
        let State { engine, method, .. } = &mut self.state;
        let Combined { sum, pushed, divisor, parts, noise } = combined;
        let oldest_launch = engine.oldest_useful_launch();
        let oldest = if oldest_launch > round { round } else { self.pool.version_for(oldest_launch) };
        let step = slice::Step { version: round, oldest, divisor: divisor.unwrap_or(usual_divisor), parts, noise };
        self.pool.step(step, sum, pushed, &method.layout);
        method.broadcast(round)?.into_iter().for_each(|broadcast| self.pool.attach(broadcast));
        Ok(())
    }

    /// Waits until the model has taken the last round's step, if it is still at that.
    async fn await_step(&mut self) -> Result<()> {
        let Phase::Stepping(symptom) = self.state.phase else { return Ok(()) };
        let began = Instant::now();
        let verdict = self.pool.verdict().await;
        let state = &mut self.state;
        state.progress.timing.step_s += began.elapsed().as_secs_f64();
        state.phase = Phase::Changing;
        let symptom = match verdict? {
            Verdict::Sound => symptom,
            Verdict::ModelNotFinite => symptom.or(Some(Symptom::ModelNotFinite)),
            Verdict::RuleNotFinite => return Err(state.method.blame_rule(state.progress.round, "is not finite")),
        };
        state.phase = symptom.map_or(Phase::Ready, Phase::Diverged);
        Ok(())
    }

    /// Writes the last checkpoint and fetches the last model. If either fails, so does the run.
    pub(super) async fn wind_up(&mut self, stop: &mut Stop) -> Option<Arc<Packed<f32>>> {
        stop.fail_if(self.await_step().await);
        stop.fail_if(self.checkpoint().await);
        let weights = self.pool.latest_weights().await;
        weights.map_err(|error| stop.fail_if(Err(error))).ok()
    }

    /// Ends the run, whose model has these `weights`. It writes all that can still be written, even after a failure.
    pub(super) fn conclude(self, stop: Stop, weights: Option<&[f32]>) -> Conclusion {
        // Work in flight gets rows only if the run will not go on, since a resumed run would finish that work.
        let unfinished = stop.status().is_whole().then(|| self.state.engine.in_flight());
        let State { method, progress, model, .. } = &self.state;
        let epsilon = method.epsilon(progress.round);
        self.recorder.conclude(stop, progress.clone(), model, weights, unfinished.as_deref(), epsilon)
    }
}

fn divergence(round: u32, symptom: Symptom) -> Stop {
    let cause = match symptom {
        Symptom::NoFiniteUpdate => "no client's update was finite",
        Symptom::ModelNotFinite => "the global model is no longer finite",
        Symptom::LossNotFinite => "the test loss is not finite",
    };
    let advice = "lower the learning rate, scale the data or set client.clip_norm";
    Stop::Diverged(format!("diverged in round {round}: {cause}; {advice}"))
}

/// Measures steps that follow each other.
struct Stopwatch {
    lap_began: Instant,
}

impl Stopwatch {
    fn start() -> Self {
        Self { lap_began: Instant::now() }
    }

    /// The seconds since the last call, or since the start.
    fn lap_s(&mut self) -> f64 {
        let now = Instant::now();
        let lap = now - self.lap_began;
        self.lap_began = now;
        lap.as_secs_f64()
    }
}
