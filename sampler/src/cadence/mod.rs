//! Cadence: give each round the length that yields the most fresh data for each second, and fit the work to it.
//!
//! A client's *freshness* falls with each launch. So the first rounds are short and use the fastest clients, and later
//! ones grow longer to reach the data of slower clients. The policy reads no losses. `docs/league.md` has the rule.

mod config;
mod length;
mod work;

pub(crate) use config::CadenceConfig;

use crate::index::{ClientSet, Watch};
use crate::{Client, ClientId, Feedback, Outcome, Plan, Request, Result, Rng, Sampler, VirtualTime, draw, state};
use length::Candidate;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use work::Fitter;

/// A round has at most this many candidates for each client that it launches.
const POOL_FOR_EACH_PLACE: usize = 20;
/// No round is made longer than this share of its candidates need, since a few devices are very slow indeed.
const MOST_COVERED: f64 = 0.95;
/// The slack settles where this share of the launches is late.
const LATE_SHARE: f64 = 0.3;
/// How far the logarithm of the slack moves in a round, for each unit by which the share of late launches is off.
const SLACK_GAIN: f64 = 0.3;
/// The least slack covers the rounding of the clients' times.
const LEAST_SLACK: f64 = 1.001;
const MOST_SLACK: f64 = 10.0;
/// The need of a client that never arrives stops growing here.
const MOST_DOUBLINGS: u32 = 20;

pub(crate) struct Cadence {
    config: CadenceConfig,
    clients: Vec<Client>,
    are_times_estimates: bool,
    learnt: Learnt,
    watch: Watch,
    /// The available clients of whose times nothing has been observed.
    unheard: ClientSet,
    /// The other available clients.
    known: ClientSet,
}

/// All that a checkpoint keeps.
#[derive(Serialize, Deserialize)]
struct Learnt {
    /// A round's deadline, as a multiple of its planned length.
    slack: f64,
    /// Of each client that has been launched.
    records: BTreeMap<ClientId, Record>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Record {
    launches: u32,
    /// The round in which its last launch ended.
    last_round: u32,
    /// Whether an update of it has ever arrived. Until then an estimate of its time is only a lower bound.
    has_arrived: bool,
}

impl Cadence {
    pub(crate) fn new(config: CadenceConfig, clients: &[Client]) -> Self {
        let learnt = Learnt { slack: LEAST_SLACK, records: BTreeMap::new() };
        Self {
            config,
            clients: clients.to_vec(),
            are_times_estimates: false,
            learnt,
            watch: Watch::new(clients.len()),
            unheard: ClientSet::new(clients.len()),
            known: ClientSet::new(clients.len()),
        }
    }

    /// Files a client anew, after its availability or what is known of it has changed.
    fn refile(&mut self, id: ClientId) {
        let is_available = self.watch.available().contains(id);
        let is_unheard = self.are_times_estimates && self.clients[id.index()].is_unheard();
        self.unheard.set(id, is_available && is_unheard);
        self.known.set(id, is_available && !is_unheard);
    }

    /// Draws the *scouts*, which are launched to learn their times, and a pool of clients whose times are known.
    fn scouts_and_pool(&self, request: &Request, rng: &mut Rng) -> (Vec<ClientId>, Vec<ClientId>) {
        let pool_size = POOL_FOR_EACH_PLACE.saturating_mul(request.count);
        let Self { unheard, known, .. } = self;
        let usual_scouts = request.count.div_ceil(if known.len() < pool_size { 2 } else { 10 });
        // A choice among the known clients needs two for each place.
        let unfilled_places = request.count.saturating_sub(known.len() / 2);
        let scouts = unheard.draw(usual_scouts.max(unfilled_places), rng);
        (scouts, known.draw(pool_size, rng))
    }

    /// Whether the client's times are those of its profile, or have been measured.
    fn is_timed(&self, id: ClientId) -> bool {
        !self.are_times_estimates || self.learnt.records.get(&id).is_some_and(|record| record.has_arrived)
    }

    fn launches(&self, id: ClientId) -> u32 {
        self.learnt.records.get(&id).map_or(0, |record| record.launches)
    }

    /// The shortest round that the client fits, in seconds. Until it has been timed, that doubles with each launch.
    fn need_s(&self, id: ClientId, fitter: &Fitter) -> f64 {
        let doublings = if self.is_timed(id) { 0 } else { self.launches(id).min(MOST_DOUBLINGS) };
        fitter.need_s(&self.clients[id.index()]) * f64::from(1u32 << doublings)
    }

    /// The clients of the `pool` that can finish in time, in rising order of need. If none can, it is all of them.
    fn candidates(&self, pool: &[ClientId], fitter: &Fitter, request: &Request) -> Vec<Candidate> {
        let launches = |id: &ClientId| self.launches(*id);
        let need_s = |id: &ClientId| self.need_s(*id, fitter);
        let mut in_time = pool.to_vec();
        in_time.retain(|id| need_s(id) <= self.time_left_s(*id, request));
        if in_time.is_empty() {
            in_time = pool.to_vec();
        }
        // Only the ratios of freshness matter, and these do not all vanish in a long run.
        let fewest_launches = in_time.iter().map(launches).min().unwrap_or(0);
        let freshness = |id| libm::exp(-f64::from(launches(id) - fewest_launches) / self.config.patience);
        let mut candidates: Vec<Candidate> =
            in_time.iter().map(|id| Candidate { id: *id, need_s: need_s(id), freshness: freshness(id) }).collect();
        candidates.sort_by(|a, b| a.need_s.total_cmp(&b.need_s));
        candidates
    }

    /// The most seconds of work that can be planned for the client, before it goes offline or the config ends the round.
    fn time_left_s(&self, id: ClientId, request: &Request) -> f64 {
        let online = request.online_until(id) - request.now;
        online.min(request.deadline).seconds() / self.learnt.slack
    }

    /// The planned length of a round with so many `places` for the `candidates`, in seconds.
    fn length_s(&self, candidates: &[Candidate], places: usize, round: u32) -> f64 {
        // In a large fleet no fast client is used twice, so freshness alone would never let slower ones in. This is the
        // share of a full pool that could have been launched `patience` times each by now.
        let worn_share = f64::from(round) / (POOL_FOR_EACH_PLACE as f64 * self.config.patience);
        let count_of = |share: f64| share * candidates.len() as f64;
        let fewest = places.max(count_of(worn_share.min(self.config.coverage)) as usize);
        let most = fewest.max(count_of(MOST_COVERED).ceil() as usize).min(candidates.len());
        length::best_length_s(&candidates[..most], places, fewest)
    }

    /// The best of the candidates that are `fitting` the round, which are in rising order of need.
    fn pick(&self, fitting: &[Candidate], places: usize, round: u32) -> Vec<ClientId> {
        let score = |(rank, candidate): (usize, &Candidate)| {
            let rounds_since = |record: &Record| round.saturating_sub(record.last_round);
            let rested = self.learnt.records.get(&candidate.id).map_or(u32::MAX, rounds_since).min(self.config.rest);
            let stands_in = libm::exp(self.config.stand_in * rank as f64 / fitting.len() as f64);
            (candidate.freshness * f64::from(rested) * stands_in, candidate.id)
        };
        let mut scores: Vec<(f64, ClientId)> = fitting.iter().enumerate().map(score).collect();
        draw::keep_best(&mut scores, places);
        scores.into_iter().map(|(_, id)| id).collect()
    }

    /// Lengthens the deadlines if many launches were late, and shortens them if few were. Clients that have not been timed
    /// are often late, and do not count.
    fn adapt_slack(&mut self, feedback: &[Feedback]) {
        let counted = feedback.iter().filter(|entry| self.is_timed(entry.client) && entry.outcome != Outcome::Dropped);
        let are_late: Vec<bool> =
            counted.map(|entry| entry.outcome == Outcome::Pruned || entry.staleness > 0).collect();
        if are_late.is_empty() {
            return;
        }
        let late_share = are_late.iter().filter(|&&is_late| is_late).count() as f64 / are_late.len() as f64;
        let slack = self.learnt.slack * libm::exp(SLACK_GAIN * (late_share - LATE_SHARE));
        self.learnt.slack = slack.clamp(LEAST_SLACK, MOST_SLACK);
    }
}

impl Sampler for Cadence {
    fn follows_changes(&self) -> bool {
        true
    }

    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        self.plan(request, rng).clients()
    }

    fn plan(&mut self, request: &Request, rng: &mut Rng) -> Plan {
        for id in self.watch.catch_up(request) {
            self.refile(id);
        }
        let fitter = Fitter::new(self.config, request);
        let (scouts, pool) = self.scouts_and_pool(request, rng);
        let mut assignments: Vec<_> = scouts.iter().map(|&id| fitter.shortest(id, &self.clients[id.index()])).collect();
        let places = request.count - scouts.len();
        if places == 0 || pool.is_empty() {
            // Nothing is known of how long this round takes, so it closes as the config says.
            return Plan::new(assignments);
        }

        let mut candidates = self.candidates(&pool, &fitter, request);
        let length_s = self.length_s(&candidates, places, request.round);
        candidates.retain(|candidate| candidate.need_s <= length_s);
        for id in self.pick(&candidates, places, request.round) {
            let client = &self.clients[id.index()];
            let time_s = length_s.min(self.time_left_s(id, request));
            let assignment =
                if self.is_timed(id) { fitter.fitted(id, client, time_s) } else { fitter.shortest(id, client) };
            assignments.push(assignment);
        }
        let everyone = assignments.len() + request.in_flight;
        let deadline = VirtualTime::from_seconds(length_s * self.learnt.slack) + VirtualTime::from_micros(2);
        Plan::new(assignments).with_deadline(deadline).waiting_for(everyone)
    }

    fn revise(&mut self, clients: &[Client]) {
        self.are_times_estimates = true;
        for (id, client) in (0..).map(ClientId).zip(clients) {
            self.clients[id.index()] = *client;
            self.refile(id);
        }
    }

    fn observe(&mut self, round: u32, feedback: &[Feedback]) {
        self.adapt_slack(feedback);
        for entry in feedback {
            let record = self.learnt.records.entry(entry.client).or_default();
            record.launches += 1;
            record.last_round = round;
            record.has_arrived |= entry.phases.is_some();
        }
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        state::pack(&self.learnt)
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        self.learnt = state::unpack(bytes)?;
        Ok(())
    }

    fn gauges(&self) -> Vec<(&'static str, f64)> {
        vec![("slack", self.learnt.slack), ("launched", self.learnt.records.len() as f64)]
    }
}
