//! Reading the runs of a comparison, and settling the accuracy that they race to.

use crate::activity::Activity;
use crate::series::{Evaluations, Series, lack_accuracy};
use fedclock_base::Result;
use fedclock_rundir::{Evaluation, History, Manifest, Plan, Record, Status};
use std::path::Path;

/// What is known of one run.
pub(super) struct Run {
    pub(super) evaluations: Evaluations,
    pub(super) activity: Activity,
    /// The simulated traffic to and from the clients.
    pub(super) bytes_sent: f64,
    /// The privacy that it spent, if it added noise.
    pub(super) epsilon: Option<f64>,
    /// The version of the fedclock that finished it.
    pub(super) version: String,
}

impl Run {
    /// Reads the run in `dir`, whose manifest is `record`. It fails if a file is damaged.
    pub(super) fn read(dir: &Path, record: &Record) -> Result<Self> {
        record.check_figures(dir)?;
        let activity = Activity::read(dir)?;
        Ok(Self {
            evaluations: Evaluations(History::read(dir)?.evaluations().collect()),
            bytes_sent: activity.bytes_sent(record.model_kbit),
            activity,
            epsilon: record.epsilon,
            version: record.version().unwrap_or_default().to_owned(),
        })
    }

    fn read_if_finished(dir: &Path) -> Result<Option<Self>> {
        match Manifest::read(dir)? {
            Manifest::Run(record) if record.status == Status::Finished => Self::read(dir, &record).map(Some),
            _ => Ok(None),
        }
    }

    /// The evaluation at which it first reached the target, if there is a target and it did.
    pub(super) fn arrival(&self, target: Target) -> Option<&Evaluation> {
        self.evaluations.first_reaching(target.percent()?)
    }
}

/// The runs of one variant.
pub(crate) struct VariantRuns {
    pub(super) label: String,
    /// Each seed's run, or `None` if it did not finish. All variants have their seeds in the same order.
    pub(super) seeds: Vec<Option<Run>>,
}

impl VariantRuns {
    /// Reads every variant of `plan`, which is that of the comparison in `dir`.
    pub(crate) fn read_all(dir: &Path, plan: &Plan) -> Result<Vec<Self>> {
        let mut variants = Vec::new();
        for variant in plan.variants() {
            let seeds = variant.runs().iter().map(|folder| Run::read_if_finished(&dir.join(folder)));
            variants.push(Self { label: variant.label().into(), seeds: seeds.collect::<Result<_>>()? });
        }
        Ok(variants)
    }

    pub(super) fn finished(&self) -> impl Iterator<Item = &Run> {
        self.seeds.iter().flatten()
    }

    /// The finished runs as one curve. Its label says so if some seeds are missing.
    pub(crate) fn series(&self) -> Series {
        let runs: Vec<Evaluations> = self.finished().map(|run| run.evaluations.clone()).collect();
        let seeds = self.seeds.len();
        let mut label = self.label.clone();
        if runs.len() < seeds {
            label += &format!(" ({} of {seeds} seeds)", runs.len());
        }
        Series { label, runs, seeds }
    }
}

/// The top-1 accuracy, in percent, whose time to reach is compared.
#[derive(Clone, Copy)]
pub(super) enum Target {
    /// The user gave it.
    Given(f64),
    /// It is the highest that all finished runs reach.
    Common(f64),
    /// The user gave one, but the model has no accuracy.
    Unusable,
    /// The user gave none, and the runs suggest none.
    Absent,
}

impl Target {
    pub(super) fn percent(self) -> Option<f64> {
        match self {
            Self::Given(percent) | Self::Common(percent) => Some(percent),
            Self::Unusable | Self::Absent => None,
        }
    }
}

/// All the runs of a comparison.
pub(super) struct Runs {
    /// The first one is the baseline.
    pub(super) variants: Vec<VariantRuns>,
    pub(super) target: Target,
}

impl Runs {
    /// Reads the runs of `plan`, which is that of the comparison in `dir`.
    pub(super) fn read(dir: &Path, plan: &Plan, given_target: Option<f64>) -> Result<Self> {
        let mut runs = Self { variants: VariantRuns::read_all(dir, plan)?, target: Target::Absent };
        runs.target = match given_target {
            Some(_) if runs.lack_accuracy() => Target::Unusable,
            Some(percent) => Target::Given(percent),
            None => runs.common_top_1().map_or(Target::Absent, Target::Common),
        };
        Ok(runs)
    }

    /// A single run, which has no target.
    pub(super) fn of_one(label: &str, run: Run) -> Self {
        Self { variants: vec![VariantRuns { label: label.into(), seeds: vec![Some(run)] }], target: Target::Absent }
    }

    /// The highest top-1 accuracy that every finished run reaches, unless that is 0.
    fn common_top_1(&self) -> Option<f64> {
        let lowest_best = self.finished().filter_map(|run| run.evaluations.best_top_1()).reduce(f64::min);
        lowest_best.filter(|&top_1| top_1 > 0.0)
    }

    pub(super) fn finished(&self) -> impl Iterator<Item = &Run> {
        self.variants.iter().flat_map(VariantRuns::finished)
    }

    /// Whether the model scores no classes, so that the runs can be compared only by their loss.
    pub(super) fn lack_accuracy(&self) -> bool {
        lack_accuracy(self.finished().map(|run| &run.evaluations))
    }

    /// A curve for each variant.
    pub(super) fn series(&self) -> Vec<Series> {
        self.variants.iter().map(VariantRuns::series).collect()
    }
}
