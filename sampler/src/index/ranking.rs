//! Clients in the order of their scores.

use super::Tournament;
use crate::ClientId;

/// The key of a client that has no score. It comes after every other.
const UNRANKED: u64 = u64::MAX;

/// The clients that have a score, the highest first. Ties go to the earlier client.
pub(crate) struct Ranking(Tournament<u64>);

impl Ranking {
    /// `scores` has an entry for every client.
    pub(crate) fn new(scores: impl Iterator<Item = Option<f64>>) -> Self {
        Self(Tournament::new(scores.map(key).collect()))
    }

    pub(crate) fn set(&mut self, client: ClientId, score: Option<f64>) {
        self.0.set(client, key(score));
    }

    /// The first `count` clients, or all if there are fewer. The ranking is left as it was.
    pub(crate) fn best(&mut self, count: usize) -> Vec<ClientId> {
        let mut taken_out = Vec::new();
        while taken_out.len() < count {
            let winner = self.0.winner();
            let key = self.0.keys()[winner.index()];
            if key == UNRANKED {
                break;
            }
            taken_out.push((winner, key));
            self.0.set(winner, UNRANKED);
        }
        for &(client, key) in &taken_out {
            self.0.set(client, key);
        }
        taken_out.into_iter().map(|(client, _)| client).collect()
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
