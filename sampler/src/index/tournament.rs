//! A key for every client, arranged so that the least keys are found without a look at the others.

use crate::ClientId;
use std::ops::Range;

/// How many entries of a level compete for one entry of the level above.
const GROUP: usize = 8;

/// A tournament tree. Unlike a heap it keeps the clients in their order, so any client's key can be changed.
pub struct Tournament<K> {
    /// The first level has the clients' keys. Each later one has the least key of each group in the level before it,
    /// and the last is a single group.
    levels: Vec<Vec<K>>,
}

impl<K: Copy + Ord> Tournament<K> {
    pub fn new(keys: Vec<K>) -> Self {
        let mut levels = vec![keys];
        while let Some(level) = levels.last().filter(|level| level.len() > GROUP) {
            levels.push(level.chunks(GROUP).map(least_of).collect());
        }
        Self { levels }
    }

    /// Every client's key.
    pub fn keys(&self) -> &[K] {
        &self.levels[0]
    }

    pub fn set(&mut self, client: ClientId, mut key: K) {
        let mut place = client.index();
        for level in &mut self.levels {
            if level[place] == key {
                return;
            }
            level[place] = key;
            place /= GROUP;
            key = least_of(&level[members(place, level)]);
        }
    }

    /// The client with the least key, and the earliest of several. There must be a client.
    pub(crate) fn winner(&self) -> ClientId {
        let mut group = 0;
        for level in self.levels.iter().rev() {
            group = members(group, level).min_by_key(|&place| level[place]).expect("no group is empty");
        }
        ClientId(group as u32)
    }

    /// The clients whose keys are at most `bound`, in rising order.
    pub fn up_to(&self, bound: K) -> Vec<ClientId> {
        let mut groups = vec![0];
        for level in self.levels.iter().rev() {
            let mut places = Vec::with_capacity(groups.len());
            for group in groups {
                places.extend(members(group, level).filter(|&place| level[place] <= bound));
            }
            groups = places;
        }
        groups.into_iter().map(|place| ClientId(place as u32)).collect()
    }

    /// The least key of the clients that `counts` accepts, or `ceiling` if that is less.
    pub fn least_where(&self, ceiling: K, counts: impl Fn(ClientId) -> bool) -> K {
        self.least_in_group(self.levels.len() - 1, 0, ceiling, &counts)
    }

    fn least_in_group(&self, height: usize, group: usize, mut least: K, counts: &impl Fn(ClientId) -> bool) -> K {
        let level = &self.levels[height];
        for place in members(group, level) {
            if level[place] >= least {
                continue;
            }
            if height > 0 {
                least = self.least_in_group(height - 1, place, least, counts);
            } else if counts(ClientId(place as u32)) {
                least = level[place];
            }
        }
        least
    }
}

/// The places in `level` that make up its group number `group`.
fn members<K>(group: usize, level: &[K]) -> Range<usize> {
    group * GROUP..level.len().min((group + 1) * GROUP)
}

fn least_of<K: Copy + Ord>(group: &[K]) -> K {
    group.iter().copied().fold(group[0], K::min)
}

#[cfg(test)]
mod tests {
    use super::*;
    use fedclock_base::{Purpose, stream};
    use rand::RngExt;

    #[test]
    fn every_answer_agrees_with_a_scan() {
        let mut rng = stream(1, Purpose::Sampling, [0, 0]);
        for population in [1, 8, 9, 64, 65, 600] {
            let mut keys: Vec<u32> = (0..population).map(|_| rng.random_range(0..100)).collect();
            let mut tournament = Tournament::new(keys.clone());
            let clients = || (0..population).map(ClientId);
            for _ in 0..300 {
                // Half of the changes hit the winner, since only those move the upper levels.
                let anyone = ClientId(rng.random_range(0..population));
                let changed = if rng.random() { tournament.winner() } else { anyone };
                keys[changed.index()] = rng.random_range(0..100);
                tournament.set(changed, keys[changed.index()]);

                let key = |client: &ClientId| keys[client.index()];
                let bound = rng.random_range(0..100);
                assert_eq!(Some(tournament.winner()), clients().min_by_key(key));
                assert_eq!(tournament.up_to(bound), Vec::from_iter(clients().filter(|client| key(client) <= bound)));
                let counts = |client: ClientId| client.0 % 7 == 3;
                let least = clients().filter(|&client| counts(client)).map(|client| key(&client)).fold(bound, u32::min);
                assert_eq!(tournament.least_where(bound, counts), least);
            }
        }
    }
}
