//! Who can be launched right now. It follows events, and never looks over all the clients.

use fedclock_base::{ClientId, VirtualTime};
use fedclock_profiles::Availability;
use fedclock_sampler::{Client, Tournament};
use std::sync::Arc;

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
            next_changes: Tournament::new(clients.iter().map(first_look).collect()),
            available: 0,
            changed: Vec::new(),
        }
    }

    pub(super) fn advance(&mut self, now: VirtualTime) {
        let due = self.next_changes.up_to(now);
        for (&client, presence) in due.iter().zip(self.availability.at_each(&due, now)) {
            self.next_changes.set(client, presence.until);
            self.set_status(client, Status { is_online: presence.online, ..self.statuses[client.index()] });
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
        self.next_changes.least_where(VirtualTime::NEVER, |client| {
            let status = self.statuses[client.index()];
            !status.is_online && !status.is_busy
        })
    }
}
