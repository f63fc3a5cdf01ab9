//! One timed run of one case.

use crate::arguments::spelling;
use clap::ValueEnum;
use fedclock::internal::{Placement, plural};
use fedclock::{CancellationToken, Config, Device, Error, Event, Options, Progress, Result, Stop};
use fedclock_base::percentile;
use serde::Serialize;
use std::path::Path;
use tempfile::TempDir;

/// 100 of 600 clients a round, each with 100 images, take five plain SGD steps of batch 20.
const WORKLOAD: &str = "
name = 'bench'
rounds = 1000000
data = { source = 'fashion-mnist', clients = 600 }
client = { steps = 5, batch_size = 20, learning_rate = 0.05 }
round.participants = 100
eval.every = 1000000
";
const SAMPLES_AN_UPDATE: f64 = 100.0;
/// Shapes that fill no vector and no tile evenly.
const ODD_LAYERS: &str = "[
    { type = 'conv2d', channels = 11, kernel = 3 }, { type = 'relu' },
    { type = 'conv2d', channels = 21, kernel = 4, stride = 2, padding = 1 }, { type = 'relu' },
    { type = 'avg_pool', size = 3, stride = 2 }, { type = 'flatten' },
    { type = 'linear', features = 77 }, { type = 'relu' }, { type = 'linear', features = 10 },
]";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Workload {
    Mlp,
    Lenet,
    Cnn,
    /// A convolutional model whose shapes are unlike any preset's
    Odd,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Mode {
    /// Every update is from its own round
    Sync,
    /// Updates are up to two rounds late
    Bounded,
    /// 200 clients work at all times, and updates are up to five steps late
    Async,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Case {
    pub(super) workload: Workload,
    pub(super) mode: Mode,
    pub(super) learners: usize,
    pub(super) shards: usize,
}

/// What all trials share.
pub(super) struct Setup<'a> {
    pub(super) data: &'a Path,
    pub(super) device: Device,
    /// A trial times at least this many rounds.
    pub(super) min_rounds: usize,
    /// A trial times rounds for at least this long.
    pub(super) min_seconds: f64,
}

/// A row of `trials.csv`. Seconds and bytes are for one round.
#[derive(Serialize)]
pub(super) struct Trial {
    workload: String,
    mode: String,
    learners: usize,
    trial: usize,
    rounds: usize,
    pub(super) round_s: f64,
    pub(super) updates_per_s: f64,
    pub(super) samples_per_s: f64,
    pub(super) push_p95_s: f64,
    pub(super) pull_p95_s: f64,
    pub(super) wire_bytes: f64,
    shards: usize,
    #[serde(skip)]
    pub(super) device: String,
}

/// What a trial has seen of its run.
#[derive(Default)]
struct Observed {
    device: String,
    /// The updates of the first round, which warms the learners up and is not timed.
    warm_up_updates: u64,
    timed: Vec<Progress>,
}

impl Observed {
    fn record(&mut self, event: Event) {
        match event {
            Event::RunStarted { device, .. } => self.device = device.to_owned(),
            Event::Round { progress, .. } if progress.round == 1 => self.warm_up_updates = progress.tally.aggregated,
            Event::Round { progress, .. } if progress.round > 1 => self.timed.push(progress.clone()),
            _ => {}
        }
    }

    fn is_enough(&self, setup: &Setup) -> bool {
        let seconds: f64 = self.timed.iter().map(|round| round.timing.wall_s()).sum();
        self.timed.len() >= setup.min_rounds && seconds >= setup.min_seconds
    }

    /// A percentile of the figures that `figures` takes from each timed round.
    fn percentile(&self, percent: usize, figures: impl Fn(&Progress) -> Vec<f64>) -> f64 {
        let all: Vec<f64> = self.timed.iter().flat_map(figures).collect();
        percentile(&all, percent).expect("a round is timed, and every round moves a model")
    }
}

pub(super) fn scratch() -> Result<TempDir> {
    tempfile::tempdir().map_err(|cause| Error::writing(&std::env::temp_dir(), cause))
}

impl Case {
    pub(super) fn label(&self) -> String {
        let learners = plural(self.learners as u64, "learner");
        let shards = if self.shards > 1 { format!(", {} shards", self.shards) } else { String::new() };
        format!("{}, {}, {learners}{shards}", spelling(self.workload), spelling(self.mode))
    }

    fn config(&self, data: &Path) -> Config {
        let config = Config::from_toml(WORKLOAD).set("data.path", data.display());
        let config = match self.workload {
            Workload::Odd => config.set("model.layers", ODD_LAYERS),
            preset => config.set("model.preset", spelling(preset)),
        };
        match self.mode {
            Mode::Sync => config.set("round.overcommit", 1),
            Mode::Bounded => config.set("round.staleness", 2),
            Mode::Async => config.set("round.mode", "async"),
        }
    }

    /// Runs it with fresh learner processes, until enough rounds have been timed.
    pub(super) fn measure(&self, trial: usize, setup: &Setup, cancel: &CancellationToken) -> Result<Trial> {
        let folder = scratch()?;
        let enough = cancel.child_token();
        let mut observed = Observed::default();
        let options = Options::new()
            .out(folder.path())
            .learners(self.learners)
            .shards(self.shards)
            .device(setup.device)
            .placement(Placement::Processes { verbose: 0 })
            .cancel_on(enough.clone())
            .on_event(|event| {
                observed.record(event);
                if observed.is_enough(setup) {
                    enough.cancel();
                }
            });
        let run = fedclock::run(&self.config(setup.data), options)?;
        if run.stop != Stop::Cancelled || cancel.is_cancelled() {
            return Err(Error::Run(format!("the trial of {}: {}", self.label(), run.stop.reason())));
        }
        Ok(self.row(trial, observed))
    }

    fn row(&self, trial: usize, observed: Observed) -> Trial {
        let rounds = observed.timed.len();
        let round_s = observed.percentile(50, |round| vec![round.timing.wall_s()]);
        let updates = observed.timed[rounds - 1].tally.aggregated - observed.warm_up_updates;
        let updates_per_s = updates as f64 / rounds as f64 / round_s;
        let bytes = |round: &Progress| vec![(round.traffic.bytes_sent + round.traffic.bytes_received) as f64];
        Trial {
            workload: spelling(self.workload),
            mode: spelling(self.mode),
            learners: self.learners,
            trial,
            rounds,
            round_s,
            updates_per_s,
            samples_per_s: SAMPLES_AN_UPDATE * updates_per_s,
            push_p95_s: observed.percentile(95, |round| round.traffic.pushes_s.clone()),
            pull_p95_s: observed.percentile(95, |round| round.traffic.pulls_s.clone()),
            wire_bytes: observed.percentile(50, bytes),
            shards: self.shards,
            device: observed.device,
        }
    }
}
