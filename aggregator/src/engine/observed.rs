//! What a server can know of its clients' times when it has only watched them: `sampler.knows = "observed"`.

use fedclock_base::{ClientId, Phases, VirtualTime};
use fedclock_sampler::{Client, Feedback, Outcome};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Every client's compute time until one has been heard from. It only matters that all have the same.
const FIRST_GUESS: VirtualTime = VirtualTime::from_micros(1_000_000);

/// For each client that has been heard from, the estimated times of its usual launch.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Observations(BTreeMap<ClientId, Phases>);

impl Observations {
    /// Learns from one launch of a client that usually processes `usual_samples`.
    pub(super) fn learn(&mut self, feedback: &Feedback, usual_samples: u32) {
        let usual_over_given = f64::from(usual_samples) / (f64::from(feedback.steps) * f64::from(feedback.batch_size));
        if let Some(mut measured) = feedback.phases {
            measured.compute = scaled(measured.compute, usual_over_given).max(VirtualTime::from_micros(1));
            self.0.insert(feedback.client, measured);
        } else if feedback.outcome == Outcome::Pruned {
            // Less work than usual cannot have taken longer, and more work at most in proportion.
            let lower_bound = scaled(feedback.duration(), usual_over_given.min(1.0));
            let mut estimate = self.0.get(&feedback.client).copied().unwrap_or_default();
            if lower_bound > estimate.total() {
                // Nothing tells which phase took the time, so it counts as compute.
                estimate.compute = lower_bound - estimate.download - estimate.upload;
                self.0.insert(feedback.client, estimate);
            }
        }
    }

    /// `clients` with estimates in place of all their times.
    pub(super) fn estimates(&self, clients: &[Client]) -> Vec<Client> {
        let unheard = self.median().unwrap_or(Phases::new(VirtualTime::ZERO, FIRST_GUESS, VirtualTime::ZERO));
        let mut estimates: Vec<Client> = clients.iter().map(|client| client.with_phases(unheard)).collect();
        for (client, &phases) in &self.0 {
            estimates[client.index()] = clients[client.index()].with_phases(phases);
        }
        estimates
    }

    /// The times of the client with the median duration, or the mean of the middle two.
    fn median(&self) -> Option<Phases> {
        let mut heard: Vec<Phases> = self.0.values().copied().collect();
        heard.sort_by_key(|phases| phases.total());
        let upper = *heard.get(heard.len() / 2)?;
        let lower = heard[(heard.len() - 1) / 2];
        let mean = |a: VirtualTime, b: VirtualTime| VirtualTime::from_micros(a.micros().midpoint(b.micros()));
        let download = mean(lower.download, upper.download);
        let upload = mean(lower.upload, upper.upload);
        Some(Phases::new(download, mean(lower.total(), upper.total()) - download - upload, upload))
    }
}

fn scaled(time: VirtualTime, factor: f64) -> VirtualTime {
    VirtualTime::from_micros((time.micros() as f64 * factor).round() as u64)
}
