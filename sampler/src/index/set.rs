//! A set of clients that can be drawn from as if it were a sorted list.

use crate::{ClientId, Rng, draw};

const WORD_BITS: usize = u64::BITS as usize;
/// How many counts of a level are added up to one count of the level above.
const GROUP: usize = 16;

/// A member's *rank* is the number of members before it. Finding a rank, or the member that has it, takes a time in
/// proportion to the logarithm of the population.
pub(crate) struct ClientSet {
    /// A bit for each client.
    words: Vec<u64>,
    /// The first level counts the members in each word. Each later one adds up the groups of the level before it, and
    /// the last has only the total.
    counts: Vec<Vec<u32>>,
}

impl ClientSet {
    /// An empty set, for clients whose ids are under `population`.
    pub(crate) fn new(population: usize) -> Self {
        let words = vec![0; population / WORD_BITS + 1];
        let mut counts = vec![vec![0; words.len()]];
        while let Some(level) = counts.last().filter(|level| level.len() > 1) {
            counts.push(vec![0; level.len().div_ceil(GROUP)]);
        }
        Self { words, counts }
    }

    pub(crate) fn len(&self) -> usize {
        self.counts[self.counts.len() - 1][0] as usize
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn contains(&self, client: ClientId) -> bool {
        self.words[client.index() / WORD_BITS] & bit(client) != 0
    }

    /// Puts `client` in or takes it out, and returns whether that changed the set.
    pub(crate) fn set(&mut self, client: ClientId, is_member: bool) -> bool {
        if self.contains(client) == is_member {
            return false;
        }
        let mut place = client.index() / WORD_BITS;
        self.words[place] ^= bit(client);
        for level in &mut self.counts {
            level[place] = if is_member { level[place] + 1 } else { level[place] - 1 };
            place /= GROUP;
        }
        true
    }

    /// The members, in rising order.
    pub(crate) fn to_vec(&self) -> Vec<ClientId> {
        clients_of(self.words.iter().copied())
    }

    /// The clients that are either in this set or in `list`, but not in both.
    pub(crate) fn differences(&self, list: &[ClientId]) -> Vec<ClientId> {
        let mut listed = vec![0; self.words.len()];
        for &client in list {
            listed[client.index() / WORD_BITS] |= bit(client);
        }
        clients_of(self.words.iter().zip(listed).map(|(own, listed)| own ^ listed))
    }

    /// How many members come before `client`, whose id may be as high as the population.
    pub(crate) fn rank(&self, client: ClientId) -> usize {
        let mut place = client.index() / WORD_BITS;
        let mut rank = (self.words[place] & (bit(client) - 1)).count_ones();
        for level in &self.counts {
            rank += level[place - place % GROUP..place].iter().sum::<u32>();
            place /= GROUP;
        }
        rank as usize
    }

    /// The member of this rank, which must be under the set's length.
    pub(crate) fn member(&self, rank: usize) -> ClientId {
        let mut to_skip = rank as u32;
        let mut place = 0;
        for level in self.counts.iter().rev() {
            place *= GROUP;
            while level[place] <= to_skip {
                to_skip -= level[place];
                place += 1;
            }
        }
        let word = (0..to_skip).fold(self.words[place], |word, _| without_lowest_bit(word));
        lowest_client(place, word)
    }

    /// What [`draw::uniform`] gives for the list of members.
    pub(crate) fn draw(&self, count: usize, rng: &mut Rng) -> Vec<ClientId> {
        self.draw_without(&[], count, rng)
    }

    /// As [`Self::draw`], among the members that are not `excluded`. Those must be members, in rising order.
    pub(crate) fn draw_without(&self, excluded: &[ClientId], count: usize, rng: &mut Rng) -> Vec<ClientId> {
        if count == 0 {
            return Vec::new();
        }
        // For each excluded member, how many of the remaining ones come before it.
        let gaps: Vec<usize> =
            excluded.iter().enumerate().map(|(earlier, &client)| self.rank(client) - earlier).collect();
        let places = draw::places(self.len() - excluded.len(), count, rng);
        places.map(|place| self.member(place + gaps.partition_point(|&gap| gap <= place))).collect()
    }
}

fn bit(client: ClientId) -> u64 {
    1 << (client.index() % WORD_BITS)
}

fn without_lowest_bit(word: u64) -> u64 {
    word & (word - 1)
}

/// The client of the lowest bit that is set in `word`, which is word number `place`.
fn lowest_client(place: usize, word: u64) -> ClientId {
    ClientId((place * WORD_BITS) as u32 + word.trailing_zeros())
}

fn clients_of(words: impl Iterator<Item = u64>) -> Vec<ClientId> {
    let mut clients = Vec::new();
    for (place, mut word) in words.enumerate() {
        while word != 0 {
            clients.push(lowest_client(place, word));
            word = without_lowest_bit(word);
        }
    }
    clients
}

#[cfg(test)]
mod tests {
    use super::*;
    use fedclock_base::{Purpose, stream};
    use rand::RngExt;
    use std::collections::BTreeSet;

    #[test]
    fn ranks_and_draws_are_those_of_a_sorted_list() {
        let mut rng = stream(1, Purpose::Sampling, [0, 0]);
        for population in [1, 63, 64, 1024, 1500, 40_000] {
            let mut set = ClientSet::new(population as usize);
            let mut plain = BTreeSet::new();
            for _ in 0..40 {
                let before = plain.clone();
                for _ in 0..30 {
                    let client = ClientId(rng.random_range(0..population));
                    let is_member = rng.random_bool(0.6);
                    let has_changed = if is_member { plain.insert(client) } else { plain.remove(&client) };
                    assert_eq!(set.set(client, is_member), has_changed);
                }
                let list = Vec::from_iter(plain.iter().copied());
                assert_eq!(set.to_vec(), list);
                assert_eq!(set.rank(ClientId(population)), list.len());
                let differences = set.differences(&Vec::from_iter(before.iter().copied()));
                assert!(differences.iter().eq(plain.symmetric_difference(&before)));

                let (excluded, remaining): (Vec<_>, Vec<_>) = list.iter().partition(|_| rng.random_bool(0.3));
                let count = rng.random_range(0..20);
                let mut twin = rng.clone();
                assert_eq!(set.draw_without(&excluded, count, &mut rng), draw::uniform(&remaining, count, &mut twin));
                assert_eq!(rng, twin, "both must use up as much of the stream");
            }
        }
    }
}
