//! What a run tells its caller, as it goes and at its end.

use crate::pool::Traffic;
use fedclock_base::{Result, VirtualTime};
use fedclock_protocol::Summary;
use fedclock_rundir::{Evaluation, Guarantee, ManifestWriter, Record, RunDir, Status};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// Something that has just happened in a run.
#[non_exhaustive]
pub enum Event<'a> {
    /// The learners have loaded the data, and the run directory exists. A run sends this once, before any round. A
    /// replay does not send it.
    #[non_exhaustive]
    Started {
        /// The run directory.
        dir: &'a Path,
        /// The sizes of the data and the model, and the device that the learners compute on.
        summary: &'a Summary,
        /// How many learners have joined.
        learners: usize,
        /// How many rounds had closed before. This is 0 unless the run is being resumed.
        round: u32,
    },
    /// A round has closed. A run also sends this for the round that it starts from: a new run's round 0 is the
    /// evaluation of the untrained model.
    Round(&'a Progress),
}

/// Where a run stands after a round.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// How many rounds have closed.
    pub round: u32,
    /// The virtual clock at the close of the last round.
    pub clock: VirtualTime,
    /// The latest evaluation, which may be from an earlier round. A replay has none.
    pub evaluation: Option<Evaluation>,
    /// How the clients' work has ended, over all rounds so far.
    pub tally: Tally,
    /// Where the last round's wall time went.
    pub timing: Timing,
    /// What the last round sent to and from the learners, without its evaluation.
    pub traffic: Traffic,
}

/// How many launches ended in each way. A launch is one piece of work that a client was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    /// The update went into the global model.
    pub aggregated: u64,
    /// The update was aggregated in a later round than that of its launch. These count in `aggregated` too.
    pub stale: u64,
    /// The update would have come too late, so the work was discarded.
    pub pruned: u64,
    /// The client went offline before it had finished.
    pub dropped: u64,
    /// The update was not finite, and was left out.
    pub diverged: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, other: Self) {
        self.aggregated += other.aggregated;
        self.stale += other.stale;
        self.pruned += other.pruned;
        self.dropped += other.dropped;
        self.diverged += other.diverged;
    }
}

/// Where one round's wall time went, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Timing {
    /// Picking the clients, running the virtual clock, and telling the sampler the outcomes.
    pub schedule_s: f64,
    /// Waiting for the learners to compute the updates.
    pub train_s: f64,
    /// The aggregation rule and the server optimiser's step.
    pub step_s: f64,
    /// Writing the round's rows.
    pub write_s: f64,
    /// The evaluation after the round, if it had one.
    pub eval_s: f64,
}

impl Timing {
    /// The whole round without its evaluation.
    pub fn wall_s(&self) -> f64 {
        self.schedule_s + self.train_s + self.step_s + self.write_s
    }
}

/// Why a run ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Stop {
    /// It played all its `rounds`.
    Rounds,
    /// The virtual clock reached `stop.clock_s`.
    Clock,
    /// The accuracy reached `stop.top_1`.
    Target,
    /// The wall time reached `stop.wall_s`. The run can be resumed.
    Wall,
    /// The caller cancelled it, as the command does on Ctrl-C. The run can be resumed.
    Cancelled,
    /// The updates, the model or the test loss stopped being finite. The text says which, and in which round.
    Diverged(String),
    /// An error stopped it, and this is the error's message. The run can be resumed once the cause is mended.
    Failed(String),
}

impl Stop {
    /// The reason in words, as the manifest has it.
    pub fn reason(&self) -> &str {
        match self {
            Self::Rounds => "ran all its rounds",
            Self::Clock => "reached stop.clock_s",
            Self::Target => Record::REACHED_TARGET,
            Self::Wall => "reached stop.wall_s",
            Self::Cancelled => "was interrupted",
            Self::Diverged(reason) | Self::Failed(reason) => reason,
        }
    }

    /// From what the loop over the rounds returned, which is `None` if it was cancelled.
    pub(crate) fn of(rounds: Option<Result<Self>>) -> Self {
        match rounds {
            Some(Ok(stop)) => stop,
            Some(Err(error)) => Self::Failed(error.to_string()),
            None => Self::Cancelled,
        }
    }

    /// Makes this a failure if `result` is one. An earlier failure stays, since it is the likely cause of later ones.
    pub(crate) fn fail_if(&mut self, result: Result<()>) {
        if let Err(error) = result
            && !matches!(self, Self::Failed(_))
        {
            *self = Self::Failed(error.to_string());
        }
    }

    pub(crate) fn status(&self) -> Status {
        match self {
            Self::Rounds | Self::Clock | Self::Target => Status::Finished,
            Self::Wall | Self::Cancelled => Status::Interrupted,
            Self::Diverged(_) => Status::Diverged,
            Self::Failed(_) => Status::Failed,
        }
    }
}

/// How a run ended. Every run that got as far as its first round has one, also if it then failed, so look at `stop`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conclusion {
    /// The run directory, which holds the results.
    pub dir: PathBuf,
    /// Why it ended.
    pub stop: Stop,
    /// Where it stood after its last whole round.
    pub progress: Progress,
    /// The first evaluation with the highest top-1 accuracy, or with the lowest loss if the model has no accuracy.
    pub best: Option<Evaluation>,
    /// The wall time in seconds, with that of any earlier part of a resumed run.
    pub wall_s: f64,
    /// The privacy that it kept, if it added noise.
    pub privacy: Option<Guarantee>,
}

impl Conclusion {
    /// Writes the last manifest of a run or a replay. Nothing may write to its results afterwards.
    pub(crate) fn record(dir: &RunDir, manifest: &mut ManifestWriter, mut stop: Stop, progress: Progress) -> Self {
        manifest.seal(dir, stop.status(), stop.reason());
        stop.fail_if(manifest.write(dir, progress.round, progress.clock));
        let record = manifest.record();
        Self {
            dir: dir.path().to_owned(),
            stop,
            progress,
            best: None,
            wall_s: record.wall_s,
            privacy: record.guarantee(),
        }
    }
}
