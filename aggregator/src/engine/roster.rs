//! Who can be launched right now.

use fedclock_base::{ClientId, VirtualTime};
use fedclock_profiles::Availability;
use fedclock_sampler::Client;
use std::sync::Arc;

const OFFLINE: u8 = 1;
const BUSY: u8 = 2;

pub(super) struct Roster {
    availability: Arc<Availability>,
    /// Per client, what keeps it from being launched. One that may not be sampled is offline for good.
    obstacles: Vec<u8>,
    /// When each client next comes online or goes offline. Only those whose time has come are looked up again.
    changes: Vec<VirtualTime>,
    list: Vec<ClientId>,
}

impl Roster {
    pub(super) fn new(clients: &[Client], availability: Arc<Availability>) -> Self {
        let changes =
            clients.iter().map(|c| if c.eligible() { VirtualTime::ZERO } else { VirtualTime::NEVER }).collect();
        Self { availability, obstacles: vec![OFFLINE; clients.len()], changes, list: vec![ClientId(0); clients.len()] }
    }

    pub(super) fn advance(&mut self, now: VirtualTime) {
        for ((client, change), obstacles) in (0..).zip(&mut self.changes).zip(&mut self.obstacles) {
            if *change <= now {
                let presence = self.availability.at(ClientId(client), now);
                *change = presence.until;
                *obstacles = *obstacles & BUSY | if presence.online { 0 } else { OFFLINE };
            }
        }
    }

    /// The clients that are eligible, online and idle, in rising order, and every client's next change.
    pub(super) fn available(&mut self) -> (&[ClientId], &[VirtualTime]) {
        let mut len = 0;
        for (client, &obstacles) in (0..).zip(&self.obstacles) {
            self.list[len] = ClientId(client);
            len += usize::from(obstacles == 0);
        }
        (&self.list[..len], &self.changes)
    }

    pub(super) fn is_available(&self, client: ClientId) -> bool {
        self.obstacles.get(client.index()) == Some(&0)
    }

    /// When an online client goes offline, or an offline one comes online.
    pub(super) fn next_change(&self, client: ClientId) -> VirtualTime {
        self.changes[client.index()]
    }

    /// When the first of the offline clients comes online.
    pub(super) fn next_online(&self) -> VirtualTime {
        let offline = self.changes.iter().zip(&self.obstacles).filter(|(_, obstacles)| **obstacles == OFFLINE);
        offline.map(|(&change, _)| change).min().unwrap_or(VirtualTime::NEVER)
    }

    pub(super) fn set_busy(&mut self, client: ClientId, busy: bool) {
        let obstacles = &mut self.obstacles[client.index()];
        *obstacles = *obstacles & OFFLINE | if busy { BUSY } else { 0 };
    }
}
