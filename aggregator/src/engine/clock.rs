//! Runs the virtual clock through one round: who starts, and in which order work ends.

use super::config::Late;
use super::{Ending, Engine, Launch};
use fedclock_base::{ClientId, Error, Purpose, VirtualTime, stream};
use fedclock_sampler::{Outcome, Request};

/// An asynchronous step fails once this many launches for each concurrent client have come to nothing.
const FUTILE_LAUNCHES: usize = 1000;

/// Why the clock stopped before the round's end.
pub(super) enum Halt {
    /// The sampler asks for losses. Once it has them, the same call picks up where it left off.
    Asking(Vec<ClientId>),
    Failed(Error),
}

impl Engine {
    fn fail(&self, problem: impl std::fmt::Display) -> Halt {
        Halt::Failed(Error::Run(format!("round {}: {problem}", self.round)))
    }

    /// A round of bounded staleness: one launch, then arrivals until it can close.
    pub(super) fn run_round(&mut self) -> Result<(), Halt> {
        self.launch_cohort()?;
        let deadline = self.config.deadline_s.map_or(VirtualTime::NEVER, |s| self.now + VirtualTime::from_seconds(s));
        let bound = self.round.saturating_sub(self.config.staleness());
        let mut overdue = self.flights.values().filter(|(launch, _)| launch.round <= bound).count();
        while (self.open.arrived.len() < self.config.participants || self.config.late == Late::Wait && overdue > 0)
            && let Some(end) = self.next_end()
        {
            if end > deadline {
                self.now = deadline;
                break;
            }
            overdue -= usize::from(self.land()?.round <= bound);
        }
        for (_, (launch, _)) in self.flights.extract_if(.., |_, (launch, _)| launch.round <= bound) {
            let finish = launch.start + self.clients[launch.client.index()].duration;
            self.open.discarded.push(Ending::without_result(Launch { finish, ..launch }, Outcome::Pruned));
            self.roster.set_busy(launch.client, false);
        }
        Ok(())
    }

    /// One step of FedBuff: each client is replaced as it ends, or as soon as somebody is online.
    pub(super) fn run_async_step(&mut self) -> Result<(), Halt> {
        let concurrency = self.config.concurrency();
        while self.open.arrived.len() < self.config.participants {
            if self.flights.len() < concurrency {
                self.roster.advance(self.now);
                let picked = self.sample(concurrency - self.flights.len())?;
                self.start(&picked);
            }
            let newcomer =
                if self.flights.len() < concurrency { self.roster.next_online() } else { VirtualTime::NEVER };
            match self.next_end() {
                Some(end) if end <= newcomer => drop(self.land()?),
                _ => self.jump_to(newcomer)?,
            }
            if self.open.discarded.len() > FUTILE_LAUNCHES * concurrency.max(self.config.participants) {
                let count = self.open.discarded.len();
                return Err(self
                    .fail(format_args!("{count} launches dropped out before it filled; check profiles.availability")));
            }
        }
        Ok(())
    }

    fn next_end(&self) -> Option<VirtualTime> {
        self.flights.first_key_value().map(|(&(end, _), _)| end)
    }

    /// Moves the clock to the next end of any work, and files that as arrived, dropped or too stale.
    fn land(&mut self) -> Result<Launch, Halt> {
        let (_, (launch, drops)) = self.flights.pop_first().expect("some work is in flight");
        if launch.finish == VirtualTime::NEVER {
            return Err(self.fail("the virtual clock passed its limit of 584,000 years"));
        }
        self.now = launch.finish;
        self.roster.set_busy(launch.client, false);
        if drops || self.round - launch.round > self.config.staleness() {
            self.open
                .discarded
                .push(Ending::without_result(launch, if drops { Outcome::Dropped } else { Outcome::Pruned }));
        } else {
            self.open.arrived.push(launch);
        }
        Ok(launch)
    }

    fn jump_to(&mut self, time: VirtualTime) -> Result<(), Halt> {
        if time == VirtualTime::NEVER {
            return Err(self.fail("no client that may be picked comes online again"));
        }
        self.now = time;
        Ok(())
    }

    /// Starts the round's clients. If nobody can work now, the clock jumps until somebody can.
    fn launch_cohort(&mut self) -> Result<(), Halt> {
        let (cohort, since) = &self.cohort;
        let keep = !cohort.is_empty() && (self.config.fixed_clients || self.round - since < self.config.resample_every);
        loop {
            self.roster.advance(self.now);
            if !keep {
                self.cohort = (self.sample(self.config.cohort_size())?, self.round);
            }
            let cohort = self.cohort.0.iter().copied();
            let first_back = cohort.clone().map(|client| self.roster.next_change(client)).min();
            self.start(&cohort.filter(|&client| self.roster.is_available(client)).collect::<Vec<_>>());
            if !self.flights.is_empty() {
                return Ok(());
            }
            self.jump_to(first_back.unwrap_or_else(|| self.roster.next_online()))?;
        }
    }

    fn start(&mut self, picked: &[ClientId]) {
        for &client in picked {
            let (arrival, offline) =
                (self.now + self.clients[client.index()].duration, self.roster.next_change(client));
            let number = self.launches[client.index()];
            let launch = Launch { client, number, round: self.round, start: self.now, finish: arrival.min(offline) };
            self.flights.insert((launch.finish, client), (launch, offline < arrival));
            self.launches[client.index()] += 1;
            self.roster.set_busy(client, true);
        }
        self.open.sampled += picked.len();
    }

    fn sample(&mut self, count: usize) -> Result<Vec<ClientId>, Halt> {
        let (available, online_until) = self.roster.available();
        if available.is_empty() {
            return Ok(Vec::new());
        }
        let request = Request::new(self.head_start + self.round, count, available, self.flights.is_empty());
        let request = request.at(self.now, self.last_duration, online_until).replacing(self.config.is_async());
        // Each selection of a round has two streams: one for asking and one for picking.
        let rng =
            |part: u64| stream(self.seed, Purpose::Sampling, [self.round.into(), 2 * self.open.selections + part]);
        let losses = std::mem::take(&mut self.open.losses);
        if losses.is_empty() {
            let asked = self.sampler.wants_losses(&request, &mut rng(1));
            self.sampler.take_failure().map(Halt::Failed).map_or(Ok(()), Err)?;
            if asked.iter().any(|client| available.binary_search(client).is_err()) {
                return Err(self.fail("the sampler asked for the loss of an unavailable client"));
            } else if !asked.is_empty() {
                return Err(Halt::Asking(asked));
            }
        }
        let mut picked = self.sampler.select(&request.with_losses(&losses), &mut rng(0));
        self.sampler.take_failure().map(Halt::Failed).map_or(Ok(()), Err)?;
        self.open.selections += 1;
        picked.sort_unstable();
        let in_number = (usize::from(request.must_pick)..=count).contains(&picked.len());
        if !(in_number && picked.is_sorted_by(|a, b| a < b) && picked.iter().all(|&c| self.roster.is_available(c))) {
            return Err(self.fail("the sampler picked too few, too many, repeated or unavailable clients"));
        }
        Ok(picked)
    }
}
