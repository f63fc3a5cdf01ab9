//! What passes between the aggregator and the worker that holds a Python policy, `python/fedclock/_policy.py`.

use crate::{Client, Feedback, Request, VirtualTime};
use fedclock_protocol::Packed;
use fedclock_python::Hook;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Each `seed` starts the policy's generators afresh.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Message<'a> {
    Start { hook: &'a Hook, seed: u64, counts: Counts, times: Times, names: &'a [String] },
    Select { seed: u64, round: u32, count: usize, available: Packed<u32>, clock: f64 },
    Revise { times: Times },
    Observe { seed: u64, feedback: Vec<Heard> },
    Save,
    Restore { state: Packed<u8> },
}

/// One whole number for each client. A policy's constructor asks for these by their names.
#[derive(Serialize)]
pub(super) struct Counts {
    sizes: Packed<u32>,
    work: Packed<u32>,
    usual_steps: Packed<u32>,
    usual_batch_sizes: Packed<u32>,
    usual_weights: Packed<u32>,
}

/// Likewise, each client's seconds for its usual launch. They are infinite if it may not be sampled.
#[derive(Serialize)]
pub(super) struct Times {
    durations: Packed<f64>,
    download_times: Packed<f64>,
    compute_times: Packed<f64>,
    upload_times: Packed<f64>,
}

/// The arguments of Python's `Feedback`.
#[derive(Serialize)]
pub(super) struct Heard {
    client: u32,
    outcome: &'static str,
    utility: Option<f64>,
    loss: Option<f64>,
    staleness: u32,
    start: f64,
    finish: f64,
    duration: f64,
    steps: u32,
    batch_size: u32,
    keep: Option<f64>,
    update_norm: Option<f64>,
    download_s: Option<f64>,
    compute_s: Option<f64>,
    upload_s: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct Started {
    pub(super) files: Vec<PathBuf>,
}

/// What `select` returned. The worker has checked the keys and the type of each value.
#[derive(Deserialize)]
pub(super) struct Selected {
    pub(super) picks: Vec<Pick>,
    /// It was a dict or a `Plan`, and not just the clients.
    pub(super) is_plan: bool,
    pub(super) deadline_s: Option<f64>,
    pub(super) wait_for: Option<usize>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Pick {
    pub(super) client: i64,
    pub(super) steps: Option<u32>,
    pub(super) batch_size: Option<u32>,
    pub(super) weight: Option<f64>,
    pub(super) keep: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct Saved {
    pub(super) state: Packed<u8>,
}

impl<'a> Message<'a> {
    pub(super) fn start(hook: &'a Hook, seed: u64, clients: &[Client], names: &'a [String]) -> Self {
        let each = |count: fn(&Client) -> u32| clients.iter().map(count).collect();
        let counts = Counts {
            sizes: each(|client| client.size),
            work: each(|client| client.work),
            usual_steps: each(Client::steps),
            usual_batch_sizes: each(|client| client.batch_size),
            usual_weights: each(|client| client.weight),
        };
        Self::Start { hook, seed, counts, times: Times::of(clients), names }
    }

    pub(super) fn select(seed: u64, request: &Request) -> Self {
        let available = request.available.iter().map(|client| client.0).collect();
        Self::Select { seed, round: request.round, count: request.count, available, clock: request.now.seconds() }
    }

    pub(super) fn revise(clients: &[Client]) -> Self {
        Self::Revise { times: Times::of(clients) }
    }

    pub(super) fn observe(seed: u64, feedback: &[Feedback]) -> Self {
        Self::Observe { seed, feedback: feedback.iter().map(Heard::of).collect() }
    }
}

impl Times {
    fn of(clients: &[Client]) -> Self {
        let each = |time: fn(&Client) -> VirtualTime| {
            let seconds = |client: &Client| if client.eligible() { time(client).seconds() } else { f64::INFINITY };
            clients.iter().map(seconds).collect()
        };
        Self {
            durations: each(|client| client.duration),
            download_times: each(|client| client.phases().download),
            compute_times: each(|client| client.phases().compute),
            upload_times: each(|client| client.phases().upload),
        }
    }
}

impl Heard {
    fn of(feedback: &Feedback) -> Self {
        Self {
            client: feedback.client.0,
            outcome: feedback.outcome.name(),
            utility: feedback.utility,
            loss: feedback.loss,
            staleness: feedback.staleness,
            start: feedback.start.seconds(),
            finish: feedback.finish.seconds(),
            duration: feedback.duration().seconds(),
            steps: feedback.steps,
            batch_size: feedback.batch_size,
            keep: feedback.keep,
            update_norm: feedback.update_norm,
            download_s: feedback.phases.map(|phases| phases.download.seconds()),
            compute_s: feedback.phases.map(|phases| phases.compute.seconds()),
            upload_s: feedback.phases.map(|phases| phases.upload.seconds()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ClientId, Outcome};
    use fedclock_python::frame;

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
            Message::revise(&clients),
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
            rmp_serde::from_read::<_, Selected>(&mut rest).ok().map(|selected| selected.picks)
        };
        let usual = |client| Pick { client, steps: None, batch_size: None, weight: None, keep: None };
        let expected = [None, Some(vec![usual(2)]), None, None, Some(vec![usual(0), usual(2)])];
        assert_eq!([next(), next(), next(), next(), next()], expected);
    }
}
