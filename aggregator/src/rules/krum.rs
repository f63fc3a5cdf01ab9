//! Krum: trust the updates that lie closest to their neighbours.

use super::distance::{Scaled, squared_distance};
use super::{Aggregation, KrumConfig, Rule, in_parallel, weighted_sum};
use fedclock_base::Result;

pub(super) struct Krum(pub(super) KrumConfig);

impl Rule for Krum {
    fn aggregate(&mut self, round: &Aggregation) -> Result<Vec<f32>> {
        let KrumConfig { attackers, keep } = self.0;
        let deltas: Vec<Scaled> = round.updates.iter().map(|update| (update.discount, update.delta)).collect();
        let neighbours = deltas.len() - attackers - 2;
        let score = |mut distances: Vec<f64>| {
            distances.sort_by(f64::total_cmp);
            distances[..neighbours].iter().sum::<f64>()
        };
        let mut ranked: Vec<(f64, Scaled)> =
            distances_to_the_others(&deltas).into_iter().map(score).zip(deltas).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(weighted_sum(ranked[..keep].iter().map(|&(_, (discount, delta))| (discount / keep as f64, delta))))
    }

    /// Each update needs at least one neighbour to be scored by.
    fn fewest_updates(&self) -> usize {
        self.0.keep.max(self.0.attackers + 3)
    }
}

/// For each delta, its squared distances to all the others.
fn distances_to_the_others(deltas: &[Scaled]) -> Vec<Vec<f64>> {
    let pairs = (0..deltas.len()).flat_map(|later| (0..later).map(move |earlier| [earlier, later]));
    let mut measured: Vec<([usize; 2], f64)> = pairs.map(|pair| (pair, 0.0)).collect();
    in_parallel(&mut measured, |_, run| {
        for ([earlier, later], distance) in run {
            *distance = squared_distance(deltas[*earlier], deltas[*later]);
        }
    });
    let mut distances = vec![Vec::new(); deltas.len()];
    for (pair, distance) in measured {
        pair.into_iter().for_each(|place| distances[place].push(distance));
    }
    distances
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::tests::{aggregate, update};

    #[test]
    fn it_averages_the_updates_with_the_nearest_neighbours() {
        // With two neighbours the scores are 1 + 9, 1 + 4, 4 + 9, 16 + 36 and far more.
        let updates = [&[0.0], &[1.0], &[3.0], &[7.0], &[100.0]].map(|delta| update(delta));
        let krum = |keep| aggregate(Krum(KrumConfig { attackers: 1, keep }), &updates);
        assert_eq!([krum(1), krum(2), krum(4)], [[1.0], [0.5], [2.75]]);
    }
}
