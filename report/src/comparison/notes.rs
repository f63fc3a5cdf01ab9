//! The sentences that keep a reader from misreading a comparison's table.

use super::figures::VariantFigures;
use super::runs::{Run, Runs, Target, VariantRuns};
use std::collections::BTreeSet;

/// All the notes that apply, in the order in which they are shown.
pub(super) fn notes(runs: &Runs, figures: &[VariantFigures]) -> Vec<String> {
    let mut notes = on_twins(&runs.variants);
    notes.extend(on_versions(runs));
    notes.extend(on_target(runs.target));
    notes.push(on_seeds(figures.first().map_or(0, |baseline| baseline.seeds), runs.target));
    notes.extend(figures.iter().filter_map(|variant| on_misses(variant, runs.target)));
    notes.extend(on_untrained_model(runs));
    notes
}

/// Names each variant that is the twin of an earlier one. Two equal rows would otherwise read as a finding.
fn on_twins(variants: &[VariantRuns]) -> Vec<String> {
    let mut notes = Vec::new();
    for (place, variant) in variants.iter().enumerate() {
        if let Some(twin) = variants[..place].iter().find(|earlier| are_twins(earlier, variant)) {
            notes.push(format!(
                "{} gave the same results as {}: what tells them apart changed nothing.",
                variant.label, twin.label
            ));
        }
    }
    notes
}

/// Whether two variants trained, and did the same work for the same evaluations with every seed.
fn are_twins(first: &VariantRuns, second: &VariantRuns) -> bool {
    first.seeds.iter().zip(&second.seeds).all(|pair| {
        let (Some(a), Some(b)) = pair else { return false };
        let has_trained = a.evaluations.last().is_some_and(|last| last.round > 0);
        let did_the_same_work = a.activity.compute_s == b.activity.compute_s && a.bytes_sent == b.bytes_sent;
        has_trained && did_the_same_work && a.evaluations == b.evaluations
    })
}

fn on_versions(runs: &Runs) -> Option<String> {
    let versions: BTreeSet<&str> = runs.finished().map(|run| run.version.as_str()).collect();
    if versions.len() < 2 {
        return None;
    }
    let versions = Vec::from_iter(versions).join(" and ");
    Some(format!(
        "The runs come from fedclock {versions}, which may differ in their rules; `fedclock verify` tells if an older \
         run still repeats."
    ))
}

fn on_target(target: Target) -> Option<String> {
    match target {
        Target::Given(percent) => Some(format!("The target is {percent:.2}% top-1.")),
        Target::Common(percent) => Some(format!(
            "The target is {percent:.2}% top-1, the highest that all finished runs reach; set it with --target."
        )),
        Target::Unusable => Some("--target has no effect, since this model has no top-1 accuracy.".into()),
        Target::Absent => None,
    }
}

fn on_seeds(seeds: usize, target: Target) -> String {
    if seeds == 1 {
        "One seed gives no interval; use --seeds 5 or more.".into()
    } else if target.percent().is_none() {
        // Without a target the table has no times, and so no intervals and no speed-up.
        format!("Figures are means of {seeds} paired seeds.")
    } else {
        format!("Figures are means of {seeds} paired seeds, with 95% intervals. Speed-up is against the first variant.")
    }
}

/// Says why a variant has no time to the target.
fn on_misses(variant: &VariantFigures, target: Target) -> Option<String> {
    let VariantFigures { label, seeds, reached, failed, .. } = variant;
    let missed = seeds - reached;
    if *failed > 0 {
        Some(format!("{label}: {failed} of {seeds} runs failed, and count as not reached."))
    } else if missed > 0 && target.percent().is_some() {
        Some(format!("{label}: not reached in {missed} of {seeds} runs, so it has no mean time."))
    } else {
        None
    }
}

fn on_untrained_model(runs: &Runs) -> Option<String> {
    let arrives_at_once = |run: &Run| run.arrival(runs.target).is_some_and(|evaluation| evaluation.clock == 0.0);
    let note = "An untrained model already meets the target, and a time of zero has no speed-up.";
    runs.finished().any(arrives_at_once).then(|| note.into())
}
