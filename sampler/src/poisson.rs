//! Poisson sampling: each client takes part by a draw of its own, as the accounting of differential privacy assumes.

use crate::{Client, ClientId, Plan, Request, Rng, Sampler};
use rand::RngExt;

pub(crate) struct Poisson {
    /// How many clients may be sampled, whether or not they are available.
    eligible: usize,
}

impl Poisson {
    pub(crate) fn new(clients: &[Client]) -> Self {
        Self { eligible: clients.iter().filter(|client| client.eligible()).count() }
    }
}

impl Sampler for Poisson {
    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        let chance = (request.participants as f64 / self.eligible as f64).min(1.0);
        request.available.iter().copied().filter(|_| rng.random_bool(chance)).collect()
    }

    /// The round waits for everyone. If nobody is drawn it stays empty, since a second draw would raise the chances.
    fn plan(&mut self, request: &Request, rng: &mut Rng) -> Plan {
        let drawn = self.select(request, rng);
        let everyone = drawn.len() + request.in_flight;
        Plan::new(drawn).waiting_for(everyone)
    }
}
