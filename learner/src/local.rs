//! The rules of local training that every back end shares: step counts, batch order, dropout masks and utility.

use fedclock_base::{Invalid, Purpose, Unused, check, stream};
use fedclock_data::Samples;
use fedclock_protocol::{Job, Report};
use rand::Rng as _;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

const DEFAULT_STEPS: u32 = 5;

/// The `[client]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientConfig {
    steps: Option<u32>,
    epochs: Option<u32>,
    batch_size: u32,
    learning_rate: f64,
    pub(crate) momentum: f64,
    pub(crate) weight_decay: f64,
    pub(crate) proximal_mu: f64,
    pub(crate) clip_norm: Option<f64>,
    decay: Option<Decay>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Decay {
    factor: f64,
    every: u32,
    floor: f64,
}

impl Default for ClientConfig {
    fn default() -> Self {
        Self {
            steps: None,
            epochs: None,
            batch_size: 20,
            learning_rate: 0.05,
            momentum: 0.0,
            weight_decay: 0.0,
            proximal_mu: 0.0,
            clip_norm: None,
            decay: None,
        }
    }
}

impl Default for Decay {
    fn default() -> Self {
        Self { factor: 0.95, every: 1, floor: 0.0 }
    }
}

impl ClientConfig {
    /// Writes out the defaults that depend on other settings.
    pub fn fill_defaults(&mut self) {
        if self.epochs.is_none() {
            self.steps.get_or_insert(DEFAULT_STEPS);
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        if self.steps.is_some() && self.epochs.is_some() {
            return Err(Invalid::new("client.epochs", "give `steps` or `epochs`, not both"));
        }
        check::between("client.steps", self.steps.unwrap_or(1), 1, 1_000_000)?;
        check::between("client.epochs", self.epochs.unwrap_or(1), 1, 1_000_000)?;
        check::between("client.batch_size", self.batch_size, 1, 1_000_000_000)?;
        check::positive("client.learning_rate", self.learning_rate)?;
        check::below_one("client.momentum", self.momentum)?;
        check::not_negative("client.weight_decay", self.weight_decay)?;
        check::not_negative("client.proximal_mu", self.proximal_mu)?;
        check::positive("client.clip_norm", self.clip_norm.unwrap_or(1.0))?;
        let decay = self.decay.unwrap_or_default();
        check::positive("client.decay.factor", decay.factor)?;
        check::between("client.decay.factor", decay.factor, 0.0, 1.0)?;
        check::between("client.decay.every", decay.every, 1, 1_000_000_000)?;
        check::not_negative("client.decay.floor", decay.floor)
    }

    pub(crate) fn unused(&self) -> Unused {
        let mut unused = Unused::default();
        if self.steps == Some(1) {
            // The first step has no velocity yet, and starts at the global model.
            unused.add(&["client.momentum", "client.proximal_mu"], "client.steps is 1");
        }
        if let Some(Decay { factor, floor, .. }) = self.decay {
            if factor == 1.0 {
                unused.add(&["client.decay.every", "client.decay.floor"], "client.decay.factor is 1");
            } else if floor >= self.learning_rate {
                let reason = "client.learning_rate starts at or below client.decay.floor";
                unused.add(&["client.decay.factor", "client.decay.every"], reason);
            }
        }
        unused
    }

    /// The steps and the batch size of a client that holds `size` samples, at least one.
    pub(crate) fn schedule(&self, size: u32) -> (u64, u32) {
        let batch = self.batch_size.min(size);
        let by_epochs = self.epochs.map(|epochs| u64::from(epochs) * u64::from(size.div_ceil(batch)));
        (by_epochs.unwrap_or(self.steps.unwrap_or(DEFAULT_STEPS).into()), batch)
    }

    /// The learning rate of work launched in `round`. The floor only stops the decay: it never raises the rate.
    pub(crate) fn rate(&self, round: u32) -> f32 {
        let Some(Decay { factor, every, floor }) = self.decay else { return self.learning_rate as f32 };
        let decayed = self.learning_rate * libm::pow(factor, (round.saturating_sub(1) / every).into());
        decayed.max(floor.min(self.learning_rate)) as f32
    }

    /// The same options for two small steps at this rate.
    pub(crate) fn shortened(&self, learning_rate: f64) -> Self {
        Self { steps: Some(2), epochs: None, batch_size: self.batch_size.min(4), learning_rate, ..self.clone() }
    }

    /// Whether a step is just `w -= rate × gradient`, which a back end can fuse into the backward pass.
    pub(crate) fn is_plain_sgd(&self) -> bool {
        self.momentum == 0.0 && self.weight_decay == 0.0 && self.proximal_mu == 0.0 && self.clip_norm.is_none()
    }
}

/// One job, ready for a back end.
pub(crate) struct Task<'a> {
    pub(crate) samples: Cow<'a, Samples>,
    /// Rows of `samples`: the batches, one after another.
    pub(crate) rows: Vec<u32>,
    pub(crate) batch: usize,
    /// The client's data size.
    pub(crate) size: usize,
    pub(crate) rate: f32,
    pub(crate) dropout_key: u64,
}

impl Task<'_> {
    /// The report, from the loss of each sample in the order of `rows`. A loss that is not finite gives none.
    pub(crate) fn report(&self, losses: &[f32]) -> Option<Report> {
        report(losses, self.batch, self.size)
    }
}

/// As [`Task::report`], for a client that holds `size` samples and takes `batch` of them a step.
pub(crate) fn report(losses: &[f32], batch: usize, size: usize) -> Option<Report> {
    let loss = mean_loss(losses);
    let first_pass = losses.chunks(batch).take(size.div_ceil(batch));
    let squared = first_pass
        .map(|step| step.iter().map(|&loss| f64::from(loss) * f64::from(loss)).sum::<f64>() / batch as f64)
        .reduce(|average, next| 0.8 * average + 0.2 * next)?;
    loss.is_finite().then(|| Report { loss, utility: squared.sqrt() * size.min(losses.len()) as f64 })
}

pub(crate) fn mean_loss(losses: &[f32]) -> f64 {
    losses.iter().map(|&loss| f64::from(loss)).sum::<f64>() / losses.len() as f64
}

/// The first `count` samples of a client's endless run of shuffled passes, as positions in its data.
///
/// Each pass is a forward Fisher–Yates shuffle of the one before. The draws are spelt out here, so that neither a new
/// `rand` nor a learner in another language can change them.
pub(crate) fn batch_order(seed: u64, job: &Job, size: u32, count: usize) -> Vec<u32> {
    let mut rng = stream(seed, Purpose::Batches, [job.client.into(), job.launch.into()]);
    let mut pass: Vec<u32> = (0..size).collect();
    let order = (0..pass.len()).cycle().take(count).map(|place| {
        let ahead = (u128::from(rng.next_u64()) * (pass.len() - place) as u128) >> 64;
        pass.swap(place, place + ahead as usize);
        pass[place]
    });
    order.collect()
}

pub(crate) fn dropout_key(seed: u64, job: &Job) -> u64 {
    stream(seed, Purpose::Dropout, [job.client.into(), job.launch.into()]).next_u64()
}

/// One dropout layer's mask in one step. It is a hash of the element's position, so any back end can compute any part.
#[derive(Clone, Copy)]
pub(crate) struct DropoutMask {
    key: u64,
    /// An element is kept if 24 bits of its hash are at least this.
    threshold: u32,
    scale: f32,
}

impl DropoutMask {
    pub(crate) fn new(task_key: u64, step: usize, layer: usize, p: f64) -> Self {
        let (threshold, scale) = Self::threshold_and_scale(p);
        Self { key: split_mix(split_mix(task_key, step as u64), layer as u64), threshold, scale }
    }

    pub(crate) fn threshold_and_scale(p: f64) -> (u32, f32) {
        ((p * f64::from(1 << 24)) as u32, (1.0 / (1.0 - p)) as f32)
    }

    /// What the element at `index` of the batch, in PyTorch's layout, is multiplied by.
    #[inline(always)]
    pub(crate) fn factor(&self, index: usize) -> f32 {
        if (split_mix(self.key, index as u64) >> 40) as u32 >= self.threshold { self.scale } else { 0.0 }
    }
}

/// Output number `index`, from 0, of the SplitMix64 generator seeded with `key`.
#[inline(always)]
fn split_mix(key: u64, index: u64) -> u64 {
    let z = key.wrapping_add((index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::job;

    fn config(text: &str) -> ClientConfig {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn small_clients_shrink_the_batch_and_epochs_round_up() {
        assert_eq!(config("steps = 4").schedule(7), (4, 7));
        assert_eq!(config("epochs = 2").schedule(41), (6, 20));
    }

    #[test]
    fn the_rate_decays_in_stages_to_its_floor() {
        let config = config("learning_rate = 0.8\ndecay = { factor = 0.5, every = 2, floor = 0.15 }");
        assert_eq!([1, 2, 3, 4, 5, 6, 7, 900].map(|r| config.rate(r)), [0.8, 0.8, 0.4, 0.4, 0.2, 0.2, 0.15, 0.15]);
    }

    #[test]
    fn every_pass_is_a_fresh_permutation() {
        let order = batch_order(1, &job(3), 10, 25);
        for pass in order.chunks_exact(10) {
            assert!((0..10).all(|sample| pass.contains(&sample)));
        }
        assert_ne!(order[..10], order[10..20]);
        assert_ne!(order, batch_order(1, &Job { launch: 1, ..job(3) }, 10, 25));
    }

    #[test]
    fn dropout_keeps_the_mean() {
        let mask = DropoutMask::new(1, 2, 3, 0.25);
        let dropped = (0..100_000).filter(|&index| mask.factor(index) == 0.0).count();
        assert!((24_500..25_500).contains(&dropped) && mask.scale == 4.0 / 3.0);
    }
}
