//! TiFL: sort the clients into tiers by duration, and draw each cohort from one tier, so that none waits for a much
//! slower client. Tiers on which the model does badly are drawn more often.

use crate::index::{Groups, Watch};
use crate::{Client, ClientId, Error, Feedback, Request, Result, Rng, Sampler, state};
use fedclock_base::{Invalid, check};
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

/// The `[sampler.tifl]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TiflConfig {
    tiers: usize,
    /// The tiers are ranked anew after each so many rounds.
    interval: u32,
    /// How often each tier may be drawn, the fastest first. Without them there is no limit.
    credits: Option<Vec<u32>>,
}

impl Default for TiflConfig {
    fn default() -> Self {
        Self { tiers: 5, interval: 10, credits: None }
    }
}

impl TiflConfig {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        check::between("sampler.tifl.tiers", self.tiers, 1, 1000)?;
        check::between("sampler.tifl.interval", self.interval, 1, 1_000_000_000)?;
        if self.credits.as_ref().is_some_and(|credits| credits.len() != self.tiers) {
            let problem = format!("needs one number for each of the {} tiers", self.tiers);
            return Err(Invalid::new("sampler.tifl.credits", problem));
        }
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Tier {
    /// Its chance of being drawn is in proportion to this.
    priority: u32,
    /// The mean training loss in the last round in which it had an update. It is infinite at first.
    loss: f64,
    times_drawn: u32,
}

pub(crate) struct Tifl {
    config: TiflConfig,
    /// The fastest first.
    tiers: Vec<Tier>,
    /// Each client's place in `tiers`.
    tier_of: Vec<usize>,
    watch: Watch,
    /// The available clients of each tier.
    available: Groups,
}

impl Tifl {
    pub(crate) fn new(config: TiflConfig, clients: &[Client]) -> Self {
        let tiers = vec![Tier { priority: 1, loss: f64::INFINITY, times_drawn: 0 }; config.tiers];
        let tier_of = vec![0; clients.len()];
        let watch = Watch::new(clients.len());
        let available = Groups::new(&tier_of, tiers.len(), watch.available());
        let mut tifl = Self { config, tiers, tier_of, watch, available };
        tifl.revise(clients);
        tifl
    }

    fn has_credit(&self, tier: usize) -> bool {
        self.config.credits.as_ref().is_none_or(|credits| self.tiers[tier].times_drawn < credits[tier])
    }
}

impl Sampler for Tifl {
    fn follows_changes(&self) -> bool {
        true
    }

    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        for client in self.watch.catch_up(request) {
            self.available.set(client, self.watch.available().contains(client));
        }
        let mut open: Vec<usize> = (0..self.tiers.len()).filter(|&tier| self.available.has_members(tier)).collect();
        // Once all credits are spent, the run must still go on.
        if open.iter().any(|&tier| self.has_credit(tier)) {
            open.retain(|&tier| self.has_credit(tier));
        }
        let Ok(&tier) = open.choose_weighted(rng, |&tier| self.tiers[tier].priority) else { return Vec::new() };
        self.tiers[tier].times_drawn += 1;
        self.available.draw(tier, request.count, rng)
    }

    fn revise(&mut self, clients: &[Client]) {
        let mut fastest_first: Vec<usize> = (0..clients.len()).filter(|&client| clients[client].eligible()).collect();
        // Ids often follow the data, so equal durations are put in a scrambled order of ids.
        let scrambled = |client: usize| (client as u32).wrapping_mul(0x9E37_79B1);
        fastest_first.sort_by_key(|&client| (clients[client].duration, scrambled(client)));
        for (rank, &client) in fastest_first.iter().enumerate() {
            self.tier_of[client] = rank * self.tiers.len() / fastest_first.len();
        }
        self.available = Groups::new(&self.tier_of, self.tiers.len(), self.watch.available());
    }

    fn observe(&mut self, round: u32, feedback: &[Feedback]) {
        for (place, tier) in self.tiers.iter_mut().enumerate() {
            let own = feedback.iter().filter(|entry| self.tier_of[entry.client.index()] == place);
            let losses: Vec<f64> = own.filter_map(|entry| entry.loss).collect();
            if !losses.is_empty() {
                tier.loss = losses.iter().sum::<f64>() / losses.len() as f64;
            }
        }
        if round.is_multiple_of(self.config.interval) {
            let losses: Vec<f64> = self.tiers.iter().map(|tier| tier.loss).collect();
            for tier in &mut self.tiers {
                let better_tiers = losses.iter().filter(|&&loss| loss < tier.loss).count();
                tier.priority = 1 + better_tiers as u32;
            }
        }
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        state::pack(&self.tiers)
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        let tiers: Vec<Tier> = state::unpack(bytes)?;
        if tiers.len() != self.tiers.len() {
            return Err(Error::Input(format!("it had {} tiers; keep sampler.tifl.tiers", tiers.len())));
        }
        self.tiers = tiers;
        Ok(())
    }
}
