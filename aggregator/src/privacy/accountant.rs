//! Works out ε by Rényi differential privacy.
//!
//! A round's *cost* is a bound on the Rényi divergence between its results with and without one client. There is one
//! for each of many orders α. Costs add up over rounds, and each order's total gives an ε, of which the least holds.

use std::f64::consts::PI;

/// The orders are tenths up to this one, and whole numbers from it on.
const FIRST_WHOLE_ORDER: u32 = 11;

/// The cost of one use of the Gaussian mechanism, for each order.
pub(super) struct Accountant {
    /// Each order with its cost.
    costs: Vec<(f64, f64)>,
}

impl Accountant {
    /// The client takes part with the chance `sampling_rate`, and the noise is `multiplier` times its largest effect.
    pub(super) fn new(multiplier: f64, sampling_rate: f64) -> Self {
        let tenths = (11..10 * FIRST_WHOLE_ORDER).map(|tenths| f64::from(tenths) / 10.0);
        let whole = (FIRST_WHOLE_ORDER..=64).chain([96, 128, 192, 256, 384, 512, 768, 1024]).map(f64::from);
        let cost = |order: f64| {
            if sampling_rate >= 1.0 {
                return order / (2.0 * multiplier * multiplier);
            }
            let by_formula = order >= FIRST_WHOLE_ORDER.into();
            let log_moment = if by_formula { log_moment_of_whole_order } else { log_moment_by_integral };
            log_moment(order, multiplier, sampling_rate).max(0.0) / (order - 1.0)
        };
        Self { costs: tenths.chain(whole).map(|order| (order, cost(order))).collect() }
    }

    /// The ε of so many uses, by the conversion of Canonne, Kamath and Steinke (2020).
    pub(super) fn epsilon(&self, uses: u64, delta: f64) -> f64 {
        let of_order = |&(order, cost): &(f64, f64)| {
            let total = uses as f64 * cost;
            // So small a divergence bounds the total variation by δ, which is all that an ε of 0 asks.
            if -libm::expm1(-total) < delta * delta && (uses == 0 || total > 0.0) {
                return 0.0;
            }
            total + libm::log1p(-1.0 / order) - libm::log(delta * order) / (order - 1.0)
        };
        self.costs.iter().map(of_order).fold(f64::INFINITY, f64::min).max(0.0)
    }
}

/// The logarithm of Σ exp(term), without overflow.
fn log_of_sum(terms: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = terms.clone().fold(f64::NEG_INFINITY, f64::max);
    largest + libm::log(terms.map(|term| libm::exp(term - largest)).sum())
}

/// The logarithm of E[(1 − q + q exp((2z − 1) / 2σ²))^α] over z from N(0, σ²), which Mironov, Talwar and Zhang (2019)
/// show to be (α − 1) times the cost. The integrand is smooth, so a sum over an even grid is exact to rounding.
fn log_moment_by_integral(order: f64, sigma: f64, rate: f64) -> f64 {
    // All its mass lies around 0 and around α. It bends within about σ² of where the two summands are equal.
    let start = -14.0 * sigma;
    let spacing = sigma * sigma.clamp(0.1, 1.0) / 3.0;
    let points = ((order - 2.0 * start) / spacing) as u32;
    let log_integrand = |point: u32| {
        let z = start + f64::from(point) * spacing;
        let summands = [libm::log1p(-rate), libm::log(rate) + (2.0 * z - 1.0) / (2.0 * sigma * sigma)];
        order * log_of_sum(summands.into_iter()) - z * z / (2.0 * sigma * sigma)
    };
    let terms: Vec<f64> = (0..=points).map(log_integrand).collect();
    log_of_sum(terms.into_iter()) + libm::log(spacing / (sigma * (2.0 * PI).sqrt()))
}

/// The same, by the binomial theorem.
fn log_moment_of_whole_order(order: f64, sigma: f64, rate: f64) -> f64 {
    let log_factorial = |number: f64| libm::lgamma(number + 1.0);
    let term = |taken: u32| {
        let taken = f64::from(taken);
        let log_binomial = log_factorial(order) - log_factorial(taken) - log_factorial(order - taken);
        let log_chance = taken * libm::log(rate) + (order - taken) * libm::log1p(-rate);
        log_binomial + log_chance + taken * (taken - 1.0) / (2.0 * sigma * sigma)
    };
    log_of_sum((0..=order as u32).map(term))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `scripts/make_privacy_fixture.py` has the figures of Google's `dp-accounting`.
    #[test]
    fn epsilon_is_at_least_the_loss_distributions_and_at_most_3_percent_over_renyis() {
        let table = include_str!("../../../tests/fixtures/privacy/epsilons.csv");
        for line in table.lines().skip(1) {
            let cells: Vec<f64> = line.split(',').map(|cell| cell.parse().unwrap()).collect();
            let [multiplier, rate, uses, delta, of_distribution, of_renyi] = cells[..] else { panic!("{line}") };
            let epsilon = Accountant::new(multiplier, rate).epsilon(uses as u64, delta);
            assert!(of_distribution <= epsilon && epsilon <= 1.03 * of_renyi, "{epsilon} for {line}");
        }
        assert!(table.lines().count() > 100);
    }

    #[test]
    fn the_integral_gives_the_binomial_formula_at_whole_orders() {
        for (order, sigma, rate) in [(2.0, 1.0, 0.01), (10.0, 0.3, 0.001), (3.0, 0.02, 0.5), (7.0, 30.0, 0.1)] {
            let expected = log_moment_of_whole_order(order, sigma, rate);
            assert!((log_moment_by_integral(order, sigma, rate) / expected - 1.0).abs() < 1e-8, "{order} {sigma}");
        }
    }
}
