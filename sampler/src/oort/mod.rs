//! Oort: exploit clients with high loss and short durations, and explore a shrinking share of new ones.

mod candidates;
mod config;
mod pacer;
mod rewards;
#[cfg(test)]
mod tests;

pub(crate) use config::OortConfig;

use crate::client::eligible_durations;
use crate::draw::{self, Best};
use crate::index::Watch;
use crate::{Client, ClientId, Feedback, Outcome, Request, Result, Rng, Sampler, VirtualTime, exploration, state};
use candidates::Candidates;
use pacer::Pacer;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// The most of all clients that the blacklist may hold.
const BLACKLIST_SHARE: f64 = 0.3;
/// How many clients are filed together.
const BATCH: usize = 256;

/// What a client's score is made of.
#[derive(Clone, Copy)]
struct Arm {
    reward: f64,
    /// (T / duration)^penalty for a client slower than T, else 1.
    speed: f32,
    /// The round in which it was last heard; 0 while it is unexplored.
    heard_in: u32,
}

impl Arm {
    fn is_explored(&self) -> bool {
        self.heard_in > 0
    }

    /// What an unexplored client is ranked and drawn by.
    fn promise(&self) -> f64 {
        self.reward * f64::from(self.speed)
    }
}

#[derive(Clone, Copy)]
struct Record {
    duration: VirtualTime,
    times_heard: u32,
    /// Its latest pick was by score.
    exploited: bool,
}

pub(crate) struct Oort {
    config: OortConfig,
    arms: Vec<Arm>,
    records: Vec<Record>,
    /// The eligible clients' durations, in any order.
    durations: Vec<VirtualTime>,
    /// ε, and the round for which it last shrank.
    exploration: (f64, u32),
    /// The fraction of an exploit pick left over from earlier replacements.
    owed: f64,
    /// The replacements of the open round. They may have ended, but nothing has been heard of them yet.
    unheard: BTreeSet<ClientId>,
    unexplored: usize,
    pacer: Pacer,
    /// Everyone heard more than `blacklist_after` times, and the part of them that is left out, in rising order.
    overused: Vec<ClientId>,
    blacklist: Vec<ClientId>,
    total_reward: f64,
    watch: Watch,
    candidates: Candidates,
    /// Former candidates, which the next request files anew.
    withdrawn: Vec<ClientId>,
}

/// What Oort has learnt, apart from what follows from the clients and the settings.
#[derive(Serialize, Deserialize)]
struct Saved {
    /// Each explored client, with its reward, `heard_in`, `times_heard` and `exploited`.
    clients: Vec<(ClientId, f64, u32, u32, bool)>,
    exploration: (f64, u32),
    owed: f64,
    unheard: BTreeSet<ClientId>,
    pacer: Pacer,
    /// A running sum, whose last bits depend on its history.
    total_reward: f64,
}

impl Oort {
    pub(crate) fn new(config: OortConfig, clients: &[Client]) -> Self {
        let arms: Vec<Arm> =
            clients.iter().map(|c| Arm { reward: c.distinct_samples().into(), speed: 1.0, heard_in: 0 }).collect();
        let durations = eligible_durations(clients);
        let mut oort = Self {
            records: clients
                .iter()
                .map(|c| Record { duration: c.duration, times_heard: 0, exploited: false })
                .collect(),
            exploration: (config.exploration, 1),
            owed: 0.0,
            unheard: BTreeSet::new(),
            unexplored: durations.len(),
            pacer: Pacer::new(&config),
            overused: Vec::new(),
            blacklist: Vec::new(),
            total_reward: arms.iter().map(|arm| arm.reward).sum(),
            watch: Watch::new(clients.len()),
            candidates: Candidates::new(clients.len()),
            withdrawn: Vec::new(),
            config,
            arms,
            durations,
        };
        oort.set_speeds();
        oort
    }

    fn set_speeds(&mut self) {
        let preferred_rank = rank(self.durations.len(), self.pacer.threshold, 100.0);
        let preferred = self.durations.select_nth_unstable(preferred_rank).1.seconds();
        for (arm, record) in self.arms.iter_mut().zip(&self.records) {
            let ratio = preferred / record.duration.seconds();
            arm.speed = if ratio < 1.0 { libm::pow(ratio, self.config.penalty) as f32 } else { 1.0 };
        }
        self.candidates.set_speeds(&self.arms);
        for &client in &self.unheard {
            self.candidates.hold_back(client);
        }
    }

    /// Admits those of `clients` that may be picked to the candidates, and dismisses the others.
    fn refile(&mut self, clients: &[ClientId]) {
        for batch in clients.chunks(BATCH) {
            // In a loop of their own, the reads of the arms wait for memory together.
            let arms: Vec<Arm> = batch.iter().map(|client| self.arms[client.index()]).collect();
            for (&client, arm) in batch.iter().zip(arms) {
                if self.watch.available().contains(client) && self.blacklist.binary_search(&client).is_err() {
                    self.candidates.admit(client, arm);
                } else {
                    self.candidates.dismiss(client, arm);
                }
                if self.unheard.contains(&client) {
                    self.candidates.hold_back(client);
                }
            }
        }
    }

    /// Takes `client` out of the candidates until the next request, because what it is filed by is about to change.
    fn withdraw(&mut self, client: ClientId) {
        if self.candidates.all().contains(client) {
            self.candidates.dismiss(client, self.arms[client.index()]);
            self.withdrawn.push(client);
        }
    }

    /// Picks among the candidates.
    fn pick(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        let count = request.count;
        if request.round == 1 || self.candidates.all().is_empty() {
            return self.candidates.all().draw(count, rng);
        }
        let places_to_exploit = self.places_to_exploit(request);
        let scores = self.candidates.scores(self.config.clip_quantile, request.round - 1);
        let mut picked = self.exploit(scores, places_to_exploit, rng);
        let exploited = picked.len();
        picked.extend(self.explore(count - exploited, rng));
        if picked.len() < count {
            let mut taken = picked.clone();
            taken.sort_unstable();
            picked.extend(self.candidates.all().draw_without(&taken, count - taken.len(), rng));
        }
        for (place, &client) in picked.iter().enumerate() {
            self.records[client.index()].exploited = place < exploited;
            if request.replacing {
                self.unheard.insert(client);
                self.candidates.hold_back(client);
            }
        }
        picked
    }

    /// Shrinks ε once a round, and returns how many of the request's places it leaves to exploitation.
    fn places_to_exploit(&mut self, request: &Request) -> usize {
        let OortConfig { exploration_decay, exploration_min, .. } = self.config;
        if self.exploration.1 < request.round {
            let share = exploration::decayed(self.exploration.0, exploration_decay, exploration_min);
            self.exploration = (share, request.round);
        }
        let count = request.count;
        let share = count as f64 * if self.unexplored == 0 { 1.0 } else { 1.0 - self.exploration.0 } + self.owed;
        // The small term keeps a product that is whole on paper, such as 10 × (1 − 0.9), from rounding down.
        let whole = ((share + 1e-9) as usize).min(count);
        // Rounding down would make every single replacement an exploration.
        self.owed = if request.replacing { share - whole as f64 } else { 0.0 };
        whole
    }

    fn exploit(&self, mut scores: Vec<(f64, ClientId)>, count: usize, rng: &mut Rng) -> Vec<ClientId> {
        let mut best = Best::new(count + 1);
        scores.iter().for_each(|&(score, client)| best.offer(score, client));
        if let Some(&(runner_up, _)) = best.into_vec().get(count) {
            scores.retain(|&(score, _)| score >= self.config.cut_off * runner_up);
        }
        draw::weighted(scores, count, rng)
    }

    fn explore(&mut self, count: usize, rng: &mut Rng) -> Vec<ClientId> {
        let window = self.candidates.most_promising((self.config.window * count as f64) as usize);
        draw::weighted(window.into_iter().map(|client| (self.arms[client.index()].promise(), client)), count, rng)
    }

    fn hear(&mut self, client: ClientId, round: u32, reward: Option<f64>) {
        self.withdraw(client);
        let (arm, record) = (&mut self.arms[client.index()], &mut self.records[client.index()]);
        if let Some(reward) = reward {
            self.total_reward += reward - arm.reward;
            arm.reward = reward;
        }
        self.unexplored -= usize::from(arm.heard_in == 0);
        arm.heard_in = round;
        if Some(record.times_heard) == self.config.blacklist_after {
            self.overused.push(client);
        }
        record.times_heard += 1;
    }

    fn set_blacklist(&mut self) {
        let room = (BLACKLIST_SHARE * self.durations.len() as f64) as usize;
        let former = std::mem::replace(&mut self.blacklist, self.overused.clone());
        if room < self.blacklist.len() {
            self.blacklist.select_nth_unstable_by_key(room, |c| (Reverse(self.records[c.index()].times_heard), *c));
            self.blacklist.truncate(room);
        }
        self.blacklist.sort_unstable();
        self.refile(&without(&former, &self.blacklist));
        self.refile(&without(&self.blacklist, &former));
    }
}

impl Sampler for Oort {
    fn follows_changes(&self) -> bool {
        true
    }

    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        let mut changed = self.watch.catch_up(request);
        changed.append(&mut self.withdrawn);
        self.refile(&changed);
        if !(self.candidates.all().is_empty() && request.must_pick) {
            return self.pick(request, rng);
        }
        // The round could not go on otherwise, so the blacklist is waived for this one request.
        let blacklisted = self.watch.available().to_vec();
        for &client in &blacklisted {
            self.candidates.admit(client, self.arms[client.index()]);
        }
        let picked = self.pick(request, rng);
        self.refile(&blacklisted);
        picked
    }

    fn revise(&mut self, clients: &[Client]) {
        for (record, client) in self.records.iter_mut().zip(clients) {
            record.duration = client.duration;
        }
        self.durations = eligible_durations(clients);
        self.set_speeds();
    }

    fn observe(&mut self, round: u32, feedback: &[Feedback]) {
        for client in std::mem::take(&mut self.unheard) {
            self.withdraw(client);
        }
        let (mut exploited_reward, mut exploited) = (0.0, 0.0);
        for entry in feedback {
            match entry.outcome {
                Outcome::Aggregated | Outcome::Pruned => self.hear(entry.client, round, entry.utility),
                // Left unexplored, it would stay at the head of the queue and diverge again.
                Outcome::Diverged => self.hear(entry.client, round, Some(0.0)),
                Outcome::Dropped | Outcome::Unfinished => continue,
            }
            if self.records[entry.client.index()].exploited {
                exploited_reward += self.arms[entry.client.index()].reward;
                exploited += 1.0;
            }
        }
        let threshold = self.pacer.threshold;
        self.pacer.observe(&self.config, round, exploited_reward / f64::max(exploited, 1.0));
        if self.pacer.threshold != threshold {
            self.set_speeds();
        }
        self.set_blacklist();
    }

    fn mean_reward(&self) -> Option<f64> {
        let left_out: f64 = self.blacklist.iter().map(|client| self.arms[client.index()].reward).sum();
        Some((self.total_reward - left_out).max(0.0) / (self.durations.len() - self.blacklist.len()) as f64)
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        let clients = (0..).zip(self.arms.iter().zip(&self.records)).filter(|(_, (arm, _))| arm.is_explored());
        let entry = |(id, (arm, record)): (u32, (&Arm, &Record))| {
            (ClientId(id), arm.reward, arm.heard_in, record.times_heard, record.exploited)
        };
        let Self { exploration, owed, total_reward, pacer, .. } = *self;
        let unheard = self.unheard.clone();
        state::pack(&Saved { clients: clients.map(entry).collect(), exploration, owed, unheard, pacer, total_reward })
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        let Saved { clients, exploration, owed, unheard, pacer, total_reward } = state::unpack(bytes)?;
        (self.exploration, self.owed, self.unheard) = (exploration, owed, unheard);
        (self.pacer, self.total_reward) = (pacer, total_reward);
        for (client, reward, heard_in, times_heard, exploited) in clients {
            let (arm, record) = (&mut self.arms[client.index()], &mut self.records[client.index()]);
            (arm.reward, arm.heard_in, record.times_heard, record.exploited) =
                (reward, heard_in, times_heard, exploited);
            self.unexplored -= 1;
            self.overused.extend(self.config.blacklist_after.filter(|&most| times_heard > most).map(|_| client));
        }
        self.candidates = Candidates::new(self.arms.len());
        self.set_speeds();
        self.set_blacklist();
        self.refile(&self.watch.available().to_vec());
        Ok(())
    }

    fn gauges(&self) -> Vec<(&'static str, f64)> {
        vec![
            ("exploration", if self.unexplored == 0 { 0.0 } else { self.exploration.0 }),
            ("threshold", self.pacer.threshold),
            ("explored", (self.durations.len() - self.unexplored) as f64),
        ]
    }
}

/// The position of the quantile `part / whole` among `len` sorted values.
fn rank(len: usize, part: f64, whole: f64) -> usize {
    ((len as f64 * part / whole) as usize).min(len - 1)
}

/// `clients` less `excluded`, both in rising order.
fn without(clients: &[ClientId], excluded: &[ClientId]) -> Vec<ClientId> {
    let mut excluded = excluded.iter().peekable();
    let keep = |client: &ClientId| {
        while excluded.next_if(|&other| other < client).is_some() {}
        excluded.peek() != Some(&client)
    };
    clients.iter().copied().filter(keep).collect()
}
