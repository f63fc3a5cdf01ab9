//! REFL: prefer clients that can finish now but will soon be offline, and rest them afterwards.

use crate::{Client, ClientId, Request, Result, Rng, Sampler, VirtualTime, draw, state};
use serde::{Deserialize, Serialize};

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
}

impl Refl {
    pub(crate) fn new(config: &ReflConfig, clients: &[Client]) -> Self {
        Self { rest: config.rest, resting_through: vec![0; clients.len()], expected: (0.0, 0) }
    }
}

impl Sampler for Refl {
    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        if self.expected.1 < request.round {
            self.expected = (0.75 * request.last_duration.seconds() + 0.25 * self.expected.0, request.round);
        }
        let mut rested: Vec<ClientId> = request.available.to_vec();
        rested.retain(|client| self.resting_through[client.index()] < request.round);
        if rested.is_empty() && request.must_pick {
            rested = request.available.to_vec();
        }
        let expected = VirtualTime::from_seconds(self.expected.0);
        let leaving = request.now + expected..request.now + expected + expected;
        let (preferred, others): (Vec<_>, Vec<_>) =
            rested.into_iter().partition(|&c| leaving.contains(&request.online_until(c)));
        let mut picked = draw::uniform(&preferred, request.count, rng);
        picked.extend(draw::uniform(&others, request.count - picked.len(), rng));
        picked.iter().for_each(|client| self.resting_through[client.index()] = request.round.saturating_add(self.rest));
        picked
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        state::pack(&(&self.resting_through, &self.expected))
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        (self.resting_through, self.expected) = state::unpack(bytes)?;
        Ok(())
    }
}
