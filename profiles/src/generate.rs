//! A seeded fleet. A client's device does not depend on how many clients follow it.

use crate::{Availability, Capacity};
use fedclock_base::{Purpose, Rng, VirtualTime, stream};
use rand::RngExt;
use rand_distr::StandardNormal;

// Percentiles of the first 3,499 devices of FedScale's capacity trace (Apache-2.0), whose columns are uncorrelated.
#[rustfmt::skip]
const COMPUTATION_MS: &[(f64, f64)] = &[
    (0.0, 15.0), (1.0, 15.0), (5.0, 19.0), (10.0, 21.0), (30.0, 25.0), (40.0, 29.0), (50.0, 42.0), (55.0, 51.0),
    (60.0, 72.0), (63.0, 96.0), (66.0, 136.0), (80.0, 154.0), (90.0, 175.0), (95.0, 190.0), (100.0, 199.0),
];
#[rustfmt::skip]
const COMMUNICATION_KBPS: &[(f64, f64)] = &[
    (0.0, 1017.0), (1.0, 1062.0), (10.0, 1841.0), (30.0, 3532.0), (50.0, 6112.0), (70.0, 11699.0), (80.0, 19620.0),
    (90.0, 31893.0), (95.0, 55448.0), (99.0, 115252.0), (100.0, 204057.0),
];

pub(crate) fn capacities(seed: u64, clients: usize) -> Vec<Capacity> {
    let mut rng = stream(seed, Purpose::Capacity, [0, 0]);
    (0..clients)
        .map(|_| {
            let computation = draw(COMPUTATION_MS, &mut rng);
            Capacity::symmetric(computation, draw(COMMUNICATION_KBPS, &mut rng))
        })
        .collect()
}

/// Interpolates geometrically between percentiles, and keeps three decimals so that `clients.csv` is short and exact.
fn draw(percentiles: &[(f64, f64)], rng: &mut Rng) -> f64 {
    let percent = rng.random_range(0.0..100.0);
    let above = percentiles.partition_point(|&(knot, _)| knot <= percent);
    let ((from, low), (to, high)) = (percentiles[above - 1], percentiles[above]);
    (low * libm::pow(high / low, (percent - from) / (to - from)) * 1000.0).round() / 1000.0
}

/// Phones on charge: one long session a night and up to four short ones by day, repeating every 24 hours.
pub(crate) fn availability(seed: u64, clients: usize) -> Availability {
    let hours = |hours: f64| VirtualTime::from_seconds((hours * 3600.0).round());
    let mut rng = stream(seed, Purpose::Availability, [0, 0]);
    let normal = |rng: &mut Rng, mean: f64, deviation: f64| mean + deviation * rng.sample::<f64, _>(StandardNormal);
    let mut availability = Availability::default();
    let mut intervals = Vec::new();
    for _ in 0..clients {
        // Most of the fleet shares a time zone, where the clock starts at midnight.
        let zone = if rng.random_bool(0.7) { 0.0 } else { rng.random_range(0.0..24.0) };
        intervals.clear();
        for session in 0..=rng.random_range(0..=4u32) {
            let (start, length) = match session {
                0 => (normal(&mut rng, 23.0, 1.5), normal(&mut rng, 7.5, 1.5).clamp(2.0, 12.0)),
                _ => (rng.random_range(8.0..22.0), (libm::exp(normal(&mut rng, 0.0, 1.0)) / 3.0).min(4.0)),
            };
            let start = (start + zone).rem_euclid(24.0);
            intervals.push((hours(start), hours((start + length).min(24.0))));
            intervals.push((VirtualTime::ZERO, hours((start + length - 24.0).max(0.0))));
        }
        availability.push(hours(24.0), &mut intervals);
    }
    availability
}

#[cfg(test)]
mod tests {
    use super::*;
    use fedclock_base::ClientId;

    #[test]
    fn the_fleet_has_fedscales_percentiles() {
        let fleet = capacities(1, 100_000);
        let check = |column: fn(&Capacity) -> f64, expected: [f64; 5]| {
            let mut values: Vec<f64> = fleet.iter().map(column).collect();
            values.sort_by(f64::total_cmp);
            for (percent, expected) in [1, 10, 50, 90, 99].into_iter().zip(expected) {
                assert!((values[percent * 1000] / expected - 1.0).abs() < 0.05, "percentile {percent}");
            }
        };
        check(|device| device.computation, [15.0, 21.0, 42.0, 175.0, 193.0]);
        check(|device| device.communication, [1062.0, 1841.0, 6112.0, 31893.0, 115252.0]);
        let quick = fleet.iter().filter(|device| device.computation < 100.0);
        assert!((62_000..64_500).contains(&quick.clone().count()));
        assert!((30_500..32_500).contains(&quick.filter(|device| device.communication < 6112.0).count()));
        assert_eq!(capacities(1, 10), fleet[..10]);
    }

    #[test]
    fn more_clients_are_online_by_night_than_by_day() {
        let fleet = availability(1, 10_000);
        let online = |hour: f64| {
            (0..10_000).filter(|&c| fleet.at(ClientId(c), VirtualTime::from_seconds(hour * 3600.0)).online).count()
        };
        assert!(online(3.0) > 7000 && (1000..2500).contains(&online(14.0)));
        assert_eq!(online(3.0), online(27.0));
    }
}
