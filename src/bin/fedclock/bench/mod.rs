//! The `bench` command: times whole rounds through real learner processes and the socket.

mod trial;

use crate::cli::BenchArgs;
use crate::progress::{aligned, note};
use crate::run::destination;
use crate::runtime::{block_on, on_signal};
use fedclock_base::{Error, Machine, Purpose, Result, cores, stream};
use rand::RngExt;
use serde::Serialize;
use std::fs::File;
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use trial::{Case, Setup, Trial, quantile};

const TRIALS: &str = "trials.csv";
const CHART: &str = "bench.svg";
const MANIFEST: &str = "manifest.json";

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
    fn write(&self, dir: &Path) -> Result<()> {
        let text = serde_json::to_string_pretty(self).map_err(|cause| Error::writing(&dir.join(MANIFEST), cause))?;
        write(&dir.join(MANIFEST), text)
    }
}

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    std::fs::write(path, content).map_err(|cause| Error::writing(path, cause))
}

fn scratch() -> Result<TempDir> {
    tempfile::tempdir().map_err(|cause| Error::writing(&std::env::temp_dir(), cause))
}

pub(crate) fn bench(args: &BenchArgs) -> Result<()> {
    let gpus = crate::device::choose(args.device, None)?;
    let cases = cases(args, if gpus.is_empty() { cores() } else { gpus.len() });
    let (found, noise) = (args.data.clone().or_else(fedclock_learner::find_fashion_mnist), scratch()?);
    if found.is_none() {
        note("Fashion-MNIST is not installed, so the images are noise, which trains at a slightly different speed");
        write_noise(noise.path())?;
    }
    let setup = Setup {
        data: found.as_deref().unwrap_or(noise.path()),
        gpus: &gpus,
        rounds: args.rounds,
        seconds: args.seconds,
    };
    let dir = destination(args.out.as_deref()).create("bench", &[MANIFEST, TRIALS, CHART])?;
    let mut manifest = Manifest {
        format: 1,
        kind: "bench",
        status: "running",
        reason: None,
        machine: Machine::this(),
        device: None,
        data: found.clone(),
        trials: args.trials,
        min_rounds: args.rounds,
        min_seconds: args.seconds,
    };
    manifest.write(&dir)?;

    let mut results: Vec<Vec<Trial>> = cases.iter().map(|_| Vec::new()).collect();
    let mut interrupted = false;
    let outcome = block_on(async {
        let (cancel, path) = (on_signal()?, dir.join(TRIALS));
        let mut table = csv::Writer::from_writer(File::create(&path).map_err(|cause| Error::writing(&path, cause))?);
        for trial in 0..args.trials {
            // Each pass starts at another case, so that drift in the machine's speed falls on all of them alike.
            for index in
                (0..cases.len()).map(|place| (place + trial * cases.len().max(args.trials) / args.trials) % cases.len())
            {
                let result = cases[index]
                    .measure(trial + 1, &setup, &cancel)
                    .await
                    .inspect_err(|_| interrupted = cancel.is_cancelled())?;
                note(format_args!(
                    "trial {}/{}: {}: {:.4} s a round",
                    trial + 1,
                    args.trials,
                    cases[index].label(),
                    result.round_s
                ));
                table
                    .serialize(&result)
                    .and_then(|()| Ok(table.flush()?))
                    .map_err(|cause| Error::writing(&path, cause))?;
                manifest.device.get_or_insert_with(|| result.device.clone());
                results[index].push(result);
            }
        }
        let speeds = cases
            .iter()
            .zip(&results)
            .map(|(case, trials)| (case.label(), spread(trials, |trial| trial.updates_per_s)));
        write(
            &dir.join(CHART),
            fedclock_report::ranges_svg(&speeds.collect::<Vec<_>>(), "Client updates a second: median and range"),
        )
    });
    manifest.reason = outcome.as_ref().err().map(Error::to_string);
    manifest.status = if outcome.is_ok() {
        "finished"
    } else if interrupted {
        "interrupted"
    } else {
        "failed"
    };
    manifest.write(&dir)?;
    outcome?;
    crate::print(format_args!(
        "{}\nMedians and ranges of {} on {}; files in {}",
        table(&cases, &results),
        crate::progress::plural(args.trials as u64, "trial"),
        manifest.device.unwrap_or_default(),
        dir.display()
    ))
}

/// By default the learners double from 1 up to `most`.
fn cases(args: &BenchArgs, most: usize) -> Vec<Case> {
    let doubling = (0..).map(|power| 1 << power).take_while(|&count| count < most).chain([most]);
    let counts = if args.learners.is_empty() { doubling.collect() } else { args.learners.clone() };
    let mut cases = Vec::new();
    for &workload in &args.workloads {
        for &mode in &args.modes {
            cases.extend(counts.iter().map(|&learners| Case { workload, mode, learners }));
        }
    }
    cases
}

/// IDX files with the shape of Fashion-MNIST's training set, and a small test set.
fn write_noise(folder: &Path) -> Result<()> {
    let mut rng = stream(0, Purpose::Partition, [0, 0]);
    for (split, count) in [("train", 60_000), ("t10k", 100)] {
        let header = |words: &[u32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<u8>>();
        let mut pixels = vec![0; count as usize * 28 * 28];
        rng.fill(&mut pixels[..]);
        let labels = (0..count).map(|_| rng.random_range(0..10)).collect();
        write(&folder.join(format!("{split}-images-idx3-ubyte")), [header(&[0x803, count, 28, 28]), pixels].concat())?;
        write(&folder.join(format!("{split}-labels-idx1-ubyte")), [header(&[0x801, count]), labels].concat())?;
    }
    Ok(())
}

/// The lowest, the median and the highest.
fn spread(trials: &[Trial], figure: fn(&Trial) -> f64) -> [f64; 3] {
    [0.0, 0.5, 1.0].map(|share| quantile(trials.iter().map(figure), share))
}

fn table(cases: &[Case], results: &[Vec<Trial>]) -> String {
    let header =
        ["case", "round s", "updates/s", "samples/s", "push p95 ms", "pull p95 ms", "MB a round"].map(String::from);
    let rows = cases.iter().zip(results).map(|(case, trials)| {
        let median = |figure, decimals: usize| format!("{:.decimals$}", spread(trials, figure)[1]);
        let ranged = |figure, decimals: usize| {
            let [low, median, high] = spread(trials, figure);
            format!("{median:.decimals$} ({low:.decimals$}–{high:.decimals$})")
        };
        [
            case.label(),
            median(|trial| trial.round_s, 4),
            ranged(|trial| trial.updates_per_s, 1),
            ranged(|trial| trial.samples_per_s, 0),
            median(|trial| 1e3 * trial.push_p95_s, 2),
            median(|trial| 1e3 * trial.pull_p95_s, 2),
            median(|trial| trial.wire_bytes / 1e6, 2),
        ]
    });
    aligned(&[header].into_iter().chain(rows).map(Vec::from).collect::<Vec<_>>())
}
