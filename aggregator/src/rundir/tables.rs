//! The CSV files. Rows are appended round by round, so a run's memory does not grow with its length.

use super::{CLIENTS, PARTICIPATION, ROUNDS, RunDir, TIMING};
use crate::engine::{Ending, Launch, Round};
use fedclock_base::{ClientId, Error, Result};
use fedclock_profiles::Fleet;
use fedclock_protocol::Description;
use fedclock_sampler::{Client, Outcome};
use std::fmt::{self, Display, Write};
use std::fs::File;
use std::path::PathBuf;

struct Table {
    path: PathBuf,
    writer: csv::Writer<File>,
    cell: String,
}

impl Table {
    fn create(dir: &RunDir, name: &str, header: &str) -> Result<Self> {
        let path = dir.0.join(name);
        let mut writer = csv::Writer::from_path(&path).map_err(|cause| Error::writing(&path, cause))?;
        writer.write_record(header.split(',')).map_err(|cause| Error::writing(&path, cause))?;
        let mut table = Self { path, writer, cell: String::new() };
        table.flush().map(|()| table)
    }

    fn row(&mut self, cells: &[&dyn Display]) -> Result<()> {
        for cell in cells {
            self.cell.clear();
            write!(self.cell, "{cell}").expect("writing to a string cannot fail");
            self.writer.write_field(&self.cell).map_err(|cause| Error::writing(&self.path, cause))?;
        }
        self.writer.write_record(None::<&str>).map_err(|cause| Error::writing(&self.path, cause))
    }

    fn flush(&mut self) -> Result<()> {
        self.writer.flush().map_err(|cause| Error::writing(&self.path, cause))
    }
}

/// A number, or an empty cell. Very large and very small numbers get an exponent.
fn optional(value: Option<impl fmt::Debug>) -> impl Display {
    fmt::from_fn(move |f| value.as_ref().map_or(Ok(()), |value| value.fmt(f)))
}

/// A client's id. One that a spreadsheet would run as a formula gets an apostrophe in front.
fn id(ids: Option<&[String]>, client: ClientId) -> impl Display {
    fmt::from_fn(move |f| match ids.map(|ids| &ids[client.index()]) {
        Some(id) if id.starts_with(['=', '+', '-', '@', '\t', '\r']) && id.parse::<i128>().is_err() => {
            write!(f, "'{id}")
        }
        Some(id) => f.write_str(id),
        None => client.0.fmt(f),
    })
}

pub(crate) fn write_clients(dir: &RunDir, description: &Description, clients: &[Client], fleet: &Fleet) -> Result<()> {
    let mut table =
        Table::create(dir, CLIENTS, "client,size,label_divergence,computation,communication,duration,flipped")?;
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

/// `rounds.csv` and `participation.csv`.
pub(crate) struct Tables {
    rounds: Table,
    participation: Table,
    ids: Option<Vec<String>>,
}

impl Tables {
    pub(crate) fn create(dir: &RunDir, ids: Option<Vec<String>>) -> Result<Self> {
        Ok(Self {
            rounds: Table::create(
                dir,
                ROUNDS,
                "round,clock,duration,sampled,aggregated,stale,pruned,dropped,train_loss",
            )?,
            participation: Table::create(dir, PARTICIPATION, "round,client,start,finish,outcome,staleness,utility")?,
            ids,
        })
    }

    pub(crate) fn write_round(&mut self, round: &Round) -> Result<()> {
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

    pub(crate) fn write_unfinished(&mut self, launches: &[Launch]) -> Result<()> {
        for &launch in launches {
            self.write_ending(&Ending::without_result(launch, Outcome::Unfinished), None)?;
        }
        self.participation.flush()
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
#[derive(Clone, Copy, Debug, Default, PartialEq)]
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

pub(crate) struct TimingTable(Table);

impl TimingTable {
    pub(crate) fn create(dir: &RunDir) -> Result<Self> {
        Table::create(dir, TIMING, "round,wall_s,schedule_s,train_s,step_s,write_s,eval_s").map(Self)
    }

    pub(crate) fn write(&mut self, round: u32, timing: &Timing) -> Result<()> {
        let [wall, schedule, train, step, write, eval] =
            [timing.wall_s(), timing.schedule_s, timing.train_s, timing.step_s, timing.write_s, timing.eval_s]
                .map(|seconds| fmt::from_fn(move |f| write!(f, "{seconds:.6}")));
        self.0.row(&[&round, &wall, &schedule, &train, &step, &write, &eval])?;
        self.0.flush()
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
