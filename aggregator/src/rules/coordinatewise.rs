//! The median and the trimmed mean, which sort each coordinate's values and average those in the middle.

use super::{Aggregation, ClientUpdate, Rule, in_parallel};
use fedclock_base::Result;
use pulp::{Arch, Simd, WithSimd};
use std::ops::Range;

/// So many coordinates are sorted side by side, which lets the compiler use vectors.
const LANES: usize = 32;

pub(super) enum Coordinatewise {
    Median,
    TrimmedMean { share: f64 },
}

impl Coordinatewise {
    /// The ranks that are averaged among `count` values.
    pub(super) fn middle(&self, count: usize) -> Range<usize> {
        let most_cut = (count - 1) / 2;
        let cut = match *self {
            Self::Median => most_cut,
            // The small term keeps a whole number on paper, such as 0.29 × 100, from being rounded down.
            Self::TrimmedMean { share } => most_cut.min((share * count as f64 + 1e-9) as usize),
        };
        cut..count - cut
    }
}

impl Rule for Coordinatewise {
    fn aggregate(&mut self, round: &Aggregation) -> Result<Vec<f32>> {
        let updates = round.updates;
        let middle = self.middle(updates.len());
        let swaps = &sorting_network(updates.len());
        let mut means = vec![0.0; round.weights.len()];
        in_parallel(&mut means, |first, means| {
            Arch::new().dispatch(Columns { updates, swaps, middle: middle.clone(), first, means });
        });
        Ok(means)
    }
}

/// The work on the coordinates from `first` on, one for each of `means`.
struct Columns<'a> {
    updates: &'a [ClientUpdate<'a>],
    swaps: &'a [[u32; 2]],
    middle: Range<usize>,
    first: usize,
    means: &'a mut [f32],
}

impl WithSimd for Columns<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let mut rows = vec![[0.0f32; LANES]; self.updates.len()];
        for (number, means) in self.means.chunks_mut(LANES).enumerate() {
            let start = self.first + number * LANES;
            for (row, update) in rows.iter_mut().zip(self.updates) {
                let discount = update.discount as f32;
                for (cell, value) in row.iter_mut().zip(&update.delta[start..start + means.len()]) {
                    *cell = discount * value;
                }
            }
            for &[low, high] in self.swaps {
                let [first, second] = [rows[low as usize], rows[high as usize]];
                let mut smaller = first;
                let mut larger = first;
                for lane in 0..LANES {
                    smaller[lane] = if first[lane] < second[lane] { first[lane] } else { second[lane] };
                    larger[lane] = if first[lane] > second[lane] { first[lane] } else { second[lane] };
                }
                rows[low as usize] = smaller;
                rows[high as usize] = larger;
            }
            let mut sums = [0.0; LANES];
            for row in &rows[self.middle.clone()] {
                for lane in 0..LANES {
                    sums[lane] += f64::from(row[lane]);
                }
            }
            for (mean, sum) in means.iter_mut().zip(sums) {
                *mean = (sum / self.middle.len() as f64) as f32;
            }
        }
    }
}

/// Pairs of places which, each put in order in turn, sort any `count` values. This is Batcher's merge exchange.
fn sorting_network(count: usize) -> Vec<[u32; 2]> {
    let mut swaps = Vec::new();
    let top_bit = count.next_power_of_two() / 2;
    let halves = |from: usize| std::iter::successors(Some(from), |bit| Some(bit / 2)).take_while(|&bit| bit > 0);
    for bit in halves(top_bit) {
        // The first pass pairs places that differ in this bit. The later ones mend what that left out of order.
        let later_passes = halves(top_bit).take_while(|&other| other > bit).map(|other| (other - bit, bit));
        for (distance, wanted) in [(bit, 0)].into_iter().chain(later_passes) {
            let lows = (0..count.saturating_sub(distance)).filter(|low| low & bit == wanted);
            swaps.extend(lows.map(|low| [low as u32, (low + distance) as u32]));
        }
    }
    swaps
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::tests::{aggregate, update};
    use proptest::prelude::{ProptestConfig, prop, prop_assert_eq, proptest};
    use proptest::test_runner::RngSeed;

    #[test]
    fn both_match_a_worked_case_with_a_stale_update() {
        let mut updates = [&[-50.0], &[12.0], &[4.0], &[900.0], &[1.0]].map(|delta| update(delta));
        updates[1].discount = 0.25;
        // The values count as −50, 1, 3, 4 and 900.
        assert_eq!(aggregate(Coordinatewise::Median, &updates), [3.0]);
        assert_eq!(aggregate(Coordinatewise::Median, &updates[1..]), [3.5]);
        assert_eq!(aggregate(Coordinatewise::TrimmedMean { share: 0.39 }, &updates), [8.0 / 3.0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..Default::default() })]

        #[test]
        fn the_median_is_the_middle_of_each_sorted_column(
            rows in prop::collection::vec(prop::collection::vec(any_small(), 70), 1..140),
        ) {
            let middle_of = |column: usize| {
                let mut values: Vec<f32> = rows.iter().map(|row| row[column]).collect();
                values.sort_by(f32::total_cmp);
                (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
            };
            let updates: Vec<_> = rows.iter().map(|row| update(row)).collect();
            prop_assert_eq!(aggregate(Coordinatewise::Median, &updates), (0..70).map(middle_of).collect::<Vec<_>>());
        }
    }

    fn any_small() -> impl proptest::strategy::Strategy<Value = f32> {
        proptest::strategy::Strategy::prop_map(-500..500i16, f32::from)
    }
}
