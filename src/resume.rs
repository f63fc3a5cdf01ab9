//! Going on with a run that has stopped.

use crate::config::{Config, Settings};
use crate::device::Device;
use crate::log::{self, note};
use crate::options::Options;
use crate::outcome::Resumed;
use crate::run::{Earlier, Start};
use crate::{slurm, stored};
use fedclock_aggregator::Resumable;
use fedclock_base::{Error, Result};
use fedclock_learner::CudaSurvey;
use fedclock_report::Record;
use std::path::Path;

/// Goes on with the run in `dir` from its checkpoint, whether it was cancelled, killed or has finished. The files come
/// out the same as those of a run that never stopped.
///
/// `config` is the one that the run was begun with, or [`Config::of_run`]. It may differ in `rounds`, `[stop]`,
/// `[checkpoint]` and the paths of files that have moved. Any other change is refused, and so is a changed input file
/// unless [`Options::accept_changes`] is set.
pub fn resume(dir: impl AsRef<Path>, config: &Config, mut options: Options) -> Result<Resumed> {
    let dir = dir.as_ref();
    log::ensure_subscriber();
    options.validate()?;
    if options.out.as_deref().is_some_and(|out| out != dir) {
        return Err(Error::in_file(dir, "a resumed run stays in its folder, so it takes no other `out`"));
    }
    let mut run = Resumable::open(dir)?;
    let mut settings = config.settings()?;
    let begun_with = stored::recall_settings(dir, &mut run, &settings)?;
    stored::check_attached(dir, &settings)?;

    if let Some(rounds) = run.finished()? {
        // Nothing new is asked for then, even if the run's config.toml has been edited since.
        let wants_no_change = config.is_stored_in(dir);
        let is_same = wants_no_change || settings.difference_from(&begun_with)?.is_none();
        if is_same && stored::is_intact(dir) {
            return already_finished(dir, rounds);
        }
        // With no checkpoint the run is played again from its config.toml, which must not replace it by another.
        if run.checkpoint_config().is_none() {
            Record::read(dir)?.check_config(dir)?;
        }
        if wants_no_change {
            settings = begun_with;
        }
    }
    if options.accepts_changes {
        run.accept_changes();
    }
    options.compute.device = device_for(&run, options.compute.device);
    go_on(Start::Earlier(Box::new(Earlier { dir: dir.into(), run })), &settings, options)
}

/// For a Slurm job, which may be requeued: begins the run of `config`, or goes on with it if its folder holds it already.
pub fn run_or_resume(config: &Config, options: Options) -> Result<Resumed> {
    log::ensure_subscriber();
    options.validate_for_new_work()?;
    let settings = config.settings_with_warnings()?;
    let default_dir = slurm::job_folder(settings.name())?;
    let dir = options.out.as_deref().unwrap_or(&default_dir);
    let start = Start::at(dir, &settings)?;
    if let Start::Earlier(earlier) = &start
        && let Some(rounds) = earlier.run.finished()?
        && stored::is_intact(dir)
    {
        return already_finished(dir, rounds);
    }
    go_on(start, &settings, options)
}

fn go_on(start: Start, settings: &Settings, mut options: Options) -> Result<Resumed> {
    let crew = options.compute.crew_for(&settings.experiment()?)?;
    let run = start.train(settings, crew, &options.cancel, &mut options.observer)?;
    Ok(Resumed::Continued(Box::new(run.unless_failed()?)))
}

fn already_finished(dir: &Path, rounds: u32) -> Result<Resumed> {
    // The run may have been killed just before it could write its report.
    fedclock_report::write_run_report(dir)?;
    Ok(Resumed::AlreadyFinished { dir: dir.into(), rounds })
}

/// A run that began on a CPU stays there unless the user asks otherwise, also where it finds a GPU.
fn device_for(run: &Resumable, asked: Device) -> Device {
    let began_on_cpu = run.device().is_some_and(|device| device.starts_with("cpu"));
    if asked != Device::Auto || !began_on_cpu {
        return asked;
    }
    if CudaSurvey::gpu_is_expected() {
        note("Using the CPU, because the run began on it and a GPU would round differently");
    }
    Device::Cpu
}
