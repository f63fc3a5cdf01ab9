use crate::{ClientId, Request, Rng, Sampler, draw};

/// Uniform sampling without replacement, as in FedAvg.
pub(crate) struct Random;

impl Sampler for Random {
    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        draw::uniform(request.available, request.count, rng)
    }
}
