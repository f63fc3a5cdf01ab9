//! The user's own rule, in a Python process. `python/fedclock/_rule.py` is the other side.

use super::{Aggregation, ClientUpdate, Rule, Setting};
use fedclock_base::{Error, Input, Purpose, Result, stream};
use fedclock_protocol::{Packed, TensorInfo};
use fedclock_python::{Hook, Role, Worker, source_input};
use rand::Rng as _;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Each `seed` starts the rule's generators afresh.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Request<'a> {
    Start {
        hook: &'a Hook,
        seed: u64,
        tensors: &'a [TensorInfo],
        sizes: &'a Packed<u32>,
        work: &'a Packed<u32>,
        names: &'a [String],
    },
    Take {
        client: u32,
        weight: f64,
        discount: f64,
        staleness: u32,
        steps: u32,
        loss: f64,
        delta: Packed<f32>,
        reply: Packed<u8>,
    },
    Aggregate {
        seed: u64,
        round: u32,
        weights: Packed<f32>,
    },
    Broadcast,
    Save,
    Restore {
        state: Packed<u8>,
    },
}

#[derive(Deserialize)]
struct Started {
    files: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Aggregated {
    update: Packed<f32>,
}

#[derive(Deserialize)]
struct Bytes {
    bytes: Packed<u8>,
}

pub(super) struct PythonRule {
    worker: Worker,
    name: String,
    seed: u64,
    inputs: Vec<Input>,
}

impl PythonRule {
    pub(super) fn start(hook: Hook, setting: &Setting) -> Result<Self> {
        hook.input()?;
        let worker = Worker::start(&setting.interpreter, Role::Rule)?;
        let mut rule = Self { worker, name: hook.to_string(), seed: setting.seed, inputs: Vec::new() };
        let Started { files } = rule.call(&Request::Start {
            hook: &hook,
            seed: rule.seed_for(0),
            tensors: setting.tensors,
            sizes: &setting.description.sizes,
            work: &setting.description.work,
            names: setting.description.client_ids.as_deref().unwrap_or_default(),
        })?;
        rule.inputs = files.iter().map(|file| source_input(file)).collect::<Result<_>>()?;
        Ok(rule)
    }

    fn seed_for(&self, round: u32) -> u64 {
        stream(self.seed, Purpose::Aggregation, [round.into(), 0]).next_u64()
    }

    fn call<R: DeserializeOwned>(&mut self, request: &Request) -> Result<R> {
        self.worker.call(request).map_err(|error| match error {
            Error::Run(cause) => Error::Run(format!("lost the rule {}: {cause}", self.name)),
            error => error,
        })
    }
}

impl Rule for PythonRule {
    fn aggregate(&mut self, round: &Aggregation) -> Result<Vec<f32>> {
        for &ClientUpdate { client, weight, discount, staleness, steps, loss, delta, reply } in round.updates {
            let delta = Packed(delta.to_vec());
            let reply = Packed(reply.to_vec());
            self.call::<IgnoredAny>(&Request::Take {
                client: client.0,
                weight,
                discount,
                staleness,
                steps,
                loss,
                delta,
                reply,
            })?;
        }
        let weights = Packed(round.weights.to_vec());
        let request = Request::Aggregate { seed: self.seed_for(round.number), round: round.number, weights };
        Ok(self.call::<Aggregated>(&request)?.update.0)
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        Ok(self.call::<Bytes>(&Request::Save)?.bytes.0)
    }

    fn restore(&mut self, state: &[u8]) -> Result<()> {
        self.call::<IgnoredAny>(&Request::Restore { state: Packed(state.to_vec()) }).map(drop)
    }

    fn message(&mut self) -> Result<Vec<u8>> {
        Ok(self.call::<Bytes>(&Request::Broadcast)?.bytes.0)
    }

    fn inputs(&self) -> &[Input] {
        &self.inputs
    }
}
