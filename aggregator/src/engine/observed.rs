//! What a server can know of its clients' times when it has only watched them: `sampler.knows = "observed"`.

use fedclock_base::{ClientId, Phases, VirtualTime};
use fedclock_sampler::{Client, Feedback, Outcome};
use fedclock_stages::Transfers;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Every client's compute time until one has been heard from. It only matters that all have the same.
const FIRST_GUESS: VirtualTime = VirtualTime::from_micros(1_000_000);
const MICROSECOND: VirtualTime = VirtualTime::from_micros(1);

/// For each client that has been heard from, the estimated times of its usual launch.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Observations(BTreeMap<ClientId, Phases>);

impl Observations {
    /// Learns from the launches that ended in a round.
    pub(super) fn learn(&mut self, feedback: &[Feedback], clients: &[Client], transfers: &Transfers) {
        let unheard = self.median().unwrap_or_default();
        for entry in feedback {
            let usual_samples = f64::from(clients[entry.client.index()].work);
            let usual_over_given = usual_samples / (f64::from(entry.steps) * f64::from(entry.batch_size));
            let usual_over_sent = 1.0 / transfers.upload_over_usual(entry.keep);
            if let Some(mut measured) = entry.phases {
                measured.upload = scaled(measured.upload, usual_over_sent);
                measured.compute = scaled(measured.compute, usual_over_given).max(MICROSECOND);
                self.0.insert(entry.client, measured);
            } else if entry.outcome == Outcome::Pruned {
                // It needed longer than it got. Less work than usual cannot have taken longer than the usual work, and
                // more work at most in proportion.
                let lower_bound =
                    scaled(entry.duration(), usual_over_given.min(usual_over_sent).min(1.0)) + MICROSECOND;
                let estimate = self.0.entry(entry.client).or_insert(unheard);
                if lower_bound > estimate.total() {
                    // Nothing tells which phase took the time, so it counts as compute.
                    estimate.compute = lower_bound - estimate.download - estimate.upload;
                }
            }
        }
    }

    /// `clients` with estimates in place of all their times.
    pub(super) fn estimates(&self, clients: &[Client]) -> Vec<Client> {
        let unheard = self.median().unwrap_or(Phases::new(VirtualTime::ZERO, FIRST_GUESS, VirtualTime::ZERO));
        let mut estimates: Vec<Client> = clients.iter().map(|client| client.with_phases(unheard).unheard()).collect();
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
