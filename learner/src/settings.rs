//! The part of a config that the aggregator sends to its learners, and what follows from it without loading anything.

use crate::client::ClientConfig;
use crate::data_config::DataConfig;
use crate::model::ModelConfig;
use fedclock_base::{Error, Input, Invalid, Result, Unused, digest};
use fedclock_protocol::{Findings, MAX_WORK, TensorInfo, Work};
use fedclock_python::{Hook, PythonConfig};
use fedclock_stages::{AttackConfig, CompressionConfig, PrivacyConfig, Stages};
use serde::{Deserialize, Serialize};

/// The part of a config that learners need: the seed, the sections `[data]`, `[model]`, `[client]` and `[python]`, and
/// those of the stages that an update passes.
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
    #[serde(default, skip_serializing_if = "AttackConfig::is_default")]
    attack: AttackConfig,
    #[serde(default, skip_serializing_if = "CompressionConfig::is_default")]
    compression: CompressionConfig,
    #[serde(default, skip_serializing_if = "PrivacyConfig::is_default")]
    privacy: PrivacyConfig,
}

/// How much the clients train if no policy plans their work.
pub(crate) struct LocalWork {
    /// For each client, the samples that it processes in one launch. That is 0 if it may not be sampled.
    pub(crate) samples: Vec<u32>,
    /// The largest batch of any client that may be sampled.
    pub(crate) largest_batch: usize,
}

impl Settings {
    /// Settings in which any Python code runs in the default interpreter.
    pub fn new(seed: u64, data: DataConfig, model: ModelConfig, client: ClientConfig) -> Self {
        Self {
            seed,
            data: data.0,
            model,
            client,
            python: PythonConfig::default(),
            attack: AttackConfig::default(),
            compression: CompressionConfig::default(),
            privacy: PrivacyConfig::default(),
        }
    }

    /// The same settings, with these stages for each update. The aggregator checks them.
    #[doc(hidden)]
    pub fn with_stages(self, attack: AttackConfig, compression: CompressionConfig, privacy: PrivacyConfig) -> Self {
        Self { attack, compression, privacy, ..self }
    }

    pub(crate) fn stages(&self) -> Result<Stages> {
        Stages::parse(&self.to_toml()?)
    }

    /// Whether the model is made as a PyTorch module. A built-in model is too if the user's hook trains it.
    pub(crate) fn needs_pytorch(&self) -> Result<bool> {
        Ok(self.model.hook()?.is_some() || self.client.hook()?.is_some())
    }

    /// Whether the model is the user's own and no hook trains it, so that the native engine may be able to.
    pub(crate) fn only_model_needs_pytorch(&self) -> Result<bool> {
        Ok(self.model.hook()?.is_some() && self.client.hook()?.is_none())
    }

    /// The same settings, with the user's model and data run by this interpreter.
    pub fn with_interpreter(self, python: PythonConfig) -> Self {
        Self { python, ..self }
    }

    /// Finds the first setting that is missing, out of its range or in conflict with another. No file is read.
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

    /// The text that the aggregator sends to its learners, and that this crate's functions take as `settings`.
    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self).map_err(|cause| Error::Input(format!("cannot pass the config to learners: {cause}")))
    }

    /// Reads and validates the text of [`Self::to_toml`].
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let settings: Self =
            toml::from_str(text).map_err(|cause| Error::Input(format!("unreadable settings: {cause}")))?;
        settings.validate()?;
        Ok(settings)
    }

    /// The user's function in `data.python`, if there is one.
    pub(crate) fn data_hook(&self) -> Result<Option<Hook>, Invalid> {
        Hook::new("data", self.data.python.as_deref(), self.data.args.as_ref())
    }

    /// `unused_by_data` are the settings that the loaded data left without effect. `has_ranks` says whether the
    /// model's output ranks classes, so that it has an accuracy.
    pub(crate) fn findings(
        &self,
        unused_by_data: &Unused,
        has_ranks: bool,
        tensors: &[TensorInfo],
    ) -> Result<Findings> {
        let mut findings = Findings::default();
        findings.local_tensors = self.client.local_tensors(tensors)?;
        findings.is_personal = !findings.local_tensors.is_empty();
        findings.has_ranks = has_ranks;
        findings.unused = unused_by_data.clone();
        findings.unused.merge(self.unused());
        Ok(findings)
    }

    /// One digest of these settings and of the content of every input file.
    pub(crate) fn digest(&self, inputs: &[Input]) -> Result<String> {
        let mut text = self.to_toml()?;
        for input in inputs {
            text += &input.sha256;
        }
        Ok(digest(text.as_bytes()))
    }

    /// The work of clients that hold `sizes` samples. It is an error if none may be sampled, or one has too much to do.
    pub(crate) fn local_work(&self, sizes: &[u32]) -> Result<LocalWork> {
        let heaviest = self.client.schedule(self.data.largest_eligible(sizes)?);
        if heaviest.samples() > MAX_WORK {
            let Work { steps, batch_size, .. } = heaviest;
            return Err(Error::Input(format!(
                "a client would take {steps} steps of {batch_size} samples, and the limit is {MAX_WORK} samples a \
                 round; lower client.steps or client.epochs"
            )));
        }
        let eligible = self.data.eligible_sizes();
        let samples_of = |size: &u32| if eligible.contains(size) { self.client.schedule(*size).samples() } else { 0 };
        let samples = sizes.iter().map(|size| samples_of(size) as u32).collect();
        Ok(LocalWork { samples, largest_batch: heaviest.batch_size as usize })
    }
}
