//! Policies that choose which clients take part in a round.
//!
//! A policy implements [`Sampler`]. It sees client sizes, durations and feedback, and never the model.

mod draw;
mod exploration;
mod fedcs;
mod oort;
mod pisces;
mod power_of_choice;
mod python;
mod random;
mod refl;
mod state;

pub use fedclock_base::{ClientId, Error, Result, Rng, VirtualTime};

use fedclock_base::{Invalid, Unused, check};
use fedclock_python::{Hook, PythonConfig};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub trait Sampler {
    /// The available clients whose loss under the current model the next `select` needs. It costs no virtual time.
    fn wants_losses(&mut self, _request: &Request, _rng: &mut Rng) -> Vec<ClientId> {
        Vec::new()
    }

    /// Picks up to `request.count` distinct clients out of `request.available`, using no randomness but `rng`.
    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId>;

    /// Hears what became of the work that ended in `round`. It is called once for every round, in order.
    fn observe(&mut self, _round: u32, _feedback: &[Feedback]) {}

    /// The scale of the utility noise, for a policy that keeps rewards. Otherwise it is the round's mean utility.
    fn mean_reward(&self) -> Option<f64> {
        None
    }

    /// Everything that it has learnt, for a checkpoint. A policy that keeps nothing between rounds has no need of this.
    fn save(&mut self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// Takes back what [`Self::save`] gave. The policy was built for the same clients, perhaps with other settings.
    fn restore(&mut self, _state: &[u8]) -> Result<()> {
        Ok(())
    }

    /// Figures that show its state after a round, by name. They go into `sampler.csv`.
    fn gauges(&self) -> Vec<(&'static str, f64)> {
        Vec::new()
    }

    /// The files that it is made of, for the run's record of its inputs.
    fn inputs(&self) -> &[fedclock_base::Input] {
        &[]
    }

    /// Why the last call went wrong, if it did. It is asked after every call, and an error stops the run.
    fn take_failure(&mut self) -> Option<Error> {
        None
    }
}

/// What is known of a client before it has trained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Client {
    /// The samples that it holds.
    pub size: u32,
    /// The samples that it processes in one launch; 0 if it may not be sampled.
    pub work: u32,
    /// How long one launch takes.
    pub duration: VirtualTime,
}

impl Client {
    pub fn new(size: u32, work: u32, duration: VirtualTime) -> Self {
        Self { size, work, duration }
    }

    pub fn eligible(&self) -> bool {
        self.work > 0
    }

    /// How many different samples one launch touches.
    pub fn distinct_samples(&self) -> u32 {
        self.size.min(self.work)
    }
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The round that is opening, from 1.
    pub round: u32,
    pub count: usize,
    /// The clients that are eligible, online and idle, in rising order.
    pub available: &'a [ClientId],
    /// Nobody is working, so the policy must pick someone, even against its own exclusions.
    pub must_pick: bool,
    /// The picks replace clients that have ended, so this may be one of many requests in the round.
    pub replacing: bool,
    pub now: VirtualTime,
    /// How long the round before took.
    pub last_duration: VirtualTime,
    /// The answer to [`Sampler::wants_losses`], in its order.
    pub losses: &'a [(ClientId, f64)],
    online_until: &'a [VirtualTime],
}

impl<'a> Request<'a> {
    /// A request at time zero, with every client online for good.
    pub fn new(round: u32, count: usize, available: &'a [ClientId], must_pick: bool) -> Self {
        let (now, last_duration) = Default::default();
        Self {
            round,
            count,
            available,
            must_pick,
            replacing: false,
            now,
            last_duration,
            losses: &[],
            online_until: &[],
        }
    }

    /// `online_until` has an entry for every client.
    pub fn at(self, now: VirtualTime, last_duration: VirtualTime, online_until: &'a [VirtualTime]) -> Self {
        Self { now, last_duration, online_until, ..self }
    }

    pub fn replacing(self, replacing: bool) -> Self {
        Self { replacing, ..self }
    }

    pub fn with_losses(self, losses: &'a [(ClientId, f64)]) -> Self {
        Self { losses, ..self }
    }

    /// When an available client next goes offline.
    pub fn online_until(&self, client: ClientId) -> VirtualTime {
        self.online_until.get(client.index()).copied().unwrap_or(VirtualTime::NEVER)
    }
}

/// How one launch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    Aggregated,
    /// It was still running at the staleness bound.
    Pruned,
    /// The client went offline.
    Dropped,
    /// Its delta was not finite.
    Diverged,
    /// The run ended first.
    Unfinished,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Aggregated => "aggregated",
            Self::Pruned => "pruned",
            Self::Dropped => "dropped",
            Self::Diverged => "diverged",
            Self::Unfinished => "unfinished",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Feedback {
    pub client: ClientId,
    pub outcome: Outcome,
    /// The client's utility with noise; for a pruned client, the round's mean, if it had any update.
    pub utility: Option<f64>,
    /// Rounds between the launch and this outcome.
    pub staleness: u32,
    /// The mean training loss of an aggregated client.
    pub loss: Option<f64>,
}

impl Feedback {
    pub fn new(client: ClientId, outcome: Outcome, utility: Option<f64>, staleness: u32) -> Self {
        Self { client, outcome, utility, staleness, loss: None }
    }

    pub fn with_loss(self, loss: Option<f64>) -> Self {
        Self { loss, ..self }
    }
}

/// The `[sampler]` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct SamplerConfig {
    policy: Policy,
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
        self.pisces.validate()
    }

    /// The settings of this section that have no effect.
    pub fn unused(&self) -> Unused {
        let name = self.policy_name();
        let mut unused = Self::unused_by_others(name);
        if matches!(self.policy, Policy::Random | Policy::PowerOfChoice | Policy::Fedcs | Policy::Refl) {
            unused.add(&["sampler.noise"], format_args!("the policy {name:?} reads no utilities"));
        }
        match self.policy {
            Policy::Random | Policy::Fedcs => {
                unused.add(&["sampler.init"], format_args!("the policy {name:?} keeps no state"));
            }
            Policy::Oort => unused.merge(self.oort.unused(self.init.is_some())),
            Policy::Pisces => unused.merge(self.pisces.unused()),
            Policy::PowerOfChoice | Policy::Refl | Policy::Python => {}
        }
        unused
    }

    /// The settings that belong to other policies than the one called `chosen`, which need not be built in.
    #[doc(hidden)]
    pub fn unused_by_others(chosen: &str) -> Unused {
        let mut unused = Unused::default();
        unused.add_alternatives("sampler", "policy", chosen, &["oort", "power-of-choice", "fedcs", "refl", "pisces"]);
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
            Policy::Python => "python",
        }
    }

    /// The deviation of the noise on utilities, as a multiple of the mean reward.
    pub fn noise(&self) -> f64 {
        self.noise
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
            Policy::Random => Box::new(random::Random),
            Policy::Oort => Box::new(oort::Oort::new(self.oort.clone(), clients)),
            Policy::PowerOfChoice => {
                Box::new(power_of_choice::PowerOfChoice::new(self.power_of_choice.clone(), clients))
            }
            Policy::Fedcs => Box::new(fedcs::FedCs::new(&self.fedcs, clients)),
            Policy::Refl => Box::new(refl::Refl::new(&self.refl, clients)),
            Policy::Pisces => Box::new(pisces::Pisces::new(self.pisces.clone(), clients)),
            Policy::Python => panic!("the python policy can fail to start, so it needs SamplerConfig::start"),
        }
    }
}
