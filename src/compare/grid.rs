//! The runs of a comparison: each variant with each seed.

use super::study::{Axis, Study};
use crate::config::{Choices, Config, Settings};
use fedclock_aggregator::{Experiment, folder_name};
use fedclock_base::{Error, Result, digest, is_within};
use fedclock_report::Plan;

pub(super) struct Grid {
    varied_keys: Vec<String>,
    pub(super) variants: Vec<Variant>,
}

/// One combination of the varied values.
pub(super) struct Variant {
    /// Its keys and values, such as `sampler.policy=oort, round.staleness=2`.
    pub(super) label: String,
    pub(super) choices: Choices,
    /// Its experiment with the first seed.
    pub(super) experiment: Experiment,
    /// Its run for each seed.
    pub(super) runs: Vec<PlannedRun>,
}

pub(super) struct PlannedRun {
    /// The name of its folder within the comparison's.
    pub(super) folder: String,
    pub(super) settings: Settings,
}

/// One run of the grid, with the variant that it belongs to.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub(super) variant: &'a Variant,
    pub(super) run: &'a PlannedRun,
}

impl Grid {
    /// Checks the config of every run.
    pub(super) fn new(config: &Config, study: &Study) -> Result<Self> {
        let axes = study.axes();
        let mut variants = Vec::new();
        for values in combinations(axes) {
            variants.push(Variant::new(config, axes, &values, study.seeds)?);
        }
        Ok(Self { varied_keys: axes.iter().map(|axis| axis.key.clone()).collect(), variants })
    }

    pub(super) fn is_varied(&self, key: &str) -> bool {
        self.varied_keys.iter().any(|varied| is_within(key, varied))
    }

    /// The baseline's run with the first seed.
    pub(super) fn first(&self) -> &PlannedRun {
        &self.variants[0].runs[0]
    }

    pub(super) fn first_of_each_variant(&self) -> impl Iterator<Item = &Experiment> {
        self.variants.iter().map(|variant| &variant.experiment)
    }

    /// All runs, seed by seed, so that an interrupted comparison has every variant's run of its first seeds.
    pub(super) fn cells(&self) -> Vec<Cell<'_>> {
        let mut cells = Vec::new();
        for seed in 0..self.variants[0].runs.len() {
            cells.extend(self.variants.iter().map(|variant| Cell { variant, run: &variant.runs[seed] }));
        }
        cells
    }

    /// What the comparison's manifest says of the grid.
    pub(super) fn plan(&self) -> Plan {
        let variants = self.variants.iter().map(|variant| {
            let folders = variant.runs.iter().map(|run| run.folder.clone());
            fedclock_report::Variant::new(variant.label.clone(), folders.collect())
        });
        Plan::new(self.first().settings.name().to_owned(), variants.collect())
    }
}

/// Every way to take one value of each axis. The last axis changes fastest.
fn combinations(axes: &[Axis]) -> Vec<Vec<&str>> {
    let mut combinations = vec![Vec::new()];
    for axis in axes {
        let mut longer = Vec::new();
        for start in &combinations {
            longer.extend(axis.values.iter().map(|value| [start, &[value.as_str()][..]].concat()));
        }
        combinations = longer;
    }
    combinations
}

impl Variant {
    /// `values` has one value for each of `axes`.
    fn new(config: &Config, axes: &[Axis], values: &[&str], seeds: usize) -> Result<Self> {
        let changes: Vec<String> =
            axes.iter().zip(values).map(|(axis, value)| format!("{}={value}", axis.key)).collect();
        let checked = config.variant(&changes).settings_and_choices();
        let (settings, choices) = checked.map_err(|error| blame_vary(error, &changes))?;
        let label = changes.join(", ");
        // The digest tells apart two variants whose values look alike in a folder's name.
        let stem = format!("{}-{}", folder_name(&values.join("-")), &digest(label.as_bytes())[..6]);
        let mut runs = Vec::new();
        for offset in 0..seeds as u64 {
            let settings = settings.with_later_seed(offset)?;
            runs.push(PlannedRun { folder: format!("{stem}-seed-{}", settings.seed()), settings });
        }
        Ok(Self { label, choices, experiment: settings.experiment()?, runs })
    }
}

/// A config takes each varied value for a `--set`, and its errors say so. This corrects them.
fn blame_vary(error: Error, changes: &[String]) -> Error {
    let mut message = error.to_string();
    for change in changes {
        message = message.replace(&format!("--set {change}:"), &format!("--vary {change}:"));
    }
    Error::Input(message)
}
