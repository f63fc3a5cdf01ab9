//! Opening a stored run from outside, while another process may still be writing it.

use crate::files::{CONFIG, MANIFEST, ROUNDS};
use crate::folder::RunDir;
use crate::manifest::Manifest;
use crate::record::{Record, Status};
use crate::table_reader::scan;
use fedclock_base::{Error, Result, read_text};
use std::path::{Path, PathBuf};

const CONFIG_LIMIT_MIB: u64 = 1;

impl Record {
    /// Reads the record of the run in `dir`.
    ///
    /// The manifest of a run that is still going, or was killed, lags behind. `rounds` and `clock` then come from the
    /// last whole row of `rounds.csv`.
    pub fn read(dir: &Path) -> Result<Self> {
        let mut record = Self::of_manifest(dir)?;
        if matches!(record.status, Status::Running | Status::Killed) {
            scan(&dir.join(ROUNDS), |row| {
                record.rounds = row.number("round").unwrap_or(0.0) as u32;
                record.clock = row.number("clock").unwrap_or(0.0);
            })?;
        }
        Ok(record)
    }

    /// As [`Self::read`], but it reads no table, so `rounds` and `clock` may lag behind.
    #[doc(hidden)]
    pub fn of_manifest(dir: &Path) -> Result<Self> {
        let record = Self::as_written(dir)?;
        if !(record.is_running() && RunDir::lock_is_free(dir)) {
            return Ok(record);
        }
        // The run may have ended between that reading and the look at its lock.
        let mut record = Self::as_written(dir)?;
        if record.is_running() {
            record.status = Status::Killed;
        }
        Ok(record)
    }

    fn as_written(dir: &Path) -> Result<Self> {
        let problem = match Manifest::read(dir)? {
            Manifest::Run(record) => return Ok(*record),
            Manifest::Comparison(_) => "this is a comparison; give one of the runs in it",
            Manifest::Other if !dir.exists() => "there is no such folder",
            Manifest::Other if !dir.is_dir() => "this is a file; give the run's folder",
            Manifest::Other => "this folder is not a run: it has no run's manifest.json",
        };
        Err(Error::in_file(dir, problem))
    }

    /// The config of the run in `dir`, as plain TOML. Its keys and values are not checked.
    pub fn settings(dir: &Path) -> Result<toml::Table> {
        let path = dir.join(CONFIG);
        let (text, _) = read_text(&path, CONFIG_LIMIT_MIB)?;
        text.parse().map_err(|cause| Error::in_file(&path, cause))
    }

    /// The folder of the run in `dir`, or if that holds a comparison, the folders of its runs that have begun.
    pub fn runs_in(dir: &Path) -> Result<Vec<PathBuf>> {
        let Manifest::Comparison(plan) = Manifest::read(dir)? else {
            Self::as_written(dir)?;
            return Ok(vec![dir.to_owned()]);
        };
        let runs = plan.runs().map(|run| dir.join(run));
        Ok(runs.filter(|run| run.join(MANIFEST).exists()).collect())
    }

    /// The arguments of `fedclock` that play this run's rounds again, and no further ones. The run is in `dir`.
    pub fn repeat_arguments(&self, dir: &Path) -> Result<Vec<String>> {
        let command = if self.is_replay() { "replay" } else { "run" };
        let config = std::path::absolute(dir.join(CONFIG)).map_err(|cause| Error::in_file(dir, cause))?;
        let mut words = vec![command.to_owned(), config.display().to_string()];
        if !self.is_whole() {
            words.extend(["--set".into(), format!("rounds={}", self.rounds)]);
        }
        // A limit on the wall time could end the repetition in another round.
        if Self::settings(dir)?.get("stop").and_then(|stop| stop.get("wall_s")).is_some() {
            words.extend(["--set".into(), "stop.wall_s=1e9".into()]);
        }
        if !self.is_replay() {
            let device = if self.device.starts_with("cuda") { "cuda" } else { "cpu" };
            words.extend(["--device".into(), device.into()]);
        }
        Ok(words)
    }
}
