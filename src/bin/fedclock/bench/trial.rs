//! One timed run of one case.

use crate::cli::{Mode, Workload, spelling};
use crate::config::Config;
use fedclock_aggregator::{Destination, Event, Progress, Stop};
use fedclock_base::{Error, Result};
use serde::Serialize;
use std::path::Path;
use tokio_util::sync::CancellationToken;

/// 100 of 600 clients a round, each with 100 images, take five plain SGD steps of batch 20.
const WORKLOAD: &str = "
rounds = 1000000
data = { source = 'fashion-mnist', clients = 600 }
client = { steps = 5, batch_size = 20, learning_rate = 0.05 }
round.participants = 100
eval.every = 1000000
";
const SAMPLES_AN_UPDATE: f64 = 100.0;
/// Shapes that fill no vector and no tile evenly.
const ODD_LAYERS: &str = "model.layers=[
    { type = 'conv2d', channels = 11, kernel = 3 }, { type = 'relu' },
    { type = 'conv2d', channels = 21, kernel = 4, stride = 2, padding = 1 }, { type = 'relu' },
    { type = 'avg_pool', size = 3, stride = 2 }, { type = 'flatten' },
    { type = 'linear', features = 77 }, { type = 'relu' }, { type = 'linear', features = 10 },
]";

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Case {
    pub(super) workload: Workload,
    pub(super) mode: Mode,
    pub(super) learners: usize,
}

/// What all trials share.
pub(super) struct Setup<'a> {
    pub(super) data: &'a Path,
    pub(super) gpus: &'a [usize],
    /// A trial measures at least this many rounds and this long.
    pub(super) rounds: usize,
    pub(super) seconds: f64,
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
    #[serde(skip)]
    pub(super) device: String,
}

/// The smallest value that `share` of them are at or under; for a half of an even number, the middle two's mean.
pub(super) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let at = ((share * values.len() as f64).ceil() as usize).max(1) - 1;
    if share == 0.5 { (values[at] + values[values.len() / 2]) / 2.0 } else { values[at] }
}

impl Case {
    pub(super) fn label(&self) -> String {
        format!(
            "{}, {}, {}",
            spelling(self.workload),
            spelling(self.mode),
            crate::progress::plural(self.learners as u64, "learner")
        )
    }

    /// Runs it with fresh learner processes. The first round warms them up and is not counted.
    pub(super) async fn measure(&self, trial: usize, setup: &Setup<'_>, cancel: &CancellationToken) -> Result<Trial> {
        let model = if self.workload == Workload::Odd {
            ODD_LAYERS.into()
        } else {
            format!("model.preset={}", spelling(self.workload))
        };
        let mode = match self.mode {
            Mode::Sync => "round.overcommit=1",
            Mode::Bounded => "round.staleness=2",
            Mode::Async => "round.mode=async",
        };
        let sets = [model, mode.into(), format!("data.path={}", setup.data.display())];
        let experiment = Config::parse(Path::new("bench"), WORKLOAD, &sets)?.experiment()?;
        let folder = super::scratch()?;

        let (enough, mut device, mut rounds) = (cancel.child_token(), String::new(), Vec::<Progress>::new());
        let observe = |event: Event| match event {
            Event::Started { summary, .. } => device.clone_from(&summary.device),
            Event::Round(progress) if progress.round > 0 => {
                rounds.push(progress.clone());
                if rounds.len() > setup.rounds
                    && rounds[1..].iter().map(|round| round.timing.wall_s()).sum::<f64>() >= setup.seconds
                {
                    enough.cancel();
                }
            }
            _ => {}
        };
        let learners = crate::learners::local(Some(self.learners), None, setup.gpus, 0)?;
        let destination = Destination::Exactly(folder.path().into());
        let stop = fedclock_aggregator::run(&experiment, learners, &destination, &enough, observe).await?.stop;
        if stop != Stop::Cancelled || cancel.is_cancelled() {
            return Err(Error::Run(format!("the trial of {}: {}", self.label(), stop.reason())));
        }

        let timed = &rounds[1..];
        let round_s = quantile(timed.iter().map(|round| round.timing.wall_s()), 0.5);
        let updates = (rounds[timed.len()].tally.aggregated - rounds[0].tally.aggregated) as f64 / timed.len() as f64;
        let traffic = || timed.iter().map(|round| &round.traffic);
        Ok(Trial {
            workload: spelling(self.workload),
            mode: spelling(self.mode),
            learners: self.learners,
            rounds: timed.len(),
            updates_per_s: updates / round_s,
            samples_per_s: SAMPLES_AN_UPDATE * updates / round_s,
            push_p95_s: quantile(traffic().flat_map(|traffic| &traffic.pushes_s).copied(), 0.95),
            pull_p95_s: quantile(traffic().flat_map(|traffic| &traffic.pulls_s).copied(), 0.95),
            wire_bytes: quantile(traffic().map(|traffic| (traffic.bytes_sent + traffic.bytes_received) as f64), 0.5),
            trial,
            round_s,
            device,
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn quantiles_match_worked_cases() {
        let of = |count: u32, share| super::quantile((1..=count).rev().map(f64::from), share);
        assert_eq!(
            [of(1, 0.95), of(40, 0.95), of(3, 0.5), of(4, 0.5), of(4, 0.0), of(4, 1.0)],
            [1.0, 38.0, 2.0, 2.5, 1.0, 4.0]
        );
    }
}
