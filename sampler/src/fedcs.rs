//! FedCS: as many clients out of a random pool as fit a deadline.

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
    pool: Option<usize>,
    deadline: VirtualTime,
    durations: Vec<VirtualTime>,
}

impl FedCs {
    pub(crate) fn new(config: &FedCsConfig, clients: &[Client]) -> Self {
        let mut eligible: Vec<_> =
            clients.iter().filter(|client| client.eligible()).map(|client| client.duration).collect();
        let middle = eligible.len() / 2;
        let deadline = config.deadline_s.map_or(*eligible.select_nth_unstable(middle).1, VirtualTime::from_seconds);
        Self { pool: config.pool, deadline, durations: clients.iter().map(|client| client.duration).collect() }
    }
}

impl Sampler for FedCs {
    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        let mut pool = draw::uniform(request.available, self.pool.unwrap_or(2 * request.count), rng);
        // Clients work side by side, so the one that lengthens the round least is the fastest that is left.
        pool.sort_unstable_by_key(|&client| (self.durations[client.index()], client));
        let fitting = pool.partition_point(|client| self.durations[client.index()] <= self.deadline);
        pool.truncate(fitting.max(1).min(request.count));
        pool
    }
}
