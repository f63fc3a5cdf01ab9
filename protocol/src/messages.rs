use crate::{Block, Broadcast, ClientState, Delivered, Footprint, Message, Packed, Route, StagedOrder, Tensor, Work};
use fedclock_base::{Input, Unused};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToLearner {
    /// The answer to `Hello`.
    Challenge {
        nonce: Packed<u8>,
    },
    /// The learner's proof was right, and this is the aggregator's for the learner's nonce.
    Welcome {
        proof: Packed<u8>,
    },
    /// The seed and the `[data]`, `[model]` and `[client]` sections, as TOML.
    Setup {
        settings: String,
    },
    Refused {
        reason: String,
    },
    Describe,
    /// A model version to keep. Versions below `oldest` will not be named again.
    Model {
        version: u32,
        oldest: u32,
        weights: Arc<Packed<f32>>,
    },
    /// [`Self::TrainOrders`] is sent in its place. This remains so that programs that name it still compile.
    #[doc(hidden)]
    Train {
        jobs: Vec<Job>,
    },
    /// Test samples `start..end`.
    Evaluate {
        version: u32,
        start: u32,
        end: u32,
    },
    /// Asks for the model's loss on each of these clients' own data.
    Probe {
        version: u32,
        clients: Packed<u32>,
    },
    /// The run is over.
    Stop,
    /// Asks for the learner's [`Findings`].
    Examine(Questions),
    /// One aligned block of a round's cohort.
    TrainOrders {
        orders: Vec<Order>,
    },
    /// As [`Self::TrainOrders`], for updates that pass the stages. With `sends_each` they are not summed.
    #[doc(hidden)]
    TrainStaged {
        orders: Vec<StagedOrder>,
        sends_each: bool,
    },
    /// It follows the [`Self::Model`] of its version, and is answered like that.
    #[doc(hidden)]
    Broadcast(Broadcast),
    /// Asks for the scores of each client's own model on its own test samples, one client after another.
    #[doc(hidden)]
    EvaluateClients {
        version: u32,
        clients: Vec<(u32, ClientState)>,
    },
    /// As [`Self::Model`], but the learner fetches the weights from the shards.
    #[doc(hidden)]
    Pull {
        route: Route,
        version: u32,
        oldest: u32,
    },
    /// The learner carries out the `training`, gives its updates to the shards, and answers with all the rest.
    #[doc(hidden)]
    Push {
        route: Route,
        block: Block,
        training: Box<ToLearner>,
    },
}

impl ToLearner {
    /// The orders that it has the learner train.
    #[doc(hidden)]
    pub fn orders(&self) -> Vec<Order> {
        match self {
            Self::TrainOrders { orders } => orders.clone(),
            Self::TrainStaged { orders, .. } => orders.iter().map(|staged| staged.order).collect(),
            Self::Push { training, .. } => training.orders(),
            _ => Vec::new(),
        }
    }

    /// The versions of the model that the learner needs for it.
    #[doc(hidden)]
    pub fn versions(&self) -> BTreeSet<u32> {
        match *self {
            Self::Evaluate { version, .. } | Self::EvaluateClients { version, .. } | Self::Probe { version, .. } => {
                [version].into()
            }
            _ => self.orders().iter().map(|order| order.job.version).collect(),
        }
    }
}

impl Message for ToLearner {
    fn tensors(&mut self) -> Vec<Tensor<'_>> {
        match self {
            Self::Model { weights, .. } => vec![Tensor::Shared(weights)],
            Self::Broadcast(broadcast) => vec![Tensor::Shared(&mut broadcast.control)],
            Self::TrainStaged { orders, .. } => {
                orders.iter_mut().map(|order| Tensor::Own(&mut order.state.numbers)).collect()
            }
            Self::EvaluateClients { clients, .. } => {
                clients.iter_mut().map(|(_, state)| Tensor::Own(&mut state.numbers)).collect()
            }
            Self::Push { training, .. } => training.tensors(),
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToAggregator {
    Hello(Hello),
    /// The answer to `Challenge`.
    Proof {
        proof: Packed<u8>,
    },
    Ready(Summary),
    Described(Box<Description>),
    /// The answer to `Model`.
    Stored,
    /// [`Self::TrainedOrders`] is sent in its place. This remains so that programs that name it still compile.
    #[doc(hidden)]
    Trained {
        sum: Packed<f32>,
        reports: Vec<Option<Report>>,
        busy_s: f64,
    },
    /// Per sample: its loss, and how many classes rank ahead of the right one. A rank of 254 or more is sent as 255,
    /// since 254 is [`crate::UNLABELLED`]. `ranks` is empty if the model scores no classes. `metrics` has a row for each
    /// sample, with a value for each of [`Description::metrics`].
    Evaluated {
        losses: Packed<f32>,
        ranks: Packed<u8>,
        metrics: Packed<f32>,
    },
    Probed {
        losses: Packed<f32>,
    },
    Alive(Load),
    /// The learner gives up. `bad_input` says that the config, a file or the user's code is at fault, so that
    /// another learner would fail too.
    Failed {
        bad_input: bool,
        message: String,
    },
    Examined(Findings),
    /// `sum` is Σ weight × delta over the block, in the order of [`crate::SumTree`]. `measured` has one entry per order,
    /// nil where the training diverged; such an order adds nothing to the sum.
    TrainedOrders {
        sum: Packed<f32>,
        measured: Vec<Option<Measured>>,
        busy_s: f64,
    },
    /// The answer to [`ToLearner::TrainStaged`].
    #[doc(hidden)]
    Delivered(Delivered),
    /// What a shard says in place of [`Self::Hello`].
    #[doc(hidden)]
    ShardHello(Hello),
    /// It goes just before [`Self::Ready`].
    #[doc(hidden)]
    Footprint(Footprint),
    /// The answer to a request that the learner could not carry out, because a shard did not play its part.
    #[doc(hidden)]
    Skipped {
        reason: String,
    },
}

impl Message for ToAggregator {
    fn tensors(&mut self) -> Vec<Tensor<'_>> {
        match self {
            Self::Described(description) => vec![Tensor::Own(&mut description.weights)],
            Self::TrainedOrders { sum, .. } => vec![Tensor::Own(sum)],
            Self::Delivered(Delivered { sum, control_change, deliveries, .. }) => {
                let deliveries = deliveries.iter_mut().flatten();
                let of_each = deliveries.flat_map(|delivery| [&mut delivery.update, &mut delivery.state.numbers]);
                [sum, control_change].into_iter().chain(of_each).map(Tensor::Own).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Who a learner is, and the nonce for which the aggregator must prove the token.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hello {
    pub protocol: u32,
    pub host: String,
    pub pid: u32,
    /// Its position among the learners that the aggregator started, if it is one of them.
    pub slot: Option<usize>,
    pub nonce: Packed<u8>,
}

/// What a learner has loaded, short enough to check before any large frame is allowed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// Covers the settings and the content of every input file.
    pub digest: String,
    /// The back end and the kind of processor. Learners that differ here round differently.
    pub device: String,
    /// How many jobs it runs side by side: its threads, on a CPU.
    pub width: u32,
    pub clients: u32,
    pub parameters: u32,
    pub test_samples: u32,
    /// The size of [`Description::constants`].
    pub constant_bytes: u32,
}

impl Summary {
    /// Room for the largest message of a run of this size.
    pub fn frame_bytes(&self) -> usize {
        let model = 4 * self.parameters as usize + self.constant_bytes as usize;
        (16 << 20) + model + 160 * self.clients as usize + 8 * self.test_samples as usize
    }
}

/// The data and the initial model. Lists over clients are in id order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    /// The data's own client ids. Without them a client's id is its position.
    pub client_ids: Option<Vec<String>>,
    pub sizes: Packed<u32>,
    /// The samples that a client processes in one launch; 0 for a client that may not be sampled.
    pub work: Packed<u32>,
    /// Jensen–Shannon divergence of each client's labels from the whole, in bits. Empty if too costly to count.
    pub divergence: Packed<f32>,
    /// The clients whose labels are flipped, in rising order.
    pub flipped: Packed<u32>,
    /// The client of each test sample. Empty if the test data names none.
    pub test_clients: Packed<u32>,
    pub tensors: Vec<TensorInfo>,
    /// The tensors, one after another, each in PyTorch's layout.
    pub weights: Packed<f32>,
    pub constants: Vec<Constant>,
    /// The model predicts text, so that its loss also reads as a perplexity.
    pub is_language_model: bool,
    /// The names of the user's own metrics.
    pub metrics: Vec<String>,
    pub inputs: Vec<Input>,
}

/// The [`Findings`] that cost time, and so are worked out only when they are asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Questions {
    pub mean_labels: bool,
    pub forward_mflop: bool,
    pub test_set: bool,
}

/// What the config alone does not tell, and loading the data and the model has shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Findings {
    /// The settings of `[data]`, `[model]` and `[client]` that have no effect.
    pub unused: Unused,
    /// The model scores classes, so that evaluations carry a rank for each sample.
    pub has_ranks: bool,
    /// The largest batch that the model can train on, if there is a limit.
    pub batch_limit: Option<u32>,
    /// If asked for, the mean class number of each client's samples. It is NaN for a client without samples.
    pub mean_labels: Packed<f32>,
    /// If asked for, the cost of the forward pass of one sample, in millions of floating-point operations. Each
    /// multiply-add of a matrix product or a convolution counts as two, and nothing else counts.
    pub forward_mflop: Option<f64>,
    /// The positions in [`Description::tensors`] of those that stay on their client.
    pub local_tensors: Vec<usize>,
    /// Each client has a model of its own, so evaluations go client by client.
    pub is_personal: bool,
    /// A warning that says why `model.engine = "auto"` chose PyTorch, if it did.
    #[serde(default)]
    pub fallback: Option<String>,
    /// If asked for, and if each test sample has one class label that the learner can see.
    pub test_set: Option<TestSet>,
}

/// The class and the client of each test sample, by which a run tells whom its model serves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TestSet {
    pub labels: Packed<u32>,
    /// The name of each class, if the labels stand for more than numbers.
    pub class_names: Option<Vec<String>>,
    /// If the test data names no clients, these are the clients that the samples were dealt to.
    pub clients: Packed<u32>,
}

/// A tensor that training leaves alone. It crosses once, for the saved model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constant {
    pub name: String,
    pub shape: Vec<usize>,
    /// As safetensors names it: `F32`, `I64`, `BOOL`.
    pub dtype: String,
    pub bytes: Packed<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorInfo {
    pub name: String,
    pub shape: Vec<usize>,
    /// A statistic, not a parameter. Sums carry weight × its value in place of weight × its delta, and it becomes their
    /// weighted mean, past the server optimiser.
    pub is_buffer: bool,
    /// The other names of a tied tensor, under which it is saved too.
    pub aliases: Vec<String>,
}

impl TensorInfo {
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |product, &extent| product.saturating_mul(extent))
    }
}

/// What a learner takes of its machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// Since the last sample, where 100 is one core.
    pub cpu_percent: Option<f32>,
    pub memory_mib: Option<f32>,
    pub gpu_percent: Option<f32>,
    pub gpu_memory_mib: Option<f32>,
}

/// One client's local training.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub client: u32,
    /// How often the client was launched before. It keys the batch order and the dropout masks.
    pub launch: u32,
    /// The round of the launch, from 1. It sets the decayed learning rate.
    pub round: u32,
    /// The model version to start from.
    pub version: u32,
    /// What the delta is multiplied by in the sum.
    pub weight: f32,
}

/// A job, and how much it trains.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Order {
    pub job: Job,
    pub work: Work,
}

impl Order {
    pub fn new(job: Job, work: Work) -> Self {
        Self { job, work }
    }
}

/// What came of one order, apart from its delta.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Measured {
    pub report: Report,
    /// The Euclidean norm of the delta of the trained parameters, before it is weighted. Buffers do not count.
    pub update_norm: f64,
}

impl Measured {
    pub fn new(report: Report, update_norm: f64) -> Self {
        Self { report, update_norm }
    }
}

/// What one job measured of its losses.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The mean loss over all the samples processed.
    pub loss: f64,
    pub utility: f64,
}
