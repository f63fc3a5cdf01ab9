use crate::data::{Dataset, Shape};
use crate::local::{self, Task};
use crate::model::Model;
use crate::{ClientConfig, DataConfig, ModelConfig};
use fedclock_base::{Error, Input, Invalid, Result, digest};
use fedclock_protocol::{Description, Job, Packed};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The most samples that a client may process in one launch.
const MAX_WORK: u64 = 50_000_000;
/// The most activations that one batch may produce, over all layers.
const MAX_BATCH_ACTIVATIONS: usize = 1 << 30;

/// The part of a config that learners need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    seed: u64,
    data: DataConfig,
    #[serde(default)]
    model: ModelConfig,
    #[serde(default)]
    client: ClientConfig,
}

impl Settings {
    pub fn new(seed: u64, data: DataConfig, model: ModelConfig, client: ClientConfig) -> Self {
        Self { seed, data, model, client }
    }

    fn parse(text: &str) -> Result<Self> {
        let settings: Self =
            toml::from_str(text).map_err(|cause| Error::Input(format!("unreadable settings: {cause}")))?;
        settings.validate()?;
        Ok(settings)
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        self.data.validate()?;
        self.model.validate()?;
        self.client.validate()
    }

    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self).map_err(|cause| Error::Input(format!("cannot pass the config to learners: {cause}")))
    }
}

/// The data and the initial model of [`Settings::to_toml`], as a learner would describe them.
pub fn describe(settings: &str) -> Result<Description> {
    Ok(Workload::load(settings)?.describe())
}

/// The data, the model and the rules of local training, loaded and checked against each other.
#[derive(Clone)]
pub(crate) struct Workload {
    pub(crate) data: Arc<Dataset>,
    pub(crate) model: Model,
    pub(crate) client: ClientConfig,
    pub(crate) initial: Vec<f32>,
    /// Covers the settings and the content of every input file.
    pub(crate) digest: String,
    /// The samples that each client processes in one launch; 0 if it may not be sampled.
    pub(crate) work: Vec<u32>,
    /// The largest batch of any client that may be sampled.
    pub(crate) largest_batch: usize,
    seed: u64,
    inputs: Vec<Input>,
}

impl Workload {
    pub(crate) fn load(text: &str) -> Result<Self> {
        let settings = Settings::parse(text)?;
        let mut inputs = Vec::new();
        let data = Dataset::load(&settings.data, settings.seed, &mut inputs)?;
        Self::new(settings, data, inputs)
    }

    /// The `[model]` and `[client]` in `text`, on [`Dataset::random`].
    pub(crate) fn random(text: &str, shape: Shape, sizes: &[usize], test: usize) -> Result<Self> {
        let settings = Settings::parse(&format!("seed = 1\ndata.source = 'synthetic'\n{text}"))?;
        Self::new(settings, Dataset::random(shape, sizes, test)?, Vec::new())
    }

    /// The same data and model with very little local work, for comparing back ends.
    pub(crate) fn shortened(&self, rate: f64) -> Self {
        Self { client: self.client.shortened(rate), ..self.clone() }
    }

    fn new(settings: Settings, data: Dataset, mut inputs: Vec<Input>) -> Result<Self> {
        let model = Model::new(&settings.model, data.shape, data.classes)?;
        let initial = model.initial_weights(&settings.model, settings.seed, &mut inputs)?;
        let eligible = settings.data.eligible_sizes(&data.sizes)?;
        let largest = data.sizes.iter().copied().filter(|size| eligible.contains(size)).max().unwrap_or(1);
        let (steps, largest_batch) = settings.client.schedule(largest);
        if steps.saturating_mul(largest_batch.into()) > MAX_WORK {
            let problem = format!(
                "a client would take {steps} steps of {largest_batch} samples, and the limit is {MAX_WORK} samples a \
                 round; lower client.steps or client.epochs"
            );
            return Err(Error::Input(problem));
        }
        let largest_batch = largest_batch as usize;
        if model.activations() * largest_batch > MAX_BATCH_ACTIVATIONS {
            let problem = format!(
                "a batch of {largest_batch} gives {} activations in this model, and the limit is {MAX_BATCH_ACTIVATIONS}",
                model.activations() * largest_batch
            );
            return Err(Invalid::new("client.batch_size", problem).into());
        }
        let work = data.sizes.iter().map(|&size| {
            let (steps, batch) = settings.client.schedule(size.max(1));
            if eligible.contains(&size) { steps as u32 * batch } else { 0 }
        });
        let contents: String = inputs.iter().map(|input| input.sha256.as_str()).collect();
        Ok(Self {
            digest: digest((settings.to_toml()? + &contents).as_bytes()),
            work: work.collect(),
            client: settings.client,
            seed: settings.seed,
            largest_batch,
            data: Arc::new(data),
            model,
            initial,
            inputs,
        })
    }

    pub(crate) fn describe(&self) -> Description {
        Description {
            client_ids: self.data.client_ids.clone(),
            sizes: Packed(self.data.sizes.clone()),
            work: Packed(self.work.clone()),
            divergence: Packed(self.data.label_divergence()),
            flipped: Packed(self.data.flipped.clone()),
            test_clients: Packed(self.data.test_clients.clone()),
            tensors: self.model.tensors.clone(),
            weights: Packed(self.initial.clone()),
            inputs: self.inputs.clone(),
            ..Description::default()
        }
    }

    /// Everything about a job that does not depend on the back end.
    pub(crate) fn task(&self, job: &Job) -> Task<'_> {
        let size = self.data.sizes[job.client as usize];
        let (steps, batch) = self.client.schedule(size);
        let order = local::batch_order(self.seed, job, size, steps as usize * batch as usize);
        let (samples, rows) = self.data.client_rows(job.client, order);
        Task {
            samples,
            rows,
            batch: batch as usize,
            size: size as usize,
            rate: self.client.rate(job.round),
            dropout_key: local::dropout_key(self.seed, job),
        }
    }
}
