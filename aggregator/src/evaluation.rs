use fedclock_base::VirtualTime;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// For each test sample: its loss, how many classes rank ahead of its label, and a row of the user's own metrics.
pub(crate) struct Scores {
    pub(crate) losses: Vec<f32>,
    pub(crate) ranks: Vec<u8>,
    pub(crate) metrics: Vec<f32>,
}

impl Scores {
    pub(crate) fn metric_means(&self) -> impl Iterator<Item = f64> {
        let (count, width) = (self.losses.len(), self.metrics.len() / self.losses.len());
        let column = move |first: usize| self.metrics[first..].iter().step_by(width).map(|&value| f64::from(value));
        (0..width).map(move |first| column(first).sum::<f64>() / count as f64)
    }
}

/// The global model's figures on the test set after some round. Accuracies are in percent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evaluation {
    pub round: u32,
    /// Seconds on the virtual clock.
    pub clock: f64,
    pub top_1: f64,
    pub top_5: f64,
    pub loss: f64,
    /// The standard deviation of the clients' own top-1 accuracies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_spread: Option<f64>,
    /// The mean top-1 accuracy of the worst tenth of clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_worst_decile: Option<f64>,
}

impl Evaluation {
    /// From each test sample's scores, so the figures cannot depend on who scored which. `owners` is each
    /// sample's client, or empty.
    pub(crate) fn new(round: u32, clock: VirtualTime, scores: &Scores, owners: &[u32]) -> Self {
        let count = scores.losses.len() as f64;
        let top = |k: u8| 100.0 * scores.ranks.iter().filter(|&&rank| rank < k).count() as f64 / count;
        let mut clients = BTreeMap::<u32, (f64, f64)>::new();
        for (&owner, &rank) in owners.iter().zip(&scores.ranks) {
            let (right, all) = clients.entry(owner).or_default();
            (*right, *all) = (*right + f64::from(rank == 0), *all + 1.0);
        }
        let mut own: Vec<f64> = clients.values().map(|(right, all)| 100.0 * right / all).collect();
        own.sort_by(f64::total_cmp);
        let mean = |values: &[f64]| (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64);
        let squares = mean(&own).map(|mean| own.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>());
        Self {
            round,
            clock: clock.seconds(),
            top_1: top(1),
            top_5: top(5),
            loss: scores.losses.iter().map(|&loss| f64::from(loss)).sum::<f64>() / count,
            client_spread: squares.map(|squares| (squares / own.len() as f64).sqrt()),
            client_worst_decile: mean(&own[..own.len().div_ceil(10)]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_match_a_worked_case() {
        let metrics = vec![1.0, 0.0, 1.0, 0.0, 1.0, 0.0, 1.0, 0.0, 6.0, -1.0];
        let scores = Scores { losses: vec![1.0, 2.0, 3.0, 4.0, 5.0], ranks: vec![0, 4, 5, 1, 0], metrics };
        assert!(scores.metric_means().eq([2.0, -0.2]));
        let evaluation = Evaluation::new(3, VirtualTime::ZERO, &scores, &[7, 7, 7, 7, 2]);
        assert_eq!((evaluation.top_1, evaluation.top_5, evaluation.loss), (40.0, 80.0, 3.0));
        // The two clients score 25 and 100.
        assert_eq!((evaluation.client_spread, evaluation.client_worst_decile), (Some(37.5), Some(25.0)));
        assert_eq!(Evaluation::new(3, VirtualTime::ZERO, &scores, &[]).client_spread, None);
    }
}
