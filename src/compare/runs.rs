//! Taking a comparison's runs to their ends, on this machine or as a Slurm job array.
//!
//! A run is *settled* if it has finished or diverged. Running it again would only repeat that, so it is left alone.

use super::grid::Cell;
use crate::config::Settings;
use crate::learners::Compute;
use crate::options::{Event, Observer};
use crate::run::{Start, check_not_cancelled};
use crate::runtime::block_on;
use crate::slurm::{Array, Task};
use fedclock_aggregator::{Resumable, Stop};
use fedclock_base::{Error, Result};
use fedclock_report::Plan;
use std::path::Path;
use tokio_util::sync::CancellationToken;

pub(super) struct Runs<'a, 'o> {
    /// The comparison's folder.
    pub(super) dir: &'a Path,
    pub(super) cells: &'a [Cell<'a>],
    pub(super) cancel: &'a CancellationToken,
    pub(super) observer: &'a mut Observer<'o>,
}

impl Runs<'_, '_> {
    /// Runs them one after another. Returns the error of each that did not finish.
    pub(super) fn here(mut self, compute: &Compute, gpus: &[usize]) -> Result<Vec<Error>> {
        let mut failures = Vec::new();
        for (place, cell) in self.cells.iter().enumerate() {
            let outcome = self.finish(cell, compute, gpus);
            if self.cancel.is_cancelled() {
                let dir = self.dir.display();
                return Err(Error::Run(format!("interrupted; run the same command again to go on in {dir}")));
            }
            let words = match &outcome {
                Ok(words) => words.clone(),
                // A traceback is shown in full only once.
                Err(error) if failures.contains(error) => format!("failed: {}", last_line(&error.to_string())),
                Err(error) => format!("failed: {error}"),
            };
            self.tell(place, &words);
            failures.extend(outcome.err());
        }
        Ok(failures)
    }

    /// Begins or resumes one run, unless it is settled. Returns how that went, in words.
    fn finish(&mut self, cell: &Cell, compute: &Compute, gpus: &[usize]) -> Result<String> {
        let dir = self.dir.join(&cell.run.folder);
        if let Some(earlier) = Plan::settled(&dir) {
            return earlier.map(|()| "already done".to_owned());
        }
        discard_unused_copy(&cell.run.settings, &dir);
        let start = Start::at(&dir, &cell.run.settings)?;
        let run = start.train(&cell.run.settings, compute.local_crew(gpus)?, self.cancel, self.observer)?;
        match run.stop {
            Stop::Rounds | Stop::Clock | Stop::Target => Ok(format!("done in {:.1} s", run.wall_s)),
            stop => Err(Error::Run(stop.reason().into())),
        }
    }

    /// As [`Self::here`], in a job array that `sbatch` has the options for.
    pub(super) fn on_slurm(mut self, compute: &Compute, sbatch: &[String]) -> Result<Vec<Error>> {
        let mut array = Array::of(self.dir)?;
        // An earlier call may have left its array in the queue.
        block_on(array.wait(self.cancel))?;
        let tasks = self.open_tasks()?;
        if !tasks.is_empty() {
            check_not_cancelled(self.cancel)?;
            array.submit(&tasks, &compute.slurm_request(), sbatch)?;
            block_on(array.wait(self.cancel))?;
        }
        let mut failures = Vec::new();
        for (place, cell) in self.cells.iter().enumerate() {
            let folder = &cell.run.folder;
            let unsettled = || Err(Error::Run(format!("its job ended first; see {}", array.log(folder).display())));
            match Plan::settled(&self.dir.join(folder)).unwrap_or_else(unsettled) {
                Ok(()) => self.tell(place, "done"),
                Err(error) => {
                    self.tell(place, &format!("failed: {error}"));
                    failures.push(error);
                }
            }
        }
        Ok(failures)
    }

    /// A task for each run that is not settled.
    fn open_tasks(&self) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for Cell { run, .. } in self.cells {
            let dir = self.dir.join(&run.folder);
            if Plan::settled(&dir).is_some() {
                continue;
            }
            discard_unused_copy(&run.settings, &dir);
            // The original may be in a temporary folder, which the nodes do not share.
            if let Some(attached) = run.settings.attached()
                && !Resumable::exists(&dir)
            {
                attached.copy_to(&dir)?;
            }
            tasks.push(Task { folder: run.folder.clone(), config: run.settings.for_run_in(&dir)?.to_toml()? });
        }
        Ok(tasks)
    }

    fn tell(&mut self, place: usize, outcome: &str) {
        let Cell { variant, run } = self.cells[place];
        self.observer.tell(Event::ComparisonAdvanced {
            number: place + 1,
            runs: self.cells.len(),
            variant: &variant.label,
            seed: run.settings.seed(),
            outcome,
        });
    }
}

/// A run that never began may have left a copy of the attached folder, perhaps with the very fault that stopped it.
fn discard_unused_copy(settings: &Settings, dir: &Path) {
    if let Some(attached) = settings.attached()
        && !Resumable::exists(dir)
    {
        attached.discard_copy_in(dir);
    }
}

/// The last line of a Python traceback names the exception.
pub(super) fn last_line(message: &str) -> &str {
    message.lines().last().unwrap_or_default()
}
