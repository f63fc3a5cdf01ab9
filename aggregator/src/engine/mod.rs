//! The round engine: a state machine with no sockets, files or wall clock.
//!
//! [`Engine::schedule`] runs the virtual clock to the end of the next round and hands out the updates that it accepted.
//! The schedule needs no training, so work that is pruned or dropped is never computed. [`Engine::settle`] then takes
//! what those updates reported.

mod config;
mod roster;
#[cfg(test)]
mod tests;

pub use config::RoundConfig;

use crate::Experiment;
use crate::optimizer::Weighting;
use config::{DivideBy, Late};
use fedclock_base::{ClientId, Error, Purpose, Result, VirtualTime, stream};
use fedclock_profiles::{Availability, Fleet};
use fedclock_protocol::{Description, Report};
use fedclock_sampler::{Client, Feedback, Outcome, Request, Sampler};
use rand_distr::{Distribution, StandardNormal};
use roster::Roster;
use std::collections::BTreeMap;
use std::sync::Arc;

/// One piece of work that a client was given.
#[derive(Clone, Copy, Debug, PartialEq)]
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
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Update {
    pub(crate) launch: Launch,
    pub(crate) weight: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ending {
    pub(crate) launch: Launch,
    pub(crate) outcome: Outcome,
    /// What the sampler was told.
    pub(crate) utility: Option<f64>,
}

/// A round whose clock has run, waiting for its updates to be computed.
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

pub(crate) struct Engine {
    config: RoundConfig,
    weighting: Weighting,
    noise: f64,
    seed: u64,
    clients: Vec<Client>,
    launches: Vec<u32>,
    roster: Roster,
    sampler: Box<dyn Sampler>,
    round: u32,
    now: VirtualTime,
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
    pub(crate) fn new(experiment: &Experiment, clients: Vec<Client>, availability: Arc<Availability>) -> Result<Self> {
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
            sampler: experiment.sampler.build(&clients),
            round: 0,
            now: VirtualTime::ZERO,
            flights: BTreeMap::new(),
            cohort: (Vec::new(), 0),
            clients,
        })
    }

    pub(crate) fn clients(&self) -> &[Client] {
        &self.clients
    }

    /// The work that is still running, in order of launch round, then client.
    pub(crate) fn in_flight(&self) -> Vec<Launch> {
        let mut launches: Vec<Launch> = self.flights.values().map(|&(launch, _)| launch).collect();
        launches.sort_unstable_by_key(|launch| (launch.round, launch.client));
        launches
    }

    pub(crate) fn schedule(&mut self) -> Result<Scheduled> {
        self.round += 1;
        let opened = self.now;
        let sampled = self.launch()?;
        let deadline = self.config.deadline_s.map_or(VirtualTime::NEVER, |s| self.now + VirtualTime::from_seconds(s));
        let at_bound = |launch: &Launch| launch.round + self.config.staleness <= self.round;
        let mut overdue = self.flights.values().filter(|(launch, _)| at_bound(launch)).count();
        let (mut arrived, mut discarded) = (Vec::new(), Vec::new());

        while (arrived.len() < self.config.participants || self.config.late == Late::Wait && overdue > 0)
            && let Some(next) = self.flights.first_entry()
        {
            if next.key().0 > deadline {
                self.now = deadline;
                break;
            }
            let (launch, drops) = next.remove();
            self.now = launch.finish;
            overdue -= usize::from(at_bound(&launch));
            if drops {
                discarded.push(Ending { launch, outcome: Outcome::Dropped, utility: None });
            } else {
                arrived.push(launch);
            }
        }
        if self.now == VirtualTime::NEVER {
            return Err(Error::Run(format!(
                "the virtual clock passed its limit of 584,000 years in round {}",
                self.round
            )));
        }
        let pruned = self.flights.extract_if(.., |_, (launch, _)| at_bound(launch));
        discarded.extend(pruned.map(|(_, (launch, _))| {
            let finish = launch.start + self.clients[launch.client.index()].duration;
            Ending { launch: Launch { finish, ..launch }, outcome: Outcome::Pruned, utility: None }
        }));

        for launch in arrived.iter().chain(discarded.iter().map(|ending| &ending.launch)) {
            self.roster.set_busy(launch.client, false);
        }
        arrived.sort_unstable_by_key(|launch| (launch.round, launch.client));
        let update = |launch: Launch| {
            let discount = libm::pow((1 + self.round - launch.round).into(), -self.config.stale_exponent);
            Update { launch, weight: (self.weight(launch.client) * discount) as f32 }
        };
        Ok(Scheduled { updates: arrived.into_iter().map(update).collect(), opened, sampled, discarded })
    }

    /// Starts the round's clients, and returns how many. If nobody can work now, the clock jumps until somebody can.
    fn launch(&mut self) -> Result<usize> {
        let (cohort, since) = &self.cohort;
        let keep = !cohort.is_empty() && (self.config.fixed_clients || self.round - since < self.config.resample_every);
        let picked = loop {
            self.roster.advance(self.now);
            let picked = if keep {
                self.cohort.0.iter().copied().filter(|&client| self.roster.is_available(client)).collect()
            } else {
                self.sample()?
            };
            if !picked.is_empty() || !self.flights.is_empty() {
                break picked;
            }
            let next = match keep {
                true => self.cohort.0.iter().map(|&client| self.roster.next_change(client)).min(),
                false => self.roster.first_change(),
            };
            let stuck = || Error::Run(format!("round {}: no client that may be picked comes online again", self.round));
            self.now = next.filter(|&next| next < VirtualTime::NEVER).ok_or_else(stuck)?;
        };
        for &client in &picked {
            let (arrival, offline) =
                (self.now + self.clients[client.index()].duration, self.roster.next_change(client));
            let number = self.launches[client.index()];
            let launch = Launch { client, number, round: self.round, start: self.now, finish: arrival.min(offline) };
            self.flights.insert((launch.finish, client), (launch, offline < arrival));
            self.launches[client.index()] += 1;
            self.roster.set_busy(client, true);
        }
        Ok(picked.len())
    }

    fn sample(&mut self) -> Result<Vec<ClientId>> {
        let request =
            Request::new(self.round, self.config.cohort_size(), self.roster.available(), self.flights.is_empty());
        let mut picked = Vec::new();
        if !request.available.is_empty() {
            picked = self.sampler.select(&request, &mut stream(self.seed, Purpose::Sampling, [self.round.into(), 0]));
            picked.sort_unstable();
            let allowed = usize::from(request.must_pick)..=request.count;
            let distinct = picked.is_sorted_by(|a, b| a < b);
            if !(allowed.contains(&picked.len()) && distinct && picked.iter().all(|&c| self.roster.is_available(c))) {
                let problem = "the sampler picked too few, too many, repeated or unavailable clients";
                return Err(Error::Run(format!("round {}: {problem}", self.round)));
            }
        }
        self.cohort = (picked.clone(), self.round);
        Ok(picked)
    }

    /// A client's weight before any discount for staleness.
    fn weight(&self, client: ClientId) -> f64 {
        match self.weighting {
            Weighting::Samples => self.clients[client.index()].size.into(),
            Weighting::Even => 1.0,
        }
    }

    /// Closes the round with one report for each of its updates, `None` where it diverged, and tells the sampler.
    pub(crate) fn settle(&mut self, scheduled: Scheduled, reports: &[Option<Report>]) -> Round {
        let Scheduled { updates, opened, sampled, discarded: mut endings } = scheduled;
        assert_eq!(updates.len(), reports.len());
        let (mut divisor, mut loss, mut samples) = (0.0, 0.0, 0.0);
        for (&Update { launch, weight }, report) in updates.iter().zip(reports) {
            let outcome = if report.is_some() { Outcome::Aggregated } else { Outcome::Diverged };
            endings.push(Ending { launch, outcome, utility: report.map(|report| report.utility) });
            let Some(report) = report else { continue };
            let work = f64::from(self.clients[launch.client.index()].work);
            (loss, samples) = (loss + work * report.loss, samples + work);
            divisor += match self.config.divide_by {
                DivideBy::Weights => self.weight(launch.client),
                DivideBy::Discounted => weight.into(),
            };
        }
        endings.sort_unstable_by_key(|ending| (ending.launch.round, ending.launch.client));
        self.add_noise(&mut endings);
        let mean = mean_utility(&endings);
        endings.iter_mut().filter(|ending| ending.outcome == Outcome::Pruned).for_each(|ending| ending.utility = mean);

        let feedback =
            endings.iter().map(|e| Feedback::new(e.launch.client, e.outcome, e.utility, self.round - e.launch.round));
        self.sampler.observe(self.round, &feedback.collect::<Vec<_>>());
        let train_loss = (samples > 0.0).then(|| loss / samples);
        Round {
            number: self.round,
            clock: self.now,
            duration: self.now - opened,
            sampled,
            endings,
            divisor,
            train_loss,
        }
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
