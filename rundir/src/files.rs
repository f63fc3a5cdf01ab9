//! The names of the files in the folder of a run or a comparison, and the safe way to write one.

use fedclock_base::{Error, Result};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Every setting of the run.
pub const CONFIG: &str = "config.toml";
/// For a run, what ran and how it ended. For a comparison, its variants and their runs.
pub const MANIFEST: &str = "manifest.json";
/// A table with a row for each client.
pub const CLIENTS: &str = "clients.csv";
/// A table with a row for each round.
pub const ROUNDS: &str = "rounds.csv";
/// A table with a row for each launch, which is one piece of work that a client was given.
pub const PARTICIPATION: &str = "participation.csv";
/// A table of the sampling policy's own figures in each round, if it has any.
pub const SAMPLER: &str = "sampler.csv";
/// A table of where each round's wall time went.
pub const TIMING: &str = "timing.csv";
/// A table of the learners' throughput and load.
pub const LEARNERS: &str = "learners.csv";
/// The history, which is the list of the run's evaluations.
pub const HISTORY: &str = "training_perf.json";
/// The history again, as the pickle that Oort's plot script loads.
pub const HISTORY_PICKLE: &str = "training_perf";
/// A table of the final accuracy on each class, if the test samples have classes.
pub const BY_CLASS: &str = "accuracy_by_class.csv";
/// A table of the final accuracy on each client's test samples, if those can be told.
pub const BY_CLIENT: &str = "accuracy_by_client.csv";
/// The last global model.
pub const MODEL: &str = "model.safetensors";
/// The page that is made from the other files.
pub const REPORT: &str = "report.html";
/// The folder of the checkpoints.
pub const CHECKPOINTS: &str = "checkpoints";
/// A folder for copies of the user's own files. It may be there before the run begins, and a run leaves it alone.
pub const ATTACHED: &str = "attached";
/// A comparison's table, with a row for each variant.
pub const SUMMARY: &str = "summary.csv";
/// The same table for a paper.
pub const SUMMARY_TEX: &str = "summary.tex";
/// A study's table, with a row for each setting that its tuning tried.
pub const TUNING: &str = "tuning.csv";
/// The folder of those trials, which is laid out as a comparison of its own.
pub const TRIALS: &str = "tuning";
/// The folder with each figure of a comparison's report.
pub const FIGURES: &str = "figures";
/// A comparison's learning curves.
pub const CURVES: &str = "accuracy.svg";
/// The process that writes a run holds a lock on this file.
pub(crate) const LOCK: &str = ".lock";

/// A run's results. These files repeat to the byte.
pub const RESULTS: &[&str] =
    &[CLIENTS, ROUNDS, PARTICIPATION, SAMPLER, HISTORY, HISTORY_PICKLE, MODEL, BY_CLASS, BY_CLIENT];
/// The results that grow round by round. A checkpoint notes how long they were, but does not hold their rows.
pub const GROWING_RESULTS: &[&str] = &[ROUNDS, PARTICIPATION, SAMPLER];

/// All that is written for a run, and so must not be in its folder beforehand.
pub(crate) const OF_A_RUN: &[&str] = &[
    MANIFEST,
    CONFIG,
    CLIENTS,
    ROUNDS,
    PARTICIPATION,
    TIMING,
    SAMPLER,
    LEARNERS,
    CHECKPOINTS,
    HISTORY,
    HISTORY_PICKLE,
    MODEL,
    BY_CLASS,
    BY_CLIENT,
    REPORT,
];
/// All that is written for a comparison, besides the folders of its runs.
pub(crate) const OF_A_COMPARISON: &[&str] = &[MANIFEST, SUMMARY, SUMMARY_TEX, TUNING, FIGURES, CURVES, REPORT];

/// The version of the files' formats that this build writes. It reads this one and all earlier ones.
pub(crate) const FORMAT: u32 = 1;
/// The largest manifest or history that is read.
pub(crate) const LIMIT_MIB: u64 = 512;

/// Writes a whole file so that a reader sees the old content or the new and never a part, also after a power cut.
#[doc(hidden)]
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let write_and_rename = || -> io::Result<()> {
        let mut partial = Partial::create(path)?;
        partial.write_all(content.as_ref())?;
        partial.finish()
    };
    write_and_rename().map_err(|cause| Error::writing(path, cause))
}

/// A file that is written under another name, and gets its own only once it is safely on the disk.
pub(crate) struct Partial {
    file: File,
    path: PathBuf,
    final_path: PathBuf,
}

impl Partial {
    pub(crate) fn create(final_path: &Path) -> io::Result<Self> {
        let path = final_path.with_added_extension("partial");
        Ok(Self { file: File::create(&path)?, path, final_path: final_path.to_owned() })
    }

    pub(crate) fn finish(self) -> io::Result<()> {
        self.file.sync_data()?;
        fs::rename(&self.path, &self.final_path)
    }
}

impl Write for Partial {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for Partial {
    /// On a full disk, this makes room for the manifest that tells of the failure. A finished file has another name.
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
