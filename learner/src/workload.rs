use crate::local::{self, Task};
use crate::model::Model;
use crate::work::Backend;
use crate::{ClientConfig, DataConfig, ModelConfig, python};
use fedclock_base::{Error, Input, Invalid, Result, Unused, digest};
use fedclock_data::{Dataset, Shape};
use fedclock_protocol::{Description, Findings, Job, Packed};
use fedclock_python::{Hook, PythonConfig};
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
    pub(crate) seed: u64,
    pub(crate) data: fedclock_data::DataConfig,
    #[serde(default)]
    pub(crate) model: ModelConfig,
    #[serde(default)]
    pub(crate) client: ClientConfig,
    #[serde(default, skip_serializing_if = "PythonConfig::is_default")]
    pub(crate) python: PythonConfig,
}

impl Settings {
    pub fn new(seed: u64, data: DataConfig, model: ModelConfig, client: ClientConfig) -> Self {
        Self { seed, data: data.0, model, client, python: PythonConfig::default() }
    }

    /// The same settings, with the user's model and data run by this interpreter.
    pub fn with_interpreter(self, python: PythonConfig) -> Self {
        Self { python, ..self }
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let settings: Self =
            toml::from_str(text).map_err(|cause| Error::Input(format!("unreadable settings: {cause}")))?;
        settings.validate()?;
        Ok(settings)
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        self.data.validate()?;
        self.data_hook()?;
        self.model.validate()?;
        self.client.validate()
    }

    /// The settings that have no effect, as far as that is known before the data is loaded.
    pub fn unused(&self) -> Unused {
        let mut unused = self.data.unused();
        unused.merge(self.model.unused());
        unused.merge(self.client.unused());
        unused
    }

    /// `by_data` are the settings that the loaded data left unused.
    pub(crate) fn findings(&self, by_data: &Unused, has_ranks: bool) -> Findings {
        let mut findings = Findings::default();
        findings.has_ranks = has_ranks;
        findings.unused = by_data.clone();
        findings.unused.merge(self.unused());
        findings
    }

    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self).map_err(|cause| Error::Input(format!("cannot pass the config to learners: {cause}")))
    }

    pub(crate) fn data_hook(&self) -> Result<Option<Hook>, Invalid> {
        Hook::new("data", self.data.python.as_deref(), self.data.args.as_ref())
    }

    /// Covers the settings and the content of every input file.
    pub(crate) fn digest(&self, inputs: &[Input]) -> Result<String> {
        let contents: String = inputs.iter().map(|input| input.sha256.as_str()).collect();
        Ok(digest((self.to_toml()? + &contents).as_bytes()))
    }

    /// The samples that each client processes in one launch, 0 if it may not be sampled, and the largest batch.
    pub(crate) fn work(&self, sizes: &[u32]) -> Result<(Vec<u32>, usize)> {
        let eligible = self.data.eligible_sizes(sizes)?;
        let largest = sizes.iter().copied().filter(|size| eligible.contains(size)).max().unwrap_or(1);
        let (steps, largest_batch) = self.client.schedule(largest);
        if steps.saturating_mul(largest_batch.into()) > MAX_WORK {
            let problem = format!(
                "a client would take {steps} steps of {largest_batch} samples, and the limit is {MAX_WORK} samples a \
                 round; lower client.steps or client.epochs"
            );
            return Err(Error::Input(problem));
        }
        let work = sizes.iter().map(|&size| {
            let (steps, batch) = self.client.schedule(size.max(1));
            if eligible.contains(&size) { steps as u32 * batch } else { 0 }
        });
        Ok((work.collect(), largest_batch as usize))
    }
}

/// The data and the initial model of [`Settings::to_toml`], as a learner would describe them.
pub fn describe(settings: &str) -> Result<Description> {
    Ok(examine(settings)?.0)
}

/// As [`describe`], with what a learner would find as it loaded them.
pub fn examine(settings: &str) -> Result<(Description, Findings)> {
    let settings = Settings::parse(settings)?;
    if let Some(hook) = settings.model.hook()? {
        let learner = python::Learner::start(settings, &hook, 1, None)?;
        return Ok((learner.describe(), learner.findings()));
    }
    let workload = Workload::of(settings)?;
    Ok((workload.describe(), workload.findings.clone()))
}

/// The interpreter that trains the model of [`Settings::to_toml`], unless that is a built-in one.
pub fn model_interpreter(settings: &str) -> Result<Option<PythonConfig>> {
    let settings = Settings::parse(settings)?;
    Ok(settings.model.hook()?.map(|_| settings.python))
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
    pub(crate) findings: Findings,
    seed: u64,
    inputs: Vec<Input>,
}

impl Workload {
    #[cfg(test)]
    pub(crate) fn load(text: &str) -> Result<Self> {
        Self::of(Settings::parse(text)?)
    }

    pub(crate) fn of(settings: Settings) -> Result<Self> {
        let mut inputs = Vec::new();
        let data = match settings.data_hook()? {
            Some(hook) => python::gather(&settings, &hook, &mut inputs)?,
            None => Dataset::load(&settings.data, settings.seed, &mut inputs)?,
        };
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
        if data.is_text {
            return Err(Error::Input("the data is text, which no built-in model reads; set model.python".into()));
        }
        let model = Model::new(&settings.model, data.shape, data.classes)?;
        let initial = model.initial_weights(&settings.model, settings.seed, &mut inputs)?;
        let (work, largest_batch) = settings.work(&data.sizes)?;
        if model.activations() * largest_batch > MAX_BATCH_ACTIVATIONS {
            let problem = format!(
                "a batch of {largest_batch} gives {} activations in this model, and the limit is {MAX_BATCH_ACTIVATIONS}",
                model.activations() * largest_batch
            );
            return Err(Invalid::new("client.batch_size", problem).into());
        }
        Ok(Self {
            digest: settings.digest(&inputs)?,
            findings: settings.findings(&data.unused, true),
            work,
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
            work: Packed(self.work.clone()),
            tensors: self.model.tensors.clone(),
            weights: Packed(self.initial.clone()),
            inputs: self.inputs.clone(),
            ..describe_data(&self.data)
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
