//! The CSV files. Rows are appended round by round, so a run's memory does not grow with its length.

use super::table::{Marks, Table};
use super::{CLIENTS, LEARNERS, PARTICIPATION, ROUNDS, RunDir, SAMPLER, TIMING};
use crate::engine::{Ending, Launch, Round};
use crate::pool::Beat;
use fedclock_base::{ClientId, Result};
use fedclock_profiles::Fleet;
use fedclock_protocol::Description;
use fedclock_sampler::{Client, Outcome};
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};

fn open(dir: &RunDir, name: &'static str, header: &str, marks: &Marks) -> Result<Table> {
    Table::open(dir, name, &header.split(',').collect::<Vec<_>>(), marks)
}

/// A number, or an empty cell. Very large and very small numbers get an exponent.
fn optional(value: Option<impl fmt::Debug>) -> impl Display {
    fmt::from_fn(move |f| value.as_ref().map_or(Ok(()), |value| value.fmt(f)))
}

/// Somebody's text. If a spreadsheet would run it as a formula, it gets an apostrophe in front.
fn text(text: &str) -> impl Display {
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<i128>().is_err();
    fmt::from_fn(move |f| write!(f, "{}{text}", if is_formula { "'" } else { "" }))
}

fn id(ids: Option<&[String]>, client: ClientId) -> impl Display {
    fmt::from_fn(move |f| match ids {
        Some(ids) => text(&ids[client.index()]).fmt(f),
        None => client.0.fmt(f),
    })
}

pub(crate) fn write_clients(dir: &RunDir, description: &Description, clients: &[Client], fleet: &Fleet) -> Result<()> {
    let mut table = open(
        dir,
        CLIENTS,
        "client,size,label_divergence,computation,communication,duration,flipped",
        &Marks::default(),
    )?;
    for (client, info) in (0..).map(ClientId).zip(clients) {
        let device = fleet.capacity(client);
        table.row(&[
            &id(description.client_ids.as_deref(), client),
            &info.size,
            &optional(description.divergence.get(client.index()).filter(|divergence| !divergence.is_nan())),
            &device.computation,
            &device.communication,
            &if info.eligible() { info.duration.to_string() } else { String::new() },
            &u8::from(description.flipped.binary_search(&client.0).is_ok()),
        ])?;
    }
    table.flush()
}

/// How many launches ended in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    pub aggregated: u64,
    /// A part of `aggregated`.
    pub stale: u64,
    pub pruned: u64,
    pub dropped: u64,
    pub diverged: u64,
}

impl Tally {
    pub(crate) fn count(&mut self, round: &Round) {
        for Ending { launch, outcome, .. } in &round.endings {
            self.aggregated += u64::from(*outcome == Outcome::Aggregated);
            self.stale += u64::from(*outcome == Outcome::Aggregated && launch.round < round.number);
            self.pruned += u64::from(*outcome == Outcome::Pruned);
            self.dropped += u64::from(*outcome == Outcome::Dropped);
            self.diverged += u64::from(*outcome == Outcome::Diverged);
        }
    }
}

/// `rounds.csv`, `participation.csv`, and `sampler.csv` if the policy has gauges.
pub(crate) struct Tables {
    rounds: Table,
    participation: Table,
    /// With the names of its gauges.
    sampler: Option<(Table, Vec<&'static str>)>,
    ids: Option<Vec<String>>,
}

impl Tables {
    pub(crate) fn open(
        dir: &RunDir,
        ids: Option<Vec<String>>,
        gauges: &[(&'static str, f64)],
        marks: &Marks,
    ) -> Result<Self> {
        let names: Vec<_> = gauges.iter().map(|gauge| gauge.0).collect();
        let sampler = (!names.is_empty()).then(|| Table::open(dir, SAMPLER, &[&["round"], &names[..]].concat(), marks));
        Ok(Self {
            rounds: open(
                dir,
                ROUNDS,
                "round,clock,duration,sampled,aggregated,stale,pruned,dropped,train_loss",
                marks,
            )?,
            participation: open(dir, PARTICIPATION, "round,client,start,finish,outcome,staleness,utility", marks)?,
            sampler: sampler.transpose()?.map(|table| (table, names)),
            ids,
        })
    }

    pub(crate) fn mark(&mut self, marks: &mut Marks) -> Result<()> {
        let sampler = self.sampler.as_mut().map(|(table, _)| table);
        [&mut self.rounds, &mut self.participation].into_iter().chain(sampler).try_for_each(|table| table.mark(marks))
    }

    pub(crate) fn write_round(&mut self, round: &Round, gauges: &[(&str, f64)]) -> Result<()> {
        if let Some((table, names)) = &mut self.sampler {
            let value = |name: &&str| optional(gauges.iter().find(|gauge| gauge.0 == *name).map(|gauge| gauge.1));
            let values: Vec<_> = names.iter().map(value).collect();
            let cells = values.iter().map(|value| value as &dyn Display);
            table.row(&[&round.number as &dyn Display].into_iter().chain(cells).collect::<Vec<_>>())?;
            table.flush()?;
        }
        round
            .endings
            .iter()
            .try_for_each(|ending| self.write_ending(ending, Some(round.number - ending.launch.round)))?;
        self.participation.flush()?;
        let mut tally = Tally::default();
        tally.count(round);
        let Tally { aggregated, stale, pruned, dropped, .. } = tally;
        let Round { number, clock, duration, sampled, train_loss, .. } = round;
        self.rounds.row(&[
            number,
            clock,
            duration,
            sampled,
            &aggregated,
            &stale,
            &pruned,
            &dropped,
            &optional(*train_loss),
        ])?;
        self.rounds.flush()
    }

    /// Adds the launches that are still running, and puts every row on the disk.
    pub(crate) fn finish(&mut self, launches: &[Launch]) -> Result<()> {
        for &launch in launches {
            self.write_ending(&Ending::without_result(launch, Outcome::Unfinished), None)?;
        }
        self.mark(&mut Marks::default())
    }

    fn write_ending(&mut self, Ending { launch, outcome, utility, .. }: &Ending, staleness: Option<u32>) -> Result<()> {
        let Launch { round, start, finish, .. } = launch;
        let client = id(self.ids.as_deref(), launch.client);
        self.participation.row(&[
            round,
            &client,
            start,
            finish,
            &outcome.name(),
            &optional(staleness),
            &optional(*utility),
        ])
    }
}

/// Where one round's wall-clock seconds went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Timing {
    pub schedule_s: f64,
    pub train_s: f64,
    pub step_s: f64,
    pub write_s: f64,
    pub eval_s: f64,
}

impl Timing {
    /// The whole round less its evaluation.
    pub fn wall_s(&self) -> f64 {
        self.schedule_s + self.train_s + self.step_s + self.write_s
    }
}

/// `timing.csv` and `learners.csv`, which hold wall-clock values.
pub(crate) struct WallTables {
    timing: Table,
    learners: Table,
}

impl WallTables {
    pub(crate) fn open(dir: &RunDir, marks: &Marks) -> Result<Self> {
        let header = "wall_s,round,learner,host,device,jobs_per_s,samples_per_s,cpu_percent,memory_mib,gpu_percent,\
                      gpu_memory_mib";
        Ok(Self {
            timing: open(dir, TIMING, "round,wall_s,schedule_s,train_s,step_s,write_s,eval_s", marks)?,
            learners: open(dir, LEARNERS, header, marks)?,
        })
    }

    pub(crate) fn mark(&mut self, marks: &mut Marks) -> Result<()> {
        self.timing.mark(marks).and_then(|()| self.learners.mark(marks))
    }

    pub(crate) fn write_timing(&mut self, round: u32, timing: &Timing) -> Result<()> {
        let [wall, schedule, train, step, write, eval] =
            [timing.wall_s(), timing.schedule_s, timing.train_s, timing.step_s, timing.write_s, timing.eval_s]
                .map(|seconds| fmt::from_fn(move |f| write!(f, "{seconds:.6}")));
        self.timing.row(&[&round, &wall, &schedule, &train, &step, &write, &eval])?;
        self.timing.flush()
    }

    pub(crate) fn write_beat(&mut self, wall_s: f64, round: u32, device: &str, beat: &Beat) -> Result<()> {
        let Beat { learner, host, jobs_per_s, samples_per_s, load, .. } = beat;
        let [wall, jobs, samples] = [wall_s, *jobs_per_s, *samples_per_s].map(|value| format!("{value:.2}"));
        let [cpu, memory, gpu, gpu_memory] = [load.cpu_percent, load.memory_mib, load.gpu_percent, load.gpu_memory_mib]
            .map(|value| value.map_or(String::new(), |value| format!("{value:.1}")));
        let (host, device) = (text(host), text(device));
        self.learners.row(&[
            &wall,
            &round,
            learner,
            &host,
            &device,
            &jobs,
            &samples,
            &cpu,
            &memory,
            &gpu,
            &gpu_memory,
        ])?;
        self.learners.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_never_start_a_formula() {
        let ids = ["=1+1", "@a", "-x", "-3", "f0001_41"].map(String::from);
        let written = [0, 1, 2, 3, 4].map(|client| id(Some(&ids), ClientId(client)).to_string());
        assert_eq!(written, ["'=1+1", "'@a", "'-x", "-3", "f0001_41"]);
    }
}
