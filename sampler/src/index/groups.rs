//! A set of clients that is divided into groups, each of which can be drawn from.

use super::ClientSet;
use crate::{ClientId, Rng, draw};
use std::ops::Range;

/// Every client has a *seat*. The seats are in order of group, then of client, so a group is a range of them. That way
/// one set serves all groups, and memory does not grow with their number.
pub(crate) struct Groups {
    /// Each client's seat. A seat has the type of an id, so that a [`ClientSet`] can hold it.
    seat_of: Vec<ClientId>,
    /// Each seat's client.
    client_at: Vec<ClientId>,
    /// The first seat of each group, and then the number of seats.
    starts: Vec<u32>,
    /// The seats of the members.
    taken: ClientSet,
}

impl Groups {
    /// `group_of` has each client's group, which is under `groups`.
    pub(crate) fn new(group_of: &[usize], groups: usize, members: &ClientSet) -> Self {
        let mut starts = vec![0; groups + 1];
        for &group in group_of {
            starts[group + 1] += 1;
        }
        for group in 0..groups {
            starts[group + 1] += starts[group];
        }
        let mut next_seats = starts.clone();
        let mut seat_of = Vec::with_capacity(group_of.len());
        let mut client_at = vec![ClientId(0); group_of.len()];
        let mut taken = ClientSet::new(group_of.len());
        for (client, &group) in (0..).map(ClientId).zip(group_of) {
            let seat = ClientId(next_seats[group]);
            next_seats[group] += 1;
            seat_of.push(seat);
            client_at[seat.index()] = client;
            taken.set(seat, members.contains(client));
        }
        Self { seat_of, client_at, starts, taken }
    }

    pub(crate) fn set(&mut self, client: ClientId, is_member: bool) {
        self.taken.set(self.seat_of[client.index()], is_member);
    }

    pub(crate) fn has_members(&self, group: usize) -> bool {
        !self.ranks(group).is_empty()
    }

    /// What [`draw::uniform`] gives for the list of the group's members.
    pub(crate) fn draw(&self, group: usize, count: usize, rng: &mut Rng) -> Vec<ClientId> {
        let ranks = self.ranks(group);
        let seats = draw::places(ranks.len(), count, rng).map(|place| self.taken.member(ranks.start + place));
        seats.map(|seat| self.client_at[seat.index()]).collect()
    }

    /// The ranks of the group's taken seats among all that are taken.
    fn ranks(&self, group: usize) -> Range<usize> {
        self.taken.rank(ClientId(self.starts[group]))..self.taken.rank(ClientId(self.starts[group + 1]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fedclock_base::{Purpose, stream};
    use rand::RngExt;

    #[test]
    fn draws_are_those_of_a_list_of_the_group() {
        let mut rng = stream(1, Purpose::Sampling, [0, 0]);
        let mut members = ClientSet::new(128);
        for _ in 0..10 {
            // The last group has no client.
            let group_of: Vec<usize> = (0..128).map(|_| rng.random_range(0..4)).collect();
            let mut groups = Groups::new(&group_of, 5, &members);
            for _ in 0..50 {
                let changed = ClientId(rng.random_range(0..128));
                members.set(changed, rng.random());
                groups.set(changed, members.contains(changed));

                let group = rng.random_range(0..5);
                let mut list = members.to_vec();
                list.retain(|client| group_of[client.index()] == group);
                assert_eq!(groups.has_members(group), !list.is_empty());
                assert_eq!(groups.draw(group, 6, &mut rng.clone()), draw::uniform(&list, 6, &mut rng));
            }
        }
    }
}
