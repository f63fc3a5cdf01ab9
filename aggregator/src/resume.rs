//! What a checkpoint holds, and opening a run to go on with it.

use crate::engine::{EngineState, SamplerState, Step};
use crate::pool::Version;
use crate::replay::REPLAY_DEVICE;
use crate::rundir::{CONFIG, Checkpoints, Manifest, Marks, Point, Record, RunDir, Status};
use crate::{Experiment, Tally, Timing};
use fedclock_base::{Error, Result, VirtualTime};
use fedclock_protocol::Packed;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// A run at any moment when it waits for its learners, or between two rounds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) config: String,
    pub(crate) round: u32,
    /// The clock at the close of the last two rounds, the later one last.
    pub(crate) clocks: [VirtualTime; 2],
    pub(crate) tally: Tally,
    /// The last round's timing, until it is written.
    pub(crate) timing: Option<Timing>,
    pub(crate) engine: EngineState,
    /// What the engine waits for in the round after `round`.
    pub(crate) pending: Option<Step>,
    /// The live model versions, the latest last.
    pub(crate) versions: Vec<Version>,
    pub(crate) moments: Packed<[f32; 2]>,
    pub(crate) history: Vec<Point>,
    pub(crate) marks: Marks,
}

/// The sampler's state at the newest checkpoint of another run.
pub(crate) fn sampler_state(run: &Path) -> Result<SamplerState> {
    let checkpoint = Checkpoints::of(run).read::<Checkpoint>(|_| Ok(()))?;
    checkpoint.map(|checkpoint| checkpoint.engine.sampler).ok_or_else(|| Error::Input("it has no checkpoint".into()))
}

/// A run that was begun earlier, locked against other processes.
pub struct Resumable {
    pub(crate) dir: RunDir,
    pub(crate) record: Option<Record>,
    pub(crate) checkpoints: Checkpoints,
    pub(crate) checkpoint: Option<Checkpoint>,
    accepts_changes: bool,
}

impl Resumable {
    pub fn exists(path: &Path) -> bool {
        RunDir::holds_run(path)
    }

    /// Takes the run's lock, and reads its newest usable checkpoint. It changes none of the run's files.
    pub fn open(path: &Path) -> Result<Self> {
        if !Self::exists(path) {
            let problem = match path.join("manifest.json").is_file() {
                true => "this is not a single run; to go on with a comparison, repeat its command",
                false if path.exists() => "this is not a run directory",
                false => "there is no such folder",
            };
            return Err(Error::in_file(path, problem));
        }
        let (dir, mut checkpoints) = (RunDir::lock(path)?, Checkpoints::of(path));
        let record = Record::read(path)?;
        if record.as_ref().is_some_and(|record| record.device == REPLAY_DEVICE) {
            return Err(Error::in_file(path, "this is a replay, which keeps no checkpoints; replay its config.toml"));
        }
        let checkpoint = checkpoints.read(|checkpoint: &Checkpoint| checkpoint.marks.check(path))?;
        Ok(Self { dir, record, checkpoints, checkpoint, accepts_changes: false })
    }

    /// Lets it go on with input files or a device that differ from the run's. The manifest will say so.
    pub fn accept_changes(&mut self) {
        self.accepts_changes = true;
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir.path().join(CONFIG)
    }

    /// The config that its checkpoint was made under.
    pub fn checkpoint_config(&self) -> Option<&str> {
        self.checkpoint.as_ref().map(|checkpoint| checkpoint.config.as_str())
    }

    /// What its learners computed on.
    pub fn device(&self) -> Option<&str> {
        self.record.as_ref().map(|record| record.device.as_str())
    }

    /// The rounds that it took, if it has finished, and an error if it has diverged.
    pub fn finished(&self) -> Result<Option<u32>> {
        match &self.record {
            Some(Record { status: Status::Finished, rounds, .. }) => Ok(Some(*rounds)),
            Some(Record { status: Status::Diverged, reason, .. }) => Err(Error::Run(format!(
                "{}: the run would only fail again, since it {}",
                self.dir.path().display(),
                reason.as_deref().unwrap_or("diverged")
            ))),
            _ => Ok(None),
        }
    }

    /// Refuses an end that the run has passed already, since its config would then no longer repeat it.
    pub(crate) fn check_end(&self, experiment: &Experiment) -> Result<()> {
        let refuse = |problem: &str| Err(Error::in_file(self.dir.path(), problem));
        let opened = self.checkpoint.as_ref().map_or(0, |at| at.round + u32::from(at.pending.is_some()));
        let least = opened.max(self.finished()?.unwrap_or(0));
        if experiment.rounds < least {
            return refuse(&format!("the run has reached round {least}, so it needs at least that many rounds"));
        }
        let Some(Checkpoint { clocks, pending, history, .. }) = &self.checkpoint else { return Ok(()) };
        let mut before = history.iter().map(|point| point.evaluation).filter(|point| point.round < opened);
        if experiment.stop.clock_s.is_some_and(|limit| clocks[usize::from(pending.is_some())].seconds() >= limit) {
            refuse("the run is past this stop.clock_s already")
        } else if experiment.stop.top_1.is_some_and(|target| before.any(|point| point.top_1 >= target)) {
            refuse("the run is past this stop.top_1 already")
        } else {
            Ok(())
        }
    }

    /// Compares what the run has now with what it had, and returns the differences that may pass.
    pub(crate) fn check_changes(&self, manifest: &Manifest) -> Result<Vec<String>> {
        let (Some(then), now) = (&self.record, &manifest.record) else { return Ok(Vec::new()) };
        let refuse = |problem: String| Err(Error::in_file(self.dir.path(), format!("cannot resume: {problem}")));
        // Python code that made the run fail has to be mended for it to go on.
        let code_failed = then.status == Status::Failed && then.reason.as_ref().is_some_and(|why| why.contains(".py"));
        // Files may move, so they are matched by their order. Each change comes with whether it passes unasked.
        let mut changes = Vec::new();
        for is_code in [false, true] {
            let [then, now] = [then, now].map(|record| {
                Vec::from_iter(record.inputs.iter().filter(|input| input.path.ends_with(".py") == is_code))
            });
            let changed =
                now.iter().enumerate().filter(|(at, now)| then.get(*at).is_none_or(|then| then.sha256 != now.sha256));
            let changed = changed.map(|(_, now)| format!("{} has changed", now.path));
            let unread = then.iter().skip(now.len()).map(|then| format!("{} is no longer read", then.path));
            changes.extend(changed.chain(unread).map(|change| (change, is_code && code_failed)));
        }
        if then.device != now.device {
            let change = format!("the run computed on {:?}, and {:?} rounds differently", then.device, now.device);
            changes.push((change, self.checkpoint.is_none() && then.status != Status::Finished));
        }
        changes.extend(manifest.change_of_build(then).map(|change| (change, true)));
        if let Some((change, _)) = changes.iter().find(|(_, passes)| !self.accepts_changes && !passes) {
            refuse(format!(
                "{change}. Undo that, or use `fedclock resume --accept-changes`, and the run will not repeat"
            ))
        } else if then.parameters != now.parameters && self.checkpoint.is_some() {
            refuse(format!("the model had {} parameters, and now has {}", then.parameters, now.parameters))
        } else {
            Ok(changes.into_iter().map(|(change, _)| change).collect())
        }
    }
}
