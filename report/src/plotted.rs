//! Reading what a user asks to plot, and labelling each curve by what tells it from the others.

use crate::comparison::VariantRuns;
use crate::series::{Evaluations, Series};
use fedclock_base::Result;
use fedclock_rundir::files::HISTORY;
use fedclock_rundir::{History, Manifest, Record};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// With more differing settings than this, a list of them is too long for a label.
const LABEL_SETTINGS: usize = 3;

/// The values of a config by their dotted keys.
type Settings = BTreeMap<String, String>;

/// A series, and where it came from.
struct Plotted<'a> {
    series: Series,
    path: &'a Path,
    /// Only a single run in its folder has these.
    settings: Option<Settings>,
}

/// Reads the curves of run directories, history files and comparisons. A comparison gives a series for each variant.
///
/// A run is labelled with the settings in which the runs differ, or else with its name, or else with its sampler and
/// optimiser. The path is added where two labels would be the same.
pub fn read_series(paths: &[PathBuf]) -> Result<Vec<Series>> {
    let mut all = Vec::new();
    for path in paths {
        match Manifest::read(path)? {
            Manifest::Comparison(plan) => {
                for variant in VariantRuns::read_all(path, &plan)? {
                    all.push(Plotted { series: variant.series(), path, settings: None });
                }
            }
            Manifest::Run(_) => {
                Record::of_manifest(path)?.check_file(path, HISTORY)?;
                all.push(read_history(path)?);
            }
            // This is a history file, or a folder of Oort's or FedScale's.
            Manifest::Other => all.push(read_history(path)?),
        }
    }
    label_by_settings(&mut all);
    add_paths_to_equal_labels(&mut all);
    Ok(all.into_iter().map(|plotted| plotted.series).collect())
}

fn read_history(path: &Path) -> Result<Plotted<'_>> {
    let history = History::read(path)?;
    let series = Series {
        label: format!("{} + {}", history.labels.policy, history.labels.optimizer),
        runs: vec![Evaluations(history.evaluations().collect())],
        seeds: 1,
    };
    let settings = Record::settings(path).ok().map(|table| by_dotted_key(&table, ""));
    Ok(Plotted { series, path, settings })
}

fn by_dotted_key(table: &toml::Table, prefix: &str) -> Settings {
    let mut settings = Settings::new();
    for (name, value) in table {
        let key = format!("{prefix}{name}");
        if let Some(inner) = value.as_table() {
            settings.extend(by_dotted_key(inner, &format!("{key}.")));
        } else {
            settings.insert(key, value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        }
    }
    settings
}

fn label_by_settings(all: &mut [Plotted]) {
    let mut keys = differing_keys(all);
    let names_differ = keys.remove("name");
    // The mode brings its own defaults for two other settings.
    if keys.contains("round.mode") {
        keys.remove("round.concurrency");
        keys.remove("round.staleness");
    }
    for Plotted { series, settings, .. } in all {
        let Some(settings) = settings else { continue };
        if (1..=LABEL_SETTINGS).contains(&keys.len()) {
            let assignment = |key: &String| format!("{key}={}", settings.get(key).map_or("none", String::as_str));
            series.label = keys.iter().map(assignment).collect::<Vec<_>>().join(", ");
        } else if names_differ && let Some(name) = settings.get("name") {
            series.label = name.clone();
        }
    }
}

/// The keys that do not have the same value in all the runs' configs.
fn differing_keys(all: &[Plotted]) -> BTreeSet<String> {
    let configs: Vec<&Settings> = all.iter().filter_map(|plotted| plotted.settings.as_ref()).collect();
    let differs = |key: &&String| configs.iter().any(|config| config.get(*key) != configs[0].get(*key));
    configs.iter().flat_map(|config| config.keys()).filter(differs).cloned().collect()
}

fn add_paths_to_equal_labels(all: &mut [Plotted]) {
    let labels: Vec<String> = all.iter().map(|plotted| plotted.series.label.clone()).collect();
    for Plotted { series, path, .. } in all {
        if labels.iter().filter(|label| **label == series.label).count() > 1 {
            series.label += &format!(" ({})", path.display());
        }
    }
}
