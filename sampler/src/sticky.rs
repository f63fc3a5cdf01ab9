//! GlueFL's sticky sampling: most of a cohort comes from a small group of recent participants.

use crate::index::Watch;
use crate::{Assignment, Client, ClientId, Plan, Request, Result, Rng, Sampler, draw, state};
use fedclock_base::{Invalid, check};
use rand::RngExt;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The `[sampler.sticky]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StickyConfig {
    /// The size of the group. By default it is four times `round.participants`.
    group: Option<usize>,
    /// The share of a cohort that comes from the group.
    share: f64,
}

impl Default for StickyConfig {
    fn default() -> Self {
        Self { group: None, share: 0.8 }
    }
}

impl StickyConfig {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        check::between("sampler.sticky.group", self.group.unwrap_or(1), 1, 1_000_000_000)?;
        // At 0 or 1 some clients could never be drawn, and no weight would make up for that.
        check::between("sampler.sticky.share", self.share, 0.01, 0.99)
    }
}

pub(crate) struct Sticky {
    config: StickyConfig,
    usual_weights: Vec<u32>,
    group: BTreeSet<ClientId>,
    watch: Watch,
}

impl Sticky {
    pub(crate) fn new(config: StickyConfig, clients: &[Client]) -> Self {
        let usual_weights = clients.iter().map(|client| client.weight).collect();
        Self { config, usual_weights, group: BTreeSet::new(), watch: Watch::new(clients.len()) }
    }

    /// Lets each newcomer into the group, in place of a random member that was not `picked`, once the group is full.
    fn renew(&mut self, size: usize, picked: &[ClientId], newcomers: &[ClientId], rng: &mut Rng) {
        let picked: BTreeSet<ClientId> = picked.iter().copied().collect();
        let left_out: Vec<ClientId> = self.group.difference(&picked).copied().collect();
        let surplus = (self.group.len() + newcomers.len()).saturating_sub(size);
        for leaver in draw::uniform(&left_out, surplus, rng) {
            self.group.remove(&leaver);
        }
        let room = size.saturating_sub(self.group.len());
        self.group.extend(newcomers.iter().take(room));
    }
}

impl Sampler for Sticky {
    fn follows_changes(&self) -> bool {
        true
    }

    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        self.plan(request, rng).clients()
    }

    fn plan(&mut self, request: &Request, rng: &mut Rng) -> Plan {
        let size = self.config.group.unwrap_or(4 * request.participants);
        self.watch.catch_up(request);
        let available = self.watch.available();
        if self.group.is_empty() {
            self.group.extend(available.draw(size, rng));
        }
        let members: Vec<ClientId> = self.group.iter().copied().filter(|&client| available.contains(client)).collect();
        let others = available.len() - members.len();

        // Each side makes up for what the other lacks. A fraction of a client is rounded up or down at random.
        let count = request.count.min(available.len());
        let fewest_members = count.saturating_sub(others) as f64;
        let expected_members = (self.config.share * count as f64).clamp(fewest_members, members.len() as f64);
        let from_group = expected_members as usize + usize::from(rng.random_bool(expected_members.fract()));
        let picked = draw::uniform(&members, from_group, rng);
        let newcomers = available.draw_without(&members, count - from_group, rng);
        self.renew(size, &picked, &newcomers, rng);

        // A client that is twice as likely to be drawn as under uniform sampling counts half as much.
        let uniform_chance = count as f64 / (members.len() + others) as f64;
        let assign = |client: ClientId, chance: f64| {
            Assignment::new(client).with_weight(f64::from(self.usual_weights[client.index()]) * uniform_chance / chance)
        };
        let chance_of_member = expected_members / members.len() as f64;
        let chance_of_other = (count as f64 - expected_members) / others as f64;
        let of_members = picked.into_iter().map(|client| assign(client, chance_of_member));
        Plan::new(of_members.chain(newcomers.into_iter().map(|client| assign(client, chance_of_other))))
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        state::pack(&self.group)
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        self.group = state::unpack(bytes)?;
        Ok(())
    }
}
