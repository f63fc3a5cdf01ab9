//! The keys of `[server]` that choose the aggregation rule, and the building of that rule.

use super::Rule;
use super::coordinatewise::Coordinatewise;
use super::fednova::FedNova;
use super::geometric_median::GeometricMedian;
use super::krum::Krum;
use super::python::PythonRule;
use fedclock_base::{Invalid, Result, Unused, check};
use fedclock_protocol::{Description, TensorInfo};
use fedclock_python::{Hook, PythonConfig};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// The values of `server.aggregate`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Choice {
    #[default]
    Mean,
    Fednova,
    Median,
    TrimmedMean,
    Krum,
    GeometricMedian,
    Python,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TrimmedMeanConfig {
    /// The share of the values that is left out at each end.
    share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct KrumConfig {
    /// How many of a round's updates may be an attacker's.
    pub(super) attackers: usize,
    /// How many updates it averages.
    pub(super) keep: usize,
}

impl Default for TrimmedMeanConfig {
    fn default() -> Self {
        Self { share: 0.1 }
    }
}

impl Default for KrumConfig {
    fn default() -> Self {
        Self { attackers: 2, keep: 1 }
    }
}

/// Those keys together.
pub(crate) struct RuleConfig<'a> {
    pub(crate) choice: Choice,
    pub(crate) python: Option<&'a Path>,
    pub(crate) args: Option<&'a toml::Table>,
    pub(crate) trimmed_mean: TrimmedMeanConfig,
    pub(crate) krum: KrumConfig,
}

/// What a rule may need to know of its run.
pub(crate) struct Setting<'a> {
    pub(crate) seed: u64,
    /// That of the clients' SGD.
    pub(crate) momentum: f64,
    pub(crate) interpreter: PythonConfig,
    pub(crate) description: &'a Description,
    /// The tensors in a delta.
    pub(crate) tensors: &'a [TensorInfo],
}

impl RuleConfig<'_> {
    pub(crate) fn name(&self) -> &'static str {
        match self.choice {
            Choice::Mean => "mean",
            Choice::Fednova => "fednova",
            Choice::Median => "median",
            Choice::TrimmedMean => "trimmed-mean",
            Choice::Krum => "krum",
            Choice::GeometricMedian => "geometric-median",
            Choice::Python => "python",
        }
    }

    /// Whether it counts all updates alike, whatever their weights.
    pub(crate) fn is_robust(&self) -> bool {
        matches!(self.choice, Choice::Median | Choice::TrimmedMean | Choice::Krum | Choice::GeometricMedian)
    }

    /// Whether it is the trimmed mean, with too small a share to leave out any of so many updates.
    pub(crate) fn trims_nothing_of(&self, updates: usize) -> bool {
        let rule = Coordinatewise::TrimmedMean { share: self.trimmed_mean.share };
        self.choice == Choice::TrimmedMean && rule.middle(updates.max(1)).start == 0
    }

    fn hook(&self) -> Result<Option<Hook>, Invalid> {
        Hook::new("server", self.python, self.args)
    }

    /// `usual_updates` is how many updates close a round, if the config tells.
    pub(crate) fn validate(&self, usual_updates: Option<usize>) -> Result<(), Invalid> {
        if self.hook()?.is_none() && self.choice == Choice::Python {
            return Err(Invalid::new("server.python", "is missing; name the rule's class, as \"method.py:Median\""));
        }
        if !(0.0..0.5).contains(&self.trimmed_mean.share) {
            return Err(Invalid::new("server.trimmed-mean.share", "must be at least 0 and below 0.5"));
        }
        check::between("server.krum.attackers", self.krum.attackers, 0, 1_000_000)?;
        check::between("server.krum.keep", self.krum.keep, 1, 1_000_000)?;
        let needed = Krum(self.krum).fewest_updates();
        match usual_updates {
            Some(usual) if self.choice == Choice::Krum && usual < needed => {
                let KrumConfig { attackers, keep } = self.krum;
                let problem = format!(
                    "\"krum\" with attackers = {attackers} and keep = {keep} needs {needed} updates in a round, but \
                     round.participants is {usual}; raise that, or lower those in [server.krum]"
                );
                Err(Invalid::new("server.aggregate", problem))
            }
            _ => Ok(()),
        }
    }

    /// The settings of other rules than the one called `chosen`, which need not be built in.
    pub(crate) fn unused_by_others(chosen: &str) -> Unused {
        let mut unused = Unused::default();
        unused.add_alternatives("server", "aggregate", chosen, &["trimmed-mean", "krum"]);
        let reason = format!("server.aggregate is {chosen:?}");
        if chosen != "python" {
            unused.add(&["server.python", "server.args"], &reason);
        }
        if chosen != "mean" {
            unused.add(&["round.divide_by"], &reason);
        }
        unused
    }

    /// The rule, if it treats each coordinate apart from the others and so can work on a slice of the updates.
    /// `momentum` is that of the clients' SGD.
    pub(crate) fn for_slices(&self, momentum: f64) -> Option<Box<dyn Rule>> {
        match self.choice {
            Choice::Fednova => Some(Box::new(FedNova { momentum })),
            Choice::Median => Some(Box::new(Coordinatewise::Median)),
            Choice::TrimmedMean => Some(Box::new(Coordinatewise::TrimmedMean { share: self.trimmed_mean.share })),
            Choice::Mean | Choice::Krum | Choice::GeometricMedian | Choice::Python => None,
        }
    }

    /// The rule, or `None` for the mean.
    pub(crate) fn build(&self, setting: Setting) -> Result<Option<Box<dyn Rule>>> {
        Ok(Some(match self.choice {
            Choice::Mean => return Ok(None),
            Choice::Fednova | Choice::Median | Choice::TrimmedMean => return Ok(self.for_slices(setting.momentum)),
            Choice::Krum => Box::new(Krum(self.krum)),
            Choice::GeometricMedian => Box::new(GeometricMedian),
            Choice::Python => Box::new(PythonRule::start(self.hook()?.expect("it is valid"), &setting)?),
        }))
    }
}
