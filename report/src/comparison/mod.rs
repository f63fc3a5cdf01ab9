//! Which variant of a comparison reaches the target sooner, by how much, and how sure that is.
//!
//! Each step has a file, and uses only those before it:
//!
//! 1. `runs` reads the runs that the comparison's [`Plan`] lists, and settles the target accuracy.
//! 2. `figures` works out the figures of each variant, and writes them as `summary.csv`.
//! 3. `table` and `notes` put those figures into words for people.
//! 4. `page` lays out `report.html`.

mod figures;
mod notes;
mod page;
mod runs;
mod table;

pub(crate) use runs::VariantRuns;

use crate::curves::{Figure, Metric};
use fedclock_base::{Error, Result};
use fedclock_rundir::files::{self, CURVES, REPORT, SUMMARY};
use fedclock_rundir::{Plan, Record};
use figures::VariantFigures;
use runs::{Run, Runs};
use std::path::Path;

/// The results of a comparison, which runs each of several variants with the same seeds.
///
/// For each variant it has the virtual time to a target accuracy, the speed-up over the first variant, and what the
/// training cost the clients.
pub struct Comparison {
    name: String,
    runs: Runs,
    /// One for each variant of `runs`, in the same order.
    figures: Vec<VariantFigures>,
    plan_notes: Vec<String>,
}

impl Comparison {
    /// Reads the comparison in the folder `dir`. It fails if the files of a finished run are damaged.
    ///
    /// `target` is a top-1 accuracy in percent. By default it is the highest that all finished runs reach.
    pub fn read(dir: &Path, target: Option<f64>) -> Result<Self> {
        let plan = Plan::read(dir)?;
        let runs = Runs::read(dir, &plan, target)?;
        let figures = VariantFigures::of_all(&runs);
        Ok(Self { name: plan.name().into(), runs, figures, plan_notes: plan.notes().into() })
    }

    /// How many runs did not finish. Each counts as not having reached the target.
    pub fn failed_runs(&self) -> usize {
        self.figures.iter().map(|variant| variant.failed).sum()
    }

    /// The figures as rounded text for people: a row of headings, and then a row for each variant. `summary.csv` has
    /// the exact numbers.
    pub fn table(&self) -> Vec<Vec<String>> {
        table::table(&self.runs, &self.figures)
    }

    /// Sentences that a reader of the [`table`](Self::table) must know, such as the target and which runs missed it.
    pub fn notes(&self) -> Vec<String> {
        [self.plan_notes.clone(), notes::notes(&self.runs, &self.figures)].concat()
    }

    /// Writes `summary.csv`, `accuracy.svg` and `report.html` into the folder `dir`.
    pub fn write(&self, dir: &Path) -> Result<()> {
        let target = self.runs.target.percent();
        let path = dir.join(SUMMARY);
        let summary = figures::to_csv(&self.figures, target).map_err(|cause| Error::writing(&path, cause))?;
        std::fs::create_dir_all(dir).map_err(|cause| Error::writing(&path, cause))?;
        files::replace(&path, summary)?;

        let metric = if self.runs.lack_accuracy() { Metric::Loss } else { Metric::Accuracy };
        let curves = Figure { metric, target, ..Figure::default() }.svg(&self.runs.series());
        files::replace(&dir.join(CURVES), curves)?;

        files::replace(&dir.join(REPORT), page::page(&self.name, &self.notes(), &self.table(), &self.runs))
    }
}

/// Writes `report.html` for the run in `dir`, however it ended or however far it has come.
pub fn write_run_report(dir: &Path) -> Result<()> {
    let record = Record::read(dir)?;
    // The page is that of a comparison with one variant and one seed.
    let runs = Runs::of_one(&record.name, Run::read(dir, &record)?);
    let table = table::table(&runs, &VariantFigures::of_all(&runs));
    let status = match &record.reason {
        Some(reason) => format!("{} ({reason})", record.status),
        None => format!("not ended when this page was written, after round {}", record.rounds),
    };
    let note = format!("Status: {status}. Computed on {}.", record.device);
    files::replace(&dir.join(REPORT), page::page(&record.name, &[note], &table, &runs))
}
