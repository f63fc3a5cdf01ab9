//! Divides samples among clients, for data that does not name its own.

use crate::config::{DataConfig, Partition};
use fedclock_base::{Purpose, Rng, stream};
use rand::RngExt;
use rand::seq::SliceRandom;
use rand_distr::{Exp1, Gamma};

/// Says that a client holds a row of the training table. Assignments sort by client, and then by row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Assignment {
    pub(crate) client: u32,
    pub(crate) row: u32,
}

/// Gives each of `rows` to one client. A client may end up with none. `labels` has the label of every row of the table.
pub(crate) fn assign(config: &DataConfig, seed: u64, mut rows: Vec<u32>, labels: &[u32]) -> Vec<Assignment> {
    let mut rng = stream(seed, Purpose::Partition, [0, 0]);
    rows.shuffle(&mut rng);
    let label = |row: &u32| labels[*row as usize];
    let owners: Vec<u32> = match config.partition {
        Partition::Iid => (0..config.clients as u32).cycle().take(rows.len()).collect(),
        Partition::Shards => {
            rows.sort_by_key(label);
            shard_owners(rows.len(), config.clients, config.shards_per_client, &mut rng)
        }
        Partition::Dirichlet => {
            rows.sort_by_key(label);
            let mut owners = Vec::with_capacity(rows.len());
            for class in rows.chunk_by(|a, b| label(a) == label(b)) {
                owners.extend(dirichlet_owners(class.len(), config.clients, config.concentration, &mut rng));
            }
            owners
        }
    };
    owners.into_iter().zip(rows).map(|(client, row)| Assignment { client, row }).collect()
}

/// Cuts a sequence of samples into equal shards and deals those out at random. Returns the client of each sample.
fn shard_owners(samples: usize, clients: usize, shards_per_client: usize, rng: &mut Rng) -> Vec<u32> {
    // Each client has `shards_per_client` slots: slot `s` belongs to client `s % clients`.
    let slots = clients * shards_per_client;
    // With more slots than samples, each sample is a shard and the other slots stay empty.
    let shards = slots.min(samples);
    let slot_of_shard = rand::seq::index::sample(rng, slots, shards);
    let owner = |sample: usize| {
        let shard = sample * shards / samples;
        (slot_of_shard.index(shard) % clients) as u32
    };
    (0..samples).map(owner).collect()
}

/// Divides the samples of one class in shares from a symmetric Dirichlet distribution. Returns the client of each.
fn dirichlet_owners(samples: usize, clients: usize, concentration: f64, rng: &mut Rng) -> Vec<u32> {
    // Client `c` gets the stretch from `bounds[c - 1]` to `bounds[c]` of a line whose length is `total`.
    let mut bounds = Vec::with_capacity(clients);
    let mut total = 0.0;
    for weight in dirichlet_weights(clients, concentration, rng) {
        total += weight;
        bounds.push(total);
    }
    // The samples are evenly spaced points on that line. A random start rounds each share up or down without
    // favouring any client.
    let start: f64 = rng.random();
    let owner = |sample: usize| {
        let point = (sample as f64 + start) / samples as f64 * total;
        bounds.partition_point(|&bound| bound <= point).min(clients - 1) as u32
    };
    (0..samples).map(owner).collect()
}

/// One draw of Gamma(α) for each client, scaled so that the largest is 1. Divided by their sum, they are Dirichlet.
fn dirichlet_weights(clients: usize, concentration: f64, rng: &mut Rng) -> Vec<f64> {
    // Beyond these bounds the shares no longer change.
    let alpha = concentration.clamp(1e-100, 1e15);
    // A tiny α would round every draw to zero, so logarithms are drawn. Gamma(α) is Gamma(α + 1) × U^(1/α) for a
    // uniform U, and −log U is exponential.
    let gamma = Gamma::new(alpha + 1.0, 1.0).expect("the shape is positive");
    let mut logs = Vec::with_capacity(clients);
    for _ in 0..clients {
        let log_gamma = libm::log(rng.sample(gamma));
        let exponential: f64 = rng.sample(Exp1);
        logs.push(log_gamma - exponential / alpha);
    }
    let largest = logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    logs.into_iter().map(|log| libm::exp(log - largest)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// Each client's count of each of ten equal classes.
    fn counts(settings: &str, clients: usize, samples: u32) -> Vec<[usize; 10]> {
        let config = toml::from_str(&format!("clients = {clients}\n{settings}")).unwrap();
        let labels: Vec<u32> = (0..samples).map(|row| row % 10).collect();
        let mut assigned = assign(&config, 1, (0..samples).collect(), &labels);
        assigned.sort_by_key(|assignment| assignment.row);
        assert!(assigned.iter().map(|assignment| assignment.row).eq(0..samples), "every row has exactly one owner");
        let mut counts = vec![[0; 10]; clients];
        for Assignment { client, row } in assigned {
            counts[client as usize][row as usize % 10] += 1;
        }
        counts
    }

    #[test]
    fn iid_sizes_are_equal_and_shards_limit_the_classes() {
        assert!(counts("", 7, 1000).iter().all(|own| (142..=143).contains(&own.iter().sum::<usize>())));
        for own in counts("partition = 'shards'", 20, 1000) {
            assert!(own.iter().sum::<usize>() == 50 && own.iter().filter(|&&count| count > 0).count() <= 2);
        }
    }

    #[test]
    fn dirichlet_shares_have_the_variance_of_the_formula() {
        let counts = counts("partition = 'dirichlet'\nconcentration = 0.3", 1000, 1_000_000);
        let variance = counts.iter().flatten().map(|&count| (count as f64 / 1e5 - 1e-3).powi(2)).sum::<f64>() / 1e4;
        let expected = 1e-3 * (1.0 - 1e-3) / (1000.0 * 0.3 + 1.0);
        assert!((variance / expected - 1.0).abs() < 0.1, "{variance} against {expected}");
    }

    #[test]
    fn extreme_concentrations_give_one_owner_a_class_or_even_shares() {
        let tiny = counts("partition = 'dirichlet'\nconcentration = 1e-320", 2, 1000);
        assert!(tiny.iter().flatten().all(|count| [0, 100].contains(count)) && !tiny.contains(&[0; 10]));
        assert_eq!(counts("partition = 'dirichlet'\nconcentration = 1e300", 2, 1000), [[50; 10]; 2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn no_sample_is_lost_even_with_more_clients_than_samples(
            partition in prop::sample::select(&["iid", "dirichlet", "shards"][..]),
            exponent in -12..12,
            clients in 1..80usize,
            samples in 0..60u32,
        ) {
            let counts = counts(&format!("partition = '{partition}'\nconcentration = 1e{exponent}"), clients, samples);
            prop_assert_eq!(counts.iter().flatten().sum::<usize>(), samples as usize);
        }
    }
}
