//! A run's checkpoints: which one to resume from, and which to keep.

use crate::checkpoint_file::{self, CheckpointFloats, CheckpointWriter};
use crate::files::CHECKPOINTS;
use crate::folder::RunDir;
use fedclock_base::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs;
use std::path::{Path, PathBuf};

const PREFIX: &str = "checkpoint-";

/// A run's checkpoints, which are numbered in the order of writing.
pub struct Checkpoints {
    folder: PathBuf,
    /// The number of the newest one that is known to be good. It is kept until two later ones are written.
    good: Option<u64>,
}

impl Checkpoints {
    /// The checkpoints of the run in the folder `run`. There need not be any.
    pub fn of(run: &Path) -> Self {
        Self { folder: run.join(CHECKPOINTS), good: None }
    }

    /// The numbers of the files that are there, the newest first.
    fn numbers(&self) -> Vec<u64> {
        let Ok(entries) = self.folder.read_dir() else { return Vec::new() };
        let number_of = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok();
        let mut numbers: Vec<u64> = entries.flatten().filter_map(number_of).collect();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        numbers
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{PREFIX}{number:06}"))
    }

    /// The newest checkpoint that is whole and passes `check`. It warns of each one that it passes over.
    ///
    /// If none is left, the run would have to start again. That is right if all are damaged. But if one could not be
    /// read or failed `check`, the user may be able to mend the cause, so this fails instead.
    pub fn read<T: DeserializeOwned>(
        &mut self,
        check: impl Fn(&T) -> Result<(), String>,
    ) -> Result<Option<(T, CheckpointFloats)>> {
        let mut mendable_problem = None;
        for number in self.numbers() {
            let path = self.path(number);
            let pass_over = |problem: &str| tracing::warn!("passing over the checkpoint {}: {problem}", path.display());
            let problem = match checkpoint_file::is_whole(&path) {
                Err(cause) => cause.to_string(),
                Ok(false) => {
                    pass_over("it is damaged");
                    continue;
                }
                Ok(true) => {
                    let (state, floats) = checkpoint_file::read(&path)?;
                    let Err(problem) = check(&state) else {
                        self.good = Some(number);
                        return Ok(Some((state, floats)));
                    };
                    problem
                }
            };
            pass_over(&problem);
            mendable_problem = Some(problem);
        }
        let Some(problem) = mendable_problem else { return Ok(None) };
        let advice = "mend that, or delete this folder to start again from round 0";
        Err(Error::in_file(&self.folder, format!("{problem}; {advice}")))
    }

    /// Begins a new checkpoint with `state`. The caller shows by `_locked` that no other process is writing the run.
    pub fn begin(&self, _locked: &RunDir, state: &impl Serialize) -> Result<CheckpointWriter> {
        let number = self.numbers().first().map_or(1, |newest| newest.saturating_add(1));
        fs::create_dir_all(&self.folder).map_err(|cause| Error::writing(&self.folder, cause))?;
        CheckpointWriter::create(self.path(number), number, state)
    }

    /// Completes a checkpoint, and then removes all earlier ones but the last good one.
    pub fn finish(&mut self, writer: CheckpointWriter) -> Result<()> {
        let earlier = self.numbers();
        let number = writer.number;
        writer.finish()?;
        let fallback = self.good.replace(number);
        for old in earlier.into_iter().filter(|&old| Some(old) != fallback) {
            // One that cannot be removed only takes up room.
            let _ = fs::remove_file(self.path(old));
        }
        Ok(())
    }
}
