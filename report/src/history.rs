use fedclock_base::{Error, Result, read_text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// The newest run directory format that this build reads.
const FORMAT: u32 = 1;
const LIMIT_MIB: u64 = 512;

/// One evaluation.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Point {
    pub round: u32,
    /// Seconds on the virtual clock.
    pub clock: f64,
    /// Percent.
    pub top_1: f64,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct History {
    pub label: String,
    pub points: Vec<Point>,
}

/// What `plot --json` prints for each input.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    pub label: String,
    pub points: usize,
    pub best_top_1: Option<f64>,
    /// Seconds to the first evaluation at or over the target.
    pub clock_to_target: Option<f64>,
}

impl History {
    pub fn summary(&self, target: Option<f64>) -> Summary {
        let reached = target.and_then(|target| self.points.iter().find(|point| point.top_1 >= target));
        Summary {
            label: self.label.clone(),
            points: self.points.len(),
            best_top_1: self.points.iter().map(|point| point.top_1).reduce(f64::max),
            clock_to_target: reached.map(|point| point.clock),
        }
    }
}

#[derive(Deserialize)]
struct HistoryFile {
    sample_mode: String,
    gradient_policy: String,
    perf: Vec<Point>,
}

#[derive(Deserialize)]
struct Manifest {
    format: u32,
}

/// Reads run directories and `training_perf.json` files.
///
/// Each is labelled with its sampler and optimiser, and with its path too where those do not tell it from another.
pub fn read_histories(paths: &[PathBuf]) -> Result<Vec<History>> {
    let files = paths.iter().map(|path| read_file(path)).collect::<Result<Vec<_>>>()?;
    let labels: Vec<String> =
        files.iter().map(|file| format!("{} + {}", file.sample_mode, file.gradient_policy)).collect();
    let history = |((file, label), path): ((HistoryFile, &String), &PathBuf)| {
        let shared = labels.iter().filter(|other| *other == label).count() > 1;
        History {
            label: if shared { format!("{label} ({})", path.display()) } else { label.clone() },
            points: file.perf,
        }
    };
    Ok(files.into_iter().zip(&labels).zip(paths).map(history).collect())
}

fn read_file(path: &Path) -> Result<HistoryFile> {
    let mut file = path.to_owned();
    if path.is_dir() {
        file.push("training_perf.json");
        if !file.exists() {
            return Err(Error::in_file(path, "this folder is not a run with a history: it has no training_perf.json"));
        }
        let manifest = path.join("manifest.json");
        if manifest.exists()
            && let Manifest { format } = read_json(&manifest, "a manifest")?
            && format > FORMAT
        {
            let cause =
                format!("the run has format {format}, and this fedclock reads up to {FORMAT}; upgrade fedclock");
            return Err(Error::in_file(path, cause));
        }
    } else if path.ends_with("training_perf") {
        return Err(Error::in_file(
            path,
            "this is the history as a pickle; give the run's folder or training_perf.json",
        ));
    }
    let history: HistoryFile = read_json(&file, "a whole training_perf.json")?;
    match history
        .perf
        .iter()
        .find(|point| !(0.0..=2e13).contains(&point.clock) || !(0.0..=100.0).contains(&point.top_1))
    {
        Some(point) => Err(Error::in_file(&file, format!("round {} has an impossible clock or top_1", point.round))),
        None => Ok(history),
    }
}

fn read_json<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    serde_json::from_str(&read_text(path, LIMIT_MIB)?.0)
        .map_err(|cause| Error::in_file(path, format!("this is not {what}: {cause}")))
}
