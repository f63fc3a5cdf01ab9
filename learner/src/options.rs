//! The options of one learner process. None of them is a part of the experiment's config.

use std::time::Duration;

/// What a learner computes on, and how long it waits for its aggregator.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LearnerOptions {
    /// How many clients it trains at a time on the CPU. The default is the number of cores.
    pub threads: usize,
    /// The visible GPU to compute on, in place of the CPU.
    pub gpu: Option<usize>,
    /// How long to keep trying if the aggregator is not listening yet, or has gone and may be resumed.
    pub patience: Duration,
}

impl Default for LearnerOptions {
    fn default() -> Self {
        Self { threads: fedclock_base::cores(), gpu: None, patience: Duration::ZERO }
    }
}
