//! Checkpoint files. Each has a line that names the format, a msgpack map, and the CRC-32C of both.
//!
//! The aggregator decides what the map holds.

use crate::files::{self, CHECKPOINTS};
use crate::folder::RunDir;
use fedclock_base::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs;
use std::path::{Path, PathBuf};

const HEADER: &[u8] = b"fedclock checkpoint 2\n";
/// Format 2 only adds fields, so one reader serves both.
const FORMER_HEADER: &[u8] = b"fedclock checkpoint 1\n";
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
    pub fn read<T: DeserializeOwned>(&mut self, check: impl Fn(&T) -> Result<(), String>) -> Result<Option<T>> {
        let mut mendable_problem = None;
        for number in self.numbers() {
            let path = self.path(number);
            let pass_over = |problem: &str| tracing::warn!("passing over the checkpoint {}: {problem}", path.display());
            let problem = match fs::read(&path) {
                Err(cause) => cause.to_string(),
                Ok(bytes) => {
                    let Some(body) = without_checksum(&bytes) else {
                        pass_over("it is damaged");
                        continue;
                    };
                    let state = decode(&path, body)?;
                    let Err(problem) = check(&state) else {
                        self.good = Some(number);
                        return Ok(Some(state));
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

    /// Adds a checkpoint, and then removes all earlier ones but the last good one. The caller shows by `_locked` that
    /// no other process is writing the run.
    pub fn write(&mut self, _locked: &RunDir, state: &impl Serialize) -> Result<()> {
        let earlier = self.numbers();
        let number = earlier.first().map_or(1, |newest| newest.saturating_add(1));
        let path = self.path(number);

        let mut bytes = HEADER.to_vec();
        rmp_serde::encode::write_named(&mut bytes, state).map_err(|cause| Error::writing(&path, cause))?;
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        fs::create_dir_all(&self.folder).map_err(|cause| Error::writing(&self.folder, cause))?;
        files::replace(&path, bytes)?;

        let fallback = self.good.replace(number);
        for old in earlier.into_iter().filter(|&old| Some(old) != fallback) {
            // One that cannot be removed only takes up room.
            let _ = fs::remove_file(self.path(old));
        }
        Ok(())
    }
}

/// A file's bytes without the checksum at their end, or `None` if that does not match.
fn without_checksum(bytes: &[u8]) -> Option<&[u8]> {
    let (body, checksum) = bytes.split_last_chunk::<4>()?;
    let is_whole = !body.is_empty() && crc32c::crc32c(body).to_le_bytes() == *checksum;
    is_whole.then_some(body)
}

fn decode<T: DeserializeOwned>(path: &Path, body: &[u8]) -> Result<T> {
    let map = body.strip_prefix(HEADER).or(body.strip_prefix(FORMER_HEADER));
    let map = map.ok_or_else(|| Error::in_file(path, "a newer fedclock wrote this checkpoint"))?;
    rmp_serde::from_slice(map).map_err(|cause| Error::in_file(path, cause))
}
