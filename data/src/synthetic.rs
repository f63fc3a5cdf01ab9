//! The Synthetic(α, β) data of the FedProx paper: each client has its own Gaussian features and its own linear rule
//! that labels them.
//!
//! Every sample has its own random stream. So any sample can be made when it is needed, and none is stored.

use crate::config::SyntheticConfig;
use crate::samples::Samples;
use fedclock_base::{Purpose, Rng, stream};
use rand::RngExt;
use rand_distr::StandardNormal;
use std::array::from_fn;

pub(crate) const FEATURES: usize = 60;
pub(crate) const CLASSES: usize = 10;
/// The test set is thinned evenly to this size, so that evaluation does not grow with the number of clients.
const MAX_TEST_SAMPLES: u64 = 10_000;

pub(crate) struct Synthetic {
    config: SyntheticConfig,
    seed: u64,
    /// The standard deviation of each feature. Counting from 1, feature j has the variance j^−1.2.
    deviations: [f32; FEATURES],
}

/// Names a sample by its client and its position among that client's samples.
#[derive(Clone, Copy)]
pub(crate) struct SampleId {
    pub(crate) client: u32,
    pub(crate) position: u32,
}

/// How much the clients hold, and what evaluations run on.
pub(crate) struct Population {
    /// The number of training samples of each client.
    pub(crate) sizes: Vec<u32>,
    pub(crate) test: Samples,
    /// The client of each test sample.
    pub(crate) test_clients: Vec<u32>,
}

/// What makes one client's samples: the means of their features, and the linear rule that labels them.
struct Teacher {
    means: [f32; FEATURES],
    weights: [[f32; CLASSES]; FEATURES],
    bias: [f32; CLASSES],
}

impl Synthetic {
    pub(crate) fn new(config: SyntheticConfig, seed: u64) -> Self {
        let deviations = from_fn(|feature| libm::powf(feature as f32 + 1.0, -0.6));
        Self { config, seed, deviations }
    }

    /// Draws the size of each client, and makes the test set.
    ///
    /// The last tenth of a client's samples is for testing. If `validation` is above 0, that share of the other nine
    /// tenths is evaluated on instead.
    pub(crate) fn population(&self, clients: usize, validation: f64) -> Population {
        let mut rng = stream(self.seed, Purpose::SyntheticSizes, [0, 0]);
        let mut sizes = Vec::with_capacity(clients);
        let mut test_sizes = Vec::with_capacity(clients);
        for _ in 0..clients {
            // The paper's sizes are 50 plus a log-normal draw. The cap keeps them within a `u32`.
            let all = 50 + libm::expf(4.0 + 2.0 * normal(&mut rng)).min(1e7) as u32;
            let train = all * 9 / 10;
            if validation > 0.0 {
                let held = (validation * f64::from(train)).round() as u32;
                sizes.push(train - held);
                test_sizes.push(held);
            } else {
                sizes.push(train);
                test_sizes.push(all - train);
            }
        }
        let chosen = choose_test_samples(&sizes, &test_sizes);
        let test_clients = chosen.iter().map(|sample| sample.client).collect();
        Population { sizes, test: self.samples(chosen), test_clients }
    }

    /// Makes these samples, in this order. That is quickest if each client's samples come together.
    pub(crate) fn samples(&self, chosen: impl IntoIterator<Item = SampleId>) -> Samples {
        let mut values = Vec::new();
        let mut labels = Vec::new();
        // The teacher of the latest sample, with its client.
        let mut latest = None;
        for SampleId { client, position } in chosen {
            latest.take_if(|(owner, _)| *owner != client);
            let (_, teacher) = latest.get_or_insert_with(|| (client, self.teacher(client)));
            let mut rng = stream(self.seed, Purpose::SyntheticSample, [client.into(), position.into()]);
            let mut scores = teacher.bias;
            for feature in 0..FEATURES {
                let value = teacher.means[feature] + self.deviations[feature] * normal(&mut rng);
                for (score, weight) in scores.iter_mut().zip(teacher.weights[feature]) {
                    *score += weight * value;
                }
                values.push(value);
            }
            let best_class = (0..CLASSES).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap_or(0);
            labels.push(best_class as u32);
        }
        Samples::floats(values, FEATURES, labels)
    }

    fn teacher(&self, client: u32) -> Teacher {
        let SyntheticConfig { alpha, beta, iid } = self.config;
        // Under `iid` all clients share one stream, whose key no client has for itself.
        let key = if iid { [0, 1] } else { [client.into(), 0] };
        let rng = &mut stream(self.seed, Purpose::SyntheticClient, key);
        let rule_mean = alpha as f32 * normal(rng);
        let feature_mean = beta as f32 * normal(rng);
        Teacher {
            means: from_fn(|_| if iid { 0.0 } else { feature_mean + normal(rng) }),
            weights: from_fn(|_| from_fn(|_| rule_mean + normal(rng))),
            bias: from_fn(|_| rule_mean + normal(rng)),
        }
    }
}

/// Lines up the test samples of all clients, and picks evenly spaced ones, up to [`MAX_TEST_SAMPLES`]. Among a client's
/// samples, those for testing follow those for training.
fn choose_test_samples(training_sizes: &[u32], test_sizes: &[u32]) -> Vec<SampleId> {
    let total: u64 = test_sizes.iter().map(|&size| u64::from(size)).sum();
    let count = total.min(MAX_TEST_SAMPLES);
    let mut chosen = Vec::new();
    let mut client = 0;
    // The place in the line at which the samples of `client` start.
    let mut client_start = 0;
    for pick in 0..count {
        let place = pick * total / count;
        while place >= client_start + u64::from(test_sizes[client]) {
            client_start += u64::from(test_sizes[client]);
            client += 1;
        }
        let position = training_sizes[client] + (place - client_start) as u32;
        chosen.push(SampleId { client: client as u32, position });
    }
    chosen
}

fn normal(rng: &mut Rng) -> f32 {
    rng.sample(StandardNormal)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::Features;
    use ndarray::{Array2, Axis};

    fn source() -> Synthetic {
        Synthetic::new(SyntheticConfig { alpha: 1.0, beta: 2.0, iid: false }, 1)
    }

    fn id(client: u32, position: u32) -> SampleId {
        SampleId { client, position }
    }

    fn floats(samples: Samples) -> Array2<f32> {
        let Features::Floats(values) = samples.features else { panic!() };
        Array2::from_shape_vec((samples.labels.len(), FEATURES), values.values().into_owned()).unwrap()
    }

    #[test]
    fn sizes_are_log_normal_and_the_test_set_is_capped() {
        let Population { mut sizes, test, test_clients } = source().population(20_000, 0.0);
        assert!(test.len() == 10_000 && test_clients.is_sorted());
        sizes.sort_unstable();
        // 0.9 × (50 + e⁴) and 0.9 × (50 + e⁶).
        assert!(sizes[0] == 45 && (90..98).contains(&sizes[10_000]) && (380..435).contains(&sizes[16_827]));
    }

    #[test]
    fn features_have_the_stated_variances() {
        let within = floats(source().samples((0..4000).map(|position| id(7, position)))).var_axis(Axis(0), 1.0);
        assert!([0, 9, 59].iter().all(|&j| (within[j] / (j as f32 + 1.0).powf(-1.2) - 1.0).abs() < 0.1));
        // Across clients, the last feature varies by β² + 1, plus almost nothing.
        let across = floats(source().samples((0..4000).map(|client| id(client, 0)))).var_axis(Axis(0), 1.0);
        assert!((across[59] - 5.0).abs() < 0.4);
    }

    #[test]
    fn a_sample_is_the_same_whatever_is_made_with_it() {
        let many = source().samples([id(1, 0), id(2, 9), id(2, 5)]);
        assert_eq!(many.select(&[2]), source().samples([id(2, 5)]));
    }
}
