//! Small fleets whose schedules can be worked out by hand.

mod knowledge;
mod plans;
mod schedules;

use super::*;
use fedclock_profiles::Profiles;
use fedclock_protocol::{Description, Report};
use fedclock_sampler::Request;
use std::io::Write;

fn seconds(seconds: f64) -> VirtualTime {
    VirtualTime::from_seconds(seconds)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TestClient {
    pub(crate) size: u32,
    /// The samples of its usual launch.
    pub(crate) work: u32,
    /// What it takes to process those.
    pub(crate) seconds: f64,
    pub(crate) download_kbps: f64,
    pub(crate) upload_kbps: f64,
}

impl Default for TestClient {
    /// Five steps of twenty samples, as the config has it by default.
    fn default() -> Self {
        Self { size: 100, work: 100, seconds: 1.0, download_kbps: 1.0, upload_kbps: 1.0 }
    }
}

/// The keys of `round` may be separated by commas. Transfers take no time.
pub(crate) fn experiment(round: &str, sampler: &str) -> Experiment {
    let round = toml::from_str(&round.replace(", ", "\n")).unwrap();
    Experiment { round, sampler: toml::from_str(sampler).unwrap(), ..Default::default() }
}

pub(crate) fn engine_of(experiment: &Experiment, clients: &[TestClient], availability: Availability) -> Result<Engine> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    writeln!(file, "client,computation,dl_kbps,ul_kbps").unwrap();
    for (id, client) in clients.iter().enumerate() {
        let computation = 1000.0 * client.seconds / (3.0 * f64::from(client.work.max(1)));
        writeln!(file, "{id},{computation:e},{:e},{:e}", client.download_kbps, client.upload_kbps).unwrap();
    }
    let mut config = toml::Table::try_from(&experiment.profiles).unwrap();
    config.insert("capacity".into(), file.path().to_str().unwrap().into());
    let fleet = Profiles::load(&config.try_into().unwrap())?.into_fleet(experiment.seed, clients.len(), 0);
    let description = Description {
        sizes: clients.iter().map(|client| client.size).collect(),
        work: clients.iter().map(|client| client.work).collect(),
        tensors: vec![fedclock_protocol::TensorInfo { shape: vec![1000], ..Default::default() }],
        ..Description::default()
    };
    let mut findings = fedclock_protocol::Findings::default();
    findings.batch_limit = Some(80);
    Engine::new(experiment, World::new(experiment, &description, &findings, fleet)?, availability.into())
}

/// Client `i` takes `durations[i]` seconds, holds 10 × (i + 1) samples and processes all of them.
fn engine_with(round: &str, sampler: &str, durations: &[f64], availability: Availability) -> Result<Engine> {
    let client =
        |(i, &seconds): (u32, &f64)| TestClient { size: 10 * i, work: 10 * i, seconds, ..TestClient::default() };
    engine_of(&experiment(round, sampler), &(1..).zip(durations).map(client).collect::<Vec<_>>(), availability)
}

/// What a client measured, with an update of norm 3.
fn measured(loss: f64, utility: f64) -> Option<Measured> {
    Some(Measured::new(Report { loss, utility }, 3.0))
}

fn engine(round: &str, durations: &[f64]) -> Engine {
    engine_with(round, "", durations, Availability::always()).unwrap()
}

/// Each client's intervals within a period of 100 s.
fn trace(clients: &[&[(f64, f64)]]) -> Availability {
    let mut trace = Availability::default();
    for intervals in clients {
        trace.push(seconds(100.0), &mut intervals.iter().map(|&(a, b)| (seconds(a), seconds(b))).collect::<Vec<_>>());
    }
    trace
}

/// If the sampler asks, client `i` has the loss i.
fn schedule(engine: &mut Engine) -> Scheduled {
    loop {
        match engine.schedule().unwrap() {
            Step::Train(scheduled) => return scheduled,
            Step::Losses(clients) => {
                engine.answer(clients.clone(), clients.iter().map(|client| client.0.into()).collect())
            }
        }
    }
}

/// Client `i` reports the loss i and the utility 100 × (i + 1).
fn play(engine: &mut Engine) -> Round {
    let scheduled = schedule(engine);
    let report = |id: f64| measured(id, 100.0 * (id + 1.0));
    let reports: Vec<_> = scheduled.updates.iter().map(|update| report(update.launch.client.0.into())).collect();
    engine.settle(scheduled, &reports).unwrap()
}

/// Checks rounds written as "clock, +launched, then endings": `b1` is client b aggregated at staleness 1, `b!` is
/// pruned and `b?` is dropped.
fn assert_schedule(mut engine: Engine, expected: &[&str]) {
    let actual = expected.iter().map(|_| {
        let round = play(&mut engine);
        let endings = round.endings.iter().map(|Ending { launch, outcome, .. }| {
            let name = char::from(b'a' + launch.client.0 as u8);
            match outcome {
                Outcome::Pruned => format!(" {name}!"),
                Outcome::Dropped => format!(" {name}?"),
                _ => format!(" {name}{}", round.number - launch.round),
            }
        });
        format!("{} +{}{}", round.clock, round.sampled, endings.collect::<String>())
    });
    assert_eq!(actual.collect::<Vec<_>>(), expected);
}

/// Four clients, all launched whenever they are idle, in rounds that want two arrivals.
fn four_clients(settings: &str) -> Engine {
    engine(&format!("participants = 2, overcommit = 2, {settings}"), &[1.000_001, 2.000_01, 5.000_1, 11.001])
}
