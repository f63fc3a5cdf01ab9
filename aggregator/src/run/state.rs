//! A run in memory: its parts, and how they go into a checkpoint and come back from one.

use super::recorder::Recorder;
use crate::checkpoint::{Checkpoint, Clocks};
use crate::engine::{Engine, Step};
use crate::evaluation::{Evaluator, Scores};
use crate::experiment::Experiment;
use crate::method::Method;
use crate::model::Model;
use crate::pool::{Floats, Pool};
use crate::progress::Progress;
use crate::shard::Duties;
use fedclock_base::{Result, VirtualTime};
use fedclock_protocol::{Broadcast, Packed};
use std::time::Instant;

/// A run that has started.
///
/// Cancelling a run drops the loop over its rounds wherever that waits for other processes. So all that the run knows at
/// such a moment is in these fields, and none of it in the loop's own variables.
pub(super) struct Run<'a> {
    pub(super) experiment: &'a Experiment,
    pub(super) pool: &'a mut Pool,
    pub(super) evaluator: Evaluator,
    pub(super) state: State,
    pub(super) recorder: Recorder,
}

/// What a run begins with.
pub(super) struct Opening {
    pub(super) duties: Duties,
    pub(super) checkpoint: Option<Checkpoint>,
    /// Those of the checkpoint, or else the initial weights.
    pub(super) floats: Box<dyn Floats>,
}

/// What the rounds change.
pub(super) struct State {
    pub(super) phase: Phase,
    pub(super) engine: Engine,
    pub(super) method: Method,
    pub(super) model: Model,
    pub(super) progress: Progress,
    /// The virtual clock at the close of the round before the last.
    pub(super) clock_before_last: VirtualTime,
    pub(super) timing_row: TimingRow,
    /// The scores of the latest evaluation. A checkpoint does not hold them.
    pub(super) latest_scores: Option<Scores>,
}

/// Where a run is within a round, which decides whether it can be checkpointed.
pub(super) enum Phase {
    /// The engine can be asked for its next step.
    Ready,
    /// The engine waits for the learners to compute this step.
    Waiting(Step),
    /// The engine, the model and the tables are being changed, and may disagree. A failure leaves the run in this
    /// phase, so that its last checkpoint stays the one to resume from.
    Changing,
    /// A round has closed, and the model has yet to take its step. The round itself may have shown a symptom.
    Stepping(Option<Symptom>),
    /// The last round left nothing to go on from.
    Diverged(Symptom),
}

/// How a run showed that it has diverged.
#[derive(Clone, Copy)]
pub(super) enum Symptom {
    NoFiniteUpdate,
    ModelNotFinite,
    LossNotFinite,
}

/// Whether `timing.csv` has the last round's row. That row has to wait for the evaluation after the round.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TimingRow {
    Due,
    Written,
}

impl State {
    /// The state before round 1.
    pub(super) fn new(engine: Engine, method: Method, model: Model) -> Self {
        Self {
            // The run is ready once it has its model.
            phase: Phase::Changing,
            engine,
            method,
            model,
            progress: Progress::default(),
            clock_before_last: VirtualTime::ZERO,
            // Round 0 trains nothing, and has no row.
            timing_row: TimingRow::Written,
            latest_scores: None,
        }
    }
}

impl Run<'_> {
    /// Writes a checkpoint, unless the run is in a phase that could not be resumed from.
    pub(super) async fn checkpoint(&mut self) -> Result<()> {
        let began = Instant::now();
        let state = &mut self.state;
        let pending = match &state.phase {
            Phase::Ready => None,
            Phase::Waiting(step) => Some(step.clone()),
            Phase::Changing | Phase::Stepping(_) | Phase::Diverged(_) => return Ok(()),
        };
        let marks = self.recorder.mark_tables()?;
        let checkpoint = Checkpoint {
            config: self.experiment.recorded_config()?,
            settings: Some(self.experiment.decisive_settings()?.to_string()),
            manifest: Some(self.recorder.manifest_json()),
            round: state.progress.round,
            clocks: Clocks { before_last: state.clock_before_last, last: state.progress.clock },
            tally: state.progress.tally,
            timing: (state.timing_row == TimingRow::Due).then_some(state.progress.timing),
            engine: state.engine.save()?,
            pending,
            live_versions: self.pool.live_versions(),
            versions: Vec::new(),
            moments: Packed::default(),
            broadcasts: self.pool.broadcasts(),
            method: state.method.save()?,
            history: self.recorder.history.points.clone(),
            marks,
        };
        let mut writer = self.recorder.begin_checkpoint(&checkpoint)?;
        self.pool.save(|floats| writer.write_floats(floats)).await?;
        self.recorder.finish_checkpoint(&checkpoint, writer)?;
        state.method.note_checkpoint();
        tracing::debug!(round = checkpoint.round, seconds = began.elapsed().as_secs_f64(), "wrote a checkpoint");
        Ok(())
    }

    /// Puts the model where it is kept, which makes the run ready.
    pub(super) async fn load(&mut self, opening: Opening) -> Result<()> {
        let Opening { duties, checkpoint, floats } = opening;
        let versions = checkpoint.as_ref().map_or(vec![0], |checkpoint| checkpoint.live_versions.clone());
        let (broadcasts, phase) = match checkpoint {
            Some(checkpoint) => self.restore(checkpoint),
            None => (self.state.method.broadcast(0)?.into_iter().collect(), Phase::Ready),
        };
        self.pool.load(duties, &versions, floats).await?;
        broadcasts.into_iter().for_each(|broadcast| self.pool.attach(broadcast));
        self.state.phase = phase;
        Ok(())
    }

    /// Restores the progress and the history, and returns the checkpoint's broadcasts and phase. The engine, the method
    /// and the tables were restored earlier, because those steps can fail.
    fn restore(&mut self, checkpoint: Checkpoint) -> (Vec<Broadcast>, Phase) {
        let Checkpoint { round, clocks, tally, timing, mut pending, broadcasts, mut history, .. } = checkpoint;
        // A run is evaluated at its end. If that was out of turn, a longer run would not have had the evaluation.
        history.pop_if(|last| !last.evaluation.round.is_multiple_of(self.experiment.eval.every));
        self.recorder.history.restore(history, self.evaluator.measures.has_top_1());

        let state = &mut self.state;
        if let Some(step) = &mut pending {
            state.engine.upgrade(step);
        }
        state.progress = Progress {
            round,
            clock: clocks.last,
            evaluation: self.recorder.history.evaluations().next_back(),
            tally,
            timing: timing.unwrap_or_default(),
            ..Progress::default()
        };
        state.clock_before_last = clocks.before_last;
        state.timing_row = if timing.is_some() { TimingRow::Due } else { TimingRow::Written };
        (broadcasts, pending.map_or(Phase::Ready, Phase::Waiting))
    }
}
