//! All that passes between the engine and the policy. What the policy may know is decided here.

use super::clock::Halt;
use super::{Ending, Engine};
use fedclock_base::{Error, Purpose, Result, VirtualTime, stream};
use fedclock_sampler::{Feedback, Outcome, Plan, Request};

impl Engine {
    /// Asks the policy for about `count` launches, and checks its plan. The assignments are in order of client.
    pub(super) fn ask_policy(&mut self, count: usize) -> Result<Plan, Halt> {
        if !self.roster.has_available() || count == 0 {
            return Ok(self.plan_without_launches());
        }
        let changes = self.roster.changes();
        let round = self.head_start + self.round;
        let must_pick = self.flights.is_empty();
        let request = if self.sampler.follows_changes() {
            Request::new(round, count, &[], must_pick).with_changes(&changes)
        } else {
            Request::new(round, count, self.available.updated(&changes), must_pick)
        };
        let known_online_until = if self.observations.is_some() { &[] } else { self.roster.next_changes() };
        let mut request = request
            .at(self.now, self.last_duration, known_online_until)
            .replacing(self.config.is_async())
            .with_transfers(self.world.transfers);
        request.participants = self.config.participants;
        request.in_flight = self.flights.len();
        request.deadline = self.config.deadline();

        // Each selection of a round has two streams: one for asking and one for picking.
        let rng =
            |part: u64| stream(self.seed, Purpose::Sampling, [self.round.into(), 2 * self.open.selections + part]);
        let losses = std::mem::take(&mut self.open.losses);
        if losses.is_empty() {
            let asked = self.sampler.wants_losses(&request, &mut rng(1));
            self.sampler.take_failure().map(Halt::Failed).map_or(Ok(()), Err)?;
            if asked.iter().any(|&client| !self.roster.is_available(client)) {
                return Err(self.fail("the sampler asked for the loss of an unavailable client"));
            } else if !asked.is_empty() {
                return Err(Halt::Asking(asked));
            }
        }
        let mut plan = self.sampler.plan(&request.with_losses(&losses), &mut rng(0));
        self.sampler.take_failure().map(Halt::Failed).map_or(Ok(()), Err)?;
        self.roster.forget_changes();
        self.open.selections += 1;
        plan.assignments.sort_unstable_by_key(|assignment| assignment.client);
        self.check_picks(&plan, count)?;
        self.check_decisions(&plan).map_err(|problem| {
            Halt::Failed(Error::Input(format!("round {}: the policy {:?} {problem}", self.round, self.policy)))
        })?;
        let has_weights = plan.assignments.iter().any(|assignment| assignment.weight.is_some());
        if let Some(reason) = self.why_weights_are_ignored.take_if(|_| has_weights) {
            tracing::warn!("the weights that the policy {:?} plans have no effect, since {reason}", self.policy);
        }
        Ok(plan)
    }

    /// A round in which the policy cannot be asked closes as its last plan said. With nobody launched it waits for at
    /// least one update, or the clock would stand still.
    fn plan_without_launches(&self) -> Plan {
        let mut plan = Plan::default();
        plan.deadline = self.cohort.plan.deadline;
        plan.wait_for = self.cohort.plan.wait_for.filter(|&updates| updates > 0);
        plan
    }

    fn check_picks(&self, plan: &Plan, count: usize) -> Result<(), Halt> {
        let clients = plan.clients();
        if clients.is_empty() && self.flights.is_empty() && plan.wait_for != Some(0) {
            return Err(self.fail("the sampler picked no client, and with nobody working it must pick one"));
        }
        if plan.is_selection() && clients.len() > count {
            let picked = clients.len();
            return Err(self.fail(format_args!("the sampler picked {picked} clients, but was asked for {count}")));
        }
        if let Some(pair) = clients.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(self.fail(format_args!("the sampler picked {} twice", self.world.label(pair[0]))));
        }
        if let Some(&client) = clients.iter().find(|&&client| !self.roster.is_available(client)) {
            return Err(
                self.fail(format_args!("the sampler picked {}, which is unavailable", self.world.label(client)))
            );
        }
        Ok(())
    }

    /// Says what is impossible about the plan's work or its end, in words that follow the policy's name.
    fn check_decisions(&self, plan: &Plan) -> Result<(), String> {
        for assignment in &plan.assignments {
            let blame = |problem| format!("gave {} {problem}", self.world.label(assignment.client));
            self.world.check(assignment).map_err(blame)?;
        }
        if self.config.is_async() && (plan.deadline.is_some() || plan.wait_for.is_some()) {
            return Err("set a deadline or wait_for, but under round.mode = \"async\" a plan closes no round".into());
        }
        if plan.deadline == Some(VirtualTime::ZERO) {
            return Err("set a deadline of 0, but it must be at least a microsecond".into());
        }
        Ok(())
    }

    /// Tells the policy how the round's work ended.
    pub(super) fn tell_policy(&mut self, endings: &[Ending]) -> Result<()> {
        let feedback: Vec<Feedback> = endings.iter().map(|ending| self.feedback(ending)).collect();
        if let Some(observations) = &mut self.observations {
            observations.learn(&feedback, &self.world.clients, &self.world.transfers);
        }
        self.revise_estimates()?;
        self.sampler.observe(self.head_start + self.round, &feedback);
        self.sampler.take_failure().map_or(Ok(()), Err)
    }

    /// Gives a policy that knows only what it has observed the latest estimates.
    pub(super) fn revise_estimates(&mut self) -> Result<()> {
        let Some(observations) = &self.observations else { return Ok(()) };
        self.sampler.revise(&observations.estimates(&self.world.clients));
        self.sampler.take_failure().map_or(Ok(()), Err)
    }

    /// What the server saw of a launch. It never sees when pruned work would have ended.
    fn feedback(&self, ending: &Ending) -> Feedback {
        let launch = &ending.launch;
        let has_arrived = match ending.outcome {
            Outcome::Aggregated | Outcome::Diverged => true,
            // An asynchronous step prunes an update when it arrives.
            Outcome::Pruned => self.config.is_async(),
            _ => false,
        };
        let mut feedback = Feedback::new(launch.client, ending.outcome, ending.utility, self.round - launch.round);
        feedback.loss = ending.loss;
        feedback.update_norm = ending.update_norm;
        feedback.start = launch.start;
        feedback.finish = launch.finish.min(self.now);
        feedback.phases = has_arrived.then_some(launch.phases);
        feedback.steps = launch.work.steps;
        feedback.batch_size = launch.work.batch_size;
        feedback.keep = launch.keep;
        feedback
    }
}
