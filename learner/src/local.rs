//! The rules of local training that every back end shares: the order of batches, dropout masks, and what a client
//! reports. They are worked out here once, so that all back ends train on the same samples and drop the same elements.

use fedclock_base::{Purpose, shuffle_step, stream};
use fedclock_data::Samples;
use fedclock_protocol::{Job, Measured, Order, Report};
use rand::Rng as _;
use std::borrow::Cow;

/// One launch of one client, with all that a back end needs to train it.
pub(crate) struct Task<'a> {
    pub(crate) samples: Cow<'a, Samples>,
    /// The rows of `samples` to train on, one batch after another.
    pub(crate) rows: Vec<u32>,
    /// The number of rows in a batch.
    pub(crate) batch: usize,
    /// The number of samples that the client holds.
    pub(crate) size: usize,
    /// The learning rate.
    pub(crate) rate: f32,
    /// The seed of the task's [`DropoutMask`]s.
    pub(crate) dropout_key: u64,
}

impl Task<'_> {
    /// What the task measured, unless it diverged. `losses` has the loss of each sample in the order of `rows`.
    pub(crate) fn measured(&self, losses: &[f32], update_norm: f64) -> Option<Measured> {
        Some(Measured::new(report(losses, self.batch, self.size)?, update_norm))
    }
}

/// The same order with a weight of 1.
pub(crate) fn unweighted(order: &Order) -> Order {
    Order::new(Job { weight: 1.0, ..order.job }, order.work)
}

/// What a client reports, from the loss of each sample that it trained on. The client holds `size` samples and takes
/// `batch` of them in a step. There is no report if the mean loss is not finite, since training has then diverged.
///
/// The utility is Oort's: the number of distinct samples that were trained on, times the root of their mean squared
/// loss. That mean is a moving average over the batches of the first pass through the client's data.
pub(crate) fn report(losses: &[f32], batch: usize, size: usize) -> Option<Report> {
    let loss = mean_loss(losses);
    if !loss.is_finite() {
        return None;
    }
    let square = |&loss: &f32| f64::from(loss) * f64::from(loss);
    let first_pass = losses.chunks(batch).take(size.div_ceil(batch));
    let mean_squares = first_pass.map(|step| step.iter().map(square).sum::<f64>() / batch as f64);
    let moving_average = mean_squares.reduce(|average, next| 0.8 * average + 0.2 * next)?;
    let distinct_samples = size.min(losses.len());
    Some(Report { loss, utility: moving_average.sqrt() * distinct_samples as f64 })
}

pub(crate) fn mean_loss(losses: &[f32]) -> f64 {
    losses.iter().map(|&loss| f64::from(loss)).sum::<f64>() / losses.len() as f64
}

/// The `count` samples that a job trains on, as positions among its client's `size` samples. The client goes through
/// its data in shuffled passes, for as long as it takes.
///
/// Each pass is a forward Fisher–Yates shuffle of the one before.
pub(crate) fn batch_order(seed: u64, job: &Job, size: u32, count: usize) -> Vec<u32> {
    let mut rng = stream(seed, Purpose::Batches, [job.client.into(), job.launch.into()]);
    let mut pass: Vec<u32> = (0..size).collect();
    (0..pass.len()).cycle().take(count).map(|place| shuffle_step(&mut pass, place, &mut rng)).collect()
}

/// The seed of all that a job draws while it trains.
pub(crate) fn dropout_key(seed: u64, job: &Job) -> u64 {
    stream(seed, Purpose::Dropout, [job.client.into(), job.launch.into()]).next_u64()
}

/// Which elements one dropout layer keeps in one step. That is decided by a hash of the element's position, so a back
/// end can compute any part of the mask in any order.
#[derive(Clone, Copy)]
pub(crate) struct DropoutMask {
    key: u64,
    /// An element is kept if the top 24 bits of its hash are at least this.
    threshold: u32,
    /// Kept elements are multiplied by this, so that the expected value stays the same.
    scale: f32,
}

impl DropoutMask {
    /// `p` is the chance that an element is dropped.
    pub(crate) fn new(task_key: u64, step: usize, layer: usize, p: f64) -> Self {
        let step_key = split_mix(task_key, step as u64);
        let (threshold, scale) = Self::threshold_and_scale(p);
        Self { key: split_mix(step_key, layer as u64), threshold, scale }
    }

    /// The two fields that follow from `p`, for a kernel that computes the hashes itself.
    pub(crate) fn threshold_and_scale(p: f64) -> (u32, f32) {
        let threshold = p * f64::from(1 << 24);
        let scale = 1.0 / (1.0 - p);
        (threshold as u32, scale as f32)
    }

    /// What the element at `index` of the batch, in PyTorch's layout, is multiplied by.
    #[inline(always)]
    pub(crate) fn factor(&self, index: usize) -> f32 {
        let top_bits = (split_mix(self.key, index as u64) >> 40) as u32;
        if top_bits >= self.threshold { self.scale } else { 0.0 }
    }
}

/// Output number `index`, counting from 0, of the SplitMix64 generator that is seeded with `key`.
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
