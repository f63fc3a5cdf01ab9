//! Clients in the order of their scores.

use super::Tournament;
use crate::ClientId;

/// The key of a client that has no score. It comes after every other.
const UNRANKED: u64 = u64::MAX;
const MOST_PENDING: usize = 4096;

/// The clients that have a score, the highest first. Ties go to the earlier client.
pub(crate) struct Ranking {
    tournament: Tournament<u64>,
    /// New keys that the tournament has not seen yet. It takes many at once much faster than one by one.
    pending: Vec<(ClientId, u64)>,
}

impl Ranking {
    /// `scores` has an entry for every client.
    pub(crate) fn new(scores: impl ExactSizeIterator<Item = Option<f64>>) -> Self {
        Self { tournament: Tournament::new(scores.map(key), UNRANKED), pending: Vec::new() }
    }

    pub(crate) fn set(&mut self, client: ClientId, score: Option<f64>) {
        self.pending.push((client, key(score)));
        if self.pending.len() >= MOST_PENDING {
            self.tournament.set_each(self.pending.drain(..));
        }
    }

    /// The first `count` clients, or all if there are fewer.
    pub(crate) fn best(&mut self, count: usize) -> Vec<ClientId> {
        self.tournament.set_each(self.pending.drain(..));
        let mut best = Vec::new();
        while best.len() < count
            && let Some(winner) = self.tournament.winner()
        {
            best.push(winner);
            // The winner steps out to show who comes next, and is put back with the pending keys.
            self.pending.push((winner, self.tournament.keys()[winner.index()]));
            self.tournament.set(winner, UNRANKED);
        }
        best
    }
}

/// A number that falls as the score rises. A float's bits rise with its magnitude, and the highest is its sign.
fn key(score: Option<f64>) -> u64 {
    match score {
        None => UNRANKED,
        Some(score) if score.is_sign_negative() => score.to_bits(),
        Some(score) => u64::MAX / 2 - score.to_bits(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::draw;
    use fedclock_base::{Purpose, stream};
    use rand::RngExt;
    use rand::seq::IndexedRandom;

    #[test]
    fn the_best_are_those_of_a_sort() {
        let values = [-2.0, -1.0, -0.0, 0.0, 1e-310, 1.0, 1.5, 1e100, f64::INFINITY];
        let mut rng = stream(1, Purpose::Sampling, [0, 0]);
        let mut scores = [None; 100];
        let mut ranking = Ranking::new(scores.iter().copied());
        for _ in 0..500 {
            let changed = ClientId(rng.random_range(0..100));
            scores[changed.index()] = values.choose(&mut rng).copied().filter(|_| rng.random_bool(0.7));
            ranking.set(changed, scores[changed.index()]);

            let count = rng.random_range(0..110);
            let mut sorted: Vec<_> = (0..).zip(scores).filter_map(|(id, score)| Some((score?, ClientId(id)))).collect();
            draw::keep_best(&mut sorted, count);
            assert_eq!(ranking.best(count), Vec::from_iter(sorted.into_iter().map(|(_, client)| client)));
        }
    }
}
