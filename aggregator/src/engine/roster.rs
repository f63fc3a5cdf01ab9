//! Who can be launched right now. It follows events, so a pick costs no pass over all the clients.

use fedclock_base::{ClientId, VirtualTime};
use fedclock_profiles::Availability;
use fedclock_sampler::{Client, Tournament};
use std::sync::Arc;

/// How many clients are looked up together.
const BATCH: usize = 256;

#[derive(Clone, Copy, Default)]
struct Status {
    /// A client that may not be sampled is offline for good.
    is_online: bool,
    is_busy: bool,
    /// Whether it is in the roster's `changed`.
    has_changed: bool,
}

impl Status {
    fn is_available(self) -> bool {
        self.is_online && !self.is_busy
    }
}

pub(super) struct Roster {
    availability: Arc<Availability>,
    statuses: Vec<Status>,
    /// When each client next comes online or goes offline. Only those whose time has come are looked up again.
    next_changes: Tournament<VirtualTime>,
    /// How many clients are eligible, online and idle.
    available: usize,
    /// The clients of whose latest status the policy has not been told.
    changed: Vec<ClientId>,
}

impl Roster {
    pub(super) fn new(clients: &[Client], availability: Arc<Availability>) -> Self {
        let first_look = |client: &Client| if client.eligible() { VirtualTime::ZERO } else { VirtualTime::NEVER };
        Self {
            availability,
            statuses: vec![Status::default(); clients.len()],
            next_changes: Tournament::new(clients.iter().map(first_look), VirtualTime::NEVER),
            available: 0,
            changed: Vec::new(),
        }
    }

    pub(super) fn advance(&mut self, now: VirtualTime) {
        let due = self.next_changes.under(now + VirtualTime::from_micros(1));
        for batch in due.chunks(BATCH) {
            let presences = self.availability.at_each(batch, now);
            let looked_up = batch.iter().copied().zip(presences);
            self.next_changes.set_each(looked_up.clone().map(|(client, presence)| (client, presence.until)));
            for (client, presence) in looked_up {
                self.set_status(client, Status { is_online: presence.online, ..self.statuses[client.index()] });
            }
        }
    }

    pub(super) fn set_busy(&mut self, client: ClientId, is_busy: bool) {
        self.set_status(client, Status { is_busy, ..self.statuses[client.index()] });
    }

    /// A client that stays available counts as changed too, since it may go offline at another time than before.
    fn set_status(&mut self, client: ClientId, new: Status) {
        let status = &mut self.statuses[client.index()];
        self.available -= usize::from(status.is_available());
        self.available += usize::from(new.is_available());
        if !status.has_changed {
            self.changed.push(client);
        }
        *status = Status { has_changed: true, ..new };
    }

    /// Each client that has changed since [`Self::forget_changes`], in rising order, with whether it is available.
    pub(super) fn changes(&mut self) -> Vec<(ClientId, bool)> {
        // Most are in order already, and the stable sort makes use of that.
        self.changed.sort();
        self.changed.iter().map(|&client| (client, self.is_available(client))).collect()
    }

    pub(super) fn forget_changes(&mut self) {
        for client in std::mem::take(&mut self.changed) {
            self.statuses[client.index()].has_changed = false;
        }
    }

    pub(super) fn has_available(&self) -> bool {
        self.available > 0
    }

    pub(super) fn is_available(&self, client: ClientId) -> bool {
        self.statuses.get(client.index()).is_some_and(|status| status.is_available())
    }

    /// When an online client goes offline, or an offline one comes online.
    pub(super) fn next_change(&self, client: ClientId) -> VirtualTime {
        self.next_changes()[client.index()]
    }

    /// The [`Self::next_change`] of every client.
    pub(super) fn next_changes(&self) -> &[VirtualTime] {
        self.next_changes.keys()
    }

    /// When the first of the idle offline clients comes online.
    pub(super) fn next_online(&self) -> VirtualTime {
        self.next_changes.least_where(|client| {
            let status = self.statuses[client.index()];
            !status.is_online && !status.is_busy
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::available::AvailableList;
    use fedclock_base::{Purpose, Rng, stream};
    use rand::RngExt;

    const POPULATION: u32 = 300;

    /// Each client has up to two intervals in a short period of its own.
    fn random_availability(rng: &mut Rng) -> Arc<Availability> {
        let mut availability = Availability::default();
        for _ in 0..POPULATION {
            let period = rng.random_range(1..2000);
            let mut instant = || VirtualTime::from_micros(rng.random_range(0..=period));
            availability.push(VirtualTime::from_micros(period), &mut [(instant(), instant()), (instant(), instant())]);
        }
        availability.into()
    }

    #[test]
    fn the_roster_and_its_changes_agree_with_a_look_at_every_client() {
        let mut rng = stream(1, Purpose::Sampling, [0, 0]);
        let availability = random_availability(&mut rng);
        // Every tenth client has no work, and so is not eligible.
        let clients: Vec<Client> = (0..POPULATION).map(|id| Client::new(1, id % 10, VirtualTime::ZERO)).collect();
        let mut roster = Roster::new(&clients, availability.clone());
        let mut list = AvailableList::default();
        let mut are_busy = vec![false; clients.len()];
        let mut told_until = vec![VirtualTime::NEVER; clients.len()];
        let mut now = VirtualTime::ZERO;
        for _ in 0..300 {
            for _ in 0..5 {
                let client = ClientId(rng.random_range(0..POPULATION));
                are_busy[client.index()] = rng.random_bool(0.3);
                roster.set_busy(client, are_busy[client.index()]);
            }
            now = now + VirtualTime::from_micros([0, 1, 20, 700][rng.random_range(0..4)]);
            roster.advance(now);

            let presence = |client: ClientId| availability.at(client, now);
            let idle =
                (0..POPULATION).map(ClientId).filter(|id| clients[id.index()].eligible() && !are_busy[id.index()]);
            let (online, offline): (Vec<_>, Vec<_>) = idle.partition(|&client| presence(client).online);
            assert_eq!(roster.available, online.len());
            assert_eq!(Some(roster.next_online()), offline.into_iter().map(|client| presence(client).until).min());

            // A policy is not asked at every step of the clock, and may be given the same changes twice.
            if rng.random() {
                let changes = roster.changes();
                assert_eq!(list.updated(&changes), online);
                for (client, _) in changes {
                    told_until[client.index()] = roster.next_change(client);
                }
                assert!(online.iter().all(|&client| told_until[client.index()] == presence(client).until));
                if rng.random_bool(0.8) {
                    roster.forget_changes();
                }
            }
        }
    }
}
