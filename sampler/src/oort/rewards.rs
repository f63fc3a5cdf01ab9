//! The quantiles of rewards that come and go.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// A bag of rewards. They are never negative, so their bits sort as they do.
#[derive(Default)]
pub(super) struct Rewards {
    /// How often each reward occurs, by its bits.
    counts: BTreeMap<u64, usize>,
    /// Where the last search for a rank ended. The next one starts there, since a quantile moves little in between.
    mark: u64,
    /// How many rewards are under the mark.
    under_mark: usize,
}

impl Rewards {
    pub(super) fn add(&mut self, reward: f64) {
        *self.counts.entry(reward.to_bits()).or_default() += 1;
        self.under_mark += usize::from(reward.to_bits() < self.mark);
    }

    pub(super) fn remove(&mut self, reward: f64) {
        let Entry::Occupied(mut count) = self.counts.entry(reward.to_bits()) else {
            unreachable!("only a reward that was added is removed");
        };
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
        self.under_mark -= usize::from(reward.to_bits() < self.mark);
    }

    /// The lowest reward and the highest. There must be one.
    pub(super) fn extremes(&self) -> (f64, f64) {
        let mut rewards = self.counts.keys().map(|&bits| f64::from_bits(bits));
        let lowest = rewards.next().expect("there is a reward");
        (lowest, rewards.next_back().unwrap_or(lowest))
    }

    /// The reward that would be at `rank`, from 0, if all were sorted.
    pub(super) fn at(&mut self, rank: usize) -> f64 {
        for (&bits, count) in self.counts.range(..self.mark).rev() {
            if self.under_mark <= rank {
                break;
            }
            self.mark = bits;
            self.under_mark -= count;
        }
        for (&bits, count) in self.counts.range(self.mark..) {
            self.mark = bits;
            if rank < self.under_mark + count {
                break;
            }
            self.under_mark += count;
        }
        f64::from_bits(self.mark)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fedclock_base::{Purpose, stream};
    use rand::RngExt;

    #[test]
    fn ranks_and_extremes_are_those_of_a_sorted_list() {
        let mut rng = stream(1, Purpose::Sampling, [0, 0]);
        let mut rewards = Rewards::default();
        let mut sorted: Vec<f64> = Vec::new();
        for _ in 0..3000 {
            if sorted.len() > 1 && rng.random() {
                rewards.remove(sorted.remove(rng.random_range(0..sorted.len())));
            } else {
                let reward = f64::from(rng.random_range(0..30)) / 4.0;
                rewards.add(reward);
                sorted.insert(sorted.partition_point(|&other| other < reward), reward);
            }
            let rank = rng.random_range(0..sorted.len());
            assert_eq!(rewards.at(rank), sorted[rank]);
            assert_eq!(rewards.extremes(), (sorted[0], sorted[sorted.len() - 1]));
        }
    }
}
