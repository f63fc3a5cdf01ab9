//! The clients that Oort may pick, filed for each of its ways of picking.

use super::rewards::Rewards;
use super::{Arm, rank};
use crate::ClientId;
use crate::index::{ClientSet, Ranking};
use std::collections::BTreeMap;

/// The clients that are available and not blacklisted.
pub(super) struct Candidates {
    all: ClientSet,
    rewards: Rewards,
    /// Each with a copy of its arm, so that scoring them reads memory in order.
    explored: BTreeMap<ClientId, Arm>,
    /// Those that may be explored now, by their promise.
    unexplored: Ranking,
}

impl Candidates {
    /// No candidates yet.
    pub(super) fn new(population: usize) -> Self {
        Self {
            all: ClientSet::new(population),
            rewards: Rewards::default(),
            explored: BTreeMap::new(),
            unexplored: Ranking::new(std::iter::repeat_n(None, population)),
        }
    }

    pub(super) fn all(&self) -> &ClientSet {
        &self.all
    }

    /// Makes `client` a candidate, if it is none yet.
    pub(super) fn admit(&mut self, client: ClientId, arm: Arm) {
        if !self.all.set(client, true) {
            return;
        }
        self.rewards.add(arm.reward);
        if arm.is_explored() {
            self.explored.insert(client, arm);
        } else {
            self.unexplored.set(client, Some(arm.promise()));
        }
    }

    /// Takes `client` out, if it is a candidate. `arm` must have the reward and the round that it was admitted with.
    pub(super) fn dismiss(&mut self, client: ClientId, arm: Arm) {
        if !self.all.set(client, false) {
            return;
        }
        self.rewards.remove(arm.reward);
        if arm.is_explored() {
            self.explored.remove(&client);
        } else {
            self.unexplored.set(client, None);
        }
    }

    /// Keeps `client` from being explored, until it is admitted anew or the speeds are set.
    pub(super) fn hold_back(&mut self, client: ClientId) {
        self.unexplored.set(client, None);
    }

    /// Takes in `arms` whose speeds have changed.
    pub(super) fn set_speeds(&mut self, arms: &[Arm]) {
        for (client, arm) in &mut self.explored {
            arm.speed = arms[client.index()].speed;
        }
        let promise = |(id, arm): (usize, &Arm)| {
            let is_ranked = self.all.contains(ClientId(id as u32)) & !arm.is_explored();
            is_ranked.then_some(arm.promise())
        };
        self.unexplored = Ranking::new(arms.iter().enumerate().map(promise));
    }

    /// The scores of the explored candidates in rising order of client, when `rounds` rounds have closed. They cannot be
    /// kept between requests, because each depends on the round and on the rewards of all the candidates.
    pub(super) fn scores(&mut self, clip_quantile: f64, rounds: u32) -> Vec<(f64, ClientId)> {
        let clip = self.rewards.at(rank(self.all.len(), clip_quantile, 1.0));
        let (lowest, high) = self.rewards.extremes();
        let low = 0.999 * lowest;
        let range = (high - low).max(f64::MIN_POSITIVE);
        let doubt = 0.1 * libm::log(rounds.into());
        let score = |arm: &Arm| {
            let uncertainty = (doubt / f64::from(arm.heard_in)).sqrt();
            ((arm.reward.min(clip) - low) / range + uncertainty) * f64::from(arm.speed)
        };
        self.explored.iter().map(|(&client, arm)| (score(arm), client)).collect()
    }

    /// The `count` unexplored candidates with the most promise, best first.
    pub(super) fn most_promising(&mut self, count: usize) -> Vec<ClientId> {
        self.unexplored.best(count)
    }
}
