//! What a checkpoint keeps of the engine. The roster is left out, as it follows from the clock and the flights.

use super::{Engine, Launch, Open};
use fedclock_base::{ClientId, Error, Result, VirtualTime, digest};
use fedclock_protocol::Packed;
use fedclock_sampler::Outcome;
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
    cohort: (Vec<ClientId>, u32),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SamplerState {
    policy: String,
    /// The digest of each client's size and work, which the state's positions and rewards stand on.
    clients: String,
    /// The rounds that it has observed, in all runs.
    rounds: u32,
    pub(crate) bytes: Packed<u8>,
}

impl Engine {
    pub(crate) fn save(&mut self) -> Result<EngineState> {
        let policy = self.policy.clone();
        let clients = self.clients_digest();
        let bytes = Packed(self.sampler.save()?);
        Ok(EngineState {
            sampler: SamplerState { policy, clients, rounds: self.head_start + self.round - 1, bytes },
            launches: Packed(self.launches.clone()),
            round: self.round,
            open: self.open.clone(),
            now: self.now,
            last_duration: self.last_duration,
            flights: self.flights.values().copied().collect(),
            cohort: self.cohort.clone(),
        })
    }

    /// Makes a new engine the one that was saved.
    pub(crate) fn restore(&mut self, state: &EngineState) -> Result<()> {
        let EngineState { sampler, launches, round, open, now, last_duration, flights, cohort } = state;
        self.launches = launches.0.clone();
        self.round = *round;
        self.open = open.clone();
        self.now = *now;
        self.last_duration = *last_duration;
        self.cohort = cohort.clone();
        self.adopt(sampler)?;
        for &(launch, drops) in flights {
            self.flights.insert((launch.finish, launch.client), (launch, drops));
            self.roster.set_busy(launch.client, true);
        }
        Ok(())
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
        self.sampler.restore(&state.bytes)
    }

    fn clients_digest(&self) -> String {
        let pairs: Vec<[u32; 2]> = self.clients.iter().map(|client| [client.size, client.work]).collect();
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
