//! The round engine: a state machine with no sockets, files or wall clock.
//!
//! [`Engine::schedule`] runs the virtual clock to the end of the next round and hands out the updates that it accepted.
//! The schedule needs no training, so work that is pruned or dropped is never computed. [`Engine::settle`] then takes
//! what those updates reported. If the sampler asks for losses, `schedule` stops early, and goes on once they are given.

mod clock;
mod config;
mod roster;
mod state;
#[cfg(test)]
mod tests;

pub use config::RoundConfig;
pub(crate) use state::{EngineState, SamplerState};

use crate::Experiment;
use crate::optimizer::Weighting;
use crate::progress::Tally;
use clock::Halt;
use config::DivideBy;
use fedclock_base::{ClientId, Error, Purpose, Result, VirtualTime, stream};
use fedclock_profiles::{Availability, Fleet};
use fedclock_protocol::{Description, Report};
use fedclock_sampler::{Client, Feedback, Outcome, Sampler};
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
}

impl Launch {
    /// The order of a round's updates and rows.
    fn order(&self) -> (u32, ClientId, u32) {
        (self.round, self.client, self.number)
    }
}

impl Ending {
    pub(crate) fn without_result(launch: Launch, outcome: Outcome) -> Self {
        Self { launch, outcome, utility: None, loss: None }
    }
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
    weighting: Weighting,
    noise: f64,
    seed: u64,
    clients: Vec<Client>,
    launches: Vec<u32>,
    roster: Roster,
    sampler: Box<dyn Sampler>,
    policy: String,
    /// The rounds that the sampler saw in earlier runs. Its round numbers go on from them.
    head_start: u32,
    /// The round that is open, from 1.
    round: u32,
    open: Open,
    now: VirtualTime,
    last_duration: VirtualTime,
    /// Work in flight, in the order that it ends, with whether it ends by dropping out.
    flights: BTreeMap<(VirtualTime, ClientId), (Launch, bool)>,
    /// The sampler's latest pick, and the round of it.
    cohort: (Vec<ClientId>, u32),
}

/// Each described client with its time on its device.
pub(crate) fn clients(description: &Description, fleet: &Fleet) -> Result<Vec<Client>> {
    let client = |(id, (&size, &work))| Ok(Client::new(size, work, fleet.duration(ClientId(id), work)?));
    (0..).zip(description.sizes.iter().zip(description.work.iter())).map(client).collect()
}

impl Engine {
    pub(crate) fn new(
        experiment: &Experiment,
        clients: Vec<Client>,
        names: &[String],
        availability: Arc<Availability>,
    ) -> Result<Self> {
        let mut eligible = (0..).zip(&clients).filter(|(_, client)| client.eligible());
        let comes_online = |(id, _)| {
            let presence = availability.at(ClientId(id), VirtualTime::ZERO);
            presence.online || presence.until < VirtualTime::NEVER
        };
        if !eligible.any(comes_online) {
            return Err(Error::Input("no eligible client is ever online; check profiles.availability".into()));
        }
        Ok(Self {
            config: experiment.round.clone(),
            weighting: experiment.server.weighting,
            noise: experiment.sampler.noise(),
            seed: experiment.seed,
            launches: vec![0; clients.len()],
            roster: Roster::new(&clients, availability),
            sampler: match &experiment.own_policy {
                Some(policy) => (policy.build)(&clients),
                None => experiment.sampler.start(&clients, names, experiment.seed)?,
            },
            policy: experiment.policy_name().to_owned(),
            head_start: 0,
            round: 1,
            open: Open::default(),
            last_duration: VirtualTime::ZERO,
            now: VirtualTime::ZERO,
            flights: BTreeMap::new(),
            cohort: (Vec::new(), 0),
            clients,
        })
    }

    pub(crate) fn clients(&self) -> &[Client] {
        &self.clients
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
            let discount = libm::pow((1 + self.round - launch.round).into(), -self.config.stale_exponent);
            Update { launch, weight: (self.weight(launch.client) * discount) as f32 }
        };
        Ok(Step::Train(Scheduled { updates: arrived.into_iter().map(update).collect(), opened, sampled, discarded }))
    }

    pub(crate) fn answer(&mut self, clients: Vec<ClientId>, losses: Vec<f64>) {
        assert_eq!(clients.len(), losses.len());
        self.open.losses = clients.into_iter().zip(losses).collect();
    }

    /// A client's weight before any discount for staleness.
    fn weight(&self, client: ClientId) -> f64 {
        match self.weighting {
            Weighting::Samples => self.clients[client.index()].size.into(),
            Weighting::Even => 1.0,
        }
    }

    /// Closes the round with one report for each of its updates, `None` where it diverged, and tells the sampler.
    pub(crate) fn settle(&mut self, scheduled: Scheduled, reports: &[Option<Report>]) -> Result<Round> {
        let Scheduled { updates, opened, sampled, discarded: mut endings } = scheduled;
        assert_eq!(updates.len(), reports.len());
        let mut divisor = 0.0;
        let mut loss = 0.0;
        let mut samples = 0.0;
        for (&Update { launch, weight }, report) in updates.iter().zip(reports) {
            let outcome = if report.is_some() { Outcome::Aggregated } else { Outcome::Diverged };
            endings.push(Ending { launch, outcome, utility: report.map(|r| r.utility), loss: report.map(|r| r.loss) });
            let Some(report) = report else { continue };
            let work = f64::from(self.clients[launch.client.index()].work);
            loss += work * report.loss;
            samples += work;
            divisor += match self.config.divide_by {
                DivideBy::Weights => self.weight(launch.client),
                DivideBy::Discounted => weight.into(),
            };
        }
        endings.sort_unstable_by_key(|ending| ending.launch.order());
        self.add_noise(&mut endings);
        let mean = mean_utility(&endings);
        endings.iter_mut().filter(|ending| ending.outcome == Outcome::Pruned).for_each(|ending| ending.utility = mean);

        let feedback = endings.iter().map(|e| {
            Feedback::new(e.launch.client, e.outcome, e.utility, self.round - e.launch.round).with_loss(e.loss)
        });
        self.sampler.observe(self.head_start + self.round, &feedback.collect::<Vec<_>>());
        self.sampler.take_failure().map_or(Ok(()), Err)?;
        let train_loss = (samples > 0.0).then(|| loss / samples);
        let number = self.round;
        self.round = number + 1;
        self.last_duration = self.now - opened;
        Ok(Round { number, clock: self.now, duration: self.last_duration, sampled, endings, divisor, train_loss })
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
