//! The pickled histories of Oort (`training_perf`), FedScale (`testing_perf`) and their forks.

use super::{History, Labels, Point, Task};
use crate::evaluation::{Evaluation, absent, is_absent};
use fedclock_formats::pickle::{Pickle, Value};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The key of the top-1 accuracy. Oort's really ends in a colon and a space.
const OORT_TOP_1: &str = "top_1: ";
const FEDSCALE_TOP_1: &str = "top_1";

#[derive(Serialize)]
struct OortHistory<'a> {
    #[serde(flatten)]
    labels: &'a Labels,
    /// The evaluations by their rounds.
    perf: BTreeMap<u32, OortEvaluation>,
}

#[derive(Serialize)]
struct OortEvaluation {
    round: u32,
    clock: f64,
    #[serde(rename = "top_1: ", skip_serializing_if = "is_absent")]
    top_1: f64,
    #[serde(rename = "top_5: ", skip_serializing_if = "is_absent")]
    top_5: f64,
    loss: f64,
}

/// The pickle that Oort's plot script loads.
pub(super) fn to_pickle(history: &History) -> serde_pickle::Result<Vec<u8>> {
    let mut perf = BTreeMap::new();
    for Evaluation { round, clock, top_1, top_5, loss, .. } in history.evaluations() {
        perf.insert(round, OortEvaluation { round, clock, top_1, top_5, loss });
    }
    serde_pickle::to_vec(&OortHistory { labels: &history.labels, perf }, Default::default())
}

/// Reads each evaluation's round, clock, top-1 accuracy and loss.
pub(super) fn from_pickle(bytes: &[u8]) -> Result<History, String> {
    let pickle = Pickle::parse(bytes)?;
    let root = pickle.root();
    let Some(Value::Dict(rounds)) = root.get("perf") else {
        return Err("this pickle is not a training_perf: it has no dict `perf`".into());
    };
    let word = |key| root.get(key).and_then(Value::as_str).filter(|word| !word.is_empty());
    let labels = Labels {
        data_set: word("data_set").unwrap_or_default().into(),
        model: word("model").unwrap_or_default().into(),
        policy: word("sample_mode").unwrap_or("unnamed").into(),
        // Oort's plot script calls a run with no optimiser Prox, but its code then averages. Its launchers write a key
        // that has no value as "None".
        optimizer: word("gradient_policy").filter(|&optimizer| optimizer != "None").unwrap_or("avg").into(),
        // A fork may have a task of its own.
        task: if word("task") == Some("nlp") { Task::Language } else { Task::Other },
    };

    let mut points = Vec::new();
    for (round, figures) in rounds.iter() {
        let round = u32::deserialize(round).map_err(|cause| format!("a key of `perf` is not a round: {cause}"))?;
        let number = |key: &str| f64::deserialize(figures.get(key)?).ok().filter(|number| !number.is_nan());
        let missing = |key: &str| format!("round {round} has no number under {key:?}");
        let top_1 = number(OORT_TOP_1).or_else(|| number(FEDSCALE_TOP_1));
        // Oort opens its history with a placeholder.
        if round == 0 && top_1 == Some(0.0) {
            continue;
        }
        let clock = number("clock").ok_or_else(|| missing("clock"))?;
        let mut evaluation = Evaluation::of_loss(round, clock, number("loss").unwrap_or_else(absent));
        // What a language model has under that key is no accuracy.
        if labels.task == Task::Other {
            evaluation.top_1 = top_1.ok_or_else(|| missing(OORT_TOP_1))?;
        }
        points.push(Point { evaluation, extras: BTreeMap::new() });
    }

    // FedScale wrote percentages at first, and later fractions.
    let is_fedscale = rounds.iter().any(|(_, figures)| figures.get(FEDSCALE_TOP_1).is_some());
    if is_fedscale && labels.task == Task::Other && points.iter().all(|point| point.evaluation.top_1 <= 1.0) {
        tracing::warn!("no top_1 in a FedScale history is over 1, so they are read as fractions");
        for point in &mut points {
            point.evaluation.top_1 *= 100.0;
        }
    }
    Ok(History { labels, points })
}
