//! Which variant reaches the target sooner, by how much, and how sure that is.

use crate::activity::Activity;
use crate::export::write;
use crate::history::{FORMAT, History, MANIFEST, Manifest, Point, best, mean, reaching, read_json};
use crate::statistics::Estimate;
use crate::{Figure, Format, Series, page};
use fedclock_base::{Error, Result, VirtualTime};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::Path;

const SUMMARY: &str = "summary.csv";
const FIGURE: &str = "accuracy.svg";

/// A comparison's manifest: its variants, the baseline first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    format: u32,
    kind: String,
    pub(crate) name: String,
    pub(crate) variants: Vec<Variant>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variant {
    pub(crate) label: String,
    /// The run directories within the comparison's, one for each seed. The i-th runs of all variants are a pair.
    pub(crate) runs: Vec<String>,
}

impl Variant {
    pub fn new(label: String, runs: Vec<String>) -> Self {
        Self { label, runs }
    }
}

impl Plan {
    pub(crate) const KIND: &str = "comparison";

    pub fn new(name: String, variants: Vec<Variant>) -> Self {
        Self { format: FORMAT, kind: Self::KIND.into(), name, variants }
    }

    pub(crate) fn read(dir: &Path) -> Result<Self> {
        read_json(&dir.join(MANIFEST), "a comparison's manifest")
    }

    /// Claims `dir`, which may hold an earlier comparison but nothing else that this one would overwrite. Returns
    /// how many of the earlier one's runs this one does not list.
    pub fn write(&self, dir: &Path) -> Result<usize> {
        let taken = [MANIFEST, SUMMARY, FIGURE, page::FILE].into_iter().find(|file| dir.join(file).exists());
        if let Some(file) =
            taken.filter(|_| Manifest::read(dir).ok().and_then(|m| m.kind).as_deref() != Some(Self::KIND))
        {
            return Err(Error::in_file(
                dir,
                format!("this folder has a {file} that is not a comparison's; give another --out"),
            ));
        }
        let runs = |plan: &Self| plan.variants.iter().flat_map(|variant| variant.runs.clone()).collect::<BTreeSet<_>>();
        let unlisted = Self::read(dir).map_or(0, |earlier| runs(&earlier).difference(&runs(self)).count());
        write(&dir.join(MANIFEST), serde_json::to_string_pretty(self).expect("a plan holds only plain data"))?;
        // The earlier results would not match the new manifest. They are worked out again from the runs.
        [SUMMARY, FIGURE, page::FILE].into_iter().for_each(|file| drop(std::fs::remove_file(dir.join(file))));
        Ok(unlisted)
    }

    /// How the run in `dir` ended, if running it again would only repeat that.
    pub fn settled(dir: &Path) -> Option<Result<()>> {
        let manifest = Manifest::read(dir).ok()?;
        match manifest.status.as_str() {
            "finished" => Some(Ok(())),
            "diverged" => Some(Err(Error::Run(manifest.reason.unwrap_or_default()))),
            _ => None,
        }
    }

    pub(crate) fn series(&self, dir: &Path) -> Result<Vec<Series>> {
        self.variants.iter().map(|variant| Ok(series(&variant.label, &variant.read(dir)?))).collect()
    }
}

/// A run that finished.
pub(crate) struct Run {
    pub(crate) points: Vec<Point>,
    pub(crate) activity: Activity,
    pub(crate) bytes: f64,
}

impl Run {
    pub(crate) fn read(dir: &Path, manifest: &Manifest) -> Result<Self> {
        let activity = Activity::read(dir)?;
        Ok(Self {
            points: History::read(dir)?.perf,
            bytes: activity.transfers as f64 * manifest.model_kbit * 125.0,
            activity,
        })
    }
}

impl Variant {
    /// Each seed's run, or `None` if it did not finish.
    fn read(&self, dir: &Path) -> Result<Vec<Option<Run>>> {
        let read = |name: &String| {
            let manifest = Manifest::read(&dir.join(name))?;
            let run = (manifest.status == "finished").then(|| Run::read(&dir.join(name), &manifest)).transpose();
            run.map_err(|error| Error::Input(format!("{error}; delete that run's folder, and compare will repeat it")))
        };
        self.runs.iter().map(read).collect()
    }
}

/// The finished runs as one curve, whose label says if any are missing.
pub(crate) fn series(label: &str, seeds: &[Option<Run>]) -> Series {
    let runs: Vec<_> = seeds.iter().flatten().map(|run| run.points.clone()).collect();
    let missing =
        if runs.len() < seeds.len() { format!(" ({} of {} seeds)", runs.len(), seeds.len()) } else { String::new() };
    Series { label: format!("{label}{missing}"), runs, seeds: seeds.len() }
}

/// A row of `summary.csv`. A mean is empty unless every seed has a value.
#[derive(Serialize)]
struct Row {
    variant: String,
    seeds: usize,
    reached: usize,
    clock_to_target: Option<f64>,
    clock_low: Option<f64>,
    clock_high: Option<f64>,
    speedup: Option<f64>,
    speedup_low: Option<f64>,
    speedup_high: Option<f64>,
    final_top_1: Option<f64>,
    rounds_to_target: Option<f64>,
    compute_s: Option<f64>,
    wasted_s: Option<f64>,
    bytes_sent: Option<f64>,
    gini: Option<f64>,
    failed: usize,
    target: Option<f64>,
    final_loss: Option<f64>,
}

/// The results of a comparison's runs.
pub struct Comparison {
    pub(crate) name: String,
    pub(crate) variants: Vec<(String, Vec<Option<Run>>)>,
    pub(crate) target: Option<f64>,
    target_was_given: bool,
    rows: Vec<Row>,
}

impl Comparison {
    /// Without a `target`, it is the highest accuracy that all finished runs reach.
    pub fn read(dir: &Path, target: Option<f64>) -> Result<Self> {
        let Plan { name, variants, .. } = Plan::read(dir)?;
        let variants: Vec<_> =
            variants.iter().map(|variant| Ok((variant.label.clone(), variant.read(dir)?))).collect::<Result<_>>()?;
        let common =
            variants.iter().flat_map(|(_, seeds)| seeds).flatten().filter_map(|run| best(&run.points)).reduce(f64::min);
        // A model that is no classifier scores 0 throughout, which is no target.
        Ok(Self::new(name, variants, target.or(common.filter(|&top_1| top_1 > 0.0)), target.is_some()))
    }

    fn new(
        name: String,
        variants: Vec<(String, Vec<Option<Run>>)>,
        target: Option<f64>,
        target_was_given: bool,
    ) -> Self {
        let comparison = Self { name, variants, target, target_was_given, rows: Vec::new() };
        Self { rows: comparison.summarise(), ..comparison }
    }

    /// One run, for its own report.
    pub(crate) fn of_one(name: String, run: Run) -> Self {
        Self::new(name.clone(), vec![(name, vec![Some(run)])], None, false)
    }

    /// Whether the model is no classifier, so that every top-1 is 0.
    pub(crate) fn lacks_accuracy(&self) -> bool {
        let runs = self.variants.iter().flat_map(|(_, seeds)| seeds).flatten();
        runs.filter_map(|run| best(&run.points)).reduce(f64::max) == Some(0.0)
    }

    /// How many runs did not finish.
    pub fn failed_runs(&self) -> usize {
        self.rows.iter().map(|row| row.failed).sum()
    }

    /// Writes `summary.csv`, `accuracy.svg` and `report.html`.
    pub fn write(&self, dir: &Path) -> Result<()> {
        let path = dir.join(SUMMARY);
        let mut table = csv::Writer::from_path(&path).map_err(|cause| Error::writing(&path, cause))?;
        // A variant's label starts with a config key, so no spreadsheet takes it for a formula.
        let written = self.rows.iter().try_for_each(|row| table.serialize(row));
        written.and_then(|()| Ok(table.flush()?)).map_err(|cause| Error::writing(&path, cause))?;
        Format::Svg
            .save(&Figure { target: self.target, ..Figure::default() }.svg(&self.series()), &dir.join(FIGURE))?;
        page::write_page(dir, self, &self.notes(), &self.table())
    }

    pub(crate) fn series(&self) -> Vec<Series> {
        self.variants.iter().map(|(label, seeds)| series(label, seeds)).collect()
    }

    fn summarise(&self) -> Vec<Row> {
        let arrival = |run: &Option<Run>| reaching(&run.as_ref()?.points, self.target?).copied();
        let clocks =
            |seeds: &[Option<Run>]| seeds.iter().map(|run| Some(arrival(run)?.clock)).collect::<Option<Vec<f64>>>();
        let row = |(label, seeds): &(String, Vec<Option<Run>>)| {
            let over_seeds = |figure: fn(&Run) -> f64| mean(seeds.iter().map(|run| run.as_ref().map(figure)));
            let parts = |estimate: Option<Estimate>| {
                let ends = estimate.and_then(|estimate| estimate.interval);
                [estimate.map(|estimate| estimate.mean), ends.map(|ends| ends[0].max(0.0)), ends.map(|ends| ends[1])]
            };
            let [clock_to_target, clock_low, clock_high] = parts(clocks(seeds).map(|clocks| Estimate::of(&clocks)));
            let paired = clocks(&self.variants[0].1).zip(clocks(seeds));
            let [speedup, speedup_low, speedup_high] =
                parts(paired.and_then(|(baseline, own)| Estimate::speedup(&baseline, &own)));
            Row {
                variant: label.clone(),
                seeds: seeds.len(),
                reached: seeds.iter().filter_map(arrival).count(),
                final_top_1: mean(seeds.iter().map(|run| Some(run.as_ref()?.points.last()?.top_1))),
                final_loss: mean(seeds.iter().map(|run| run.as_ref()?.points.last()?.loss)),
                rounds_to_target: mean(seeds.iter().map(|run| Some(arrival(run)?.round.into()))),
                compute_s: over_seeds(|run| run.activity.compute_s),
                wasted_s: over_seeds(|run| run.activity.wasted_s),
                bytes_sent: over_seeds(|run| run.bytes),
                gini: over_seeds(|run| run.activity.gini),
                failed: seeds.iter().filter(|run| run.is_none()).count(),
                target: self.target,
                clock_to_target,
                clock_low,
                clock_high,
                speedup,
                speedup_low,
                speedup_high,
            }
        };
        self.variants.iter().map(row).collect()
    }

    /// A header and a row for each variant, for people. Without a target its four columns are left out.
    pub fn table(&self) -> Vec<Vec<String>> {
        let rows = &self.rows;
        let unit = |figure: fn(&Row) -> Option<f64>| {
            VirtualTime::from_seconds(rows.iter().filter_map(figure).fold(0.0, f64::max)).unit()
        };
        let ((clock_s, clock), (compute_s, compute)) = (unit(|row| row.clock_to_target), unit(|row| row.compute_s));
        let number = |value: Option<f64>, scale: f64, decimals: usize| {
            value.map_or("–".into(), |value| format!("{:.decimals$}", value / scale))
        };
        let ranged =
            |[mean, low, high]: [Option<f64>; 3], scale: f64, decimals: usize| match low.filter(|_| low != high) {
                Some(_) => format!(
                    "{} ({}–{})",
                    number(mean, scale, decimals),
                    number(low, scale, decimals),
                    number(high, scale, decimals)
                ),
                None => number(mean, scale, decimals),
            };
        let (time, work) = (format!("time ({clock})"), format!("compute ({compute})"));
        let (bytes, sent) =
            if rows.iter().any(|row| row.bytes_sent >= Some(1e9)) { (1e9, "sent (GB)") } else { (1e6, "sent (MB)") };
        let by_loss = self.lacks_accuracy();
        let last = if by_loss { "final loss" } else { "final top-1" };
        let header = ["variant", "reached", &time, "rounds", "speed-up", last, &work, "wasted %", sent, "Gini"];
        let cells = rows.iter().map(|row| {
            vec![
                row.variant.clone(),
                format!("{}/{}", row.reached, row.seeds),
                ranged([row.clock_to_target, row.clock_low, row.clock_high], clock_s, 1),
                number(row.rounds_to_target, 1.0, 0),
                ranged([row.speedup, row.speedup_low, row.speedup_high], 1.0, 2),
                if by_loss { number(row.final_loss, 1.0, 4) } else { number(row.final_top_1, 1.0, 2) },
                number(row.compute_s, compute_s, 1),
                number(row.wasted_s.zip(row.compute_s).map(|(wasted, all)| wasted / all.max(1e-9)), 0.01, 1),
                number(row.bytes_sent, bytes, 2),
                number(row.gini, 1.0, 2),
            ]
        });
        let mut table: Vec<Vec<String>> = [header.map(String::from).into()].into_iter().chain(cells).collect();
        table.iter_mut().filter(|_| self.target.is_none()).for_each(|row| drop(row.drain(1..5)));
        table
    }

    /// What a reader of the table must know.
    pub fn notes(&self) -> Vec<String> {
        let (rows, mut notes) = (&self.rows, Vec::new());
        let origin =
            if self.target_was_given { "" } else { ", the highest that all finished runs reach; set it with --target" };
        notes.extend(self.target.map(|target| format!("The target is {target:.2}% top-1{origin}.")));
        notes.push(match rows.first().map_or(0, |row| row.seeds) {
            1 => "One seed gives no interval; use --seeds 5 or more.".into(),
            seeds => format!(
                "Figures are means of {seeds} paired seeds, with 95% intervals. Speed-up is against the first variant."
            ),
        });
        for Row { variant, seeds, reached, failed, .. } in rows {
            if *failed > 0 {
                notes.push(format!("{variant}: {failed} of {seeds} runs failed, and count as not reached."));
            } else if reached < seeds && self.target.is_some() {
                notes.push(format!(
                    "{variant}: not reached in {} of {seeds} runs, so it has no mean time.",
                    seeds - reached
                ));
            }
        }
        let mut runs = self.variants.iter().flat_map(|(_, seeds)| seeds).flatten();
        if runs.any(|run| {
            self.target.and_then(|target| reaching(&run.points, target)).is_some_and(|point| point.clock == 0.0)
        }) {
            notes.push("An untrained model already meets the target, and a time of zero has no speed-up.".into());
        }
        notes
    }
}
