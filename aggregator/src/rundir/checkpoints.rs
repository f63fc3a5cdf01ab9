//! Checkpoint files: a line that names the format, a msgpack map, and the CRC-32C of both.

use super::{CHECKPOINTS, RunDir};
use fedclock_base::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs;
use std::path::{Path, PathBuf};

const HEADER: &[u8] = b"fedclock checkpoint 1\n";
const PREFIX: &str = "checkpoint-";

/// A run's checkpoints, which are numbered in the order of writing.
pub(crate) struct Checkpoints {
    folder: PathBuf,
    /// The newest one that is known to be good. It is kept until two later ones are written.
    good: Option<u64>,
}

impl Checkpoints {
    pub(crate) fn of(run: &Path) -> Self {
        Self { folder: run.join(CHECKPOINTS), good: None }
    }

    /// The newest first.
    fn numbers(&self) -> Vec<u64> {
        let number = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok();
        let mut numbers: Vec<u64> = self.folder.read_dir().into_iter().flatten().flatten().filter_map(number).collect();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        numbers
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{PREFIX}{number:06}"))
    }

    /// The newest one that is whole and passes `check`. It warns of each that it passes over, and fails if that leaves
    /// none although one may yet be of use.
    pub(crate) fn read<T: DeserializeOwned>(&mut self, check: impl Fn(&T) -> Result<(), String>) -> Result<Option<T>> {
        let mut mendable = None;
        for number in self.numbers() {
            let path = self.path(number);
            let problem = match fs::read(&path).map(|bytes| decode(&path, &bytes)) {
                Err(cause) => &*mendable.insert(cause.to_string()),
                Ok(state) => match state?.map(|state| check(&state).map(|()| state)) {
                    None => "it is damaged",
                    Some(Err(problem)) => mendable.insert(problem),
                    Some(Ok(state)) => {
                        self.good = Some(number);
                        return Ok(Some(state));
                    }
                },
            };
            tracing::warn!("passing over the checkpoint {}: {problem}", path.display());
        }
        let advice = "mend that, or delete this folder to start again from round 0";
        mendable.map_or(Ok(None), |problem| Err(Error::in_file(&self.folder, format!("{problem}; {advice}"))))
    }

    /// Adds a checkpoint, and then removes all others but the last good one.
    pub(crate) fn write(&mut self, dir: &RunDir, state: &impl Serialize) -> Result<()> {
        let mut bytes = HEADER.to_vec();
        let encoded = rmp_serde::encode::write_named(&mut bytes, state);
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        let earlier = self.numbers();
        let number = earlier.first().map_or(1, |newest| newest.saturating_add(1));
        fs::create_dir_all(&self.folder).map_err(|cause| Error::writing(&self.folder, cause))?;
        dir.replace(&format!("{CHECKPOINTS}/{PREFIX}{number:06}"), encoded.map(|()| bytes))?;
        let before = self.good.replace(number);
        // One that stays behind only takes room.
        earlier.into_iter().filter(|&old| Some(old) != before).for_each(|old| drop(fs::remove_file(self.path(old))));
        Ok(())
    }
}

/// `None` if the file is damaged.
fn decode<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<Option<T>> {
    let is_whole = |(body, sum): &(&[u8], &[u8; 4])| !body.is_empty() && crc32c::crc32c(body).to_le_bytes() == **sum;
    let Some((body, _)) = bytes.split_last_chunk().filter(is_whole) else { return Ok(None) };
    let body =
        body.strip_prefix(HEADER).ok_or_else(|| Error::in_file(path, "a newer fedclock wrote this checkpoint"))?;
    rmp_serde::from_slice(body).map(Some).map_err(|cause| Error::in_file(path, cause))
}
