//! The round engine: a state machine with no sockets, files or wall clock.
//!
//! [`Engine::schedule`] runs the virtual clock to the end of the next round and hands out the updates that it accepted.
//! The schedule needs no training, so work that is pruned or dropped is never computed. [`Engine::settle`] then takes
//! what those updates reported. If the sampler asks for losses, `schedule` stops early, and goes on once they are given.

mod available;
mod clock;
mod config;
mod observed;
mod pile_up;
mod policy;
mod roster;
mod state;
#[cfg(test)]
pub(crate) mod tests;
mod world;

pub use config::RoundConfig;
pub(crate) use config::RoundSize;
pub(crate) use state::{EngineState, SamplerState};
pub(crate) use world::World;

use crate::Experiment;
use crate::progress::Tally;
use available::AvailableList;
use clock::Halt;
use config::DivideBy;
use fedclock_base::{ClientId, Error, Phases, Purpose, Result, VirtualTime, stream};
use fedclock_profiles::Availability;
use fedclock_protocol::{Measured, Work};
use fedclock_sampler::{Outcome, Plan, Sampler};
use observed::Observations;
use pile_up::PileUp;
use rand_distr::{Distribution, StandardNormal};
use roster::Roster;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// One piece of work that a client was given.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) client: ClientId,
    /// How often the client was launched before.
    pub(crate) number: u32,
    pub(crate) round: u32,
    pub(crate) start: VirtualTime,
    /// When it arrives or would have arrived; for a dropped client, when it goes offline.
    pub(crate) finish: VirtualTime,
    /// A checkpoint of format 1 lacks this field and those that follow.
    #[serde(default)]
    pub(crate) work: Work,
    /// What each part takes if the launch runs to its end.
    #[serde(default)]
    pub(crate) phases: Phases,
    /// What its update counts before any discount for staleness.
    #[serde(default)]
    weight: f64,
    /// The share of its update that the plan lets it send, if the plan set one.
    #[serde(default)]
    pub(crate) keep: Option<f64>,
}

/// An accepted update, and what its delta counts in the round's sum.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Update {
    pub(crate) launch: Launch,
    pub(crate) weight: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) launch: Launch,
    #[serde(with = "state::OutcomeName")]
    pub(crate) outcome: Outcome,
    /// What the sampler was told.
    pub(crate) utility: Option<f64>,
    loss: Option<f64>,
    #[serde(default)]
    update_norm: Option<f64>,
}

impl Launch {
    /// The order of a round's updates and rows.
    fn order(&self) -> (u32, ClientId, u32) {
        (self.round, self.client, self.number)
    }
}

impl Ending {
    pub(crate) fn without_result(launch: Launch, outcome: Outcome) -> Self {
        Self { launch, outcome, utility: None, loss: None, update_norm: None }
    }

    fn aggregated(launch: Launch, measured: Measured) -> Self {
        Self {
            launch,
            outcome: Outcome::Aggregated,
            utility: Some(measured.report.utility),
            loss: Some(measured.report.loss),
            update_norm: Some(measured.update_norm),
        }
    }
}

/// The policy's latest plan, which later rounds may keep.
#[derive(Default)]
struct Cohort {
    plan: Plan,
    /// The round in which it was made.
    round: u32,
}

/// The round that the clock is in.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Open {
    opened: VirtualTime,
    sampled: usize,
    selections: u64,
    /// The answer to the sampler's latest question, until it has used it.
    losses: Vec<(ClientId, f64)>,
    arrived: Vec<Launch>,
    discarded: Vec<Ending>,
}

/// What the engine needs next.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Step {
    /// The current model's loss on each of these clients, through [`Engine::answer`].
    Losses(Vec<ClientId>),
    Train(Scheduled),
}

/// A round whose clock has run, waiting for its updates to be computed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Scheduled {
    /// In order of launch round, then client.
    pub(crate) updates: Vec<Update>,
    opened: VirtualTime,
    sampled: usize,
    discarded: Vec<Ending>,
}

#[derive(Debug)]
pub(crate) struct Round {
    pub(crate) number: u32,
    pub(crate) clock: VirtualTime,
    pub(crate) duration: VirtualTime,
    pub(crate) sampled: usize,
    /// The work that ended in this round, in order of launch round, then client.
    pub(crate) endings: Vec<Ending>,
    /// What the sum of weighted deltas is divided by; 0 if nothing was aggregated.
    pub(crate) divisor: f64,
    pub(crate) train_loss: Option<f64>,
}

impl Round {
    /// How the work ended that ended in this round.
    pub(crate) fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for Ending { launch, outcome, .. } in &self.endings {
            match outcome {
                Outcome::Aggregated => {
                    tally.aggregated += 1;
                    tally.stale += u64::from(launch.round < self.number);
                }
                Outcome::Pruned => tally.pruned += 1,
                Outcome::Dropped => tally.dropped += 1,
                Outcome::Diverged => tally.diverged += 1,
                _ => {}
            }
        }
        tally
    }
}

pub(crate) struct Engine {
    config: RoundConfig,
    noise: f64,
    seed: u64,
    world: World,
    launches: Vec<u32>,
    roster: Roster,
    /// It stays empty if the policy follows the changes itself.
    available: AvailableList,
    sampler: Box<dyn Sampler>,
    policy: String,
    /// All that the policy knows of the devices. It is `None` if the policy sees their profiles.
    observations: Option<Observations>,
    /// The rounds that the sampler saw in earlier runs. Its round numbers go on from them.
    head_start: u32,
    /// The round that is open, from 1.
    round: u32,
    open: Open,
    now: VirtualTime,
    last_duration: VirtualTime,
    /// Work in flight, in the order that it ends, with whether it ends by dropping out.
    flights: BTreeMap<(VirtualTime, ClientId), (Launch, bool)>,
    cohort: Cohort,
    pile_up: PileUp,
    /// Why a plan's weights have no effect, until that has been said once.
    why_weights_are_ignored: Option<String>,
}

impl Engine {
    pub(crate) fn new(experiment: &Experiment, world: World, availability: Arc<Availability>) -> Result<Self> {
        let mut eligible = (0..).zip(&world.clients).filter(|(_, client)| client.eligible());
        let comes_online = |(id, _)| {
            let presence = availability.at(ClientId(id), VirtualTime::ZERO);
            presence.online || presence.until < VirtualTime::NEVER
        };
        if !eligible.any(comes_online) {
            return Err(Error::Input("no eligible client is ever online; check profiles.availability".into()));
        }
        let observations = (!experiment.sampler.knows_profiles()).then(Observations::default);
        let estimates = observations.as_ref().map(|nothing_yet| nothing_yet.estimates(&world.clients));
        let known_clients = estimates.as_ref().unwrap_or(&world.clients);
        let mut engine = Self {
            config: experiment.round_in_effect(),
            noise: experiment.sampler.noise(),
            seed: experiment.seed,
            launches: vec![0; world.clients.len()],
            roster: Roster::new(&world.clients, availability),
            available: AvailableList::default(),
            sampler: match &experiment.own_policy {
                Some(policy) => (policy.build)(known_clients),
                None => experiment.sampler.start(known_clients, &world.names, experiment.seed)?,
            },
            policy: experiment.policy_name().to_owned(),
            observations,
            head_start: 0,
            round: 1,
            open: Open::default(),
            last_duration: VirtualTime::ZERO,
            now: VirtualTime::ZERO,
            flights: BTreeMap::new(),
            cohort: Cohort::default(),
            pile_up: PileUp::default(),
            why_weights_are_ignored: experiment.why_weights_are_ignored(),
            world,
        };
        engine.revise_estimates()?;
        Ok(engine)
    }

    pub(crate) fn world(&self) -> &World {
        &self.world
    }

    pub(crate) fn sampler_inputs(&self) -> &[fedclock_base::Input] {
        self.sampler.inputs()
    }

    pub(crate) fn gauges(&self) -> Vec<(&'static str, f64)> {
        self.sampler.gauges()
    }

    /// The work that is still running, in order of launch round, then client.
    pub(crate) fn in_flight(&self) -> Vec<Launch> {
        let mut launches: Vec<Launch> = self.flights.values().map(|&(launch, _)| launch).collect();
        launches.sort_unstable_by_key(Launch::order);
        launches
    }

    /// How often a client has been launched.
    pub(crate) fn launches(&self, client: ClientId) -> u32 {
        self.launches[client.index()]
    }

    /// The earliest launch round of any work that can still count.
    pub(crate) fn oldest_useful_launch(&self) -> u32 {
        let rounds = self.flights.values().map(|(launch, _)| launch.round);
        rounds.filter(|&round| self.round - round <= self.config.staleness()).min().unwrap_or(self.round)
    }

    pub(crate) fn schedule(&mut self) -> Result<Step> {
        match if self.config.is_async() { self.run_async_step() } else { self.run_round() } {
            Err(Halt::Asking(clients)) => return Ok(Step::Losses(clients)),
            Err(Halt::Failed(error)) => return Err(error),
            Ok(()) => {}
        }
        let next = Open { opened: self.now, ..Open::default() };
        let Open { opened, sampled, mut arrived, discarded, .. } = std::mem::replace(&mut self.open, next);
        arrived.sort_unstable_by_key(Launch::order);
        let update = |launch: Launch| {
            let discount = self.config.discount(self.round - launch.round);
            Update { launch, weight: (launch.weight * discount) as f32 }
        };
        Ok(Step::Train(Scheduled { updates: arrived.into_iter().map(update).collect(), opened, sampled, discarded }))
    }

    pub(crate) fn answer(&mut self, clients: Vec<ClientId>, losses: Vec<f64>) {
        assert_eq!(clients.len(), losses.len());
        self.open.losses = clients.into_iter().zip(losses).collect();
    }

    /// Closes the round with what each of its updates measured, `None` where it diverged, and tells the sampler.
    pub(crate) fn settle(&mut self, scheduled: Scheduled, measured: &[Option<Measured>]) -> Result<Round> {
        let Scheduled { updates, opened, sampled, discarded: mut endings } = scheduled;
        assert_eq!(updates.len(), measured.len());
        let mut divisor = 0.0;
        let mut loss = 0.0;
        let mut samples = 0.0;
        for (&Update { launch, weight }, &measured) in updates.iter().zip(measured) {
            let Some(measured) = measured else {
                endings.push(Ending::without_result(launch, Outcome::Diverged));
                continue;
            };
            endings.push(Ending::aggregated(launch, measured));
            let work = launch.work.samples() as f64;
            loss += work * measured.report.loss;
            samples += work;
            divisor += match self.config.divide_by {
                DivideBy::Weights => launch.weight,
                DivideBy::Discounted => weight.into(),
            };
        }
        endings.sort_unstable_by_key(|ending| ending.launch.order());
        self.add_noise(&mut endings);
        let mean = mean_utility(&endings);
        endings.iter_mut().filter(|ending| ending.outcome == Outcome::Pruned).for_each(|ending| ending.utility = mean);

        self.tell_policy(&endings)?;
        let train_loss = (samples > 0.0).then(|| loss / samples);
        let number = self.round;
        self.round = number + 1;
        self.last_duration = self.now - opened;
        let round =
            Round { number, clock: self.now, duration: self.last_duration, sampled, endings, divisor, train_loss };
        if let Some(warning) = self.pile_up.count(&round, &self.config) {
            tracing::warn!("{warning}");
        }
        Ok(round)
    }

    fn add_noise(&self, endings: &mut [Ending]) {
        if self.noise == 0.0 {
            return;
        }
        let deviation = self.noise * self.sampler.mean_reward().or(mean_utility(endings)).unwrap_or(0.0);
        for Ending { launch, utility, .. } in endings {
            let mut rng = stream(self.seed, Purpose::UtilityNoise, [launch.client.0.into(), launch.number.into()]);
            let noise: f64 = StandardNormal.sample(&mut rng);
            // Noise feeds the mean reward that scales it, so a huge setting could otherwise grow without bound.
            *utility = utility.map(|utility| (utility + deviation * noise).clamp(0.01, 1e100));
        }
    }
}

fn mean_utility(endings: &[Ending]) -> Option<f64> {
    let utilities = endings.iter().filter_map(|ending| ending.utility);
    let count = utilities.clone().count();
    (count > 0).then(|| utilities.sum::<f64>() / count as f64)
}
