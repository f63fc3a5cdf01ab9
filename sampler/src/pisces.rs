//! Pisces: take the clients with the most loss, marked down for how stale their updates have been.

use crate::index::{ClientSet, Ranking, Watch};
use crate::{Client, ClientId, Feedback, Outcome, Request, Result, Rng, Sampler, exploration, state};
use fedclock_base::{Invalid, Unused, check};
use rand::RngExt;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};

/// How many of a client's latest stalenesses count.
const MEMORY: usize = 5;

/// The `[sampler.pisces]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PiscesConfig {
    exploration: f64,
    exploration_decay: f64,
    exploration_min: f64,
}

impl Default for PiscesConfig {
    fn default() -> Self {
        Self { exploration: 0.9, exploration_decay: 0.98, exploration_min: 0.3 }
    }
}

impl PiscesConfig {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        check::between("sampler.pisces.exploration", self.exploration, 0.0, 1.0)?;
        check::between("sampler.pisces.exploration_decay", self.exploration_decay, 0.0, 1.0)?;
        check::between("sampler.pisces.exploration_min", self.exploration_min, 0.0, 1.0)
    }

    pub(crate) fn unused(&self) -> Unused {
        exploration::unused("pisces", self.exploration, self.exploration_decay, self.exploration_min)
    }
}

pub(crate) struct Pisces {
    config: PiscesConfig,
    clients: Vec<Client>,
    /// `None` while a client is unexplored.
    scores: Vec<Option<f64>>,
    /// Each explored client's data size × RMS loss, and its latest stalenesses.
    heard: BTreeMap<ClientId, (f64, VecDeque<u32>)>,
    watch: Watch,
    /// The available clients that have a score.
    scored: Ranking,
    /// The available clients that have none.
    unexplored: ClientSet,
}

impl Pisces {
    pub(crate) fn new(config: PiscesConfig, clients: &[Client]) -> Self {
        Self {
            config,
            clients: clients.to_vec(),
            scores: vec![None; clients.len()],
            heard: BTreeMap::new(),
            watch: Watch::new(clients.len()),
            scored: Ranking::new(clients.iter().map(|_| None)),
            unexplored: ClientSet::new(clients.len()),
        }
    }

    /// Files `client` anew, after its availability or its score has changed.
    fn refile(&mut self, client: ClientId) {
        let is_available = self.watch.available().contains(client);
        let score = self.scores[client.index()];
        self.scored.set(client, score.filter(|_| is_available));
        self.unexplored.set(client, is_available && score.is_none());
    }
}

impl Sampler for Pisces {
    fn follows_changes(&self) -> bool {
        true
    }

    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        let PiscesConfig { exploration, exploration_decay, exploration_min } = self.config;
        let decay_so_far = libm::pow(exploration_decay, (request.round - 1).into());
        let share = exploration::decayed(exploration, decay_so_far, exploration_min);
        for client in self.watch.catch_up(request) {
            self.refile(client);
        }
        // Each side makes up for what the other lacks.
        let explore = (0..request.count).filter(|_| rng.random_bool(share)).count().min(self.unexplored.len());
        let mut picked = self.scored.best(request.count - explore);
        picked.extend(self.unexplored.draw(request.count - picked.len(), rng));
        picked
    }

    fn observe(&mut self, _: u32, feedback: &[Feedback]) {
        for &Feedback { client, outcome, utility, staleness, .. } in
            feedback.iter().filter(|entry| entry.outcome != Outcome::Dropped)
        {
            let info = self.clients[client.index()];
            let (quality, stalenesses) = self.heard.entry(client).or_default();
            // A utility is the RMS loss × the samples that it was measured on.
            let rms = utility.map(|utility| utility / f64::from(info.distinct_samples()));
            *quality =
                if outcome == Outcome::Diverged { 0.0 } else { rms.map_or(*quality, |rms| rms * f64::from(info.size)) };
            stalenesses.push_front(staleness);
            stalenesses.truncate(MEMORY);
            let mean = stalenesses.iter().map(|&s| f64::from(s)).sum::<f64>() / stalenesses.len() as f64;
            self.scores[client.index()] = Some(*quality / (1.0 + mean).sqrt());
            self.refile(client);
        }
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        state::pack(&(&self.scores, &self.heard))
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        (self.scores, self.heard) = state::unpack(bytes)?;
        for client in self.watch.available().to_vec() {
            self.refile(client);
        }
        Ok(())
    }

    fn gauges(&self) -> Vec<(&'static str, f64)> {
        vec![("explored", self.heard.len() as f64)]
    }
}
