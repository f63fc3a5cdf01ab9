//! The two seams between the learner and the code that does the arithmetic.
//!
//! A [`Backend`] answers all of the aggregator's requests. The user's Python model is one, and the built-in models are
//! the other. Those hand the arithmetic on to a [`Trainer`], of which there is one for the CPU and one for CUDA.
//!
//! Weights cross both seams as one flat buffer in PyTorch's layouts. A *version* is the number of a global model.

use fedclock_base::Result;
use fedclock_data::Samples;
use fedclock_protocol::{
    Description, Findings, Measured, Order, Packed, Questions, Report, Summary, TensorInfo, TrainerFootprint,
};
use serde::Deserialize;
use std::ops::Range;
use std::sync::Arc;

/// A model with its data. The caller has checked that each request names stored versions, eligible clients, work that they
/// can do, and test samples that exist.
pub(crate) trait Backend {
    /// What the aggregator compares among its learners, to be sure that they all loaded the same.
    fn summary(&self) -> Summary;

    /// What training will take of the machine's memory, beside copies of the model.
    fn footprint(&self) -> TrainerFootprint;

    /// The clients and the initial model.
    fn describe(&self) -> Description;

    /// What only loading the model and the data could show, such as the settings that have no effect. Answering the
    /// `questions` changes no later result.
    fn findings(&mut self, questions: Questions) -> Result<Findings>;

    /// The tensors of the flat model.
    fn tensors(&self) -> &[TensorInfo];

    /// For each client, the samples that it holds.
    fn sizes(&self) -> &[u32];

    /// For each client, the samples that the config has it process in one launch. That is 0 if it may not be sampled.
    fn work(&self) -> &[u32];

    /// Keeps `weights` as `version`, and forgets the versions below `oldest`.
    fn store(&mut self, version: u32, oldest: u32, weights: Arc<Packed<f32>>) -> Result<()>;

    /// Trains at least one order, each from a stored version. An order's result depends on no other order.
    fn train(&mut self, orders: &[Order]) -> Result<Trained>;

    /// As [`Self::train`], but each order's change goes to `course` by itself, and unweighted.
    fn train_each(&mut self, orders: &[Order], course: &dyn Course) -> Result<()>;

    /// Scores these rows of the test set. The user's hook may first change the model by the client's `own_state`.
    fn evaluate_rows(&mut self, version: u32, rows: &[u32], own_state: &[u8]) -> Result<Scores>;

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

    /// What training will take of the machine's memory, beside copies of the model.
    fn footprint(&self) -> TrainerFootprint;

    /// Keeps `weights` as `version`, and forgets the versions below `oldest`.
    fn store(&mut self, version: u32, oldest: u32, weights: &[f32]) -> Result<()>;

    /// Trains at least one order, each from a stored version. An order's result depends on no other order.
    fn train(&mut self, orders: &[Order]) -> Result<Trained>;

    /// As [`Self::train`], but each order's change goes to `course` by itself, and unweighted.
    fn train_each(&mut self, orders: &[Order], course: &dyn Course) -> Result<()>;

    /// The loss and the rank of each of these test samples. The rank is the number of classes that the model puts
    /// ahead of the sample's label, up to 255.
    fn evaluate(&mut self, version: u32, samples: Range<usize>) -> Result<Vec<(f32, u8)>>;

    /// The same for every sample of another table.
    fn score(&mut self, version: u32, samples: &Samples) -> Result<Vec<(f32, u8)>>;
}

/// What a method gives each order of a block, and does with its result. A `place` is a position in the block, and
/// vectors are flat models in PyTorch's order. Several threads may call it at once.
pub(crate) trait Course: Sync {
    /// SCAFFOLD's c − cᵢ, which is multiplied by the learning rate and taken from the parameters after each step.
    fn correction(&self, place: usize) -> Option<Vec<f32>>;

    /// What the user's hook has kept for the client, and the server's message to it.
    fn for_hook(&self, place: usize) -> (Packed<u8>, Packed<u8>);

    /// Takes an order's result, which is `None` if its training diverged.
    fn deliver(&self, place: usize, change: Option<Change>);
}

/// What one order's training did.
pub(crate) struct Change {
    /// The parameters' delta, and then the buffers' values.
    pub(crate) values: Vec<f32>,
    pub(crate) report: Report,
    /// The Euclidean norm of the delta.
    pub(crate) norm: f64,
    /// What the user's hook keeps, and what it sends to the user's rule.
    pub(crate) own_state: Packed<u8>,
    pub(crate) reply: Packed<u8>,
}

impl Change {
    /// Of training in which no hook took part.
    pub(crate) fn new(values: Vec<f32>, measured: Measured) -> Self {
        let Measured { report, update_norm: norm, .. } = measured;
        Self { values, report, norm, own_state: Packed::default(), reply: Packed::default() }
    }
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

impl Scores {
    pub(crate) fn append(&mut self, later: Self) {
        self.losses.0.extend(later.losses.0);
        self.ranks.0.extend(later.ranks.0);
        self.metrics.0.extend(later.metrics.0);
    }
}
