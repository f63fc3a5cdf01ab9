//! What a checkpoint keeps of the engine. The roster is left out, as it follows from the clock and the flights.

use super::observed::Observations;
use super::{Cohort, Engine, Launch, Open, Step};
use fedclock_base::{ClientId, Error, Result, VirtualTime, digest};
use fedclock_protocol::Packed;
use fedclock_sampler::{Outcome, Plan};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
pub(crate) struct EngineState {
    pub(crate) sampler: SamplerState,
    launches: Packed<u32>,
    round: u32,
    open: Open,
    now: VirtualTime,
    last_duration: VirtualTime,
    flights: Vec<(Launch, bool)>,
    /// The clients of the latest plan, and its round.
    cohort: (Vec<ClientId>, u32),
    /// The whole of that plan. Format 1 lacks it.
    #[serde(default)]
    plan: Option<Plan>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SamplerState {
    policy: String,
    /// The digest of each client's size and work, which the state's positions and rewards stand on.
    clients: String,
    /// The rounds that it has observed, in all runs.
    rounds: u32,
    pub(crate) bytes: Packed<u8>,
    /// What it has seen of the clients' times, if it does not know their profiles.
    #[serde(default)]
    observations: Option<Observations>,
}

impl Engine {
    pub(crate) fn save(&mut self) -> Result<EngineState> {
        let policy = self.policy.clone();
        let clients = self.clients_digest();
        let bytes = Packed(self.sampler.save()?);
        let rounds = self.head_start + self.round - 1;
        Ok(EngineState {
            sampler: SamplerState { policy, clients, rounds, bytes, observations: self.observations.clone() },
            launches: Packed(self.launches.clone()),
            round: self.round,
            open: self.open.clone(),
            now: self.now,
            last_duration: self.last_duration,
            flights: self.flights.values().copied().collect(),
            cohort: (self.cohort.plan.clients(), self.cohort.round),
            plan: Some(self.cohort.plan.clone()),
        })
    }

    /// Makes a new engine the one that was saved.
    pub(crate) fn restore(&mut self, state: &EngineState) -> Result<()> {
        let EngineState { sampler, launches, round, open, now, last_duration, flights, cohort, plan } = state;
        self.launches = launches.0.clone();
        self.round = *round;
        self.open = open.clone();
        self.now = *now;
        self.last_duration = *last_duration;
        let (clients, planned_in) = cohort.clone();
        self.cohort = Cohort { plan: plan.clone().unwrap_or_else(|| Plan::new(clients)), round: planned_in };
        self.adopt(sampler)?;
        for &(mut launch, drops) in flights {
            self.world.upgrade(&mut launch);
            self.flights.insert((launch.finish, launch.client), (launch, drops));
            self.roster.set_busy(launch.client, true);
        }
        let discarded = self.open.discarded.iter_mut().map(|ending| &mut ending.launch);
        for launch in discarded.chain(&mut self.open.arrived) {
            self.world.upgrade(launch);
        }
        Ok(())
    }

    /// Completes the launches of a step that a checkpoint of format 1 was waiting for.
    pub(crate) fn upgrade(&self, step: &mut Step) {
        let Step::Train(scheduled) = step else { return };
        let updates = scheduled.updates.iter_mut().map(|update| &mut update.launch);
        for launch in updates.chain(scheduled.discarded.iter_mut().map(|ending| &mut ending.launch)) {
            self.world.upgrade(launch);
        }
    }

    /// Gives a new sampler this state, from this run or an earlier one.
    pub(crate) fn adopt(&mut self, state: &SamplerState) -> Result<()> {
        if state.policy != self.policy {
            return Err(Error::Input(format!(
                "its policy was {:?}, and this run's is {:?}",
                state.policy, self.policy
            )));
        } else if state.clients != self.clients_digest() {
            return Err(Error::Input(
                "its clients had other data sizes or local work; keep [data] with its seed, client.steps and client.batch_size"
                    .into(),
            ));
        }
        self.head_start = state.rounds + 1 - self.round;
        self.sampler.restore(&state.bytes)?;
        if let Some(observations) = &mut self.observations {
            *observations = state.observations.clone().unwrap_or_default();
        }
        self.revise_estimates()
    }

    fn clients_digest(&self) -> String {
        let pairs: Vec<[u32; 2]> = self.world.clients.iter().map(|client| [client.size, client.work]).collect();
        digest(bytemuck::cast_slice(&pairs))
    }
}

/// Stores the outcome of discarded work, the only kind that a checkpoint holds, by its name.
pub(super) struct OutcomeName;

impl OutcomeName {
    pub(super) fn serialize<S: Serializer>(outcome: &Outcome, serializer: S) -> Result<S::Ok, S::Error> {
        outcome.name().serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Outcome, D::Error> {
        let name = String::deserialize(deserializer)?;
        let known = [Outcome::Pruned, Outcome::Dropped].into_iter().find(|outcome| outcome.name() == name);
        known.ok_or_else(|| serde::de::Error::unknown_variant(&name, &["pruned", "dropped"]))
    }
}
