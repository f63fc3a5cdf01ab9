//! PyramidFL: pick as Oort does, and let the clients that would finish early train for longer.

use crate::oort::{Oort, OortConfig};
use crate::{Assignment, Client, ClientId, Feedback, Plan, Request, Result, Rng, Sampler, VirtualTime};
use fedclock_protocol::MAX_WORK;

/// No client takes more than this many times its usual steps.
const MOST_GROWTH: u64 = 10;

pub(crate) struct Pyramid {
    oort: Oort,
    clients: Vec<Client>,
}

impl Pyramid {
    pub(crate) fn new(config: OortConfig, clients: &[Client]) -> Self {
        Self { oort: Oort::new(config, clients), clients: clients.to_vec() }
    }

    /// How long the round is expected to take: until the slowest of the first `participants` has arrived.
    fn round_length(&self, picked: &[ClientId], request: &Request) -> VirtualTime {
        let mut durations: Vec<VirtualTime> = picked.iter().map(|id| self.clients[id.index()].duration).collect();
        durations.sort_unstable();
        durations.truncate(request.participants);
        durations.last().map_or(VirtualTime::ZERO, |&slowest| slowest.min(request.deadline))
    }
}

/// The client's usual steps, and as many more as it can take within `round_length`.
fn steps_that_fit(client: &Client, round_length: VirtualTime) -> u32 {
    let usual = u64::from(client.steps());
    let spare = round_length - client.duration;
    let compute_micros = client.phases().compute.micros().max(1);
    let extra = spare.micros().saturating_mul(usual) / compute_micros;
    let most = (MOST_GROWTH * usual).min(MAX_WORK / u64::from(client.batch_size));
    usual.saturating_add(extra).min(most) as u32
}

impl Sampler for Pyramid {
    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        self.oort.select(request, rng)
    }

    fn plan(&mut self, request: &Request, rng: &mut Rng) -> Plan {
        let picked = self.select(request, rng);
        let round_length = self.round_length(&picked, request);
        let assign =
            |id: ClientId| Assignment::new(id).with_steps(steps_that_fit(&self.clients[id.index()], round_length));
        Plan::new(picked.into_iter().map(assign))
    }

    fn revise(&mut self, clients: &[Client]) {
        self.clients.copy_from_slice(clients);
        self.oort.revise(clients);
    }

    fn observe(&mut self, round: u32, feedback: &[Feedback]) {
        self.oort.observe(round, feedback);
    }

    fn mean_reward(&self) -> Option<f64> {
        self.oort.mean_reward()
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        self.oort.save()
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        self.oort.restore(bytes)
    }

    fn gauges(&self) -> Vec<(&'static str, f64)> {
        self.oort.gauges()
    }
}
