//! The user's own policy, in a Python process.

use crate::{Client, ClientId, Error, Feedback, Request, Result, Rng, Sampler};
use fedclock_base::{Input, Purpose, stream};
use fedclock_protocol::Packed;
use fedclock_python::{Hook, PythonConfig, Role, Worker, source_input};
use rand::Rng as _;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::PathBuf;

/// Each `seed` starts the policy's generators afresh.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Message<'a> {
    Start {
        hook: &'a Hook,
        seed: u64,
        sizes: Packed<u32>,
        work: Packed<u32>,
        durations: Packed<f64>,
        names: &'a [String],
    },
    Select {
        seed: u64,
        round: u32,
        count: usize,
        available: Packed<u32>,
    },
    Observe {
        seed: u64,
        feedback: Vec<Heard>,
    },
    Save,
    Restore {
        state: Packed<u8>,
    },
}

#[derive(Serialize)]
struct Heard {
    client: u32,
    outcome: &'static str,
    utility: Option<f64>,
    loss: Option<f64>,
    staleness: u32,
}

#[derive(Deserialize)]
struct Started {
    files: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Selected {
    clients: Packed<i64>,
}

#[derive(Deserialize)]
struct Saved {
    state: Packed<u8>,
}

impl<'a> Message<'a> {
    fn start(hook: &'a Hook, seed: u64, clients: &[Client], names: &'a [String]) -> Self {
        Self::Start {
            hook,
            seed,
            sizes: clients.iter().map(|client| client.size).collect(),
            work: clients.iter().map(|client| client.work).collect(),
            durations: clients
                .iter()
                .map(|c| if c.eligible() { c.duration.seconds() } else { f64::INFINITY })
                .collect(),
            names,
        }
    }

    fn select(seed: u64, request: &Request) -> Self {
        let available = request.available.iter().map(|client| client.0).collect();
        Self::Select { seed, round: request.round, count: request.count, available }
    }

    fn observe(seed: u64, feedback: &[Feedback]) -> Self {
        let heard = |&Feedback { client, outcome, utility, staleness, loss }: &Feedback| Heard {
            client: client.0,
            outcome: outcome.name(),
            utility,
            loss,
            staleness,
        };
        Self::Observe { seed, feedback: feedback.iter().map(heard).collect() }
    }
}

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

    fn call<R: DeserializeOwned>(&mut self, message: &Message) -> Result<R> {
        self.worker.call(message).map_err(|error| match error {
            Error::Run(cause) => Error::Run(format!("lost the policy {}: {cause}", self.rules.policy)),
            error => error,
        })
    }
}

impl Sampler for Python {
    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        let selected = self.call::<Selected>(&Message::select(rng.next_u64(), request));
        selected.and_then(|selected| self.rules.check(&selected.clients, request)).unwrap_or_else(|error| {
            self.failure = Some(error);
            Vec::new()
        })
    }

    fn observe(&mut self, round: u32, feedback: &[Feedback]) {
        if let Err(error) = self.call::<IgnoredAny>(&Message::observe(self.seed_after(round), feedback)) {
            self.failure = Some(error);
        }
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

/// What a policy may pick, and the words for refusing anything else.
struct Rules {
    policy: String,
    eligible: Vec<bool>,
    names: Vec<String>,
}

impl Rules {
    fn check(&self, picks: &[i64], request: &Request) -> Result<Vec<ClientId>> {
        let refuse = |what: String| Error::Input(format!("{}: in round {} select {what}", self.policy, request.round));
        let mut picked = BTreeSet::new();
        for &pick in picks {
            let Some(client) = usize::try_from(pick).ok().filter(|&client| client < self.eligible.len()) else {
                let last = self.eligible.len() - 1;
                return Err(refuse(format!("returned client {pick}, which is unknown: clients run from 0 to {last}")));
            };
            let problem = if !self.eligible[client] {
                ", which may not be sampled for the size of its data; pick out of `available`"
            } else if request.available.binary_search(&ClientId(client as u32)).is_err() {
                ", which is offline or still working; pick out of `available`"
            } else if !picked.insert(ClientId(client as u32)) {
                " twice; a repeated client is not allowed"
            } else {
                continue;
            };
            let name = self.names.get(client).filter(|&name| *name != client.to_string());
            let name = name.map_or(String::new(), |name| format!(" ({name:?})"));
            return Err(refuse(format!("returned client {client}{name}{problem}")));
        }
        match picked.len() {
            0 if request.must_pick => {
                Err(refuse("returned no client, and with nobody working it must pick one".into()))
            }
            count if count > request.count => {
                Err(refuse(format!("returned {count} clients, but `count` is {}", request.count)))
            }
            _ => Ok(picked.into_iter().collect()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Outcome, VirtualTime};
    use fedclock_python::frame;

    #[test]
    fn a_bad_pick_is_refused_with_the_policy_the_round_and_the_client() {
        let names = ["ann", "bob", "cy", "di", "4"].map(String::from).into();
        let rules = Rules { policy: "p.py:P".into(), eligible: vec![true, true, false, true, true], names };
        let available = [0, 3, 4].map(ClientId);
        let request = Request::new(7, 2, &available, true);
        assert_eq!(rules.check(&[4, 0], &request), Ok(vec![ClientId(0), ClientId(4)]));
        assert_eq!(rules.check(&[], &Request::new(7, 2, &available, false)), Ok(vec![]));
        for (picks, message) in [
            (&[3, 3][..], "p.py:P: in round 7 select returned client 3 (\"di\") twice"),
            (&[4, 4], "client 4 twice"),
            (&[5], "client 5, which is unknown: clients run from 0 to 4"),
            (&[-1], "client -1, which is unknown"),
            (&[1], "client 1 (\"bob\"), which is offline"),
            (&[2], "client 2 (\"cy\"), which may not be sampled"),
            (&[0, 3, 4], "3 clients, but `count` is 2"),
            (&[], "no client"),
        ] {
            let error = rules.check(picks, &request).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    /// `python/tests/test_frames.py` checks that the worker gives these replies to these requests.
    #[test]
    fn the_recorded_frames_are_what_this_side_sends_and_reads() {
        let hook = Hook::new("sampler", Some("hooks.py:Policy".as_ref()), None).unwrap().unwrap();
        let client = |size, seconds| Client::new(size, size / 2, VirtualTime::from_seconds(seconds));
        let (clients, names) = ([client(8, 1.5), client(0, 0.0), client(4, 0.5)], ["a", "b", "c"].map(String::from));
        let available = [0, 2].map(ClientId);
        let feedback = [
            Feedback::new(ClientId(0), Outcome::Aggregated, Some(6.0), 1).with_loss(Some(0.25)),
            Feedback::new(ClientId(2), Outcome::Dropped, None, 0),
        ];
        let requests = [
            Message::start(&hook, 1, &clients, &names),
            Message::select(2, &Request::new(1, 1, &available, true)),
            Message::observe(3, &feedback),
            Message::select(u64::MAX, &Request::new(2, 2, &available, true)),
        ];
        let recorded = |name| format!("{}/../python/tests/frames/policy-{name}.bin", env!("CARGO_MANIFEST_DIR"));
        let sent: Vec<u8> = requests.iter().flat_map(|request| frame(request).unwrap()).collect();
        if std::env::var_os("FEDCLOCK_RECORD").is_some() {
            std::fs::write(recorded("requests"), &sent).unwrap();
        }
        assert!(sent == std::fs::read(recorded("requests")).unwrap());

        let replies = std::fs::read(recorded("replies")).unwrap();
        let mut rest = &replies[..];
        let mut next = || {
            rest = &rest[4..];
            rmp_serde::from_read::<_, Selected>(&mut rest).ok().map(|selected| selected.clients.0)
        };
        assert_eq!([next(), next(), next(), next()], [None, Some(vec![2]), None, Some(vec![0, 2])]);
    }
}
