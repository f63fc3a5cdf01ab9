//! Drawing and ranking without replacement. Each function returns everyone if there are no more than `count`.

use crate::{ClientId, Rng};
use rand::RngExt;
use rand_distr::Exp1;

pub(crate) fn uniform(clients: &[ClientId], count: usize, rng: &mut Rng) -> Vec<ClientId> {
    places(clients.len(), count, rng).map(|place| clients[place]).collect()
}

/// The places that [`uniform`] takes from a list of `len` clients.
pub(crate) fn places(len: usize, count: usize, rng: &mut Rng) -> impl Iterator<Item = usize> + use<> {
    rand::seq::index::sample(rng, len, count.min(len)).into_iter()
}

/// Draws in proportion to weight. Clients of weight zero come last, uniformly.
///
/// Each client waits an exponential time with its weight as the rate, and the first `count` to finish are drawn. That
/// needs no probabilities that sum to 1.
pub(crate) fn weighted(
    clients: impl IntoIterator<Item = (f64, ClientId)>,
    count: usize,
    rng: &mut Rng,
) -> Vec<ClientId> {
    let mut race = Best::new(count);
    for (weight, client) in clients {
        let wait: f64 = rng.sample(Exp1);
        race.offer(if weight > 0.0 { weight / wait } else { -wait }, client);
    }
    race.into_vec().into_iter().map(|(_, client)| client).collect()
}

/// Keeps the `count` highest scores, best first. Ties go to the earlier client.
pub(crate) fn keep_best(scored: &mut Vec<(f64, ClientId)>, count: usize) {
    let order = |a: &(f64, ClientId), b: &(f64, ClientId)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    if count < scored.len() {
        scored.select_nth_unstable_by(count, order);
        scored.truncate(count);
    }
    scored.sort_unstable_by(order);
}

/// The highest few of a stream of scores, without storing the stream. Ties go to the earlier client.
pub(crate) struct Best {
    count: usize,
    /// No score under this can be among the best any more.
    bar: f64,
    kept: Vec<(f64, ClientId)>,
}

impl Best {
    pub(crate) fn new(count: usize) -> Self {
        Self { count, bar: f64::NEG_INFINITY, kept: Vec::new() }
    }

    #[inline]
    pub(crate) fn offer(&mut self, score: f64, client: ClientId) {
        if score >= self.bar && self.count > 0 {
            self.kept.push((score, client));
            if self.kept.len() / 2 >= self.count {
                keep_best(&mut self.kept, self.count);
                self.bar = self.kept[self.count - 1].0;
            }
        }
    }

    /// Best first.
    pub(crate) fn into_vec(mut self) -> Vec<(f64, ClientId)> {
        keep_best(&mut self.kept, self.count);
        self.kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fedclock_base::{Purpose, stream};

    fn shares(weights: &[f64], count: usize) -> Vec<f64> {
        let clients: Vec<_> = weights.iter().copied().zip((0..).map(ClientId)).collect();
        let mut rng = stream(1, Purpose::Sampling, [0, 0]);
        let mut shares = vec![0.0; weights.len()];
        for client in (0..20_000).flat_map(|_| weighted(clients.iter().copied(), count, &mut rng)) {
            shares[client.index()] += 1.0 / 20_000.0;
        }
        shares
    }

    #[test]
    fn weighted_draws_have_the_worked_probabilities() {
        // Two of weights 1, 2, 3: the first is left out with probability 2/6 × 3/4 + 3/6 × 2/3 = 7/12, and so on.
        for (weights, count, expected) in [
            ([1.0, 2.0, 3.0], 1, [1.0 / 6.0, 2.0 / 6.0, 3.0 / 6.0]),
            ([1.0, 2.0, 3.0], 2, [5.0 / 12.0, 11.0 / 15.0, 17.0 / 20.0]),
            ([0.0, 0.0, 0.0], 1, [1.0 / 3.0; 3]),
            ([0.0, 1e-300, 0.0], 2, [0.5, 1.0, 0.5]),
        ] {
            let shares = shares(&weights, count);
            assert!(shares.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.012), "{weights:?}: {shares:?}");
        }
    }

    #[test]
    fn the_best_of_a_stream_break_ties_by_client() {
        let mut best = Best::new(3);
        (0..100).for_each(|client| best.offer(f64::from(client % 40), ClientId(client)));
        assert_eq!(best.into_vec(), [(39.0, ClientId(39)), (39.0, ClientId(79)), (38.0, ClientId(38))]);
    }
}
