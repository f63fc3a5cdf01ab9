//! The figures of each variant, and `summary.csv`, which holds them.

use super::runs::{Run, Runs, Target, VariantRuns};
use crate::statistics::{Estimate, mean};
use serde::Serialize;

/// What a variant's runs come to. Each `Option` is a mean over the seeds, and is `None` unless every seed has a value.
pub(super) struct VariantFigures {
    pub(super) label: String,
    /// How many runs it has, how many of them reached the target, and how many did not finish.
    pub(super) seeds: usize,
    pub(super) reached: usize,
    pub(super) failed: usize,
    /// The virtual time until the target was first reached, in seconds.
    pub(super) clock_to_target: Option<Estimate>,
    pub(super) rounds_to_target: Option<f64>,
    /// How many times sooner than the baseline it reached the target.
    pub(super) speedup: Option<Estimate>,
    pub(super) final_top_1: Option<f64>,
    pub(super) final_loss: Option<f64>,
    /// The clients' simulated time over the whole run, and the part of it whose work was not aggregated.
    pub(super) compute_s: Option<f64>,
    pub(super) wasted_s: Option<f64>,
    pub(super) bytes_sent: Option<f64>,
    /// How unevenly the updates were spread over the clients, from 0 to 1.
    pub(super) gini: Option<f64>,
    /// The largest ε of any seed, since a mean would not hold for them all.
    pub(super) epsilon: Option<f64>,
}

impl VariantFigures {
    pub(super) fn of_all(runs: &Runs) -> Vec<Self> {
        runs.variants.iter().map(|variant| Self::of(variant, &runs.variants[0], runs.target)).collect()
    }

    fn of(variant: &VariantRuns, baseline: &VariantRuns, target: Target) -> Self {
        let clocks = clocks_to_target(variant, target);
        let speedup = match (clocks_to_target(baseline, target), &clocks) {
            (Some(baseline_clocks), Some(clocks)) => Estimate::speedup(&baseline_clocks, clocks),
            _ => None,
        };
        Self {
            label: variant.label.clone(),
            seeds: variant.seeds.len(),
            reached: variant.finished().filter(|run| run.arrival(target).is_some()).count(),
            failed: variant.seeds.len() - variant.finished().count(),
            clock_to_target: clocks.map(|clocks| Estimate::of(&clocks).never_negative()),
            rounds_to_target: mean_over_seeds(variant, |run| Some(run.arrival(target)?.round.into())),
            speedup,
            final_top_1: mean_over_seeds(variant, |run| run.evaluations.last()?.accuracy()),
            final_loss: mean_over_seeds(variant, |run| run.evaluations.last()?.finite_loss()),
            compute_s: mean_over_seeds(variant, |run| Some(run.activity.compute_s)),
            wasted_s: mean_over_seeds(variant, |run| Some(run.activity.wasted_s)),
            bytes_sent: mean_over_seeds(variant, |run| Some(run.bytes_sent)),
            gini: mean_over_seeds(variant, |run| run.activity.gini),
            epsilon: variant.seeds.iter().try_fold(0.0, |most, run| Some(run.as_ref()?.epsilon?.max(most))),
        }
    }

    /// The share of the clients' time that was wasted, from 0 to 1.
    pub(super) fn wasted_share(&self) -> Option<f64> {
        let compute_s = self.compute_s.filter(|&seconds| seconds > 0.0)?;
        Some(self.wasted_s? / compute_s)
    }
}

/// The mean of a figure, if every seed's run finished and has it.
fn mean_over_seeds(variant: &VariantRuns, figure: impl Fn(&Run) -> Option<f64>) -> Option<f64> {
    mean(variant.seeds.iter().map(|run| figure(run.as_ref()?)))
}

/// Each seed's virtual time to the target, if they all reached it.
fn clocks_to_target(variant: &VariantRuns, target: Target) -> Option<Vec<f64>> {
    variant.seeds.iter().map(|run| Some(run.as_ref()?.arrival(target)?.clock)).collect()
}

/// A row of `summary.csv`. Users' scripts read these columns, so new ones go at the end.
#[derive(Serialize)]
struct SummaryRow<'a> {
    /// A label starts with a config key, so no spreadsheet takes it for a formula.
    variant: &'a str,
    seeds: usize,
    reached: usize,
    clock_to_target: Option<f64>,
    clock_low: Option<f64>,
    clock_high: Option<f64>,
    speedup: Option<f64>,
    speedup_low: Option<f64>,
    speedup_high: Option<f64>,
    final_top_1: Option<f64>,
    rounds_to_target: Option<f64>,
    compute_s: Option<f64>,
    wasted_s: Option<f64>,
    bytes_sent: Option<f64>,
    gini: Option<f64>,
    failed: usize,
    target: Option<f64>,
    final_loss: Option<f64>,
    epsilon: Option<f64>,
}

/// The content of `summary.csv`.
pub(super) fn to_csv(variants: &[VariantFigures], target: Option<f64>) -> csv::Result<Vec<u8>> {
    let mut table = csv::Writer::from_writer(Vec::new());
    for figures in variants {
        table.serialize(SummaryRow {
            variant: &figures.label,
            seeds: figures.seeds,
            reached: figures.reached,
            clock_to_target: figures.clock_to_target.map(|clock| clock.mean),
            clock_low: figures.clock_to_target.and_then(Estimate::low),
            clock_high: figures.clock_to_target.and_then(Estimate::high),
            speedup: figures.speedup.map(|speedup| speedup.mean),
            speedup_low: figures.speedup.and_then(Estimate::low),
            speedup_high: figures.speedup.and_then(Estimate::high),
            final_top_1: figures.final_top_1,
            rounds_to_target: figures.rounds_to_target,
            compute_s: figures.compute_s,
            wasted_s: figures.wasted_s,
            bytes_sent: figures.bytes_sent,
            gini: figures.gini,
            failed: figures.failed,
            target,
            final_loss: figures.final_loss,
            epsilon: figures.epsilon,
        })?;
    }
    table.into_inner().map_err(|failure| failure.into_error().into())
}
