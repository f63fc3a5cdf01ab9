//! Percentiles of a set of figures.

use statrs::statistics::{Data, OrderStatistics};

/// The value that `percent` of `values` lie under, or `None` if there are no values. `percent` is at most 100.
///
/// It interpolates between the nearest two values, as numpy does by default. statrs's own `percentile` uses another
/// rule, so it would not give the figures that users work out for themselves.
pub fn percentile(values: &[f64], percent: usize) -> Option<f64> {
    let hundredths = values.len().checked_sub(1)? * percent;
    let mut data = Data::new(values.to_vec());
    // Order statistics count from 1.
    let below = data.order_statistic(1 + hundredths / 100);
    let above = data.order_statistic(1 + hundredths.div_ceil(100));
    let share_of_gap = (hundredths % 100) as f64 / 100.0;
    Some(below + (above - below) * share_of_gap)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_match_a_worked_case() {
        let values = [40.0, 10.0, 20.0, 80.0, 30.0];
        let found = [0, 10, 50, 90, 100].map(|percent| percentile(&values, percent).unwrap());
        assert_eq!(found, [10.0, 14.0, 30.0, 64.0, 80.0]);
        assert_eq!(percentile(&[7.0], 95), Some(7.0));
        assert_eq!(percentile(&[], 50), None);
    }
}
