//! Comparing variants of an experiment, each over the same seeds.

mod earlier;
mod folder;
mod grid;
mod pairing;
mod runs;
mod study;
mod unused;

pub use study::Study;

use crate::config::Config;
use crate::device;
use crate::learners::Placement;
use crate::log::{self, note};
use crate::options::{Event, Options};
use crate::outcome::Comparison;
use crate::run::check_not_cancelled;
use crate::text::printable;
use fedclock_base::{Error, Result};
use grid::Grid;
use runs::Runs;
use std::fs::{self, File, TryLockError};
use std::path::Path;

/// Runs each variant of `study` with each of its seeds, and reports which reaches the target accuracy soonest.
///
/// The config of every run is checked before the first one starts. The same call goes on where an earlier one stopped,
/// and keeps the runs that have finished. If a run fails, the others go on and the report is written, and then the call
/// returns an error. So does a call that is cancelled.
///
/// ```no_run
/// use fedclock::{Config, Options, Study};
///
/// let study = Study::new().vary("sampler.policy", ["random", "oort"]).seeds(3);
/// let comparison = fedclock::compare(&Config::load("configs/quickstart.toml")?, &study, Options::new())?;
/// println!("{comparison}");
/// # Ok::<(), fedclock::Error>(())
/// ```
pub fn compare(config: &Config, study: &Study, mut options: Options) -> Result<Comparison> {
    log::ensure_subscriber();
    options.validate_for_new_work()?;
    study.validate()?;
    let mut grid = Grid::new(config, study)?;
    let dir = folder::choose(options.out.as_deref(), &grid, study)?;
    unused::ask_the_data(&mut grid, &options.cancel)?;
    earlier::check_runs(&dir, &grid)?;
    let gpus = match options.compute.placement {
        // Each job looks at the GPUs of its own node.
        Placement::Slurm { .. } => Vec::new(),
        _ => device::choose_for(options.compute.device, grid.first_of_each_variant())?,
    };
    let mut notes = unused::notes(&grid);
    notes.extend(pairing::notes(&grid));
    for note in &notes {
        tracing::warn!("{}", printable(note));
    }

    check_not_cancelled(&options.cancel)?;
    let _lock = lock(&dir)?;
    let unlisted = grid.plan().with_notes(notes).write(&dir)?;
    if unlisted > 0 {
        note(format_args!("{unlisted} earlier runs in {} are kept, but are not in this comparison", dir.display()));
    }
    let cells = grid.cells();
    options.observer.tell(Event::ComparisonStarted { dir: &dir, runs: cells.len() });
    let runs = Runs { dir: &dir, cells: &cells, cancel: &options.cancel, observer: &mut options.observer };
    let failures = match &options.compute.placement {
        Placement::Slurm { sbatch, .. } => runs.on_slurm(&options.compute, sbatch)?,
        _ => runs.here(&options.compute, &gpus)?,
    };

    // An input may have changed while the runs went on.
    earlier::check_inputs(&dir, &cells)?;
    let figures = fedclock_report::Comparison::read(&dir, study.target)?;
    figures.write(&dir)?;
    let comparison = Comparison { dir, table: figures.table(), notes: figures.notes() };
    options.observer.tell(Event::ComparisonEnded(&comparison));
    match figures.failed_runs() {
        0 => Ok(comparison),
        failed => Err(failure(&failures, failed, cells.len())),
    }
}

/// The error of a comparison in which `failed` of its `runs` did not finish, for the reasons in `failures`.
fn failure(failures: &[Error], failed: usize, runs: usize) -> Error {
    match failures.first() {
        // If no run could start, the fault is the input's. Its traceback has been shown already.
        Some(Error::Input(cause)) if failures.len() == runs => Error::Input(runs::last_line(cause).into()),
        _ => Error::Run(format!("{failed} of {runs} runs did not finish; the others are kept")),
    }
}

/// Keeps a second comparison from rewriting this one's plan.
fn lock(dir: &Path) -> Result<File> {
    let unusable = |cause| Error::in_file(dir, format!("cannot start a comparison in this folder: {cause}"));
    fs::create_dir_all(dir).map_err(unusable)?;
    let file = File::create(dir.join(".lock")).map_err(unusable)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::in_file(dir, "another comparison is running in this folder")),
        // Some network file systems have no locks.
        _ => Ok(file),
    }
}
