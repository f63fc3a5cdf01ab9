//! The `compare` command: a grid of variants, each over the same seeds.

use crate::cli::CompareArgs;
use crate::config::Config;
use crate::progress::{Display, aligned, note, printable};
use crate::run::{block_on, local_learners, on_signal};
use fedclock_aggregator::{Destination, Experiment, Stop, folder_name};
use fedclock_base::{Error, Result, digest};
use fedclock_report::{Comparison, Plan, Variant};
use std::fs::{File, TryLockError};
use std::path::Path;

const MAX_RUNS: usize = 10_000;

/// One run of the grid.
struct Cell {
    label: String,
    folder: String,
    experiment: Experiment,
}

pub(crate) fn compare(args: &CompareArgs, verbose: u8) -> Result<()> {
    let grid = grid(args)?;
    let first = &grid[0][0].experiment;
    // The same command must find the same folder, also with more seeds or another target.
    let fingerprint = digest([&first.config_text, &args.vary.join("\n")].map(String::as_str).concat().as_bytes());
    let default = Path::new("runs").join(format!("{}-compare-{}", folder_name(&first.name), &fingerprint[..6]));
    let dir = args.run.experiment.out.clone().unwrap_or(default);
    // Seed by seed, so that an interrupted comparison has whole pairs.
    let cells: Vec<&Cell> = (0..args.seeds).flat_map(|seed| grid.iter().map(move |variant| &variant[seed])).collect();
    cells.iter().try_for_each(|cell| check_reusable(&dir.join(&cell.folder), &cell.experiment))?;
    let gpus = crate::device::choose(args.run.device, None)?;
    let variants = grid
        .iter()
        .map(|cells| Variant::new(cells[0].label.clone(), cells.iter().map(|cell| cell.folder.clone()).collect()));
    let _lock = lock(&dir)?;
    if let unlisted @ 1.. = Plan::new(first.name.clone(), variants.collect()).write(&dir)? {
        note(format_args!("{unlisted} earlier runs in {} are kept, but are not in this comparison", dir.display()));
    }

    let mut failures = Vec::new();
    block_on(async {
        let cancel = on_signal()?;
        for (number, Cell { label, folder, experiment }) in (1..).zip(&cells) {
            let (path, title) = (dir.join(folder), format!("{}, seed {}", printable(label), experiment.seed));
            let outcome = if let Some(earlier) = Plan::settled(&path) {
                earlier.map(|()| "already done".to_owned())
            } else {
                discard(&path)?;
                let learners = local_learners(args.run.learners, args.run.threads, &gpus, verbose)?;
                let (destination, mut display) = (Destination::Exactly(path), Display::bar_only(experiment));
                fedclock_aggregator::run(experiment, learners, &destination, &cancel, |event| display.show(event))
                    .await
                    .and_then(|end| {
                        fedclock_report::write_run_report(&end.dir)?;
                        match end.stop {
                            Stop::Rounds | Stop::Clock | Stop::Target => Ok(format!("done in {:.1} s", end.wall_s)),
                            stop => Err(Error::Run(stop.reason().into())),
                        }
                    })
            };
            if cancel.is_cancelled() {
                return Err(Error::Run(format!(
                    "interrupted; run the same command again to go on in {}",
                    dir.display()
                )));
            }
            note(format_args!(
                "[{number}/{}] {title}: {}",
                cells.len(),
                outcome.clone().unwrap_or_else(|error| format!("failed: {error}"))
            ));
            failures.extend(outcome.err());
        }
        Ok(())
    })?;

    let comparison = Comparison::read(&dir, args.target)?;
    comparison.write(&dir)?;
    let notes: Vec<String> = comparison.notes().iter().map(|note| printable(note)).collect();
    crate::print(format_args!(
        "{}\n\n{}\nReport: {}",
        aligned(&comparison.table()),
        notes.join("\n"),
        dir.join("report.html").display()
    ))?;
    match (comparison.failed_runs(), failures.first()) {
        (0, _) => Ok(()),
        (_, Some(error @ Error::Input(_))) if failures.len() == cells.len() => Err(error.clone()),
        (failed, _) => Err(Error::Run(format!("{failed} of {} runs did not finish; the others are kept", cells.len()))),
    }
}

/// Every variant's runs, all checked before any starts. The last `--vary` changes fastest.
fn grid(args: &CompareArgs) -> Result<Vec<Vec<Cell>>> {
    let mut variants: Vec<Vec<String>> = vec![Vec::new()];
    let mut keys = Vec::new();
    for vary in &args.vary {
        let refuse = |problem: &str| Error::Input(format!("--vary {vary}: {problem}"));
        let (key, values) =
            vary.split_once('=').ok_or_else(|| refuse("write it as KEY=A,B, such as sampler.policy=random,oort"))?;
        let (key, values) = (key.trim(), split_values(values));
        if values.iter().enumerate().any(|(index, value)| value.is_empty() || values[..index].contains(value)) {
            return Err(refuse("a value is empty or repeated"));
        } else if keys.contains(&key) {
            return Err(refuse("this key is varied twice"));
        } else if variants.len() * values.len() * args.seeds > MAX_RUNS {
            return Err(refuse(&format!("the grid has more than the limit of {MAX_RUNS} runs")));
        }
        keys.push(key);
        variants = variants
            .iter()
            .flat_map(|sets| values.iter().map(move |value| [sets.clone(), vec![format!("{key}={value}")]].concat()))
            .collect();
    }
    let base = &args.run.experiment;
    let cells = |own: &Vec<String>| {
        // The config's errors speak of `--set`, which is what each value becomes.
        let as_vary =
            |error: Error| {
                Error::Input(own.iter().fold(error.to_string(), |text, set| {
                    text.replace(&format!("--set {set}:"), &format!("--vary {set}:"))
                }))
            };
        // A table replaces its whole section, so it goes before the keys within it.
        let mut sets = [&base.set[..], own].concat();
        sets.sort_by_key(|set| set.split('=').next().map(|key| key.matches('.').count()));
        let config = Config::load(&base.config, &sets).map_err(as_vary)?;
        let label = own.join(", ");
        let values: Vec<&str> = own.iter().filter_map(|set| Some(set.split_once('=')?.1)).collect();
        let stem = format!("{}-{}", folder_name(&values.join("-")), &digest(label.as_bytes())[..6]);
        let cell = |offset: u64| {
            let experiment = config.with_later_seed(offset)?.experiment()?;
            Ok(Cell { label: label.clone(), folder: format!("{stem}-seed-{}", experiment.seed), experiment })
        };
        (0..args.seeds as u64).map(cell).collect()
    };
    variants.iter().map(cells).collect()
}

/// Splits at the commas that are outside brackets and quotes.
fn split_values(values: &str) -> Vec<&str> {
    let (mut depth, mut quote) = (0, None);
    let separates = |c: char| {
        match (quote, c) {
            (Some(open), _) => quote = (c != open).then_some(open),
            (None, '"' | '\'') => quote = Some(c),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth -= 1,
            _ => return c == ',' && depth == 0,
        }
        false
    };
    values.split(separates).map(str::trim).collect()
}

/// Keeps a second comparison from taking this one's running run for an abandoned one.
fn lock(dir: &Path) -> Result<File> {
    let file = std::fs::create_dir_all(dir).and_then(|()| File::create(dir.join(".lock")));
    let file =
        file.map_err(|cause| Error::in_file(dir, format!("cannot start a comparison in this folder: {cause}")))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::in_file(dir, "another comparison is running in this folder")),
        // Some network file systems have no locks.
        _ => Ok(file),
    }
}

/// A run's folder may be missing or empty, or hold this very experiment.
fn check_reusable(path: &Path, experiment: &Experiment) -> Result<()> {
    let used = path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    if used && std::fs::read_to_string(path.join("config.toml")).ok().as_ref() != Some(&experiment.config_text) {
        return Err(Error::in_file(path, "this folder holds a run with other settings; give another --out"));
    }
    Ok(())
}

/// Removes an unfinished attempt, whose files are only the start of what the new one writes.
fn discard(path: &Path) -> Result<()> {
    if path.exists() { std::fs::remove_dir_all(path).map_err(|cause| Error::writing(path, cause)) } else { Ok(()) }
}
