//! Runs the virtual clock through one round: who starts, and in which order work ends.

use super::config::Late;
use super::{Cohort, Ending, Engine, Launch};
use fedclock_base::{ClientId, Error, VirtualTime};
use fedclock_sampler::{Assignment, Outcome};

/// An asynchronous step fails once this many launches for each concurrent client have come to nothing.
const FUTILE_LAUNCHES: usize = 1000;

/// Why the clock stopped before the round's end.
pub(super) enum Halt {
    /// The sampler asks for losses. Once it has them, the same call picks up where it left off.
    Asking(Vec<ClientId>),
    Failed(Error),
}

impl Engine {
    pub(super) fn fail(&self, problem: impl std::fmt::Display) -> Halt {
        Halt::Failed(Error::Run(format!("round {}: {problem}", self.round)))
    }

    /// A round of bounded staleness: one launch, then arrivals until it can close.
    pub(super) fn run_round(&mut self) -> Result<(), Halt> {
        self.launch_cohort()?;
        let plan = &self.cohort.plan;
        let deadline = self.now + self.config.deadline().min(plan.deadline.unwrap_or(VirtualTime::NEVER));
        let wanted = plan.wait_for.unwrap_or(self.config.participants);
        let bound = self.round.saturating_sub(self.config.staleness());
        let mut overdue = self.flights.values().filter(|(launch, _)| launch.round <= bound).count();
        while (self.open.arrived.len() < wanted || self.config.late == Late::Wait && overdue > 0)
            && let Some(end) = self.next_end()
        {
            if end > deadline {
                self.now = deadline;
                break;
            }
            overdue -= usize::from(self.land()?.round <= bound);
        }
        for (_, (launch, _)) in self.flights.extract_if(.., |_, (launch, _)| launch.round <= bound) {
            let finish = launch.start + launch.phases.total();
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
                for assignment in self.ask_policy(concurrency - self.flights.len())?.assignments {
                    self.start(&assignment)?;
                }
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
        let is_due = !self.config.fixed_clients && self.round - self.cohort.round >= self.config.resample_every;
        let is_new = is_due || self.cohort.plan.assignments.is_empty();
        loop {
            self.roster.advance(self.now);
            if is_new {
                let plan = self.ask_policy(self.config.launches(self.flights.len()))?;
                self.cohort = Cohort { plan, round: self.round };
            }
            let assignments = self.cohort.plan.assignments.clone();
            let first_back = assignments.iter().map(|assignment| self.roster.next_change(assignment.client)).min();
            for assignment in &assignments {
                if self.roster.is_available(assignment.client) {
                    self.start(assignment)?;
                }
            }
            let is_empty_by_plan = assignments.is_empty() && self.cohort.plan.wait_for == Some(0);
            if !self.flights.is_empty() || is_empty_by_plan {
                return Ok(());
            }
            self.jump_to(first_back.unwrap_or_else(|| self.roster.next_online()))?;
        }
    }

    /// Launches an available client now.
    fn start(&mut self, assignment: &Assignment) -> Result<(), Halt> {
        let client = assignment.client;
        let number = self.launches[client.index()];
        let work = self.world.work(assignment);
        let upload_over_usual = self.world.transfers.upload_over_usual(assignment.keep);
        let phases =
            self.world.fleet.actual(client, number, work.samples() as u32, upload_over_usual).map_err(|cause| {
                Halt::Failed(Error::Input(format!("round {}, {}: {cause}", self.round, self.world.label(client))))
            })?;
        let arrival = self.now + phases.total();
        let offline = self.roster.next_change(client);
        let launch = Launch {
            client,
            number,
            round: self.round,
            start: self.now,
            finish: arrival.min(offline),
            work,
            phases,
            weight: self.world.weight(assignment),
            keep: assignment.keep,
        };
        self.flights.insert((launch.finish, client), (launch, offline < arrival));
        self.launches[client.index()] += 1;
        self.roster.set_busy(client, true);
        self.open.sampled += 1;
        Ok(())
    }
}
