//! What a run's clients did, from its tables, and the charts of that.

use crate::canvas::{COLOURS, Canvas, Medium, Scale, swatch};
use crate::curves::Curve;
use crate::timeline::{self, Bar};
use fedclock_base::{Result, gini};
use fedclock_rundir::files::{CLIENTS, PARTICIPATION, ROUNDS};
use fedclock_rundir::scan_as;
use serde::Deserialize;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

/// How launches are drawn. The colours differ in lightness too.
const KINDS: [(&str, &str); 3] =
    [("aggregated", COLOURS[0]), ("pruned", COLOURS[4]), ("dropped or diverged", "#222222")];
/// A timeline shows this many rounds from the middle of the run.
const TIMELINE_ROUNDS: u32 = 3;

/// The bits of a float, which can be the key of a map.
type KbitBits = u64;

#[derive(Deserialize)]
struct ClientRow {
    client: String,
    duration: Option<f64>,
}

#[derive(Deserialize)]
struct RoundRow {
    clock: f64,
    duration: f64,
}

#[derive(Deserialize)]
struct LaunchRow {
    round: u32,
    client: String,
    start: f64,
    finish: f64,
    outcome: String,
    staleness: Option<u32>,
    download_s: Option<f64>,
    compute_s: Option<f64>,
    upload_s: Option<f64>,
    kbit_down: Option<f64>,
    kbit_up: Option<f64>,
}

impl LaunchRow {
    fn phases(&self) -> Option<[f64; 3]> {
        Some([self.download_s?, self.compute_s?, self.upload_s?])
    }
}

/// Aggregated updates by their staleness.
#[derive(Default)]
pub(crate) struct Staleness(Vec<u64>);

impl Staleness {
    pub(crate) fn count(&mut self, staleness: u32) {
        let staleness = staleness.min(1000) as usize;
        self.0.resize(self.0.len().max(staleness + 1), 0);
        self.0[staleness] += 1;
    }

    pub(crate) fn svg(&self, medium: Medium) -> String {
        let mut x = Scale::up_to("Staleness (rounds)", self.0.len() as f64 - 1.0, 1.0);
        x.range = -0.5..x.range.end + 0.5;
        let most = self.0.iter().max().map_or(0.0, |&count| count as f64);
        let mut canvas = Canvas::on(medium, x, Scale::up_to("Aggregated updates", most, 1.0), 200.0);
        let bars = || (0..).map(f64::from).zip(self.0.iter().map(|&count| count as f64));
        bars().for_each(|(staleness, count)| canvas.bar(staleness - 0.4..staleness + 0.4, 0.0..count, COLOURS[0]));
        canvas.values("updates", COLOURS[0], bars());
        canvas.finish()
    }
}

#[derive(Default)]
pub(crate) struct Activity {
    rounds: Vec<RoundRow>,
    /// Client time in all, and on work that was not aggregated.
    pub(crate) compute_s: f64,
    pub(crate) wasted_s: f64,
    /// The models sent to clients and the updates sent back, counted by their size. The first release recorded no size.
    transfers: BTreeMap<Option<KbitBits>, u64>,
    /// Of the eligible clients' aggregated updates, if there are any.
    pub(crate) gini: Option<f64>,
    pub(crate) staleness: Staleness,
    /// The launches of each kind, for each tenth of the eligible clients from fastest to slowest.
    by_speed: [[u64; 3]; 10],
    timeline: Vec<Bar>,
}

impl Activity {
    pub(crate) fn read(dir: &Path) -> Result<Self> {
        let mut activity = Self::default();
        let mut clients = Vec::new();
        scan_as(&dir.join(ROUNDS), |row| activity.rounds.push(row))?;
        scan_as(&dir.join(CLIENTS), |row: ClientRow| {
            clients.extend(row.duration.map(|duration| (duration, row.client)))
        })?;
        clients.sort_by(|a, b| a.0.total_cmp(&b.0));
        let ranks: HashMap<String, usize> = clients.into_iter().map(|(_, id)| id).zip(0..).collect();
        let mut updates = vec![0; ranks.len()];
        let middle = (activity.rounds.len() as u32).saturating_sub(TIMELINE_ROUNDS) / 2 + 1;
        scan_as(&dir.join(PARTICIPATION), |row: LaunchRow| {
            // Pruned and unfinished work stops when the round that ends it closes.
            let ended = row
                .staleness
                .and_then(|staleness| activity.rounds.get((row.round as usize + staleness as usize).checked_sub(1)?));
            let close = ended.or(activity.rounds.last()).map_or(0.0, |round| round.clock);
            let end = row.finish.min(close).max(row.start);
            activity.compute_s += end - row.start;
            let upload = (row.finish <= close && row.outcome != "dropped").then_some(row.kbit_up);
            for kbit in upload.into_iter().chain([row.kbit_down]) {
                *activity.transfers.entry(kbit.map(f64::to_bits)).or_default() += 1;
            }
            let Some((staleness, &rank)) = row.staleness.zip(ranks.get(&row.client)) else { return };
            let kind = KINDS.iter().position(|(name, _)| *name == row.outcome).unwrap_or(2);
            activity.by_speed[10 * rank / ranks.len()][kind] += 1;
            if (middle..middle + TIMELINE_ROUNDS).contains(&row.round) {
                activity.timeline.push(Bar { start: row.start, end, colour: KINDS[kind].1, phases: row.phases() });
            }
            if kind > 0 {
                activity.wasted_s += end - row.start;
                return;
            }
            activity.staleness.count(staleness);
            updates[rank] += 1;
        })?;
        let has_updates = updates.iter().any(|&count| count > 0);
        Ok(Self { gini: has_updates.then(|| gini(updates)), ..activity })
    }

    /// The simulated traffic, where a transfer of unknown size takes `model_kbit`. A kilobit is 125 bytes.
    pub(crate) fn bytes_sent(&self, model_kbit: f64) -> f64 {
        let kbit = |(size, &count): (&Option<KbitBits>, &u64)| count as f64 * size.map_or(model_kbit, f64::from_bits);
        self.transfers.iter().map(kbit).fold(0.0, |sum, kbit| sum + kbit) * 125.0
    }

    /// Each round's duration in seconds.
    pub(crate) fn durations(&self) -> Curve {
        (1..).zip(&self.rounds).map(|(number, round)| (f64::from(number), round.duration)).collect()
    }

    pub(crate) fn speed_svg(&self) -> String {
        let most = self.by_speed.iter().map(|kinds| kinds.iter().sum::<u64>()).max().unwrap_or(0);
        let x = Scale::up_to("Clients from fastest to slowest (percentile of duration)", 100.0, 1.0);
        let mut canvas = Canvas::new(x, Scale::up_to("Launches", most as f64, 1.0), 200.0);
        for (left, kinds) in (0..).step_by(10).map(f64::from).zip(self.by_speed) {
            let mut base = 0.0;
            for (count, (_, colour)) in kinds.into_iter().zip(KINDS) {
                canvas.bar(left + 0.7..left + 9.3, base..base + count as f64, colour);
                base += count as f64;
            }
        }
        with_kinds(canvas)
    }

    pub(crate) fn timeline_svg(&self) -> String {
        with_kinds(timeline::draw(&self.timeline, self.rounds.iter().map(|round| round.clock)))
    }
}

fn with_kinds(mut canvas: Canvas) -> String {
    KINDS.iter().for_each(|(name, colour)| canvas.key(name, &swatch(colour)));
    canvas.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_match_a_worked_case() {
        let dir = tempfile::tempdir().unwrap();
        let launches =
            "1,a,0,4,aggregated,0\n1,b,0,50,pruned,1\n1,c,0,3,dropped,0\n2,a,4,10,aggregated,0\n2,c,4,30,unfinished,\n";
        for (name, text) in [
            ("clients.csv", "client,duration\nb,50\na,4\nc,26\nd,\n".to_owned()),
            ("rounds.csv", "clock,duration\n4,4\n10,6\n".to_owned()),
            ("participation.csv", format!("round,client,start,finish,outcome,staleness\n{launches}")),
        ] {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        let activity = Activity::read(dir.path()).unwrap();
        assert_eq!((activity.compute_s, activity.wasted_s, activity.bytes_sent(8.0)), (29.0, 13.0, 7000.0));
        assert!((activity.gini.unwrap() - 2.0 / 3.0).abs() < 1e-12 && activity.staleness.0 == [2]);
        assert_eq!([0, 3, 6].map(|tenth| activity.by_speed[tenth]), [[2, 0, 0], [0, 0, 1], [0, 1, 0]]);
    }
}
