//! FedCS: as many clients out of a random pool as fit a deadline.

use crate::client::eligible_durations;
use crate::{Client, ClientId, Request, Rng, Sampler, VirtualTime, draw};
use fedclock_base::{Invalid, check};
use serde::{Deserialize, Serialize};

/// The `[sampler.fedcs]` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FedCsConfig {
    pool: Option<usize>,
    deadline_s: Option<f64>,
}

impl FedCsConfig {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        check::between("sampler.fedcs.pool", self.pool.unwrap_or(1), 1, 1_000_000_000)?;
        check::positive("sampler.fedcs.deadline_s", self.deadline_s.unwrap_or(1.0))
    }
}

pub(crate) struct FedCs {
    config: FedCsConfig,
    deadline: VirtualTime,
    durations: Vec<VirtualTime>,
    are_durations_estimates: bool,
}

impl FedCs {
    pub(crate) fn new(config: &FedCsConfig, clients: &[Client]) -> Self {
        let mut eligible = eligible_durations(clients);
        let middle = eligible.len() / 2;
        let deadline = config.deadline_s.map_or(*eligible.select_nth_unstable(middle).1, VirtualTime::from_seconds);
        // A client that was never tried may fit. Otherwise a median past the deadline would shut them all out for good.
        let hoped_for =
            |client: &Client| if client.is_unheard() { client.duration.min(deadline) } else { client.duration };
        let durations = clients.iter().map(hoped_for).collect();
        Self { config: config.clone(), deadline, durations, are_durations_estimates: false }
    }
}

impl Sampler for FedCs {
    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        let mut pool = draw::uniform(request.available, self.config.pool.unwrap_or(2 * request.count), rng);
        // Ties go to the earlier client. But all unheard clients share one estimate, so those stay as they were drawn.
        if !self.are_durations_estimates {
            pool.sort_unstable();
        }
        // Clients work side by side, so the one that lengthens the round least is the fastest that is left.
        pool.sort_by_key(|&client| self.durations[client.index()]);
        let fitting = pool.partition_point(|client| self.durations[client.index()] <= self.deadline);
        pool.truncate(fitting.max(1).min(request.count));
        pool
    }

    fn revise(&mut self, clients: &[Client]) {
        *self = Self { are_durations_estimates: true, ..Self::new(&self.config, clients) };
    }
}
