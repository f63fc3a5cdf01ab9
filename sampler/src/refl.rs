//! REFL: prefer clients that can finish now but will soon be offline, and rest them afterwards.

use crate::index::{ClientSet, Tournament, Watch};
use crate::{Client, ClientId, Request, Result, Rng, Sampler, VirtualTime, draw, state};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The `[sampler.refl]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ReflConfig {
    rest: u32,
}

impl Default for ReflConfig {
    fn default() -> Self {
        Self { rest: 5 }
    }
}

pub(crate) struct Refl {
    rest: u32,
    /// The last round of each client's rest.
    resting_through: Vec<u32>,
    /// μ, the expected length of a round, and the round that it was worked out for.
    expected: (f64, u32),
    watch: Watch,
    /// The available clients that are not resting.
    rested: ClientSet,
    /// When each of those goes offline. For all other clients it is never.
    departures: Tournament<VirtualTime>,
    /// Clients to look at again, each after the last round of its rest.
    to_wake: BTreeSet<(u32, ClientId)>,
}

impl Refl {
    pub(crate) fn new(config: &ReflConfig, clients: &[Client]) -> Self {
        Self {
            rest: config.rest,
            resting_through: vec![0; clients.len()],
            expected: (0.0, 0),
            watch: Watch::new(clients.len()),
            rested: ClientSet::new(clients.len()),
            departures: Tournament::new(clients.iter().map(|_| VirtualTime::NEVER), VirtualTime::NEVER),
            to_wake: BTreeSet::new(),
        }
    }

    /// Brings `rested` and `departures` up to the time of `request`.
    fn catch_up(&mut self, request: &Request) {
        let mut changed = self.watch.catch_up(request);
        if request.changes.is_none() {
            // A list does not show which of its clients go offline at another time than before.
            changed.extend(request.available);
        }
        let woken = self.to_wake.extract_if(..(request.round, ClientId(0)), |_| true);
        changed.extend(woken.map(|(_, client)| client));
        self.refile(&changed, request);
    }

    /// Files `clients` anew, after their availability or their rest has changed.
    fn refile(&mut self, clients: &[ClientId], request: &Request) {
        for &client in clients {
            let resting_through = self.resting_through[client.index()];
            let is_resting = request.round <= resting_through;
            if is_resting {
                self.to_wake.insert((resting_through, client));
            }
            self.rested.set(client, !is_resting && self.watch.available().contains(client));
        }
        let departure =
            |client| if self.rested.contains(client) { request.online_until(client) } else { VirtualTime::NEVER };
        self.departures.set_each(clients.iter().map(|&client| (client, departure(client))));
    }
}

impl Sampler for Refl {
    fn follows_changes(&self) -> bool {
        true
    }

    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        if self.expected.1 < request.round {
            self.expected = (0.75 * request.last_duration.seconds() + 0.25 * self.expected.0, request.round);
        }
        self.catch_up(request);
        let expected = VirtualTime::from_seconds(self.expected.0);
        let leaving = request.now + expected..request.now + expected + expected;
        let (candidates, mut preferred) = if self.rested.is_empty() && request.must_pick {
            (self.watch.available(), self.watch.available().to_vec())
        } else {
            (&self.rested, self.departures.under(leaving.end))
        };
        preferred.retain(|&client| leaving.contains(&request.online_until(client)));
        let mut picked = draw::uniform(&preferred, request.count, rng);
        picked.extend(candidates.draw_without(&preferred, request.count - picked.len(), rng));
        for &client in &picked {
            self.resting_through[client.index()] = request.round.saturating_add(self.rest);
        }
        self.refile(&picked, request);
        picked
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        state::pack(&(&self.resting_through, &self.expected))
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        (self.resting_through, self.expected) = state::unpack(bytes)?;
        // Anyone may rest for another time than before, so the next request looks at them all.
        self.to_wake = self.watch.available().to_vec().into_iter().map(|client| (0, client)).collect();
        Ok(())
    }
}
