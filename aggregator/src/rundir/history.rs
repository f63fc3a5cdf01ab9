use super::{HISTORY_JSON, HISTORY_PICKLE, RunDir};
use crate::{Evaluation, Experiment};
use fedclock_base::Result;
use serde::Serialize;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// The evaluations so far, as `training_perf.json` and as the pickle that Oort's plot script loads.
pub(crate) struct History {
    labels: Labels,
    points: Vec<Evaluation>,
    /// How many of them are on disk, and when to write again.
    written: usize,
    due: Instant,
}

#[derive(Serialize)]
struct Labels {
    data_set: String,
    model: String,
    sample_mode: &'static str,
    gradient_policy: &'static str,
    /// Oort's word for classification, which makes its script plot accuracy.
    task: &'static str,
}

#[derive(Serialize)]
struct File<'a, P> {
    #[serde(flatten)]
    labels: &'a Labels,
    perf: P,
}

#[derive(Serialize)]
struct OortPoint {
    round: u32,
    clock: f64,
    #[serde(rename = "top_1: ")]
    top_1: f64,
    #[serde(rename = "top_5: ")]
    top_5: f64,
    loss: f64,
}

impl History {
    pub(crate) fn new(experiment: &Experiment) -> Self {
        let labels = Labels {
            data_set: experiment.data_set.clone(),
            model: experiment.model.clone(),
            sample_mode: experiment.sampler.policy_name(),
            gradient_policy: experiment.server.optimizer_name(),
            task: "cv",
        };
        Self { labels, points: Vec::new(), written: 0, due: Instant::now() }
    }

    pub(crate) fn points(&self) -> &[Evaluation] {
        &self.points
    }

    pub(crate) fn push(&mut self, evaluation: Evaluation) {
        self.points.push(evaluation);
    }

    /// Keeps the files fresh for readers. They are rewritten whole, so this waits long enough to cost at most 1%.
    pub(crate) fn write_if_due(&mut self, dir: &RunDir) -> Result<()> {
        let began = Instant::now();
        if self.written < self.points.len() && began >= self.due {
            self.write(dir)?;
            self.due = began + (100 * began.elapsed()).max(Duration::from_millis(500));
        }
        Ok(())
    }

    pub(crate) fn write(&mut self, dir: &RunDir) -> Result<()> {
        let point = |&Evaluation { round, clock, top_1, top_5, loss, .. }| {
            (round, OortPoint { round, clock, top_1, top_5, loss })
        };
        let by_round: BTreeMap<u32, OortPoint> = self.points.iter().map(point).collect();
        dir.replace(HISTORY_JSON, serde_json::to_vec_pretty(&File { labels: &self.labels, perf: &self.points }))?;
        dir.replace(
            HISTORY_PICKLE,
            serde_pickle::to_vec(&File { labels: &self.labels, perf: by_round }, Default::default()),
        )?;
        self.written = self.points.len();
        Ok(())
    }
}
