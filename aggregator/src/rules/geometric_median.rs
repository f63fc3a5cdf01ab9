//! The geometric median: the point with the least sum of distances to the updates, by smoothed Weiszfeld iterations.

use super::distance::squared_distance;
use super::{Aggregation, Rule, in_parallel, weighted_sum};
use fedclock_base::Result;
use fedclock_stages::euclidean_norm;

/// No distance counts as smaller than this, which keeps the iterations from sticking at one of the updates.
const SMOOTHING: f64 = 1e-6;
/// They end once the point moves by less than this share of its norm.
const TOLERANCE: f64 = 1e-6;
const MOST_ITERATIONS: usize = 200;

pub(super) struct GeometricMedian;

impl Rule for GeometricMedian {
    fn aggregate(&mut self, round: &Aggregation) -> Result<Vec<f32>> {
        let updates = round.updates;
        let mean_by = |pulls: &[f64]| {
            let total: f64 = pulls.iter().sum();
            weighted_sum(updates.iter().zip(pulls).map(|(update, pull)| (pull / total * update.discount, update.delta)))
        };
        let mut pulls = vec![1.0; updates.len()];
        let mut point = mean_by(&pulls);
        for _ in 0..MOST_ITERATIONS {
            in_parallel(&mut pulls, |first, pulls| {
                for (pull, update) in pulls.iter_mut().zip(&updates[first..]) {
                    let distance = squared_distance((update.discount, update.delta), (1.0, &point)).sqrt();
                    *pull = 1.0 / distance.max(SMOOTHING);
                }
            });
            let before = std::mem::replace(&mut point, mean_by(&pulls));
            if squared_distance((1.0, &before), (1.0, &point)).sqrt() <= TOLERANCE * euclidean_norm(&point) {
                break;
            }
        }
        Ok(point)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::tests::{aggregate, update};

    #[test]
    fn of_a_convex_quadrilateral_it_is_where_the_diagonals_cross() {
        let updates = [&[0.0, 0.0], &[4.0, 0.0], &[1e6, 1e6], &[0.0, 4.0]].map(|delta| update(delta));
        let point = aggregate(GeometricMedian, &updates);
        assert!(point.iter().all(|value| (value - 2.0).abs() < 1e-4), "{point:?}");
    }
}
