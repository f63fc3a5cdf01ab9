//! FedProx's Synthetic(α, β). Every sample has its own random stream, so any part is made on demand and none is stored.

use crate::config::SyntheticConfig;
use crate::samples::{Features, Samples};
use fedclock_base::{Purpose, Rng, stream};
use ndarray::Array2;
use rand::RngExt;
use rand_distr::StandardNormal;
use std::array::from_fn;

pub(crate) const FEATURES: usize = 60;
pub(crate) const CLASSES: usize = 10;
/// The test set is thinned evenly to this size, so that evaluation does not grow with the population.
const MAX_TEST: u64 = 10_000;

pub(crate) struct Synthetic {
    config: SyntheticConfig,
    seed: u64,
    /// Feature j, from 1, has the variance j^−1.2.
    deviations: [f32; FEATURES],
}

/// A client's feature means and the linear rule that labels its samples.
struct Teacher {
    centre: [f32; FEATURES],
    weights: [[f32; CLASSES]; FEATURES],
    bias: [f32; CLASSES],
}

fn normal(rng: &mut Rng) -> f32 {
    rng.sample(StandardNormal)
}

impl Synthetic {
    pub(crate) fn new(config: SyntheticConfig, seed: u64) -> Self {
        Self { config, seed, deviations: from_fn(|j| libm::powf(j as f32 + 1.0, -0.6)) }
    }

    /// Each client's training size, the samples to evaluate on, and the client of each of those.
    ///
    /// A client's last tenth is for testing. A `validation` share of the rest replaces that.
    pub(crate) fn split(&self, clients: usize, validation: f64) -> (Vec<u32>, Samples, Vec<u32>) {
        let mut rng = stream(self.seed, Purpose::SyntheticSizes, [0, 0]);
        let (sizes, held): (Vec<u32>, Vec<u32>) = (0..clients)
            .map(|_| {
                let all = 50 + libm::expf(4.0 + 2.0 * normal(&mut rng)).min(1e7) as u32;
                let train = all * 9 / 10;
                let held = (validation * f64::from(train)).round() as u32;
                if validation > 0.0 { (train - held, held) } else { (train, all - train) }
            })
            .unzip();
        let total: u64 = held.iter().map(|&held| u64::from(held)).sum();
        let count = total.min(MAX_TEST);
        let (mut client, mut before) = (0, 0);
        let chosen = (0..count).map(|i| {
            let position = i * total / count;
            while position >= before + u64::from(held[client]) {
                before += u64::from(held[client]);
                client += 1;
            }
            (client as u32, sizes[client] + (position - before) as u32)
        });
        let chosen: Vec<(u32, u32)> = chosen.collect();
        (sizes, self.samples(chosen.iter().copied()), chosen.iter().map(|&(client, _)| client).collect())
    }

    /// The samples at these (client, position) pairs, which is quickest with each client's pairs together.
    pub(crate) fn samples(&self, chosen: impl Iterator<Item = (u32, u32)>) -> Samples {
        let (mut values, mut labels) = (Vec::new(), Vec::new());
        let mut current = None;
        for (client, position) in chosen {
            current.take_if(|(owner, _)| *owner != client);
            let (_, teacher) = current.get_or_insert_with(|| (client, self.teacher(client)));
            let mut rng = stream(self.seed, Purpose::SyntheticSample, [client.into(), position.into()]);
            let mut scores = teacher.bias;
            for j in 0..FEATURES {
                let x = teacher.centre[j] + self.deviations[j] * normal(&mut rng);
                scores.iter_mut().zip(teacher.weights[j]).for_each(|(score, weight)| *score += weight * x);
                values.push(x);
            }
            labels.push((0..CLASSES).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap_or(0) as u32);
        }
        let features = Array2::from_shape_vec((labels.len(), FEATURES), values).expect("each sample has every feature");
        Samples { features: Features::Floats(features), labels }
    }

    fn teacher(&self, client: u32) -> Teacher {
        let SyntheticConfig { alpha, beta, iid } = self.config;
        let rng = &mut stream(self.seed, Purpose::SyntheticClient, if iid { [0, 1] } else { [client.into(), 0] });
        let (rule_mean, feature_mean) = (alpha as f32 * normal(rng), beta as f32 * normal(rng));
        Teacher {
            centre: from_fn(|_| if iid { 0.0 } else { feature_mean + normal(rng) }),
            weights: from_fn(|_| from_fn(|_| rule_mean + normal(rng))),
            bias: from_fn(|_| rule_mean + normal(rng)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ndarray::Axis;

    fn source() -> Synthetic {
        Synthetic::new(SyntheticConfig { alpha: 1.0, beta: 2.0, iid: false }, 1)
    }

    fn floats(samples: Samples) -> Array2<f32> {
        let Features::Floats(values) = samples.features else { panic!() };
        values
    }

    #[test]
    fn sizes_are_log_normal_and_the_test_set_is_capped() {
        let (mut sizes, test, owners) = source().split(20_000, 0.0);
        assert!(test.len() == 10_000 && owners.is_sorted());
        sizes.sort_unstable();
        // 0.9 × (50 + e⁴) and 0.9 × (50 + e⁶).
        assert!(sizes[0] == 45 && (90..98).contains(&sizes[10_000]) && (380..435).contains(&sizes[16_827]));
    }

    #[test]
    fn features_have_the_stated_variances() {
        let within = floats(source().samples((0..4000).map(|i| (7, i)))).var_axis(Axis(0), 1.0);
        assert!([0, 9, 59].iter().all(|&j| (within[j] / (j as f32 + 1.0).powf(-1.2) - 1.0).abs() < 0.1));
        // Across clients, the last feature varies by β² + 1, plus almost nothing.
        let across = floats(source().samples((0..4000).map(|client| (client, 0)))).var_axis(Axis(0), 1.0);
        assert!((across[59] - 5.0).abs() < 0.4);
    }

    #[test]
    fn a_sample_is_the_same_whatever_is_made_with_it() {
        let many = source().samples([(1, 0), (2, 9), (2, 5)].into_iter());
        assert_eq!(many.select(&[2]), source().samples([(2, 5)].into_iter()));
    }
}
