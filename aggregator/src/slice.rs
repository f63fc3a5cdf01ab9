//! A slice of the global model: its live versions, and the server optimiser's state for it.
//!
//! Without shards the aggregator has one slice, which is the whole model. A step treats each value apart from all
//! others, so the model has the same bits however it is sliced.

use crate::optimizer::{Aggregate, Optimizer, Part};
use crate::privacy::RoundNoise;
use fedclock_protocol::Packed;
use fedclock_stages::Layout;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// A list of floats that a slice has a part of.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Held {
    /// The weights after the round of this number.
    Version(u32),
    /// The server optimiser's two moments of each weight. There are none until it has had use for them.
    Moments,
}

impl Held {
    pub(crate) fn floats_for_each_weight(self) -> usize {
        match self {
            Self::Version(_) => 1,
            Self::Moments => 2,
        }
    }
}

/// How a round changes the model, apart from the sum of its updates.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Step {
    /// The version that it makes.
    pub(crate) version: u32,
    /// The versions below this one are forgotten.
    pub(crate) oldest: u32,
    /// What the parameters' sum is divided by.
    pub(crate) divisor: f64,
    pub(crate) parts: Vec<Part>,
    pub(crate) noise: Option<RoundNoise>,
}

/// How the closing of a round went. A later variant is worse than an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Sound,
    ModelNotFinite,
    RuleNotFinite,
}

pub(crate) struct Slice {
    /// Where it starts in the flat model.
    first: usize,
    versions: BTreeMap<u32, Arc<Packed<f32>>>,
    optimizer: Optimizer,
}

impl Slice {
    /// It has no weights until it is given a version.
    pub(crate) fn new(first: usize, optimizer: Optimizer) -> Self {
        Self { first, versions: BTreeMap::new(), optimizer }
    }

    pub(crate) fn put(&mut self, held: Held, values: Arc<Packed<f32>>) {
        match held {
            Held::Version(version) => drop(self.versions.insert(version, values)),
            Held::Moments => self.optimizer.moments = values,
        }
    }

    pub(crate) fn get(&self, held: Held) -> Option<&Arc<Packed<f32>>> {
        match held {
            Held::Version(version) => self.versions.get(&version),
            Held::Moments => Some(&self.optimizer.moments),
        }
    }

    pub(crate) fn latest(&self) -> &Arc<Packed<f32>> {
        self.versions.values().next_back().expect("a slice is given its weights before the first round")
    }

    /// Steps the parameters by the round's update, and sets the buffers that travel to their weighted mean. `sum` is
    /// this slice of the updates' weighted sum.
    pub(crate) fn step(&mut self, step: &Step, mut sum: Vec<f32>, layout: &Layout) -> Verdict {
        let mut next = self.latest().clone();
        // If no launch needs the present weights, they are changed in place.
        self.versions.retain(|&version, _| version >= step.oldest);
        if let Some(noise) = &step.noise {
            noise.add_to(&mut sum, self.first, layout);
        }
        // A plan may give every update the weight 0.
        if step.divisor > 0.0 {
            let aggregate = Aggregate { sum: &sum, divisor: step.divisor, parts: &step.parts };
            self.move_weights(&mut Arc::make_mut(&mut next).0, &aggregate, layout);
        }
        let verdict = if is_finite(&next) { Verdict::Sound } else { Verdict::ModelNotFinite };
        self.versions.insert(step.version, next);
        verdict
    }

    fn move_weights(&mut self, weights: &mut [f32], aggregate: &Aggregate, layout: &Layout) {
        let own = self.first..self.first + weights.len();
        let buffers = || layout.shared_buffers().flat_map(|buffer| part_within(buffer, &own));
        let total_weight = aggregate.total_weight();
        let mean = |index: usize| {
            if total_weight > 0.0 { (f64::from(aggregate.sum[index]) / total_weight) as f32 } else { weights[index] }
        };
        let means: Vec<f32> = buffers().map(mean).collect();
        // The optimiser treats each element apart, so what it makes of a buffer can simply be overwritten. A local
        // tensor's update is always zero, so it stays as it is.
        self.optimizer.step(weights, aggregate);
        buffers().zip(means).for_each(|(index, mean)| weights[index] = mean);
    }
}

/// The part of `range` that lies within `slice`, counted from the start of that. Both are in the flat model.
pub(crate) fn part_within(range: Range<usize>, slice: &Range<usize>) -> Range<usize> {
    let place = |index: usize| index.clamp(slice.start, slice.end) - slice.start;
    place(range.start)..place(range.end)
}

pub(crate) fn is_finite(weights: &[f32]) -> bool {
    // Without an early exit the compiler can use vectors.
    weights.iter().fold(true, |finite, weight| finite & weight.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;
    use fedclock_protocol::{TensorInfo, slice_of};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn tensor(len: usize, is_buffer: bool) -> TensorInfo {
        TensorInfo { shape: vec![len], is_buffer, ..TensorInfo::default() }
    }

    fn slice(server: &str, weights: &[f32], range: Range<usize>) -> Slice {
        let optimizer = Optimizer::new(&toml::from_str(server).unwrap(), &Default::default());
        let mut slice = Slice::new(range.start, optimizer);
        slice.put(Held::Version(0), Packed(weights[range].to_vec()).into());
        slice
    }

    /// Of the weights 1 and 3, discounted to 1 and 1.5.
    fn step(version: u32, oldest: u32) -> Step {
        let parts = vec![Part { weight: 1.0, staleness: 0 }, Part { weight: 1.5, staleness: 3 }];
        Step { version, oldest, divisor: 4.0, parts, noise: None }
    }

    #[test]
    fn buffers_are_averaged_past_the_optimiser_and_only_live_versions_are_kept() {
        let layout = Layout::new(&[tensor(1, false), tensor(1, true)], &[]);
        let mut whole = slice("avg.learning_rate = 10", &[1.0, 9.0], 0..2);
        // The deltas are 1 and 2, and the buffer's values are 2 and 12.
        whole.step(&step(1, 0), vec![1.0 + 3.0, 2.0 + 18.0], &layout);
        assert_eq!(whole.latest()[..], [11.0, 8.0]);
        assert_eq!(whole.get(Held::Version(0)).unwrap()[..], [1.0, 9.0]);
        whole.step(&step(2, 1), vec![0.0; 2], &layout);
        assert!(whole.get(Held::Version(0)).is_none() && whole.get(Held::Version(1)).is_some());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]
        #[test]
        fn any_slicing_gives_the_same_bits(
            values in prop::collection::vec(-2f32..2.0, 3 * 14),
            shards in 2..20usize,
            optimizer in prop::sample::select(&["avg", "momentum", "adagrad", "adam", "yogi", "yogi-oort"][..]),
        ) {
            let tensors = [tensor(3, false), tensor(2, false), tensor(4, false), tensor(2, true), tensor(3, true)];
            let layout = Layout::new(&tensors, &[1, 3]);
            let bits_after_two_steps = |range: Range<usize>| {
                let mut slice = slice(&format!("optimizer = '{optimizer}'"), &values, range.clone());
                for round in 1..=2 {
                    let noise = Some(RoundNoise { seed: 7, round, deviation: 0.5 });
                    let sum = values[14 * round as usize..][range.clone()].to_vec();
                    slice.step(&Step { noise, ..step(round, round) }, sum, &layout);
                }
                slice.latest().iter().map(|weight| weight.to_bits()).collect::<Vec<_>>()
            };
            let sliced: Vec<u32> = (0..shards).flat_map(|shard| bits_after_two_steps(slice_of(14, shard, shards))).collect();
            prop_assert_eq!(sliced, bits_after_two_steps(0..14));
        }
    }
}
