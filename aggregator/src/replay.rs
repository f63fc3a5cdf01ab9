//! A replay plays an experiment's schedule, with its clock, profiles and sampler, but trains nothing.

use crate::engine::{Engine, Launch, Round, Step};
use crate::experiment::Experiment;
use crate::progress::{Conclusion, Event, Progress, Stop};
use crate::setup::{SamplerStart, Setup};
use crate::tables::{ResultTables, write_clients};
use fedclock_base::{ClientId, Purpose, Result, VirtualTime, gini, stream};
use fedclock_profiles::Profiles;
use fedclock_protocol::{Description, Findings, Measured, Report};
use fedclock_rundir::{Destination, ManifestWriter, Marks, Record, RunDir, Status};
use fedclock_sampler::{Client, Outcome};
use rand_distr::{Distribution, StandardNormal};
use std::collections::BTreeMap;
use std::time::Instant;
use tokio_util::sync::CancellationToken;

/// Plays the schedule of `experiment` for the clients in `description`, with made-up losses in place of training.
///
/// It writes a run directory that has no model, history or checkpoints. The other arguments are as for
/// [`run`](crate::run()).
pub async fn replay(
    experiment: &Experiment,
    description: Description,
    destination: &Destination,
    cancel: &CancellationToken,
    observe: impl FnMut(Event),
) -> Result<(Conclusion, Usage)> {
    replay_examined(experiment, description, &Findings::default(), destination, cancel, observe).await
}

/// As [`replay`], with the learners' answers to [`Experiment::questions`].
pub async fn replay_examined(
    experiment: &Experiment,
    description: Description,
    findings: &Findings,
    destination: &Destination,
    cancel: &CancellationToken,
    mut observe: impl FnMut(Event),
) -> Result<(Conclusion, Usage)> {
    let began = Instant::now();
    experiment.validate()?;
    let profiles = Profiles::load(&experiment.profiles)?;
    let Setup { mut engine, mut record } =
        Setup::new(experiment, &description, findings, profiles, SamplerStart::FromConfig)?;
    record.device = Record::REPLAY_DEVICE.into();
    let mut manifest = ManifestWriter::new(record, began);

    let dir = RunDir::create(destination, &experiment.name, &experiment.recorded_config()?)?;
    manifest.write(&dir, 0, VirtualTime::ZERO)?;
    write_clients(&dir, &description, engine.world())?;
    let mut tables = ResultTables::open(&dir, description.client_ids, &engine, &Marks::default())?;

    let mut meter = Meter::new(engine.world().clients.len());
    let mut progress = Progress::default();
    let rounds = async {
        loop {
            if let Some(stop) = experiment.finished(&progress).or(experiment.interrupted(began)) {
                return Ok(stop);
            }
            // Nothing else here waits, and only a task that waits can be cancelled.
            tokio::task::yield_now().await;
            let round = play(&mut engine, experiment.seed, progress.round + 1)?;
            tables.write_round(&round, &engine.gauges())?;
            meter.count(&round);
            progress.round = round.number;
            progress.clock = round.clock;
            progress.tally.add(round.tally());
            observe(Event::Round(&progress));
        }
    };
    let stop = Stop::of(cancel.run_until_cancelled(rounds).await);

    if stop.status() == Status::Finished {
        tables.finish(&engine.in_flight())?;
    }
    // The tables must be closed before the manifest takes their digests.
    drop(tables);
    let conclusion = Conclusion::record(&dir, &mut manifest, stop, progress);
    Ok((conclusion, meter.finish(&engine.world().clients)))
}

/// Plays round `number`, and answers each of the engine's questions with made-up losses.
fn play(engine: &mut Engine, seed: u64, number: u32) -> Result<Round> {
    loop {
        match engine.schedule()? {
            Step::Losses(clients) => {
                let loss_of = |&client| made_up_loss(seed, client, number, engine.launches(client));
                let losses = clients.iter().map(loss_of).collect();
                engine.answer(clients, losses);
            }
            Step::Train(scheduled) => {
                let launches = scheduled.updates.iter().map(|update| update.launch);
                let reports: Vec<_> = launches.map(|launch| Some(made_up_report(engine, seed, launch))).collect();
                let round = engine.settle(scheduled, &reports)?;
                // Nothing was trained, so there is no loss to record.
                return Ok(Round { train_loss: None, ..round });
            }
        }
    }
}

/// A loss for a client that is not trained. Each client has a log-normal level of its own around 2.3, the loss of
/// guessing among ten classes. The loss falls from there as the run goes on, and as the client is launched again.
fn made_up_loss(seed: u64, client: ClientId, round: u32, launches: u32) -> f64 {
    let normal: f64 = StandardNormal.sample(&mut stream(seed, Purpose::StandIn, [client.0.into(), 0]));
    let level = 2.3 * libm::exp(0.5 * normal);
    let by_rounds = 1.0 + f64::from(round - 1) / 50.0;
    let by_launches = 1.0 + f64::from(launches) / 10.0;
    level / (by_rounds * by_launches).sqrt()
}

/// What a client measures if all its samples have the made-up loss. Its update grows as a random walk does.
fn made_up_report(engine: &Engine, seed: u64, launch: Launch) -> Measured {
    let loss = made_up_loss(seed, launch.client, launch.round, launch.number);
    let size = engine.world().clients[launch.client.index()].size;
    let distinct_samples = launch.work.samples().min(size.into());
    let update_norm = 0.1 * loss * f64::from(launch.work.steps).sqrt();
    Measured::new(Report { loss, utility: loss * distinct_samples as f64 }, update_norm)
}

/// How a replay's schedule used the clients.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Usage {
    /// The 10th, 50th and 90th percentile of the rounds' durations, each to within 1%. It is `None` without rounds.
    pub round_times: Option<[VirtualTime; 3]>,
    /// The clients' virtual seconds on work that was aggregated.
    pub useful_s: f64,
    /// Their seconds on work that was pruned, until the round closed that pruned it.
    pub pruned_s: f64,
    /// Their seconds on work that ended when the client went offline.
    pub dropped_s: f64,
    /// How many clients may be sampled.
    pub eligible: usize,
    /// How many clients had an update aggregated.
    pub used: usize,
    /// The most updates that any one client had aggregated.
    pub most_updates: u32,
    /// The Gini coefficient of the eligible clients' updates: 0 if all have as many, near 1 if a few have them all.
    pub gini: f64,
}

/// Counts rounds towards a [`Usage`].
struct Meter {
    /// Only its seconds are filled in as the rounds go.
    usage: Usage,
    /// How many updates each client had aggregated.
    updates: Vec<u32>,
    durations: Histogram,
}

impl Meter {
    fn new(clients: usize) -> Self {
        Self { usage: Usage::default(), updates: vec![0; clients], durations: Histogram::default() }
    }

    fn count(&mut self, round: &Round) {
        self.durations.count(round.duration);
        for ending in &round.endings {
            let seconds = (ending.launch.finish.min(round.clock) - ending.launch.start).seconds();
            match ending.outcome {
                Outcome::Aggregated => {
                    self.usage.useful_s += seconds;
                    self.updates[ending.launch.client.index()] += 1;
                }
                Outcome::Pruned => self.usage.pruned_s += seconds,
                _ => self.usage.dropped_s += seconds,
            }
        }
    }

    fn finish(self, clients: &[Client]) -> Usage {
        let eligible = clients.iter().zip(self.updates).filter(|(client, _)| client.eligible());
        let updates: Vec<u32> = eligible.map(|(_, updates)| updates).collect();
        Usage {
            round_times: self.durations.percentiles([10, 50, 90]),
            eligible: updates.len(),
            used: updates.iter().filter(|&&count| count > 0).count(),
            most_updates: updates.iter().copied().max().unwrap_or(0),
            gini: gini(updates),
            ..self.usage
        }
    }
}

/// Counts durations in bins that are less than 1% wide.
///
/// An exact percentile, such as `fedclock_base::percentile`, needs every value. A replay may play a billion rounds, and
/// its memory must not grow with them.
#[derive(Default)]
struct Histogram {
    /// How many durations each bin has, by its lowest duration.
    bins: BTreeMap<VirtualTime, u64>,
}

impl Histogram {
    fn count(&mut self, duration: VirtualTime) {
        // A bin is all that has the same eight highest bits, so its width is at most 1/128 of its values.
        let micros = duration.micros();
        let low_bits = micros.checked_ilog2().unwrap_or(0).saturating_sub(7);
        let bin = VirtualTime::from_micros(micros >> low_bits << low_bits);
        *self.bins.entry(bin).or_default() += 1;
    }

    /// For each of `percents`, the first bin up to which that share of the durations lie. `None` if it is empty.
    fn percentiles(&self, percents: [u64; 3]) -> Option<[VirtualTime; 3]> {
        let (&highest_bin, _) = self.bins.last_key_value()?;
        let total: u64 = self.bins.values().sum();
        Some(percents.map(|percent| {
            let mut seen = 0;
            for (&bin, count) in &self.bins {
                seen += count;
                if 100 * seen >= percent * total {
                    return bin;
                }
            }
            highest_bin
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::{TestClient, engine_of, experiment};
    use fedclock_profiles::Availability;

    #[test]
    fn usage_matches_a_worked_case() {
        // Each round takes the two fastest at 2 s and prunes the other two. Client 4 may not be sampled.
        let clients = [(1, 1.0), (1, 2.0), (1, 5.0), (1, 9.0), (0, 1.0)];
        let clients = clients.map(|(work, seconds)| TestClient { size: 1, work, seconds, ..TestClient::default() });
        let experiment = experiment("participants = 2, overcommit = 2", "");
        let mut engine = engine_of(&experiment, &clients, Availability::always()).unwrap();
        let mut meter = Meter::new(5);
        (1..=3).for_each(|number| meter.count(&play(&mut engine, 0, number).unwrap()));
        let usage = meter.finish(&engine.world().clients);
        assert!(usage.round_times.unwrap().iter().all(|time| (1.98..=2.0).contains(&time.seconds())));
        let expected = Usage {
            useful_s: 9.0,
            pruned_s: 12.0,
            eligible: 4,
            used: 2,
            most_updates: 3,
            gini: 0.5,
            ..Usage::default()
        };
        assert_eq!(Usage { round_times: None, ..usage }, expected);
    }
}
