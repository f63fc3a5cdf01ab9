//! Policies that choose which clients take part in a round.
//!
//! A policy implements [`Sampler`]. It sees client sizes, durations and feedback, and never the model.

mod draw;
mod oort;
mod random;

pub use fedclock_base::{ClientId, Rng, VirtualTime};

use fedclock_base::{Invalid, check};
use serde::{Deserialize, Serialize};

pub trait Sampler {
    /// Picks up to `request.count` distinct clients out of `request.available`, using no randomness but `rng`.
    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId>;

    /// Hears what became of the work that ended in `round`. It is called once for every round, in order.
    fn observe(&mut self, _round: u32, _feedback: &[Feedback]) {}

    /// The scale of the utility noise, for a policy that keeps rewards. Otherwise it is the round's mean utility.
    fn mean_reward(&self) -> Option<f64> {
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
}

impl<'a> Request<'a> {
    pub fn new(round: u32, count: usize, available: &'a [ClientId], must_pick: bool) -> Self {
        Self { round, count, available, must_pick }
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
}

impl Feedback {
    pub fn new(client: ClientId, outcome: Outcome, utility: Option<f64>, staleness: u32) -> Self {
        Self { client, outcome, utility, staleness }
    }
}

/// The `[sampler]` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SamplerConfig {
    policy: Policy,
    noise: f64,
    oort: oort::OortConfig,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Policy {
    #[default]
    Random,
    Oort,
}

impl SamplerConfig {
    pub fn validate(&self) -> Result<(), Invalid> {
        check::between("sampler.noise", self.noise, 0.0, 1e6)?;
        self.oort.validate()
    }

    pub fn policy_name(&self) -> &'static str {
        match self.policy {
            Policy::Random => "random",
            Policy::Oort => "oort",
        }
    }

    /// The deviation of the noise on utilities, as a multiple of the mean reward.
    pub fn noise(&self) -> f64 {
        self.noise
    }

    /// The policy for these clients, of which at least one is eligible.
    pub fn build(&self, clients: &[Client]) -> Box<dyn Sampler> {
        match self.policy {
            Policy::Random => Box::new(random::Random),
            Policy::Oort => Box::new(oort::Oort::new(self.oort.clone(), clients)),
        }
    }
}
