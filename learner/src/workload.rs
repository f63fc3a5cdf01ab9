//! What a trainer is given: the data, the model and the rules of local training.

use crate::client::ClientConfig;
use crate::local::{self, Task};
use crate::model::{Format, Model};
use crate::settings::{LocalWork, Settings};
use fedclock_base::{Error, Input, Invalid, Purpose, Result, Rng, stream};
use fedclock_data::{Augment, ClientRows, DataConfig, Dataset, Owners, Samples, Shape};
use fedclock_protocol::{Description, Findings, Order, Packed, Questions};
use rand::RngExt;
use std::borrow::Cow;
use std::iter::repeat_n;
use std::sync::Arc;

/// The most activations that one batch may produce, over all layers.
const MAX_BATCH_ACTIVATIONS: usize = 1 << 30;
/// The most bytes that the augmented samples of one launch may take. They are all made before its first step.
const MAX_AUGMENTED_BYTES: u64 = 1 << 31;

/// The data, the model and the rules of local training, checked against each other.
#[derive(Clone)]
pub(crate) struct Workload {
    pub(crate) data: Arc<Dataset>,
    pub(crate) model: Model,
    pub(crate) client: ClientConfig,
    /// The weights that the run starts from, unless they are drawn from the seed.
    pub(crate) given_weights: Option<Vec<f32>>,
    /// One digest of the settings and of the content of every input file.
    pub(crate) digest: String,
    /// For each client, the samples that the config has it process in one launch. That is 0 if it may not be sampled.
    pub(crate) work: Vec<u32>,
    /// The largest batch that the config gives to any client that may be sampled. An order may have a larger one.
    pub(crate) largest_batch: usize,
    /// Whether the loss also reads as a perplexity.
    pub(crate) is_language_model: bool,
    /// The version of PyTorch that traced the model, unless the model is built in.
    pub(crate) traced_by: Option<String>,
    data_config: DataConfig,
    /// Without the answers to any [`Questions`].
    findings: Findings,
    seed: u64,
    inputs: Vec<Input>,
}

impl Workload {
    /// Builds the model of `settings` for `data`. `inputs` are the files that the data came from.
    pub(crate) fn new(settings: Settings, data: Dataset, mut inputs: Vec<Input>) -> Result<Self> {
        let model = Model::new(&settings.model, Format::of(&data))?;
        let given_weights = model.saved_weights(&settings.model, &mut inputs)?;
        Self::of_model(settings, data, model, given_weights, inputs)
    }

    /// The same for a model that is ready. Only a built-in one can do without `given_weights`.
    pub(crate) fn of_model(
        settings: Settings,
        data: impl Into<Arc<Dataset>>,
        model: Model,
        given_weights: Option<Vec<f32>>,
        inputs: Vec<Input>,
    ) -> Result<Self> {
        let data: Arc<Dataset> = data.into();
        let LocalWork { samples: work, largest_batch } = settings.local_work(&data.sizes)?;
        let augment = settings.data.augment;
        check_augmented_bytes(augment, &data, work.iter().copied().max().unwrap_or(0).into())?;
        let activations = model.activations() * largest_batch;
        if activations > MAX_BATCH_ACTIVATIONS {
            let problem = format!(
                "a batch of {largest_batch} gives {activations} activations in this model, and the limit is \
                 {MAX_BATCH_ACTIVATIONS}"
            );
            return Err(Invalid::new("client.batch_size", problem).into());
        }
        let mut findings = settings.findings(&data.unused, true, &model.tensors)?;
        findings.batch_limit = Some((MAX_BATCH_ACTIVATIONS / model.activations()) as u32);
        Ok(Self {
            digest: settings.digest(&inputs)?,
            findings,
            is_language_model: data.is_text,
            traced_by: None,
            data_config: settings.data,
            data,
            model,
            client: settings.client,
            given_weights,
            work,
            largest_batch,
            seed: settings.seed,
            inputs,
        })
    }

    /// A workload on noise with five classes, for trying a back end. `sections` is TOML with a `[model]` and a
    /// `[client]`, and `sizes` has the number of samples of each client.
    pub(crate) fn random(sections: &str, shape: Shape, sizes: &[usize], test_samples: usize) -> Result<Self> {
        let settings = Settings::parse(&format!("seed = 1\ndata.source = 'synthetic'\n{sections}"))?;
        let mut owners = Owners { ids: Vec::new(), train: Vec::new(), test: Vec::new() };
        for (client, &size) in sizes.iter().enumerate() {
            owners.ids.push(client.to_string());
            owners.train.extend(repeat_n(client as u32, size));
        }
        let mut rng = stream(settings.seed, Purpose::Partition, [0, 0]);
        let train = noise(shape, owners.train.len(), &mut rng);
        let test = noise(shape, test_samples, &mut rng);
        let data = Dataset::of_clients(&settings.data, settings.seed, shape, train, test, owners)?;
        Self::new(settings, data, Vec::new())
    }

    /// The weights that the run starts from. Random ones are drawn anew each time, so they take no memory meanwhile.
    pub(crate) fn initial(&self) -> Vec<f32> {
        self.given_weights.clone().unwrap_or_else(|| self.model.random_weights(self.seed))
    }

    /// The same data and model with another learning rate, for comparing back ends.
    pub(crate) fn at_rate(&self, rate: f64) -> Self {
        Self { client: self.client.at_rate(rate), ..self.clone() }
    }

    pub(crate) fn findings(&self, questions: Questions) -> Result<Findings> {
        let mut findings = self.findings.clone();
        if questions.mean_labels {
            findings.mean_labels = Packed(self.data.mean_labels()?);
        }
        if questions.forward_mflop {
            findings.forward_mflop = Some(self.model.graph.forward_flops() as f64 / 1e6);
        }
        if questions.test_set {
            findings.test_set = Some(self.data.test_set(&self.data_config, self.seed));
        }
        Ok(findings)
    }

    pub(crate) fn describe(&self) -> Description {
        Description {
            work: Packed(self.work.clone()),
            tensors: self.model.tensors.clone(),
            weights: Packed(self.initial()),
            constants: self.model.constants.clone(),
            is_language_model: self.is_language_model,
            inputs: self.inputs.clone(),
            ..describe_data(&self.data)
        }
    }

    /// The table that the rows of every [`Task`] refer to, unless each task brings samples of its own.
    pub(crate) fn shared_samples(&self) -> Option<&Samples> {
        self.data.stored_samples().filter(|_| self.data_config.augment.is_off())
    }

    /// Refuses an order that this model or this data cannot be trained by.
    pub(crate) fn check(&self, order: &Order) -> Result<()> {
        check_augmented_bytes(self.data_config.augment, &self.data, order.work.samples())?;
        if order.work.batch_size > 1 || !self.model.graph.needs_two_samples() {
            return Ok(());
        }
        let client = order.job.client as usize;
        let name = self.data.client_ids.as_ref().map_or_else(|| client.to_string(), |ids| ids[client].clone());
        let advice = match self.data.sizes[client] {
            1 => "This client holds one sample, so start a new run with data.min_samples = 2",
            _ => {
                "Start a new run with client.batch_size and data.min_samples of 2 or more, and with a policy that \
                 plans no smaller batch"
            }
        };
        Err(Error::Input(format!(
            "while training client {name}: a batch of one sample leaves a BatchNorm of this model only one value for \
             each channel, and it needs two.\n{advice}"
        )))
    }

    /// Works out everything about an order that does not depend on the back end.
    pub(crate) fn task(&self, order: &Order) -> Task<'_> {
        let Order { job, work, .. } = order;
        let size = self.data.sizes[job.client as usize];
        let positions = local::batch_order(self.seed, job, size, work.samples() as usize);
        let ClientRows { mut samples, mut rows } = self.data.client_rows(job.client, positions);
        if !self.data_config.augment.is_off() {
            let views = self.data_config.augment.views(self.seed, job.client, job.launch);
            samples = Cow::Owned(samples.viewed(&rows, self.data.shape, views));
            rows = (0..rows.len() as u32).collect();
        }
        Task {
            samples,
            rows,
            batch: work.batch_size as usize,
            size: size as usize,
            rate: self.client.rate(job.round),
            dropout_key: local::dropout_key(self.seed, job),
        }
    }
}

/// Refuses a launch of this many `samples` if their augmented copies would take too much memory.
fn check_augmented_bytes(augment: Augment, data: &Dataset, samples: u64) -> Result<(), Invalid> {
    let value_bytes = if data.test.features.are_bytes() { 1 } else { size_of::<f32>() };
    let most = MAX_AUGMENTED_BYTES / (data.shape.len() * value_bytes) as u64;
    if augment.is_off() || samples <= most {
        return Ok(());
    }
    let problem = format!(
        "has room for {most} of these samples in one launch, and a client would process {samples}; lower \
         client.steps or client.epochs"
    );
    Err(Invalid::new("data.augment", problem))
}

/// The part of a description that comes from the data.
pub(crate) fn describe_data(data: &Dataset) -> Description {
    Description {
        client_ids: data.client_ids.clone(),
        sizes: Packed(data.sizes.clone()),
        divergence: Packed(data.label_divergence()),
        flipped: Packed(data.flipped.clone()),
        test_clients: Packed(data.test_clients.clone()),
        ..Description::default()
    }
}

/// Random samples whose labels go round five classes. A third of the values are zero if a sample's length is even, and
/// none if it is odd, so that the kernels for sparse and for dense data both get tried.
fn noise(shape: Shape, count: usize, rng: &mut Rng) -> Samples {
    let shift = if shape.len().is_multiple_of(2) { 0.0 } else { 0.5 };
    let values = (0..count * shape.len()).map(|_| rng.random_range(-1.0..2.0f32).max(0.0) - shift).collect();
    let labels = (0..count as u32).map(|row| (4 + 3 * row) % 5).collect();
    Samples::floats(values, shape.len(), labels)
}
