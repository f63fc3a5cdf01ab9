//! How much a client trains in one launch. The aggregator times a launch by the same rule as the learners train it.

use serde::{Deserialize, Serialize};

/// The most samples that one launch may process.
pub const MAX_WORK: u64 = 50_000_000;

/// The local training of one launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Work {
    pub steps: u32,
    /// The number of samples in each step.
    pub batch_size: u32,
}

impl Work {
    pub fn new(steps: u32, batch_size: u32) -> Self {
        Self { steps, batch_size }
    }

    /// The number of samples in all the steps.
    pub fn samples(self) -> u64 {
        u64::from(self.steps) * u64::from(self.batch_size)
    }
}

/// The keys of a config's `[client]` section that decide a launch's [`Work`]. Reading it passes over the other keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct WorkRule {
    steps: Option<u32>,
    epochs: Option<u32>,
    batch_size: Option<u32>,
}

impl WorkRule {
    pub const DEFAULT_STEPS: u32 = 5;
    pub const DEFAULT_BATCH_SIZE: u32 = 20;

    pub fn new(steps: Option<u32>, epochs: Option<u32>, batch_size: u32) -> Self {
        Self { steps, epochs, batch_size: Some(batch_size) }
    }

    /// The rule with a policy's choices for one launch laid over it. Planned steps replace the epochs too.
    pub fn overridden(self, steps: Option<u32>, batch_size: Option<u32>) -> Self {
        Self {
            steps: steps.or(self.steps),
            epochs: if steps.is_some() { None } else { self.epochs },
            batch_size: batch_size.or(self.batch_size),
        }
    }

    /// The work of a client that holds `size` samples. A small client has a smaller batch, and an epoch is rounded up
    /// to whole batches.
    pub fn work(self, size: u32) -> Work {
        let batch_size = self.batch_size.unwrap_or(Self::DEFAULT_BATCH_SIZE).min(size).max(1);
        let steps = match self.epochs {
            Some(epochs) => epochs.saturating_mul(size.div_ceil(batch_size)),
            None => self.steps.unwrap_or(Self::DEFAULT_STEPS),
        };
        Work { steps, batch_size }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_replaces_only_what_it_names() {
        let two_epochs = WorkRule::new(None, Some(2), 20);
        assert_eq!(two_epochs.work(41), Work::new(6, 20));
        assert_eq!(two_epochs.overridden(None, Some(8)).work(41), Work::new(12, 8));
        assert_eq!(two_epochs.overridden(Some(3), None).work(41), Work::new(3, 20));
        assert_eq!(WorkRule::default().overridden(None, Some(64)).work(41), Work::new(5, 41));
    }
}
