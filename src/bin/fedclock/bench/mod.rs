//! The `bench` command: times whole rounds through real learner processes and the socket.

mod trial;

use crate::arguments::{count, device};
use crate::output::{note, print};
use crate::signals::on_signal;
use fedclock::internal::{aligned, choose_gpus, plural};
use fedclock::{CancellationToken, Device, Error, Result};
use fedclock_aggregator::Destination;
use fedclock_base::{Machine, Purpose, cores, percentile, stream};
use fedclock_rundir::files::MANIFEST;
use rand::RngExt;
use serde::Serialize;
use std::path::{Path, PathBuf};
use trial::{Case, Mode, Setup, Trial, Workload, scratch};

const TRIALS: &str = "trials.csv";
const CHART: &str = "bench.svg";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedclock bench --workloads mlp,lenet --learners 1,2")]
pub(crate) struct Args {
    /// The models to train
    #[arg(long, value_delimiter = ',', default_value = "mlp,lenet,cnn")]
    workloads: Vec<Workload>,
    /// The kinds of round
    #[arg(long, value_delimiter = ',', default_value = "sync,bounded,async")]
    modes: Vec<Mode>,
    /// The numbers of learners [default: 1, 2, 4 and so on, up to the cores or GPUs]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = count())]
    learners: Vec<usize>,
    /// The numbers of shards. A single one is part of the aggregator
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1", value_parser = count())]
    shards: Vec<usize>,
    /// How often to run each case
    #[arg(long, value_name = "N", default_value = "3", value_parser = count())]
    trials: usize,
    /// A trial times at least this many rounds, after one to warm up
    #[arg(long, value_name = "N", default_value = "2", value_parser = count())]
    rounds: usize,
    /// A trial times rounds for at least this long
    #[arg(long, default_value = "1", value_parser = seconds)]
    seconds: f64,
    /// What the learners compute on
    #[arg(long, default_value = "auto", value_parser = device())]
    device: Device,
    /// The folder of Fashion-MNIST [default: the usual places, or else noise of its shape]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where the results go [default: a new folder under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value| (0.0..=600.0).contains(value)).ok_or("give a number from 0 to 600")
}

#[derive(Serialize)]
struct Manifest {
    format: u32,
    kind: &'static str,
    status: &'static str,
    reason: Option<String>,
    #[serde(flatten)]
    machine: Machine,
    device: Option<String>,
    /// The folder of images, or `None` for noise.
    data: Option<PathBuf>,
    trials: usize,
    min_rounds: usize,
    min_seconds: f64,
}

impl Manifest {
    fn new(args: &Args, data: Option<PathBuf>) -> Self {
        Self {
            format: 1,
            kind: "bench",
            status: "running",
            reason: None,
            machine: Machine::this(),
            device: None,
            data,
            trials: args.trials,
            min_rounds: args.rounds,
            min_seconds: args.seconds,
        }
    }

    fn write(&self, dir: &Path) -> Result<()> {
        write(&dir.join(MANIFEST), serde_json::to_string_pretty(self).expect("a manifest holds only plain data"))
    }
}

/// A case, and the trials of it so far.
struct Measured {
    case: Case,
    trials: Vec<Trial>,
}

/// The lowest, the median and the highest of a figure over a case's trials.
struct Range {
    low: f64,
    median: f64,
    high: f64,
}

impl Measured {
    fn range(&self, figure: fn(&Trial) -> f64) -> Range {
        let values: Vec<f64> = self.trials.iter().map(figure).collect();
        let at = |percent| percentile(&values, percent).expect("every case has had a trial");
        Range { low: at(0), median: at(50), high: at(100) }
    }
}

pub(crate) fn execute(args: &Args) -> Result<()> {
    let gpus = choose_gpus(args.device, None)?;
    let device = if gpus.is_empty() { Device::Cpu } else { Device::Cuda };
    let mut cases = cases(args, if gpus.is_empty() { cores() } else { gpus.len() });

    let images = args.data.clone().or_else(fedclock_learner::find_fashion_mnist);
    let noise = scratch()?;
    if images.is_none() {
        note("Fashion-MNIST is not installed, so the images are noise, which trains at a slightly different speed");
        write_noise(noise.path())?;
    }
    let data = images.as_deref().unwrap_or(noise.path());
    let setup = Setup { data, device, min_rounds: args.rounds, min_seconds: args.seconds };

    let destination = args.out.clone().map_or(Destination::Under("runs".into()), Destination::Exactly);
    let dir = destination.create("bench", &[MANIFEST, TRIALS, CHART])?;
    let mut manifest = Manifest::new(args, images.clone());
    manifest.write(&dir)?;

    let cancel = on_signal()?;
    let outcome = measure(&mut cases, args.trials, &setup, &dir, &cancel).and_then(|()| write_chart(&cases, &dir));
    manifest.device = cases[0].trials.first().map(|trial| trial.device.clone());
    manifest.reason = outcome.as_ref().err().map(Error::to_string);
    manifest.status = match outcome {
        Ok(()) => "finished",
        Err(_) if cancel.is_cancelled() => "interrupted",
        Err(_) => "failed",
    };
    manifest.write(&dir)?;
    outcome?;

    print(table(&cases))?;
    let trials = plural(args.trials as u64, "trial");
    let device = manifest.device.unwrap_or_default();
    print(format_args!("Medians and ranges of {trials} on {device}; files in {}", dir.display()))
}

/// Every combination of workload, mode, learners and shards. By default the learners double from 1 up to `most_learners`.
fn cases(args: &Args, most_learners: usize) -> Vec<Measured> {
    let mut counts = args.learners.clone();
    if counts.is_empty() {
        counts.extend((0..).map(|power| 1 << power).take_while(|&count| count < most_learners));
        counts.push(most_learners);
    }
    let mut cases = Vec::new();
    for &workload in &args.workloads {
        for &mode in &args.modes {
            for &learners in &counts {
                for &shards in &args.shards {
                    cases.push(Measured { case: Case { workload, mode, learners, shards }, trials: Vec::new() });
                }
            }
        }
    }
    cases
}

/// Makes `trials` passes over the cases, and writes each trial to the table in `dir` as it ends.
fn measure(cases: &mut [Measured], trials: usize, setup: &Setup, dir: &Path, cancel: &CancellationToken) -> Result<()> {
    let path = dir.join(TRIALS);
    let mut table = csv::Writer::from_path(&path).map_err(|cause| Error::writing(&path, cause))?;
    let count = cases.len();
    for pass in 0..trials {
        // Each pass starts at another case, so that drift in the machine's speed falls on all of them alike.
        let first = pass * count.max(trials) / trials;
        for step in 0..count {
            let measured = &mut cases[(first + step) % count];
            let trial = measured.case.measure(pass + 1, setup, cancel)?;
            note(format_args!(
                "trial {}/{trials}: {}: {:.4} s a round",
                pass + 1,
                measured.case.label(),
                trial.round_s
            ));
            table.serialize(&trial).map_err(|cause| Error::writing(&path, cause))?;
            table.flush().map_err(|cause| Error::writing(&path, cause))?;
            measured.trials.push(trial);
        }
    }
    Ok(())
}

fn write_chart(cases: &[Measured], dir: &Path) -> Result<()> {
    let mut speeds = Vec::new();
    for measured in cases {
        let Range { low, median, high } = measured.range(|trial| trial.updates_per_s);
        speeds.push((measured.case.label(), [low, median, high]));
    }
    write(&dir.join(CHART), fedclock_report::ranges_svg(&speeds, "Client updates a second: median and range"))
}

fn table(cases: &[Measured]) -> String {
    let header = ["case", "round s", "updates/s", "samples/s", "push p95 ms", "pull p95 ms", "MB a round"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for measured in cases {
        let median = |figure, decimals: usize| format!("{:.decimals$}", measured.range(figure).median);
        let with_range = |figure, decimals: usize| {
            let Range { low, median, high } = measured.range(figure);
            format!("{median:.decimals$} ({low:.decimals$}–{high:.decimals$})")
        };
        rows.push(vec![
            measured.case.label(),
            median(|trial| trial.round_s, 4),
            with_range(|trial| trial.updates_per_s, 1),
            with_range(|trial| trial.samples_per_s, 0),
            median(|trial| 1e3 * trial.push_p95_s, 2),
            median(|trial| 1e3 * trial.pull_p95_s, 2),
            median(|trial| trial.wire_bytes / 1e6, 2),
        ]);
    }
    aligned(&rows)
}

/// Writes IDX files with the shape of Fashion-MNIST's training set, and a small test set.
fn write_noise(folder: &Path) -> Result<()> {
    // An IDX file starts with big-endian words: 0x800 for bytes plus the number of axes, and then their sizes.
    let header = |words: &[u32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<u8>>();
    let mut rng = stream(0, Purpose::Partition, [0, 0]);
    for (split, count) in [("train", 60_000), ("t10k", 100)] {
        let mut pixels = vec![0; count as usize * 28 * 28];
        rng.fill(&mut pixels[..]);
        let labels = (0..count).map(|_| rng.random_range(0..10)).collect();
        write(&folder.join(format!("{split}-images-idx3-ubyte")), [header(&[0x803, count, 28, 28]), pixels].concat())?;
        write(&folder.join(format!("{split}-labels-idx1-ubyte")), [header(&[0x801, count]), labels].concat())?;
    }
    Ok(())
}

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    std::fs::write(path, content).map_err(|cause| Error::writing(path, cause))
}
