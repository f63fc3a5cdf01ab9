//! How a caller steers and watches a run. Nothing here changes a result, apart from how a device rounds.

use crate::device::Device;
use crate::learners::{Compute, Placement};
use crate::outcome::{Comparison, Run};
use fedclock_aggregator::{Destination, Progress};
use fedclock_base::{Result, check};
use std::fmt;
use std::path::{Path, PathBuf};
use tokio_util::sync::CancellationToken;

/// The folder, in the working directory, under which results go by default.
pub(crate) const DEFAULT_PARENT: &str = "runs";
/// The most learners, the most threads for each, and the most shards.
const MAX_COUNT: usize = 1024;

/// Where the results go, what computes them, and who hears of the progress.
#[derive(Debug, Default)]
#[must_use]
pub struct Options<'a> {
    pub(crate) out: Option<PathBuf>,
    pub(crate) compute: Compute,
    pub(crate) accepts_changes: bool,
    pub(crate) cancel: CancellationToken,
    pub(crate) observer: Observer<'a>,
}

impl<'a> Options<'a> {
    /// A new folder under `runs/`, the GPUs if they work or else all cores, and no progress shown.
    pub fn new() -> Self {
        Self::default()
    }

    /// The folder for the results. A run refuses one that holds a run already, and a comparison goes on in its own.
    pub fn out(mut self, dir: impl Into<PathBuf>) -> Self {
        self.out = Some(dir.into());
        self
    }

    /// How many learners share the cores or the GPUs. The default is one, or one for each GPU.
    pub fn learners(mut self, count: usize) -> Self {
        self.compute.learners = Some(count);
        self
    }

    /// How many threads each learner has. The default is its share of the cores.
    pub fn threads(mut self, count: usize) -> Self {
        self.compute.threads = Some(count);
        self
    }

    /// How many shards the model and the server optimiser's state are divided among. The default is one, which is a
    /// part of the aggregator. More are refused for a rule that needs whole updates.
    pub fn shards(mut self, count: usize) -> Self {
        self.compute.shards = Some(count);
        self
    }

    /// What the learners compute on.
    pub fn device(mut self, device: Device) -> Self {
        self.compute.device = device;
        self
    }

    /// Lets [`resume`](crate::resume()) go on although an input file or the kind of processor has changed. The run will
    /// then not repeat to the byte, and its manifest says so.
    pub fn accept_changes(mut self) -> Self {
        self.accepts_changes = true;
        self
    }

    /// Stops the work when `token` is cancelled. A run writes a checkpoint first, so it can be resumed.
    pub fn cancel_on(mut self, token: CancellationToken) -> Self {
        self.cancel = token;
        self
    }

    /// Calls `observer` with each [`Event`]. The run waits meanwhile, so it should return quickly.
    pub fn on_event(mut self, observer: impl FnMut(Event) + 'a) -> Self {
        self.observer = Observer(Some(Box::new(observer)));
        self
    }

    /// Learners are threads of the calling process, unless the command places them elsewhere.
    #[doc(hidden)]
    pub fn placement(mut self, placement: Placement) -> Self {
        self.compute.placement = placement;
        self
    }

    pub(crate) fn validate(&self) -> Result<()> {
        check::between("learners", self.compute.learners.unwrap_or(1), 1, MAX_COUNT)?;
        check::between("threads", self.compute.threads.unwrap_or(1), 1, MAX_COUNT)?;
        check::between("shards", self.compute.shards.unwrap_or(1), 1, MAX_COUNT)?;
        Ok(())
    }

    /// As [`Self::validate`], for every call other than a resume.
    pub(crate) fn validate_for_new_work(&self) -> Result<()> {
        if self.accepts_changes {
            tracing::warn!("accept_changes has no effect, since this is not a resume");
        }
        self.validate()
    }

    pub(crate) fn destination(&self) -> Destination {
        match &self.out {
            Some(out) => Destination::Exactly(out.clone()),
            None => Destination::Under(DEFAULT_PARENT.into()),
        }
    }
}

/// What happens as the work goes on. A comparison also tells the events of each run that it makes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The learners have loaded the data, and the run's folder exists. A replay has no such event.
    #[non_exhaustive]
    RunStarted {
        dir: &'a Path,
        /// The rounds that a resumed run has behind it, or else 0.
        round: u32,
        /// The most rounds that the run will take.
        rounds: u32,
        clients: u32,
        parameters: u64,
        learners: usize,
        /// The back end and the kind of processor, in words.
        device: &'a str,
    },
    /// A round has closed. In a run, round 0 is the evaluation of the untrained model.
    #[non_exhaustive]
    Round { progress: &'a Progress, rounds: u32 },
    /// A run has ended, for whatever reason. If it failed or diverged, the call goes on to return an error.
    RunEnded(&'a Run),
    /// A comparison has been checked, and its folder exists.
    #[non_exhaustive]
    ComparisonStarted { dir: &'a Path, runs: usize },
    /// A study's tuning is about to make so many `runs`, or to take them further. Its steps count from 1.
    #[non_exhaustive]
    TuningStep { step: usize, runs: usize },
    /// A step of the tuning is done with one of its runs.
    #[non_exhaustive]
    TrialAdvanced {
        /// Which run this was, from 1 to the step's `runs`.
        number: usize,
        runs: usize,
        /// The variant's label, and the setting that was tried.
        trial: &'a str,
        seed: u64,
        /// How it went, in words.
        outcome: &'a str,
    },
    /// A study has chosen each variant's setting, and now makes the `runs` that it reports.
    #[non_exhaustive]
    TuningEnded { runs: usize },
    /// A comparison is done with one of its runs, which it may also have found finished.
    #[non_exhaustive]
    ComparisonAdvanced {
        /// Which run this was, from 1 to `runs`.
        number: usize,
        runs: usize,
        /// The variant's label, such as `sampler.policy=oort`.
        variant: &'a str,
        seed: u64,
        /// How it went, in words.
        outcome: &'a str,
    },
    /// A comparison has written its report. If one of its runs failed, the call goes on to return an error.
    ComparisonEnded(&'a Comparison),
}

type Callback<'a> = Box<dyn FnMut(Event) + 'a>;

/// Whoever listens to the events, if anyone does.
#[derive(Default)]
pub(crate) struct Observer<'a>(Option<Callback<'a>>);

impl fmt::Debug for Observer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}

impl Observer<'_> {
    pub(crate) fn tell(&mut self, event: Event) {
        if let Some(callback) = &mut self.0 {
            callback(event);
        }
    }
}
