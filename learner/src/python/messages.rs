//! What a learner and its Python workers say to each other. Model versions go as the protocol's own message.

use crate::model::{LayerConfig, Network};
use fedclock_data::{Dataset, Features, Samples, View};
use fedclock_graph::Graph;
use fedclock_protocol::{Constant, Packed, TensorInfo};
use fedclock_python::Hook;
use fedclock_stages::LocalOptimizer;
use serde::{Deserialize, Serialize};
use std::path::Path;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Request<'a> {
    /// Calls the user's data function. The answer is [`Loaded`].
    Load { hook: &'a Hook, seed: u64, clients: usize, path: Option<&'a Path> },
    /// Asks for a digest of the user's data, which came from `folder`, as [`Fingerprinted`].
    Fingerprint { folder: &'a Path },
    /// Has these batches made, only to see that they can be.
    Stack { batches: Vec<Batches> },
    /// Asks for samples of the user's data, as [`Gathered`].
    Gather { samples: Batches },
    /// As `Gather`, but it refuses samples that would not be the same in every batch.
    GatherFixed { samples: Batches },
    /// Asks for the shape of one of these samples, as [`Shaped`]. It refuses samples that cannot be augmented.
    ImageShape { samples: Batches },
    /// Asks for the labels of the user's one dataset and of their test set, as [`Labelled`].
    Labels {},
    /// Deals out the user's one dataset: each client in turn gets as many of `rows` as `sizes` says. The labels of the
    /// `flipped` clients move on among the `classes`, and the rows of `validation` become the test set. If
    /// the user gave each client a dataset, the rows count through all of those.
    Divide {
        rows: Packed<u32>,
        sizes: Packed<u32>,
        flipped: Packed<u32>,
        classes: usize,
        validation: Option<Packed<u32>>,
    },
    /// Calls the user's model function. The answer is [`Built`].
    Build {
        hook: &'a Hook,
        seed: u64,
        gpu: Option<usize>,
        format: Option<Format>,
        init: Option<Init<'a>>,
        stepping: StepSettings,
    },
    /// In place of `Build`, makes the PyTorch twin of a built-in model, for the user's `hook` to train.
    BuildTwin {
        hook: &'a Hook,
        design: Design,
        weights: Packed<f32>,
        gpu: Option<usize>,
        format: Format,
        stepping: StepSettings,
    },
    /// Loads the user's hook for local training. The answer is [`Hooked`].
    Hook { hook: &'a Hook },
    /// Runs the model on `trial`, which gives lazy layers their shapes, and on `survey`, which shows how its output is
    /// to be read. The answer is [`Examined`].
    Examine { trial: Batches, survey: Batches },
    /// Asks for the initial model, as [`Described`].
    Describe { with_constants: bool },
    /// Asks for the model as a graph, as [`Traced`]. `extent` has the height, width and channels of the graph's input.
    Trace { example: Batches, extent: [usize; 3] },
    /// Asks for the weights at which a graph is compared with PyTorch, as [`Unsettled`].
    Unsettle { survey: Batches },
    /// Asks what PyTorch makes of one batch at those weights, as [`Reference`].
    Reference { samples: Batches },
    /// Asks for the cost of the forward pass of one sample of `survey`, as [`Counted`].
    CountFlops { weights: &'a Packed<f32>, survey: Batches },
    /// Asks for the mean class number of each of the user's clients, as [`Averaged`]. The model's output for `survey`
    /// shows how the targets are to be read.
    MeanLabels { weights: &'a Packed<f32>, survey: Batches },
    /// An aligned block of a cohort. The answer is [`Summed`].
    Train { jobs: Vec<Job> },
    /// One batch of test samples. The answer is [`crate::backend::Scores`].
    Score { version: u32, seed: u64, samples: Batches },
    /// As `Score`, after the user's hook has made the model a client's own from its `state`.
    ScoreOwn { version: u32, seed: u64, samples: Batches, state: Packed<u8> },
    /// Samples of a client. The answer is [`Probed`].
    Probe { version: u32, seed: u64, samples: Batches },
}

/// A built-in model, as a list of layers or as the name of a preset.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Design {
    Layers(Vec<LayerConfig>),
    Preset(Network),
}

/// How the rows of a built-in source become a model's inputs.
#[derive(Serialize)]
pub(super) struct Format {
    pub(super) shape: Vec<usize>,
    pub(super) classes: usize,
    pub(super) is_text: bool,
    pub(super) scaling: Vec<[f32; 2]>,
}

impl Format {
    pub(super) fn of(data: &Dataset) -> Self {
        let extents = [data.shape.channels, data.shape.height, data.shape.width];
        let shape = extents[..if data.shape.is_image { 3 } else { 1 }].to_vec();
        Self { shape, classes: data.classes, is_text: data.is_text, scaling: data.scaling.clone() }
    }
}

#[derive(Serialize)]
pub(super) struct Init<'a> {
    pub(super) path: &'a Path,
    pub(super) tensors: Vec<Constant>,
}

/// The settings of a local step.
#[derive(Serialize)]
pub(super) struct StepSettings {
    pub(super) optimizer: LocalOptimizer,
    pub(super) momentum: f64,
    pub(super) weight_decay: f64,
    pub(super) proximal_mu: f64,
    pub(super) clip_norm: Option<f64>,
}

#[derive(Serialize)]
pub(super) struct Job {
    /// The client's id and how many samples it holds, for the message if its training fails.
    pub(super) client: String,
    pub(super) size: u32,
    pub(super) version: u32,
    pub(super) weight: f32,
    pub(super) rate: f32,
    /// For dropout and whatever else the user's code draws.
    pub(super) seed: u64,
    pub(super) samples: Batches,
    /// SCAFFOLD's, as a flat model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) correction: Option<Packed<f32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) for_hook: Option<ForHook>,
}

/// What the user's hook is told of a launch.
#[derive(Serialize)]
pub(super) struct ForHook {
    pub(super) number: u32,
    pub(super) round: u32,
    pub(super) state: Packed<u8>,
    pub(super) message: Packed<u8>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Hooked {
    pub(super) files: Vec<String>,
    /// It can make a client's own model for an evaluation.
    pub(super) personalizes: bool,
    /// It asks for the steps of the config's optimiser.
    pub(super) takes_step: bool,
}

/// `rows`, `batch` at a time: of `table`, or without one of the user's own `client`, or else of their test set.
#[derive(Serialize)]
pub(super) struct Batches {
    client: Option<u32>,
    table: Option<Table>,
    rows: Packed<u32>,
    batch: usize,
    /// If the rows are augmented, the three fields of each one's [`View`] as signed bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    views: Option<Packed<u8>>,
}

#[derive(Serialize)]
struct Table {
    is_bytes: bool,
    features: Packed<u8>,
    labels: Packed<u32>,
}

impl Batches {
    pub(super) fn own(client: Option<u32>, rows: Vec<u32>, batch: usize) -> Self {
        Self { client, table: None, rows: Packed(rows), batch, views: None }
    }

    pub(super) fn in_views(self, views: impl Iterator<Item = View>) -> Self {
        let bytes = |view: View| [view.top as u8, view.left as u8, view.is_mirrored.into()];
        Self { views: Some(Packed(views.take(self.rows.len()).flat_map(bytes).collect())), ..self }
    }

    /// Each sample goes along once, however often `rows` names it.
    pub(super) fn of(samples: &Samples, rows: &[u32], batch: usize) -> Self {
        let mut distinct = rows.to_vec();
        distinct.sort_unstable();
        distinct.dedup();
        let rows = rows.iter().map(|row| distinct.partition_point(|other| other < row) as u32).collect();
        let Samples { features, labels } = samples.select(&distinct);
        let (is_bytes, features) = match features {
            Features::Bytes(table) => (true, table.values().into_owned()),
            Features::Floats(table) => (false, table.rows().flatten().flat_map(|value| value.to_le_bytes()).collect()),
        };
        let table = Table { is_bytes, features: Packed(features), labels: Packed(labels) };
        Self { client: None, table: Some(table), rows, batch, views: None }
    }
}

/// The user's clients, in the order that they were given.
#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Loaded {
    pub(super) ids: Vec<String>,
    pub(super) sizes: Packed<u32>,
    pub(super) test_samples: usize,
    /// The test set is these runs of samples, one for each client. Empty if it names no clients.
    pub(super) test_sizes: Packed<u32>,
    /// The user's source files.
    pub(super) files: Vec<String>,
    /// Which of `seed`, `clients` and `path` the function was called with.
    pub(super) taken: Vec<String>,
    /// Whether it returned one dataset for all the clients, which is then listed as the only client.
    pub(super) is_pool: bool,
}

#[derive(Deserialize)]
pub(super) struct Labelled {
    /// There are none unless each sample has one class label.
    pub(super) labels: Option<[Packed<u32>; 2]>,
}

#[derive(PartialEq, Deserialize)]
pub(super) struct Divided {}

#[derive(Deserialize)]
pub(super) struct Shaped {
    pub(super) shape: Vec<usize>,
}

#[derive(Deserialize)]
pub(super) struct Traced {
    pub(super) graph: Graph,
    /// The values of the graph's constant tensors.
    pub(super) frozen: Packed<f32>,
    /// PyTorch's version.
    pub(super) version: String,
}

#[derive(Deserialize)]
pub(super) struct Unsettled {
    pub(super) weights: Packed<f32>,
}

#[derive(Deserialize)]
pub(super) struct Reference {
    /// Each sample's loss in evaluation mode.
    pub(super) evaluation_losses: Truth,
    /// The batch's mean loss in training mode.
    pub(super) training_loss: Truth,
    /// For each tensor of the flat model, its gradient or, for a buffer, its value after the training pass.
    pub(super) tensors: Vec<Truth>,
}

/// A result that PyTorch worked out in float64.
#[derive(Deserialize)]
pub(super) struct Truth {
    pub(super) values: Packed<f32>,
    /// The Euclidean distance from it of PyTorch's result in float32.
    pub(super) rounding: f64,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Fingerprinted {
    pub(super) digest: String,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Gathered {
    /// Of one sample.
    pub(super) shape: Vec<usize>,
    pub(super) features: Packed<f32>,
    pub(super) labels: Packed<i64>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Built {
    pub(super) warnings: Vec<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Examined {
    pub(super) device: String,
    /// Of all the model's tensors.
    pub(super) digest: String,
    pub(super) tensors: Vec<TensorInfo>,
    pub(super) constant_bytes: usize,
    pub(super) metrics: Vec<String>,
    pub(super) has_ranks: bool,
    pub(super) is_language_model: bool,
    pub(super) files: Vec<String>,
    pub(super) warnings: Vec<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Described {
    pub(super) weights: Packed<f32>,
    pub(super) constants: Vec<Constant>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Probed {
    pub(super) losses: Packed<f32>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Summed {
    pub(super) sum: Packed<f32>,
    /// One for each job, or none if it diverged.
    pub(super) outcomes: Vec<Option<Outcome>>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Outcome {
    /// The loss of each sample in turn.
    pub(super) losses: Packed<f32>,
    pub(super) update_norm: f64,
    /// These two come from the user's hook.
    #[serde(default)]
    pub(super) state: Packed<u8>,
    #[serde(default)]
    pub(super) reply: Packed<u8>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Counted {
    pub(super) flops: f64,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Averaged {
    /// In the order in which the user's function listed the clients.
    pub(super) means: Packed<f32>,
}
