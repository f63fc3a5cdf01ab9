//! The list of the available clients, for the policies that read it.

use fedclock_base::ClientId;

#[derive(Default)]
pub(super) struct AvailableList {
    /// In rising order.
    clients: Vec<ClientId>,
    /// The list before this one, whose memory the next one reuses.
    spare: Vec<ClientId>,
}

impl AvailableList {
    /// The list after `changes`, which say in rising order of client who is available. The stretches between them are
    /// copied whole, which is much quicker than a look at each client.
    pub(super) fn updated(&mut self, changes: &[(ClientId, bool)]) -> &[ClientId] {
        std::mem::swap(&mut self.clients, &mut self.spare);
        self.clients.clear();
        let mut rest = self.spare.as_slice();
        for &(client, is_available) in changes {
            let (earlier, later) = rest.split_at(rest.partition_point(|&other| other < client));
            self.clients.extend_from_slice(earlier);
            if is_available {
                self.clients.push(client);
            }
            rest = later.strip_prefix(&[client]).unwrap_or(later);
        }
        self.clients.extend_from_slice(rest);
        &self.clients
    }
}
