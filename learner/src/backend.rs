//! The two seams between the learner and the code that does the arithmetic.
//!
//! A [`Backend`] answers all of the aggregator's requests. The user's Python model is one, and the built-in models are
//! the other. Those hand the arithmetic on to a [`Trainer`], of which there is one for the CPU and one for CUDA.
//!
//! Weights cross both seams as one flat buffer in PyTorch's layouts. A *version* is the number of a global model.

use fedclock_base::Result;
use fedclock_data::Samples;
use fedclock_protocol::{Description, Findings, Measured, Order, Packed, Questions, Summary};
use serde::Deserialize;
use std::ops::Range;
use std::sync::Arc;

/// A model with its data. The caller has checked that each request names stored versions, eligible clients, work that they
/// can do, and test samples that exist.
pub(crate) trait Backend {
    /// What the aggregator compares among its learners, to be sure that they all loaded the same.
    fn summary(&self) -> Summary;

    /// The clients and the initial model.
    fn describe(&self) -> Description;

    /// What only loading the model and the data could show, such as the settings that have no effect. Answering the
    /// `questions` changes no later result.
    fn findings(&mut self, questions: Questions) -> Result<Findings>;

    /// For each client, the samples that it holds.
    fn sizes(&self) -> &[u32];

    /// For each client, the samples that the config has it process in one launch. That is 0 if it may not be sampled.
    fn work(&self) -> &[u32];

    /// Keeps `weights` as `version`, and forgets the versions below `oldest`.
    fn store(&mut self, version: u32, oldest: u32, weights: Arc<Packed<f32>>) -> Result<()>;

    /// Trains at least one order, each from a stored version. An order's result depends on no other order.
    fn train(&mut self, orders: &[Order]) -> Result<Trained>;

    /// Scores these test samples.
    fn evaluate(&mut self, version: u32, samples: Range<usize>) -> Result<Scores>;

    /// The model's mean loss on each of these clients' own data.
    fn probe(&mut self, version: u32, clients: &[u32]) -> Result<Packed<f32>>;
}

/// Does the arithmetic of a built-in model on one kind of processor.
pub(crate) trait Trainer {
    /// Names the back end and the kind of processor, which together decide how sums round.
    fn device(&self) -> String;

    /// How many orders it runs side by side.
    fn width(&self) -> usize;

    /// Keeps `weights` as `version`, and forgets the versions below `oldest`.
    fn store(&mut self, version: u32, oldest: u32, weights: &[f32]) -> Result<()>;

    /// Trains at least one order, each from a stored version. An order's result depends on no other order.
    fn train(&mut self, orders: &[Order]) -> Result<Trained>;

    /// The loss and the rank of each of these test samples. The rank is the number of classes that the model puts
    /// ahead of the sample's label, up to 255.
    fn evaluate(&mut self, version: u32, samples: Range<usize>) -> Result<Vec<(f32, u8)>>;

    /// The same for every sample of another table.
    fn score(&mut self, version: u32, samples: &Samples) -> Result<Vec<(f32, u8)>>;
}

/// The outcome of a block of orders.
#[derive(Debug, PartialEq)]
pub(crate) struct Trained {
    /// Σ weight × delta over the orders, added as [`fedclock_protocol::SumTree`] adds. A delta is what an order's
    /// training changed in the weights.
    pub(crate) sum: Vec<f32>,
    /// One for each order, which is `None` if its training diverged.
    pub(crate) measured: Vec<Option<Measured>>,
}

/// The scores of some test samples, as [`fedclock_protocol::ToAggregator::Evaluated`] carries them.
#[derive(Debug, Default, PartialEq, Deserialize)]
pub(crate) struct Scores {
    pub(crate) losses: Packed<f32>,
    pub(crate) ranks: Packed<u8>,
    pub(crate) metrics: Packed<f32>,
}
