//! What a run tells its caller, as it goes and at its end.

use crate::rundir::Status;
use crate::{Evaluation, Tally, Timing, Traffic};
use fedclock_base::{Result, VirtualTime};
use fedclock_protocol::Summary;
use std::path::{Path, PathBuf};

#[non_exhaustive]
pub enum Event<'a> {
    /// The learners have loaded the data and the run directory exists. A resumed run has `round` behind it.
    #[non_exhaustive]
    Started { dir: &'a Path, summary: &'a Summary, learners: usize, round: u32 },
    /// A round has closed. In a run, round 0 is the first evaluation.
    Round(&'a Progress),
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    pub round: u32,
    pub clock: VirtualTime,
    /// The latest evaluation, which may be from an earlier round.
    pub evaluation: Option<Evaluation>,
    /// Over all rounds so far.
    pub tally: Tally,
    /// These two cover this round alone, and the traffic leaves its evaluation out.
    pub timing: Timing,
    pub traffic: Traffic,
}

/// Why a run ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Stop {
    Rounds,
    Clock,
    Target,
    Wall,
    Cancelled,
    Diverged(String),
    Failed(String),
}

impl Stop {
    pub fn reason(&self) -> &str {
        match self {
            Self::Rounds => "ran all its rounds",
            Self::Clock => "reached stop.clock_s",
            Self::Target => "reached stop.top_1",
            Self::Wall => "reached stop.wall_s",
            Self::Cancelled => "was interrupted",
            Self::Diverged(reason) | Self::Failed(reason) => reason,
        }
    }

    /// From the result of the rounds, which is `None` if they were cancelled.
    pub(crate) fn of(rounds: Option<Result<Self>>) -> Self {
        rounds.unwrap_or(Ok(Self::Cancelled)).unwrap_or_else(|error| Self::Failed(error.to_string()))
    }

    /// Makes this a failure if `result` is one. An earlier failure stays, as the likely cause.
    pub(crate) fn fail_if(&mut self, result: Result<()>) {
        if let (Err(error), false) = (result, matches!(self, Self::Failed(_))) {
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

/// How a run that got as far as its directory ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conclusion {
    pub dir: PathBuf,
    pub stop: Stop,
    pub progress: Progress,
    pub best: Option<Evaluation>,
    pub wall_s: f64,
}
