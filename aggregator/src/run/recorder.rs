//! Keeps the files of a run up to date while it is played, and completes them when it ends.

use crate::checkpoint::Checkpoint;
use crate::engine::{Engine, Launch};
use crate::evaluation::{Accuracies, best};
use crate::model::Model;
use crate::pool::Beat;
use crate::progress::{Conclusion, Progress, Stop, Timing};
use crate::slice::is_finite;
use crate::tables::{ResultTables, WallTables};
use fedclock_base::Result;
use fedclock_rundir::files::MODEL;
use fedclock_rundir::{CheckpointWriter, Checkpoints, Evaluation, History, ManifestWriter, Marks, Point, RunDir, Task};
use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

/// The least time between two writes of the history during a run.
const HISTORY_PAUSE: Duration = Duration::from_millis(500);

/// A run's locked folder, before its tables are open.
pub(super) struct Folder {
    pub(super) dir: RunDir,
    pub(super) manifest: ManifestWriter,
    pub(super) checkpoints: Checkpoints,
}

/// The open files of a run.
pub(super) struct Recorder {
    folder: Folder,
    pub(super) tables: ResultTables,
    wall_tables: WallTables,
    pub(super) history: History,
    /// How many of the history's evaluations are on disk.
    evaluations_written: usize,
    /// The history is not written again before this moment.
    history_due: Instant,
}

impl Recorder {
    /// Opens the tables, each at its place in `marks`.
    pub(super) fn open(
        folder: Folder,
        history: History,
        client_ids: Option<Vec<String>>,
        engine: &Engine,
        marks: &Marks,
    ) -> Result<Self> {
        Ok(Self {
            tables: ResultTables::open(&folder.dir, client_ids, engine, marks)?,
            wall_tables: WallTables::open(&folder.dir, marks)?,
            folder,
            history,
            evaluations_written: 0,
            history_due: Instant::now(),
        })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.dir.path()
    }

    /// Adds an evaluation to the history, with the means of the user's own `metrics`.
    pub(super) fn add_evaluation(&mut self, evaluation: Evaluation, metrics: impl Iterator<Item = (String, f64)>) {
        let mut extras = BTreeMap::new();
        if self.history.labels.task == Task::Language {
            extras.insert("perplexity".into(), libm::exp(evaluation.loss));
        }
        extras.extend(metrics);
        self.history.points.push(Point { evaluation, extras });
    }

    pub(super) fn write_accuracies(&self, accuracies: &Accuracies) -> Result<()> {
        self.tables.write_accuracies(&self.folder.dir, accuracies)
    }

    /// Keeps the history fresh for readers. It is rewritten whole, so this waits long enough to cost at most 1% of the
    /// run's time.
    pub(super) fn write_history_if_due(&mut self) -> Result<()> {
        let began = Instant::now();
        if self.evaluations_written < self.history.points.len() && began >= self.history_due {
            self.history.write(&self.folder.dir)?;
            self.evaluations_written = self.history.points.len();
            self.history_due = began + HISTORY_PAUSE.max(100 * began.elapsed());
        }
        Ok(())
    }

    /// Adds the row for the `timing` of `round`, if one is given, and a row for each of the learners' heartbeats.
    pub(super) fn write_wall_tables(&mut self, round: u32, timing: Option<&Timing>, beats: &[Beat]) -> Result<()> {
        if let Some(timing) = timing {
            self.wall_tables.write_timing(round, timing)?;
        }
        let manifest = &self.folder.manifest;
        for beat in beats {
            self.wall_tables.write_beat(manifest.wall_s(beat.at), round, &manifest.record().device, beat)?;
        }
        Ok(())
    }

    /// Puts every row safely on the disk, and tells how far each table goes.
    pub(super) fn mark_tables(&mut self) -> Result<Marks> {
        let mut marks = Marks::default();
        self.tables.mark(&mut marks)?;
        self.wall_tables.mark(&mut marks)?;
        Ok(marks)
    }

    pub(super) fn manifest_json(&self) -> String {
        self.folder.manifest.to_json()
    }

    /// Writes the fields of a checkpoint. Its floats come next.
    pub(super) fn begin_checkpoint(&self, checkpoint: &Checkpoint) -> Result<CheckpointWriter> {
        self.folder.checkpoints.begin(&self.folder.dir, checkpoint)
    }

    /// Completes a checkpoint, and brings the manifest up to its round.
    pub(super) fn finish_checkpoint(&mut self, checkpoint: &Checkpoint, writer: CheckpointWriter) -> Result<()> {
        let Folder { dir, manifest, checkpoints } = &mut self.folder;
        checkpoints.finish(writer)?;
        manifest.write(dir, checkpoint.round, checkpoint.clocks.last)
    }

    /// Writes the run's last files, and the manifest after all others. A file that cannot be written makes the run a
    /// failure, but does not keep the others from being written.
    ///
    /// `weights` is the latest model, if that can be had. `unfinished` is the work in flight, if the run is over for good.
    pub(super) fn conclude(
        mut self,
        mut stop: Stop,
        progress: Progress,
        model: &Model,
        weights: Option<&[f32]>,
        unfinished: Option<&[Launch]>,
        epsilon: Option<f64>,
    ) -> Conclusion {
        let Folder { dir, mut manifest, .. } = self.folder;
        manifest.note_epsilon(epsilon);
        stop.fail_if(self.history.write(&dir));
        if let Some(launches) = unfinished {
            stop.fail_if(self.tables.finish(launches));
        }
        if let Some(weights) = weights.filter(|weights| is_finite(weights)) {
            stop.fail_if(dir.write_encoded(MODEL, model.to_safetensors(weights)));
        } else {
            // The model of an earlier interruption must not pass for the last one.
            dir.remove(MODEL);
        }
        // After a failed write the tables may still hold rows, which they try to write as they close.
        drop(self.tables);
        let conclusion = Conclusion::record(&dir, &mut manifest, stop, progress);
        Conclusion { best: best(self.history.evaluations()), ..conclusion }
    }
}
