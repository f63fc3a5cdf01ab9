//! The `[sampler]` section of a config, which builds the policy that it names.

use crate::{
    Client, Result, Sampler, cadence, fedcs, oort, pisces, poisson, power_of_choice, pyramid, python, random, refl,
    sticky, tifl,
};
use fedclock_base::{Invalid, Unused, check};
use fedclock_python::{Hook, PythonConfig};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// The `[sampler]` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct SamplerConfig {
    policy: Policy,
    knows: Knowledge,
    noise: f64,
    init: Option<PathBuf>,
    /// `FILE:CLASS` of the `python` policy.
    python: Option<PathBuf>,
    args: Option<toml::Table>,
    #[serde(skip)]
    interpreter: PythonConfig,
    oort: oort::OortConfig,
    power_of_choice: power_of_choice::PowerOfChoiceConfig,
    fedcs: fedcs::FedCsConfig,
    refl: refl::ReflConfig,
    pisces: pisces::PiscesConfig,
    pyramid: pyramid::PyramidConfig,
    tifl: tifl::TiflConfig,
    sticky: sticky::StickyConfig,
    cadence: cadence::CadenceConfig,
}

/// What a policy may know of the clients' devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Knowledge {
    /// Every client's profile, from the start.
    #[default]
    Profiles,
    /// Only what earlier launches have shown.
    Observed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Policy {
    #[default]
    Random,
    Oort,
    PowerOfChoice,
    Fedcs,
    Refl,
    Pisces,
    Pyramid,
    Tifl,
    Sticky,
    Poisson,
    Cadence,
    Python,
}

impl SamplerConfig {
    pub fn validate(&self) -> Result<(), Invalid> {
        check::between("sampler.noise", self.noise, 0.0, 1e6)?;
        if self.hook()?.is_none() && self.policy == Policy::Python {
            let problem = "is missing; name the policy's class, as \"my_policy.py:Policy\"";
            return Err(Invalid::new("sampler.python", problem));
        }
        self.oort.validate()?;
        self.power_of_choice.validate()?;
        self.fedcs.validate()?;
        self.pisces.validate()?;
        self.pyramid.validate()?;
        self.tifl.validate()?;
        self.sticky.validate()?;
        self.cadence.validate()
    }

    /// The settings of this section that have no effect.
    pub fn unused(&self) -> Unused {
        let name = self.policy_name();
        let mut unused = Self::unused_by_others(name);
        if !matches!(self.policy, Policy::Oort | Policy::Pyramid | Policy::Pisces | Policy::Python) {
            unused.add(&["sampler.noise"], format_args!("the policy {name:?} reads no utilities"));
        }
        if matches!(
            self.policy,
            Policy::Random | Policy::PowerOfChoice | Policy::Pisces | Policy::Sticky | Policy::Poisson
        ) {
            unused.add(&["sampler.knows"], format_args!("the policy {name:?} looks at no device"));
        }
        let keeps_no_state = format!("the policy {name:?} keeps no state");
        match self.policy {
            Policy::Random => unused.add(&["sampler.init"], keeps_no_state),
            Policy::Fedcs if self.knows_profiles() => unused.add(&["sampler.init"], keeps_no_state),
            Policy::Poisson => {
                unused.add(&["sampler.init"], keeps_no_state);
                let of_cohorts = ["round.overcommit", "round.launch"];
                unused.add(&of_cohorts, "the policy \"poisson\" draws how many clients it launches");
            }
            Policy::Oort | Policy::Pyramid => unused.merge(self.oort.unused(self.init.is_some())),
            Policy::Pisces => unused.merge(self.pisces.unused()),
            _ => {}
        }
        unused
    }

    /// The settings that belong to other policies than the one called `chosen`, which need not be built in.
    #[doc(hidden)]
    pub fn unused_by_others(chosen: &str) -> Unused {
        let mut unused = Unused::default();
        let tables = ["power-of-choice", "fedcs", "refl", "pisces", "pyramid", "tifl", "sticky", "cadence"];
        unused.add_alternatives("sampler", "policy", chosen, &tables);
        // PyramidFL scores clients as Oort does, and with its settings.
        if chosen != "pyramid" {
            unused.add_alternatives("sampler", "policy", chosen, &["oort"]);
        }
        if chosen != "python" {
            unused.add(&["sampler.python", "sampler.args"], format_args!("sampler.policy is {chosen:?}"));
        }
        unused
    }

    /// Whether a config can choose a policy of this name with no help from a Rust program.
    #[doc(hidden)]
    pub fn is_built_in(name: &str) -> bool {
        toml::Value::from(name).try_into::<Policy>().is_ok()
    }

    pub fn policy_name(&self) -> &'static str {
        match self.policy {
            Policy::Random => "random",
            Policy::Oort => "oort",
            Policy::PowerOfChoice => "power-of-choice",
            Policy::Fedcs => "fedcs",
            Policy::Refl => "refl",
            Policy::Pisces => "pisces",
            Policy::Pyramid => "pyramid",
            Policy::Tifl => "tifl",
            Policy::Sticky => "sticky",
            Policy::Poisson => "poisson",
            Policy::Cadence => "cadence",
            Policy::Python => "python",
        }
    }

    /// Whether the policy may see the devices' profiles, and not only what it has observed.
    pub fn knows_profiles(&self) -> bool {
        self.knows == Knowledge::Profiles
    }

    /// The deviation of the noise on utilities, as a multiple of the mean reward.
    pub fn noise(&self) -> f64 {
        self.noise
    }

    /// The value of `sampler.cadence.least_keep`.
    #[doc(hidden)]
    pub fn least_keep_of_cadence(&self) -> f64 {
        self.cadence.least_keep
    }

    /// The run whose sampler state this one starts from.
    pub fn init(&self) -> Option<&Path> {
        self.init.as_deref()
    }

    /// The settings that name files, by key.
    pub fn paths_mut(&mut self) -> Vec<(&'static str, &mut PathBuf)> {
        let files = [("sampler.init", &mut self.init), ("sampler.python", &mut self.python)];
        files.into_iter().filter_map(|(key, path)| Some((key, path.as_mut()?))).collect()
    }

    /// The same settings, with the `python` policy run by this interpreter.
    pub fn with_interpreter(self, interpreter: PythonConfig) -> Self {
        Self { interpreter, ..self }
    }

    fn hook(&self) -> Result<Option<Hook>, Invalid> {
        Hook::new("sampler", self.python.as_deref(), self.args.as_ref())
    }

    /// As [`Self::build`], for any policy. `names` are the data's own client ids, or empty if it has none.
    pub fn start(&self, clients: &[Client], names: &[String], seed: u64) -> Result<Box<dyn Sampler>> {
        if self.policy != Policy::Python {
            return Ok(self.build(clients));
        }
        self.validate()?;
        let hook = self.hook()?.expect("it is valid");
        Ok(Box::new(python::Python::start(&self.interpreter, hook, clients, names, seed)?))
    }

    /// The built-in policy for these clients, of which at least one is eligible.
    ///
    /// # Panics
    ///
    /// For the `python` policy, which needs [`Self::start`].
    pub fn build(&self, clients: &[Client]) -> Box<dyn Sampler> {
        match self.policy {
            Policy::Random => Box::new(random::Random::new(clients)),
            Policy::Oort => Box::new(oort::Oort::new(self.oort.clone(), clients)),
            Policy::PowerOfChoice => {
                Box::new(power_of_choice::PowerOfChoice::new(self.power_of_choice.clone(), clients))
            }
            Policy::Fedcs => Box::new(fedcs::FedCs::new(&self.fedcs, clients)),
            Policy::Refl => Box::new(refl::Refl::new(&self.refl, clients)),
            Policy::Pisces => Box::new(pisces::Pisces::new(self.pisces.clone(), clients)),
            Policy::Pyramid => Box::new(pyramid::Pyramid::new(self.pyramid, self.oort.clone(), clients)),
            Policy::Tifl => Box::new(tifl::Tifl::new(self.tifl.clone(), clients)),
            Policy::Sticky => Box::new(sticky::Sticky::new(self.sticky.clone(), clients)),
            Policy::Poisson => Box::new(poisson::Poisson::new(clients)),
            Policy::Cadence => Box::new(cadence::Cadence::new(self.cadence, clients)),
            Policy::Python => panic!("the python policy can fail to start, so it needs SamplerConfig::start"),
        }
    }
}
