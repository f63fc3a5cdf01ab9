use crate::config::{DataConfig, Partition};
use fedclock_base::{Purpose, Rng, stream};
use rand::RngExt;
use rand::seq::SliceRandom;
use rand_distr::{Exp1, Gamma};

/// Gives each of `rows` to one client, as (client, row) pairs. A client may end up with none.
pub(crate) fn assign(config: &DataConfig, seed: u64, mut rows: Vec<u32>, labels: &[u32]) -> Vec<(u32, u32)> {
    let mut rng = stream(seed, Purpose::Partition, [0, 0]);
    rows.shuffle(&mut rng);
    let label = |row: &u32| labels[*row as usize];
    let owners: Vec<u32> = match config.partition {
        Partition::Iid => (0..config.clients as u32).cycle().take(rows.len()).collect(),
        Partition::Shards => {
            rows.sort_by_key(label);
            let shards = config.clients * config.shards_per_client;
            // With more shards than rows, each row is a shard and the other shards are empty.
            let dealt = rand::seq::index::sample(&mut rng, shards, shards.min(rows.len()));
            (0..rows.len()).map(|i| (dealt.index(i * dealt.len() / rows.len()) % config.clients) as u32).collect()
        }
        Partition::Dirichlet => {
            rows.sort_by_key(label);
            let classes = rows.chunk_by(|a, b| label(a) == label(b));
            classes.flat_map(|class| split(class.len(), config.clients, config.concentration, &mut rng)).collect()
        }
    };
    owners.into_iter().zip(rows).collect()
}

/// The owners of one class's samples, in shares drawn from a symmetric Dirichlet distribution.
fn split(samples: usize, clients: usize, concentration: f64, rng: &mut Rng) -> Vec<u32> {
    // Beyond these bounds the shares no longer change.
    let concentration = concentration.clamp(1e-100, 1e15);
    // Gamma(α) is Gamma(α + 1) × U^(1/α). Logarithms keep a tiny α from making every share zero.
    let gamma = Gamma::new(concentration + 1.0, 1.0).expect("the shape is positive");
    let logs: Vec<f64> =
        (0..clients).map(|_| libm::log(rng.sample(gamma)) - rng.sample::<f64, _>(Exp1) / concentration).collect();
    let largest = logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let mut total = 0.0;
    let running = logs.iter().map(|log| {
        total += libm::exp(log - largest);
        total
    });
    let bounds: Vec<f64> = running.collect();
    // Evenly spaced points from a random start round each share up or down without favouring any client.
    let start: f64 = rng.random();
    let owner = |i: usize| bounds.partition_point(|&bound| bound <= (i as f64 + start) / samples as f64 * total);
    (0..samples).map(|i| owner(i).min(clients - 1) as u32).collect()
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
        let mut pairs = assign(&config, 1, (0..samples).collect(), &labels);
        pairs.sort_by_key(|&(_, row)| row);
        assert!(pairs.iter().map(|&(_, row)| row).eq(0..samples), "every row has exactly one owner");
        let mut counts = vec![[0; 10]; clients];
        pairs.iter().for_each(|&(client, row)| counts[client as usize][row as usize % 10] += 1);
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
