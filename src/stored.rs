//! Checks of a run that is on disk already, which resuming and comparing share.

use crate::config::{Attached, Config, Settings};
use fedclock_aggregator::Resumable;
use fedclock_base::{Error, Result};
use fedclock_report::Record;
use std::path::Path;

/// Fails unless the run in `dir` is of the experiment that `settings` describe.
pub(crate) fn check_same(dir: &Path, settings: &Settings) -> Result<()> {
    let stored = Config::stored_in(dir, None, settings)?.settings()?;
    if let Some(change) = settings.difference_from(&stored)? {
        let problem = format!("this folder holds a run with other settings: {change}; give another --out");
        return Err(Error::in_file(dir, problem));
    }
    check_attached(dir, settings)
}

/// Fails if a run in `dir` read a file from its copy of the attached folder, and the original has changed since.
pub(crate) fn check_attached(dir: &Path, settings: &Settings) -> Result<()> {
    let Some(attached) = settings.attached() else { return Ok(()) };
    // A run that has no manifest yet has no results that could depend on the files.
    let Ok(record) = Record::read(dir) else { return Ok(()) };
    let Some(file) = attached.changed_since(dir, record.inputs())? else { return Ok(()) };
    let problem = format!(
        "this run read another version of the attached {}; restore that, or start anew with another --out. If you have \
         mended code that made the run fail, put the mended file in {} too",
        file.display(),
        Attached::copy_in(dir).display()
    );
    Err(Error::in_file(dir, problem))
}

/// Reads the settings that `run` was begun with, tells it of them, and returns them. A user may have edited its
/// `config.toml`, so the copy in its checkpoint counts first. `wanted` are the settings that it is to go on with.
pub(crate) fn recall_settings(dir: &Path, run: &mut Resumable, wanted: &Settings) -> Result<Settings> {
    let stored = Config::stored_in(dir, run.checkpoint_config(), wanted)?.settings()?;
    run.set_experiment(&stored.for_run_in(dir)?.experiment()?)?;
    Ok(stored)
}

/// Whether the results of a finished run are all still there. If not, it warns, and the caller writes them again.
pub(crate) fn is_intact(dir: &Path) -> bool {
    let damaged = Record::read(dir).ok().and_then(|record| record.damaged_result(dir));
    if let Some(name) = damaged {
        let dir = dir.display();
        tracing::warn!("{dir} has finished, but its {name} is missing or has changed, so it is written again");
    }
    damaged.is_none()
}
