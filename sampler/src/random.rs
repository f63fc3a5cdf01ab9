use crate::index::Watch;
use crate::{Client, ClientId, Request, Rng, Sampler};

/// Uniform sampling without replacement, as in FedAvg.
pub(crate) struct Random {
    watch: Watch,
}

impl Random {
    pub(crate) fn new(clients: &[Client]) -> Self {
        Self { watch: Watch::new(clients.len()) }
    }
}

impl Sampler for Random {
    fn follows_changes(&self) -> bool {
        true
    }

    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        self.watch.draw(request, request.count, rng)
    }
}
