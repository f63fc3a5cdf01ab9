use super::idx;
use fedclock_base::{Error, Invalid, Result, check};
use fedclock_protocol::MAX_CLIENTS;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;
use std::path::PathBuf;

/// The `[data]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DataConfig {
    pub(super) source: Option<Source>,
    pub(super) path: Option<PathBuf>,
    /// `FILE:FUNCTION` of the user's own data, in place of a source.
    pub(crate) python: Option<PathBuf>,
    pub(super) clients: usize,
    pub(super) partition: Partition,
    pub(super) concentration: f64,
    pub(super) shards_per_client: usize,
    min_samples: u32,
    max_samples: Option<u32>,
    pub(crate) seed: Option<u64>,
    pub(super) validation: f64,
    pub(super) flipped_clients: f64,
    pub(super) normalize: Option<Normalize>,
    pub(super) synthetic: SyntheticConfig,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Source {
    Synthetic,
    Mnist,
    FashionMnist,
    Npz,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Partition {
    Iid,
    Dirichlet,
    Shards,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Normalize {
    pub(super) mean: Vec<f64>,
    pub(super) std: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SyntheticConfig {
    pub(super) alpha: f64,
    pub(super) beta: f64,
    pub(super) iid: bool,
}

impl Default for DataConfig {
    fn default() -> Self {
        Self {
            source: None,
            path: None,
            python: None,
            clients: 100,
            partition: Partition::Iid,
            concentration: 0.5,
            shards_per_client: 2,
            min_samples: 1,
            max_samples: None,
            seed: None,
            validation: 0.0,
            flipped_clients: 0.0,
            normalize: None,
            synthetic: SyntheticConfig::default(),
        }
    }
}

impl Default for SyntheticConfig {
    fn default() -> Self {
        Self { alpha: 1.0, beta: 1.0, iid: false }
    }
}

impl DataConfig {
    pub fn source_name(&self) -> &'static str {
        match self.source {
            None if self.python.is_some() => "python",
            Some(Source::Synthetic) | None => "synthetic",
            Some(Source::Mnist) => "mnist",
            Some(Source::FashionMnist) => "fashion-mnist",
            Some(Source::Npz) => "npz",
        }
    }

    /// The settings that name files, by key.
    pub fn paths_mut(&mut self) -> Vec<(&'static str, &mut PathBuf)> {
        let files = [("data.path", &mut self.path), ("data.python", &mut self.python)];
        files.into_iter().filter_map(|(key, path)| Some((key, path.as_mut()?))).collect()
    }

    /// Writes out where the data is, if this machine has it in a usual place.
    pub fn fill_defaults(&mut self) {
        if matches!(self.source, Some(Source::Mnist | Source::FashionMnist)) && self.path.is_none() {
            self.path = idx::locate(self.source_name()).ok();
        }
    }

    /// Warns of settings that this source has no use for.
    pub fn warn_of_unused(&self) {
        if self.source == Some(Source::Synthetic) && (self.path.is_some() || self.partition != Partition::Iid) {
            tracing::warn!(
                "data.path and data.partition have no effect on synthetic data, which is made client by client"
            );
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        match (self.source, &self.path) {
            (None, _) if self.python.is_some() => {}
            (Some(_), _) if self.python.is_some() => {
                return Err(Invalid::new("data.python", "takes the place of data.source; keep one of the two"));
            }
            (None, _) => {
                let problem =
                    "is missing; under [data], set it to \"synthetic\", \"mnist\", \"fashion-mnist\" or \"npz\"";
                return Err(Invalid::new("data.source", problem));
            }
            (Some(Source::Npz), None) => return Err(Invalid::new("data.path", "is missing; name the .npz file")),
            _ => {}
        }
        check::between("data.clients", self.clients, 1, MAX_CLIENTS)?;
        check::positive("data.concentration", self.concentration)?;
        check::between("data.shards_per_client", self.shards_per_client, 1, 1_000_000)?;
        check::between("data.max_samples", self.max_samples.unwrap_or(u32::MAX), self.min_samples.max(1), u32::MAX)?;
        check::below_one("data.validation", self.validation)?;
        check::between("data.flipped_clients", self.flipped_clients, 0.0, 1.0)?;
        check::between("data.synthetic.alpha", self.synthetic.alpha, 0.0, 1e6)?;
        check::between("data.synthetic.beta", self.synthetic.beta, 0.0, 1e6)?;
        if let Some(Normalize { mean, std }) = &self.normalize {
            mean.iter().try_for_each(|&mean| check::between("data.normalize.mean", mean, -1e12, 1e12))?;
            std.iter().try_for_each(|&std| check::positive("data.normalize.std", std))?;
        }
        Ok(())
    }

    /// The sizes of the clients that may be sampled. It is an error if none of `sizes` is among them.
    pub(crate) fn eligible_sizes(&self, sizes: &[u32]) -> Result<RangeInclusive<u32>> {
        let eligible = self.min_samples.max(1)..=self.max_samples.unwrap_or(u32::MAX);
        if sizes.iter().any(|size| eligible.contains(size)) {
            return Ok(eligible);
        }
        Err(Error::Input(format!(
            "no client is eligible: clients hold {} to {} samples, but data.min_samples is {}{}",
            sizes.iter().min().unwrap_or(&0),
            sizes.iter().max().unwrap_or(&0),
            self.min_samples,
            self.max_samples.map_or(String::new(), |most| format!(" and data.max_samples is {most}")),
        )))
    }
}
