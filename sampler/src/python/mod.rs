//! The user's own policy, in a Python process.

mod messages;
mod rules;

use crate::{Client, ClientId, Error, Feedback, Plan, Request, Result, Rng, Sampler};
use fedclock_base::{Input, Purpose, stream};
use fedclock_protocol::Packed;
use fedclock_python::{Hook, PythonConfig, Role, Worker, source_input};
use messages::{Message, Saved, Selected, Started};
use rand::Rng as _;
use rules::Rules;
use serde::de::{DeserializeOwned, IgnoredAny};

pub(crate) struct Python {
    worker: Worker,
    rules: Rules,
    seed: u64,
    inputs: Vec<Input>,
    failure: Option<Error>,
}

impl Python {
    pub(crate) fn start(
        python: &PythonConfig,
        hook: Hook,
        clients: &[Client],
        names: &[String],
        seed: u64,
    ) -> Result<Self> {
        hook.input()?;
        let eligible = clients.iter().map(Client::eligible).collect();
        let rules = Rules { policy: hook.to_string(), eligible, names: names.to_vec() };
        let mut policy =
            Self { worker: Worker::start(python, Role::Policy)?, rules, seed, inputs: Vec::new(), failure: None };
        let Started { files } = policy.call(&Message::start(&hook, policy.seed_after(0), clients, names))?;
        policy.inputs = files.iter().map(|file| source_input(file)).collect::<Result<_>>()?;
        Ok(policy)
    }

    /// The seed for what the policy does outside `select`, from a stream that no selection reaches.
    fn seed_after(&self, round: u32) -> u64 {
        stream(self.seed, Purpose::Sampling, [round.into(), u64::MAX]).next_u64()
    }

    /// Sends a message that has no answer. A failure waits for [`Sampler::take_failure`].
    fn tell(&mut self, message: &Message) {
        if let Err(error) = self.call::<IgnoredAny>(message) {
            self.failure.get_or_insert(error);
        }
    }

    fn call<R: DeserializeOwned>(&mut self, message: &Message) -> Result<R> {
        self.worker.call(message).map_err(|error| match error {
            Error::Run(cause) => Error::Run(format!("lost the policy {}: {cause}", self.rules.policy)),
            error => error,
        })
    }
}

impl Sampler for Python {
    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        self.plan(request, rng).clients()
    }

    fn plan(&mut self, request: &Request, rng: &mut Rng) -> Plan {
        let selected = self.call::<Selected>(&Message::select(rng.next_u64(), request));
        selected.and_then(|selected| self.rules.check(selected, request)).unwrap_or_else(|error| {
            self.failure = Some(error);
            Plan::default()
        })
    }

    fn revise(&mut self, clients: &[Client]) {
        self.tell(&Message::revise(clients));
    }

    fn observe(&mut self, round: u32, feedback: &[Feedback]) {
        self.tell(&Message::observe(self.seed_after(round), feedback));
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        Ok(self.call::<Saved>(&Message::Save)?.state.0)
    }

    fn restore(&mut self, state: &[u8]) -> Result<()> {
        self.call::<IgnoredAny>(&Message::Restore { state: Packed(state.to_vec()) }).map(drop)
    }

    fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }
}
