//! A policy's own record of who is available.

use super::ClientSet;
use crate::{ClientId, Request, Rng, draw};

/// Follows the available clients from one request to the next.
///
/// The engine's requests name only the changes. A request that comes from a user's program has the whole list instead,
/// and the changes are then found by comparing.
pub(crate) struct Watch {
    available: ClientSet,
}

impl Watch {
    pub(crate) fn new(population: usize) -> Self {
        Self { available: ClientSet::new(population) }
    }

    /// The clients that were available at the latest request.
    pub(crate) fn available(&self) -> &ClientSet {
        &self.available
    }

    /// Takes in `request`, and returns the clients whose availability may have changed since the one before.
    pub(crate) fn catch_up(&mut self, request: &Request) -> Vec<ClientId> {
        if let Some(changes) = request.changes {
            for &(client, is_available) in changes {
                self.available.set(client, is_available);
            }
            return changes.iter().map(|&(client, _)| client).collect();
        }
        let changed = self.available.differences(request.available);
        for &client in &changed {
            let was_available = self.available.contains(client);
            self.available.set(client, !was_available);
        }
        changed
    }

    /// Draws uniformly among the available clients, for a policy that needs nothing else of them.
    pub(crate) fn draw(&mut self, request: &Request, count: usize, rng: &mut Rng) -> Vec<ClientId> {
        if request.changes.is_none() {
            return draw::uniform(request.available, count, rng);
        }
        self.catch_up(request);
        self.available.draw(count, rng)
    }
}
