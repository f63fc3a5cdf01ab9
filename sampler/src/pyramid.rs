//! PyramidFL: pick as Oort does, let the clients with small updates send less, and let those that would finish early
//! train for longer.

use crate::oort::{Oort, OortConfig};
use crate::{Assignment, Client, ClientId, Feedback, Plan, Request, Result, Rng, Sampler, VirtualTime, state};
use fedclock_base::{Invalid, check};
use fedclock_protocol::{MAX_WORK, Packed};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// No client takes more than this many times its usual steps.
const MOST_GROWTH: u64 = 10;

/// The `[sampler.pyramid]` section.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PyramidConfig {
    /// The share of its update that the client with the largest one drops.
    least_dropped: f64,
    /// The share that the client with the smallest one drops.
    most_dropped: f64,
    /// The share of its spare time that a client fills with extra steps.
    fill: f64,
}

impl Default for PyramidConfig {
    fn default() -> Self {
        Self { least_dropped: 0.1, most_dropped: 0.6, fill: 1.0 }
    }
}

impl PyramidConfig {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        check::below_one("sampler.pyramid.most_dropped", self.most_dropped)?;
        check::between("sampler.pyramid.least_dropped", self.least_dropped, 0.0, self.most_dropped)?;
        check::between("sampler.pyramid.fill", self.fill, 0.0, 1.0)
    }
}

pub(crate) struct Pyramid {
    config: PyramidConfig,
    oort: Oort,
    clients: Vec<Client>,
    /// Of each client's last update.
    norms: BTreeMap<ClientId, f64>,
}

impl Pyramid {
    pub(crate) fn new(config: PyramidConfig, of_oort: OortConfig, clients: &[Client]) -> Self {
        Self { config, oort: Oort::new(of_oort, clients), clients: clients.to_vec(), norms: BTreeMap::new() }
    }

    /// The `keep` of each of the `picked` that are expected to arrive in time. One that has sent no update ranks first.
    fn keeps(&self, picked: &[ClientId], request: &Request) -> BTreeMap<ClientId, f64> {
        let mut first = picked.to_vec();
        first.sort_unstable_by_key(|&id| (self.clients[id.index()].duration, id));
        first.truncate(request.participants);
        let norm = |id: &ClientId| self.norms.get(id).copied().unwrap_or(f64::INFINITY);
        first.sort_by(|a, b| norm(b).total_cmp(&norm(a)));
        let PyramidConfig { least_dropped, most_dropped, .. } = self.config;
        let rise = (most_dropped - least_dropped) / (first.len().max(2) - 1) as f64;
        first.into_iter().enumerate().map(|(rank, id)| (id, 1.0 - least_dropped - rise * rank as f64)).collect()
    }

    /// The client with the shorter upload that `keep` gives it.
    fn sending(&self, id: ClientId, keep: f64, request: &Request) -> Client {
        let client = self.clients[id.index()];
        let mut phases = client.phases();
        phases.upload = VirtualTime::from_seconds(phases.upload.seconds() * request.upload_factor(keep));
        client.with_phases(phases)
    }
}

/// The client's usual steps, and the share `fill` of those that it could take besides within `round_length`.
fn steps_that_fit(client: &Client, round_length: VirtualTime, fill: f64) -> u32 {
    let usual = u64::from(client.steps());
    let spare = round_length - client.duration;
    let compute_micros = client.phases().compute.micros().max(1);
    let possible = spare.micros().saturating_mul(usual) / compute_micros;
    let extra = (fill * possible as f64) as u64;
    let most = (MOST_GROWTH * usual).min(MAX_WORK / u64::from(client.batch_size));
    usual.saturating_add(extra).min(most) as u32
}

impl Sampler for Pyramid {
    fn follows_changes(&self) -> bool {
        self.oort.follows_changes()
    }

    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        self.oort.select(request, rng)
    }

    fn plan(&mut self, request: &Request, rng: &mut Rng) -> Plan {
        let picked = self.select(request, rng);
        let keeps = self.keeps(&picked, request);
        let slowest = keeps.iter().map(|(&id, &keep)| self.sending(id, keep, request).duration).max();
        let round_length = slowest.unwrap_or(VirtualTime::ZERO).min(request.deadline);
        let assign = |id: ClientId| {
            let Some(&keep) = keeps.get(&id) else { return Assignment::new(id) };
            let steps = steps_that_fit(&self.sending(id, keep, request), round_length, self.config.fill);
            Assignment::new(id).with_keep(keep).with_steps(steps)
        };
        Plan::new(picked.into_iter().map(assign))
    }

    fn revise(&mut self, clients: &[Client]) {
        self.clients.copy_from_slice(clients);
        self.oort.revise(clients);
    }

    fn observe(&mut self, round: u32, feedback: &[Feedback]) {
        self.norms.extend(feedback.iter().filter_map(|entry| Some((entry.client, entry.update_norm?))));
        self.oort.observe(round, feedback);
    }

    fn mean_reward(&self) -> Option<f64> {
        self.oort.mean_reward()
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        state::pack(&(Packed(self.oort.save()?), &self.norms))
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        let (of_oort, norms): (Packed<u8>, _) = state::unpack(bytes)?;
        self.norms = norms;
        self.oort.restore(&of_oort)
    }

    fn gauges(&self) -> Vec<(&'static str, f64)> {
        self.oort.gauges()
    }
}
