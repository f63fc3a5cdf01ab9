//! Puts values in a random order that has a chosen rank correlation with them.

use fedclock_base::Rng;
use rand::RngExt;
use rand_distr::StandardNormal;

/// The search ends once the correlation is this near to its target.
const TOLERANCE: f64 = 0.002;
const MOST_TRIES: usize = 20;

/// The positions of `values`, in an order whose Spearman correlation with the values is about `target`. Not all of the
/// values may be equal.
///
/// It sorts them by a blend of their rank and noise. The noise is drawn once, and the blend is then searched for, so
/// every seed meets the target, and not only the mean over seeds.
pub(crate) fn order(values: &[f64], target: f64, rng: &mut Rng) -> Vec<usize> {
    let ranks = standard_ranks(values);
    let noise: Vec<f64> = values.iter().map(|_| rng.sample(StandardNormal)).collect();
    // As the share of rank goes from -1 to 1, so does the correlation.
    let order_at = |share_of_rank: f64| {
        let blend = |place: usize| share_of_rank * ranks[place] + (1.0 - share_of_rank.abs()) * noise[place];
        let mut blended: Vec<(f64, usize)> = (0..values.len()).map(|place| (blend(place), place)).collect();
        blended.sort_by(|a, b| a.0.total_cmp(&b.0).then_with(|| noise[a.1].total_cmp(&noise[b.1])));
        blended.into_iter().map(|(_, place)| place).collect::<Vec<_>>()
    };
    if target.abs() == 1.0 {
        return order_at(target);
    }
    let mut shares = -1.0..1.0;
    let mut best = Vec::new();
    let mut best_miss = f64::INFINITY;
    for _ in 0..MOST_TRIES {
        let middle = f64::midpoint(shares.start, shares.end);
        let order = order_at(middle);
        let excess = spearman(&ranks, &order) - target;
        if excess.abs() < best_miss {
            best_miss = excess.abs();
            best = order;
        }
        if best_miss <= TOLERANCE {
            break;
        }
        shares = if excess > 0.0 { shares.start..middle } else { middle..shares.end };
    }
    best
}

/// Each value's rank, shifted and scaled to a mean of 0 and a variance of 1. Equal values share their mean rank.
fn standard_ranks(values: &[f64]) -> Vec<f64> {
    let mut rising: Vec<usize> = (0..values.len()).collect();
    rising.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
    let mut ranks = vec![0.0; values.len()];
    let mut below = 0;
    for equals in rising.chunk_by(|&a, &b| values[a] == values[b]) {
        let above = values.len() - below - equals.len();
        for &place in equals {
            ranks[place] = below as f64 - above as f64;
        }
        below += equals.len();
    }
    let variance = ranks.iter().map(|rank| rank * rank).sum::<f64>() / values.len() as f64;
    ranks.iter().map(|rank| rank / variance.sqrt()).collect()
}

/// The correlation between `standard_ranks` and the places that they have in `order`.
fn spearman(standard_ranks: &[f64], order: &[usize]) -> f64 {
    let count = order.len() as f64;
    let products = order.iter().enumerate().map(|(place, &value)| place as f64 * standard_ranks[value]);
    let deviation_of_places = ((count * count - 1.0) / 12.0).sqrt();
    products.sum::<f64>() / count / deviation_of_places
}

#[cfg(test)]
mod tests {
    use super::*;
    use fedclock_base::{Purpose, stream};
    use proptest::prelude::{ProptestConfig, prop_assert, proptest};
    use proptest::test_runner::RngSeed;

    #[test]
    fn ties_share_their_rank_as_in_scipy() {
        // scipy.stats.spearmanr([1, 1, 2, 5], [0, 2, 1, 3]) is 3 / √22.5.
        let found = spearman(&standard_ranks(&[1.0, 1.0, 2.0, 5.0]), &[0, 2, 1, 3]);
        assert!((found - 3.0 / 22.5f64.sqrt()).abs() < 1e-12);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..Default::default() })]
        #[test]
        fn every_seed_meets_the_target(count in 40..300usize, target in -1.0..=1.0f64, seed: u64) {
            // Each value is its own rank, so the textbook formula 1 − 6 Σ d² / (n³ − n) applies.
            let values: Vec<f64> = (0..count).map(|rank| rank as f64).collect();
            let mut order = order(&values, target, &mut stream(seed, Purpose::Dealing, [0, 0]));
            let squares: usize = order.iter().enumerate().map(|(place, rank)| place.abs_diff(*rank).pow(2)).sum();
            let found = 1.0 - 6.0 * squares as f64 / (count.pow(3) - count) as f64;
            prop_assert!((found - target).abs() < 0.01, "{found}");
            order.sort_unstable();
            prop_assert!(order.into_iter().eq(0..count));
        }
    }
}
