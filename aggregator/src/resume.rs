//! Opening a stored run, and the rules on what may differ when it goes on.
//!
//! A resumed run must give the bytes of one that was never stopped. So its settings may change only where that moves
//! its end, and its inputs and its device only with the user's consent.

use crate::changes::{self, Consent, Difference, Programs};
use crate::checkpoint::Checkpoint;
use crate::experiment::Experiment;
use crate::settings::{self, Consequence, setting};
use crate::setup::SamplerStart;
use fedclock_base::{Error, Input, Result};
use fedclock_rundir::files::{CONFIG, MANIFEST};
use fedclock_rundir::{CheckpointFloats, Checkpoints, ManifestWriter, Record, RunDir, Status};
use std::path::{Path, PathBuf};

/// A stored run that is open for [`resume`](crate::resume()). No other process can write it while this value lives.
pub struct Resumable {
    pub(crate) dir: RunDir,
    /// Its manifest, unless that is lost and no checkpoint has a copy.
    pub(crate) record: Option<Record>,
    pub(crate) checkpoints: Checkpoints,
    /// The checkpoint to go on from. Without one, the run starts again at round 0.
    pub(crate) checkpoint: Option<Checkpoint>,
    /// The floats that follow that checkpoint in its file.
    pub(crate) floats: Option<CheckpointFloats>,
    /// The decisive settings that the run had, where they are known.
    settings: Option<toml::Table>,
    accepts_changes: bool,
}

impl Resumable {
    /// Whether a run has begun in the folder `path`.
    pub fn exists(path: &Path) -> bool {
        RunDir::holds_run(path)
    }

    /// Locks the run in the folder `path`, and reads its newest usable checkpoint. It changes none of the run's files.
    pub fn open(path: &Path) -> Result<Self> {
        if !Self::exists(path) {
            return Err(Error::in_file(path, why_no_run(path)));
        }
        let dir = RunDir::lock(path)?;
        let mut record = Record::read_to_resume(&dir)?;
        if record.as_ref().is_some_and(Record::is_replay) {
            return Err(Error::in_file(path, "this is a replay, which keeps no checkpoints; replay its config.toml"));
        }
        let mut checkpoints = Checkpoints::of(path);
        let newest = checkpoints.read(|checkpoint: &Checkpoint| {
            checkpoint.marks.check(path)?;
            checkpoint.method.states.check(path)
        })?;
        let (checkpoint, floats) = newest.unzip();
        if record.is_none()
            && let Some(Checkpoint { manifest: Some(copy), .. }) = &checkpoint
        {
            tracing::warn!("{} has no manifest, so the copy in its checkpoint is used", path.display());
            record = Some(Record::parse_to_resume(path, copy)?);
        }
        let settings = checkpoint.as_ref().and_then(|checkpoint| checkpoint.settings.as_ref()?.parse().ok());
        Ok(Self { dir, record, checkpoints, checkpoint, floats, settings, accepts_changes: false })
    }

    /// Tells it the experiment that the run was begun as. A caller that can read the stored config should do so, since
    /// that fills in the settings that fedclock has gained since the run began.
    pub fn set_experiment(&mut self, stored: &Experiment) -> Result<()> {
        self.settings = Some(stored.decisive_settings()?);
        Ok(())
    }

    /// Lets it go on with input files or a device that differ from the run's. The manifest will list the differences.
    pub fn accept_changes(&mut self) {
        self.accepts_changes = true;
    }

    /// The path of the run's `config.toml`.
    pub fn config_path(&self) -> PathBuf {
        self.dir.path().join(CONFIG)
    }

    /// The text of the config that its checkpoint was made under, if it has a checkpoint.
    pub fn checkpoint_config(&self) -> Option<&str> {
        self.checkpoint.as_ref().map(|checkpoint| checkpoint.config.as_str())
    }

    /// What its learners computed on, such as `cpu (AVX2)`.
    pub fn device(&self) -> Option<&str> {
        self.record.as_ref().map(|record| record.device.as_str())
    }

    /// How many rounds it took, if it has finished. A run that has diverged gives an error, since it cannot go on.
    pub fn finished(&self) -> Result<Option<u32>> {
        let Some(record) = &self.record else { return Ok(None) };
        match record.status {
            Status::Finished => Ok(Some(record.rounds)),
            Status::Diverged => {
                let reason = record.reason.as_deref().unwrap_or("diverged");
                let run = self.dir.path().display();
                Err(Error::Run(format!("{run}: the run would only fail again, since it {reason}")))
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn sampler_start(&self) -> SamplerStart<'_> {
        if self.checkpoint.is_none() {
            return SamplerStart::FromConfig;
        }
        SamplerStart::FromCheckpoint { inputs: self.record.as_ref().map_or(&[], Record::inputs) }
    }

    pub(crate) fn refusal(&self, problem: impl std::fmt::Display) -> Error {
        Error::in_file(self.dir.path(), format!("cannot resume: {problem}"))
    }

    /// The settings in which `experiment` differs from the run.
    fn changed_settings(&self, experiment: &Experiment) -> Result<Vec<settings::Change>> {
        let Some(then) = &self.settings else { return Ok(Vec::new()) };
        let defaults = Experiment::default().settings()?;
        let mut changes = settings::changes(then, &experiment.decisive_settings()?);
        changes.retain(|change| !change.is_new_default(&defaults));
        Ok(changes)
    }

    /// Refuses `experiment` unless it is the run's own, apart from where it ends and where its files are.
    pub(crate) fn check_settings(&self, experiment: &Experiment) -> Result<()> {
        let advice = "only rounds, [stop], [checkpoint] and the paths of moved files may change";
        // The manifest has the seed even where no checkpoint has the settings.
        if let Some(record) = &self.record
            && record.seed != experiment.seed
        {
            return Err(self.refusal(format!("seed was {}, and is {}; {advice}", record.seed, experiment.seed)));
        }
        for change in self.changed_settings(experiment)? {
            if change.key == "rounds" && experiment.stages()?.privacy.epsilon.is_some() {
                let problem =
                    "the noise was worked out to reach privacy.epsilon after just those rounds; start a new run";
                return Err(self.refusal(format!("{change}, but {problem}")));
            }
            if change.consequence() == Consequence::OtherExperiment {
                return Err(self.refusal(format!("{change}; {advice}")));
            }
        }
        Ok(())
    }

    /// Refuses an end that the run has passed already, since its config would then no longer repeat it.
    pub(crate) fn check_end(&self, experiment: &Experiment) -> Result<()> {
        let refuse = |problem: &str| Err(Error::in_file(self.dir.path(), problem));
        let latest_round = self.checkpoint.as_ref().map_or(0, Checkpoint::latest_round);
        let reached = latest_round.max(self.finished()?.unwrap_or(0));
        if experiment.rounds < reached {
            return refuse(&format!("the run has reached round {reached}, so it needs at least that many rounds"));
        }
        // The run may end with its latest round, but must not have had to end before that.
        let Some(checkpoint) = &self.checkpoint else { return Ok(()) };
        if experiment.stop.clock_s.is_some_and(|limit| checkpoint.start_of_latest_round().seconds() >= limit) {
            return refuse("the run is past this stop.clock_s already");
        }
        let mut earlier = checkpoint.history.iter().filter(|point| point.evaluation.round < latest_round);
        if experiment.stop.top_1.is_some_and(|target| earlier.any(|point| point.evaluation.top_1 >= target)) {
            return refuse("the run is past this stop.top_1 already");
        }
        Ok(())
    }

    /// Compares the inputs, the device and the build that `manifest` is about to record with those that the run had.
    /// Returns the differences in words, unless one of them forbids going on.
    pub(crate) fn check_changes(
        &self,
        experiment: &Experiment,
        manifest: &ManifestWriter,
        programs: Programs,
    ) -> Result<Vec<String>> {
        let now = manifest.record();
        let unrecorded_folder = self.unrecorded_folder(experiment, &now.inputs)?;
        let mut differences = match &self.record {
            Some(then) => self.differences_from(then, manifest, programs, unrecorded_folder),
            None if self.dir.has_results() => {
                let text = "manifest.json is gone, so nothing tells whether the inputs are those of the run";
                vec![Difference::new(text, Consent::Needed)]
            }
            // It was killed before it had written anything that depends on its inputs.
            None => Vec::new(),
        };
        for change in self.changed_settings(experiment)? {
            let lacks_digest = unrecorded_folder.is_some() && change.key == "data.path";
            if change.consequence() == Consequence::Unverifiable || lacks_digest {
                let text = format!("{change}, and the files there were not compared");
                differences.push(Difference::new(text, Consent::NotNeeded));
            }
        }

        if !self.accepts_changes
            && let Some(difference) = differences.iter().find(|difference| difference.consent == Consent::Needed)
        {
            let advice = "Undo that, or use `fedclock resume --accept-changes`, and the run will not repeat";
            return Err(self.refusal(format!("{}. {advice}", difference.text)));
        }
        // No consent makes the checkpoint's weights fit a model of another size.
        if self.checkpoint.is_some()
            && let Some(then) = &self.record
            && then.parameters != now.parameters
        {
            let problem = format!("the model had {} parameters, and now has {}", then.parameters, now.parameters);
            return Err(self.refusal(problem));
        }
        Ok(differences.into_iter().map(|difference| difference.text).collect())
    }

    /// The one of `inputs` that is the folder of Python data, if the stored run has no digest to compare it with.
    /// Older builds recorded none, and so their runs have one input fewer.
    fn unrecorded_folder<'a>(&self, experiment: &Experiment, inputs: &'a [Input]) -> Result<Option<&'a Input>> {
        let Some(then) = &self.record else { return Ok(None) };
        let settings = experiment.settings()?;
        let has_one_more = changes::data_files(inputs).len() == changes::data_files(&then.inputs).len() + 1;
        if setting(&settings, "data.python").is_none() || !has_one_more {
            return Ok(None);
        }
        let data_path = setting(&settings, "data.path").and_then(toml::Value::as_str);
        Ok(inputs.iter().find(|input| Some(input.path.as_str()) == data_path && Path::new(&input.path).is_dir()))
    }

    fn differences_from(
        &self,
        then: &Record,
        manifest: &ManifestWriter,
        programs: Programs,
        unrecorded_folder: Option<&Input>,
    ) -> Vec<Difference> {
        let now = manifest.record();
        let mut comparable = now.inputs.clone();
        comparable.retain(|input| Some(input) != unrecorded_folder);
        let mut differences = changes::in_data(&then.inputs, &comparable);
        differences.extend(changes::in_code(then, programs));
        if then.device != now.device {
            let text = format!("the run computed on {:?}, and {:?} rounds differently", then.device, now.device);
            // A run with neither starts again at round 0, so it mixes no devices and replaces no finished result.
            let has_results_to_keep = self.checkpoint.is_some() || then.status == Status::Finished;
            let consent = if has_results_to_keep { Consent::Needed } else { Consent::NotNeeded };
            differences.push(Difference::new(text, consent));
        }
        if let Some(text) = manifest.change_of_build(then) {
            differences.push(Difference::new(text, Consent::NotNeeded));
        }
        differences
    }
}

fn why_no_run(path: &Path) -> &'static str {
    if path.join(MANIFEST).is_file() {
        "this is not a single run; to go on with a comparison, repeat its command"
    } else if path.exists() {
        "this is not a run directory"
    } else {
        "there is no such folder"
    }
}
