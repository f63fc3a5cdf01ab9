//! FedCS: as many clients out of a random pool as fit a deadline.

use crate::client::eligible_durations;
use crate::index::Watch;
use crate::{Client, ClientId, Request, Rng, Sampler, VirtualTime};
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
    watch: Watch,
}

impl FedCs {
    pub(crate) fn new(config: &FedCsConfig, clients: &[Client]) -> Self {
        let mut fedcs = Self {
            config: config.clone(),
            deadline: VirtualTime::NEVER,
            durations: Vec::new(),
            are_durations_estimates: false,
            watch: Watch::new(clients.len()),
        };
        fedcs.set_durations(clients);
        fedcs
    }

    fn set_durations(&mut self, clients: &[Client]) {
        let mut eligible = eligible_durations(clients);
        let middle = eligible.len() / 2;
        let median = *eligible.select_nth_unstable(middle).1;
        let deadline = self.config.deadline_s.map_or(median, VirtualTime::from_seconds);
        // A client that was never tried may fit. Otherwise a median past the deadline would shut them all out for good.
        let hoped_for =
            |client: &Client| if client.is_unheard() { client.duration.min(deadline) } else { client.duration };
        self.durations = clients.iter().map(hoped_for).collect();
        self.deadline = deadline;
    }
}

impl Sampler for FedCs {
    fn follows_changes(&self) -> bool {
        true
    }

    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        let mut pool = self.watch.draw(request, self.config.pool.unwrap_or(2 * request.count), rng);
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
        self.set_durations(clients);
        self.are_durations_estimates = true;
    }
}
