//! The settings of a comparison that cannot matter. Left unnamed, their equal rows would read as a finding.

use super::grid::Grid;
use fedclock_base::{Unused, is_within};
use std::collections::{BTreeMap, BTreeSet};

/// Adds what only the loaded data tells, such as that it names its clients and so is not partitioned. Loading takes
/// time, so it is done only while the effect of a chosen key is in doubt.
pub(super) fn ask_the_data(grid: &mut Grid) {
    let mut answers = BTreeMap::<String, Unused>::new();
    let mut seen_in_effect = BTreeSet::new();
    for place in 0..grid.variants.len() {
        let variant = &grid.variants[place];
        let is_in_doubt = |key: &&str| {
            let is_open =
                variant.runs[0].settings.data().is_decided_by_data(key) && variant.choices.unused.reason(key).is_none();
            is_open && (grid.is_varied(key) || !seen_in_effect.contains(*key))
        };
        let in_doubt: Vec<String> = variant.choices.keys().filter(is_in_doubt).map(str::to_owned).collect();
        if in_doubt.is_empty() {
            continue;
        }
        let settings = &variant.experiment.learner_settings;
        // Data that does not load fails its own runs, which then say why.
        let load = || fedclock_learner::examine(settings).map(|(_, findings)| findings.unused).unwrap_or_default();
        let unused = answers.entry(settings.clone()).or_insert_with(load).clone();
        seen_in_effect.extend(in_doubt.into_iter().filter(|key| unused.reason(key).is_none()));
        grid.variants[place].choices.unused.merge(unused);
    }
}

/// A sentence for each such setting.
///
/// A varied key is named if any variant leaves it unused. Any other chosen key is named only if all do, since it may be
/// meant for just some of them.
pub(super) fn notes(grid: &Grid) -> Vec<String> {
    let keys: BTreeSet<&str> = grid.variants.iter().flat_map(|variant| variant.choices.keys()).collect();
    keys.into_iter().filter_map(|key| note(grid, key)).collect()
}

fn note(grid: &Grid, key: &str) -> Option<String> {
    let is_varied = grid.is_varied(key);
    if is_varied && is_within(key, "checkpoint") {
        return Some(format!("{key} has no effect, since checkpoints change no result."));
    }
    // Where whole tables are varied, a key may be in only some of them.
    let concerned = grid.variants.iter().filter(|variant| !is_varied || variant.choices.keys().any(|own| own == key));
    let reasons: Vec<Option<&str>> = concerned.map(|variant| variant.choices.unused.reason(key)).collect();
    let reason = reasons.iter().flatten().next()?;
    match reasons.iter().flatten().count() {
        count if count == reasons.len() => Some(format!("{key} has no effect, since {reason}.")),
        count if is_varied => {
            let all = grid.variants.len();
            Some(format!("{key} has no effect in {count} of the {all} variants, such as where {reason}."))
        }
        _ => None,
    }
}
