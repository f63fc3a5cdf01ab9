//! Profiles as CSV: `client,computation,communication`, or `client,start,end,period` with one row an interval.

use crate::Capacity;
use crate::availability::Schedule;
use crate::capacity::{self, BOTH_WAYS, COMMUNICATION, COMPUTATION, DOWN, UP};
use crate::file::{self, Device, Devices, ID, Kind};
use fedclock_base::{IdKey, VirtualTime};
use fedclock_formats::table::{Row, Table};
use std::collections::BTreeMap;
use std::io::{self, Write};

const TIMES: [&str; 3] = ["start", "end", "period"];
/// A spreadsheet takes a cell that starts with one of these for a formula, unless an apostrophe comes first.
const FORMULA: [char; 5] = ['=', '+', '-', '@', '\''];

pub(crate) fn read(text: &str, wanted: Option<Kind>) -> Result<Devices, String> {
    let has_any = |names: &[&str]| Table::new(text, &[names]).is_ok();
    let kind = wanted
        .or_else(|| has_any(&[COMPUTATION, COMMUNICATION]).then_some(Kind::Capacity))
        .or_else(|| has_any(&TIMES).then_some(Kind::Availability));
    match kind {
        Some(Kind::Capacity) => read_capacities(text),
        Some(Kind::Availability) => read_schedules(text),
        None => Err("found no header; a profile is a CSV of client,computation,communication or of \
                     client,start,end,period, or else JSON or a pickle of protocol 2 to 5"
            .into()),
    }
}

fn on(row: &Row) -> impl Fn(String) -> String {
    let line = row.line();
    move |cause| format!("line {line}: {cause}")
}

fn id(row: &Row, column: usize) -> Result<IdKey, String> {
    let cell = row.text(column)?;
    file::id(cell.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA)).unwrap_or(cell)).map_err(on(row))
}

fn read_capacities(text: &str) -> Result<Devices, String> {
    let table = Table::new(text, &[ID, &[COMPUTATION], &[COMMUNICATION, DOWN, UP]])?;
    let (client, computation) = (table.column(ID)?, table.column(&[COMPUTATION])?);
    let mut devices = Devices::default();
    let (link, up) = match table.find(&[COMMUNICATION])? {
        Some(link) => {
            devices.notes.extend(table.find(&[DOWN, UP])?.map(|_| BOTH_WAYS.into()));
            (link, None)
        }
        None => (table.column(&[DOWN])?, Some(table.column(&[UP])?)),
    };
    table.for_each_row(|row| {
        let (id, computation, link) = (id(row, client)?, row.number(computation)?, row.number(link)?);
        let communication = match up {
            Some(up) => capacity::both_ways(link, row.number(up)?).map_err(on(row))?,
            None => link,
        };
        let profile = Capacity::new(computation, communication).map_err(on(row))?;
        devices.capacities.push(Device { id, place: row.line(), profile });
        devices.check_limits()
    })?;
    Ok(devices)
}

fn read_schedules(text: &str) -> Result<Devices, String> {
    let table = Table::new(text, &[ID, &TIMES[..1], &TIMES[1..2], &TIMES[2..]])?;
    let client = table.column(ID)?;
    let [start, end, period] = TIMES.map(|name| table.column(&[name]));
    let (start, end, period) = (start?, end?, period?);
    let mut devices = Devices::default();
    let mut indices = BTreeMap::new();
    // A device's rows mostly follow each other, which saves looking it up.
    let (mut last_cell, mut index) = (String::new(), 0);
    table.for_each_row(|row| {
        let (cell, start, end) = (row.text(client)?, row.number(start)?, row.number(end)?);
        let schedule = Schedule::new("period", row.number(period)?).map_err(on(row))?;
        let period = schedule.period;
        if cell != last_cell {
            cell.clone_into(&mut last_cell);
            index = *indices.entry(id(row, client)?).or_insert_with_key(|id| {
                devices.schedules.push(Device { id: id.clone(), place: row.line(), profile: schedule });
                devices.schedules.len() - 1
            });
        }
        let Device { id, place, profile } = &mut devices.schedules[index];
        let (here, first) = (period.seconds(), profile.period.seconds());
        if period != profile.period {
            return Err(on(row)(format!("client {id} has period {here} here but {first} on line {place}")));
        }
        // Whoever wrote such a row may have meant it to wrap round, or to be cut.
        if !profile.push(start, end).map_err(on(row))? {
            let cause = format!("the interval {start} to {end} is not within 0 to its period, {here}; split it in two");
            return Err(on(row)(cause));
        }
        devices.intervals += 1;
        devices.check_limits()
    })?;
    Ok(devices)
}

/// Numbers are written with the fewest digits that read back as the same number.
pub(crate) fn write(devices: &Devices, out: impl Write) -> io::Result<()> {
    let cell = |id: &IdKey| match id {
        IdKey::Text(text) if text.starts_with(FORMULA) => format!("'{text}"),
        id => id.to_string(),
    };
    let mut csv = csv::Writer::from_writer(out);
    if devices.schedules.is_empty() {
        csv.write_record([ID[0], COMPUTATION, COMMUNICATION])?;
    } else {
        csv.write_record([ID[0]].iter().chain(&TIMES))?;
    }
    for Device { id, profile, .. } in &devices.capacities {
        csv.serialize((cell(id), profile.computation, profile.communication))?;
    }
    for Device { id, profile, .. } in &devices.schedules {
        let (id, period) = (cell(id), profile.period.seconds().to_string());
        // A device that is never online keeps its place with an interval of no length.
        let never = profile.intervals.is_empty().then_some((VirtualTime::ZERO, VirtualTime::ZERO));
        for (start, end) in profile.intervals.iter().chain(&never) {
            csv.write_record([&id, &start.seconds().to_string(), &end.seconds().to_string(), &period])?;
        }
    }
    csv.flush()
}
