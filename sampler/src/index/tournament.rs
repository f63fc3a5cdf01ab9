//! A key for every client, arranged so that the least keys are found without a look at the others.

use crate::ClientId;

/// How many entries of a level compete for one entry of the level above.
const GROUP: usize = u8::BITS as usize;

/// A tournament tree. Unlike a heap it keeps the clients in their order, so any client's key can be changed.
pub struct Tournament<K> {
    /// The first level has the clients' keys. Each later one has the least key of each group in the level before it,
    /// and the last is a single group.
    levels: Vec<Vec<[K; GROUP]>>,
    population: usize,
    /// No key is above this. It fills up the last group of each level.
    ceiling: K,
}

impl<K: Copy + Ord> Tournament<K> {
    /// `keys` has one for every client, and none may ever be above `ceiling`.
    pub fn new(keys: impl ExactSizeIterator<Item = K>, ceiling: K) -> Self {
        let population = keys.len();
        let mut levels = vec![grouped(keys, ceiling)];
        while let Some(level) = levels.last().filter(|level| level.len() > 1) {
            levels.push(grouped(level.iter().map(least_of), ceiling));
        }
        Self { levels, population, ceiling }
    }

    /// Every client's key.
    pub fn keys(&self) -> &[K] {
        &self.levels[0].as_flattened()[..self.population]
    }

    pub(crate) fn set(&mut self, client: ClientId, mut key: K) {
        let mut place = client.index();
        for level in &mut self.levels {
            let group = &mut level[place / GROUP];
            group[place % GROUP] = key;
            key = least_of(group);
            place /= GROUP;
        }
    }

    /// Sets many keys, in their order. It goes level by level, so that neighbours share the work above them.
    pub fn set_each(&mut self, changes: impl IntoIterator<Item = (ClientId, K)>) {
        let mut stale_groups = Vec::new();
        for (client, key) in changes {
            self.levels[0].as_flattened_mut()[client.index()] = key;
            stale_groups.push(client.index() / GROUP);
        }
        for height in 1..self.levels.len() {
            let (lower, upper) = self.levels.split_at_mut(height);
            let below = &lower[height - 1];
            let level = upper[0].as_flattened_mut();
            stale_groups.dedup();
            for group in &mut stale_groups {
                level[*group] = least_of(&below[*group]);
                *group /= GROUP;
            }
        }
    }

    /// The client with the least key, and the earliest of several. It is `None` if all keys are at the ceiling.
    pub(crate) fn winner(&self) -> Option<ClientId> {
        let least = least_of(&self.levels[self.levels.len() - 1][0]);
        if least == self.ceiling {
            return None;
        }
        let mut place = 0;
        for level in self.levels.iter().rev() {
            place = place * GROUP + level[place].iter().position(|&key| key == least)?;
        }
        Some(ClientId(place as u32))
    }

    /// The clients whose keys are under `bound`, in rising order.
    pub fn under(&self, bound: K) -> Vec<ClientId> {
        let mut groups = vec![0];
        for level in self.levels.iter().rev() {
            // In a loop of their own, the reads of the groups wait for memory together.
            let marks: Vec<u8> = groups.iter().map(|&group| marks_under(&level[group as usize], bound)).collect();
            let mut places = Vec::with_capacity(groups.len());
            for (group, mut marks) in groups.into_iter().zip(marks) {
                while marks != 0 {
                    places.push(group * GROUP as u32 + marks.trailing_zeros());
                    // This clears the lowest mark.
                    marks &= marks - 1;
                }
            }
            groups = places;
        }
        groups.into_iter().map(ClientId).collect()
    }

    /// The least key of the clients that `counts` accepts, or the ceiling if there is none.
    pub fn least_where(&self, counts: impl Fn(ClientId) -> bool) -> K {
        self.least_in_group(self.levels.len() - 1, 0, self.ceiling, &counts)
    }

    /// Lowers `least` to the least key that counts in a group of the level at `height`.
    fn least_in_group(&self, height: usize, group: usize, mut least: K, counts: &impl Fn(ClientId) -> bool) -> K {
        for (place, &key) in (group * GROUP..).zip(&self.levels[height][group]) {
            if key >= least {
                continue;
            }
            if height > 0 {
                least = self.least_in_group(height - 1, place, least, counts);
            } else if counts(ClientId(place as u32)) {
                least = key;
            }
        }
        least
    }
}

/// `keys` in at least one group, of which the last is filled up with `ceiling`.
fn grouped<K: Copy>(keys: impl ExactSizeIterator<Item = K>, ceiling: K) -> Vec<[K; GROUP]> {
    let mut groups = vec![[ceiling; GROUP]; keys.len().div_ceil(GROUP).max(1)];
    for (entry, key) in groups.as_flattened_mut().iter_mut().zip(keys) {
        *entry = key;
    }
    groups
}

/// A bit for each key of `group`, from the lowest bit on, that says whether the key is under `bound`.
fn marks_under<K: Ord>(group: &[K; GROUP], bound: K) -> u8 {
    group.iter().rev().fold(0, |marks, key| marks << 1 | u8::from(*key < bound))
}

fn least_of<K: Copy + Ord>(group: &[K; GROUP]) -> K {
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
            let mut tournament = Tournament::new(keys.iter().copied(), 100);
            let clients = || (0..population).map(ClientId);
            for _ in 0..300 {
                // Only a change of the winner is sure to reach the upper levels.
                let winner = tournament.winner().unwrap();
                keys[winner.index()] = rng.random_range(0..100);
                tournament.set(winner, keys[winner.index()]);
                let changes: Vec<_> =
                    (0..3).map(|_| (ClientId(rng.random_range(0..population)), rng.random_range(0..100))).collect();
                for &(client, key) in &changes {
                    keys[client.index()] = key;
                }
                tournament.set_each(changes);

                let key = |client: &ClientId| keys[client.index()];
                let bound = rng.random_range(0..100);
                assert_eq!(tournament.winner(), clients().min_by_key(key));
                assert_eq!(tournament.under(bound), Vec::from_iter(clients().filter(|client| key(client) < bound)));
                let counts = |client: ClientId| client.0 % 7 == 3;
                let least = clients().filter(|&client| counts(client)).map(|client| key(&client)).fold(100, u32::min);
                assert_eq!(tournament.least_where(counts), least);
            }
        }
    }
}
