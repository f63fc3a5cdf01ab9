//! Profiles as CSV: `client,computation,communication`; `client,start,end,period` with one row an interval; or
//! FedScale's `active,inactive,finish_time` with lists in the cells.

use crate::capacity::{COMMUNICATION, COMPUTATION, DOWN, Speeds, UP};
use crate::cells::{ARRAYS_TO_LISTS, Times};
use crate::collect::{Collector, IDS_FROM_INDEX, Unit};
use crate::entry::{Entry, Field, Form, LISTS, TIMES};
use crate::file::{self, Device, Devices, Kind};
use crate::transposed;
use fedclock_base::{IdKey, VirtualTime};
use fedclock_formats::table::{NoTable, Row, Table};
use std::io::{self, Write};

/// What the column that holds a device's id may be called.
const ID: &[&str] = &["client", "client_id", "id"];
/// A spreadsheet takes a cell that starts with one of these for a formula, unless an apostrophe comes first.
const FORMULA: [char; 5] = ['=', '+', '-', '@', '\''];

pub(crate) fn read(text: &str, wanted: Option<Kind>) -> Result<Devices, String> {
    read_rows(text, wanted).or_else(|cause| match transposed::turned(text)? {
        Some(turned) => read_rows(&turned, wanted).map_err(|cause| {
            format!("the table has a column for each device, and its columns count as lines: {cause}")
        }),
        None => Err(cause),
    })
}

fn read_rows(text: &str, wanted: Option<Kind>) -> Result<Devices, String> {
    let has_header = |required: &[&[&str]]| match Table::search(text, required) {
        Ok(_) => Ok(true),
        Err(NoTable::NoHeader(_)) => Ok(false),
        Err(NoTable::RowTooLarge(cause)) => Err(cause),
    };
    let form = match wanted {
        Some(Kind::Capacity) => Form::Capacity,
        None if has_header(&[&[COMPUTATION, COMMUNICATION]])? => Form::Capacity,
        _ if has_header(&[&TIMES[..1], &TIMES[1..2], &TIMES[2..]])? => Form::Interval,
        _ if has_header(&[&LISTS])? => Form::Lists,
        Some(Kind::Availability) => Form::Interval,
        None if has_header(&[&TIMES])? => Form::Interval,
        None => {
            return Err("found no header; a profile is a CSV of client,computation,communication or of \
                        client,start,end,period, or else JSON or a pickle of protocol 2 to 5. A table from pandas \
                        needs those names on its columns, or on its index, which must then be saved too"
                .into());
        }
    };
    let mut collector = Collector::new(Unit::Line);
    match form {
        Form::Capacity => read_capacities(text, &mut collector)?,
        Form::Interval => read_intervals(text, &mut collector)?,
        Form::Lists => read_lists(text, &mut collector)?,
    }
    collector.finish()
}

fn on(row: &Row) -> impl Fn(String) -> String {
    let line = row.line();
    move |cause| format!("line {line}: {cause}")
}

/// The columns that say whose a row is.
struct Ids {
    client: Option<usize>,
    /// The index that pandas writes, or any other first column without a name.
    label: Option<usize>,
    /// The rows so far.
    count: i128,
}

impl Ids {
    fn of(table: &Table, collector: &mut Collector) -> Result<Self, String> {
        let fields: Vec<Field> = table.columns().iter().map(|name| Field::named(name)).collect();
        let client = table.find(ID)?;
        // Beside the ids, a column without a name further right is someone's notes.
        let leading = fields.iter().take_while(|&&field| client.is_none() || field == Field::Label).count();
        let label = fields[..leading].iter().rposition(|&field| field == Field::Label);
        // An unknown column may hold the ids, which the order of the rows must not replace in silence.
        if client.is_none() && fields.contains(&Field::Unknown) {
            if label.is_none() {
                table
                    .column(ID)
                    .map_err(|cause| format!("{cause}; give that name to the column of ids, or save the index too"))?;
            }
            collector.note(IDS_FROM_INDEX);
        }
        Ok(Self { client, label, count: 0 })
    }

    /// The id of the row's device, or `None` if the row is a total or the like.
    fn next(&mut self, row: &Row, collector: &mut Collector) -> Result<Option<IdKey>, String> {
        // pandas puts the name of a total in the index, and a spreadsheet in the first column.
        let is_first_a_label = self.client.is_some_and(|client| row.cell(client).is_empty());
        let label = self.label.or(is_first_a_label.then_some(0)).filter(|&label| !row.cell(label).is_empty());
        if label.is_some_and(|label| collector.skips(&IdKey::new(row.cell(label)))) {
            return Ok(None);
        }
        self.count += 1;
        let Some(column) = self.client.or(self.label) else { return Ok(Some(IdKey::Integer(self.count - 1))) };
        let cell = match row.cell(column) {
            "" if self.client.is_none() => return Err(on(row)("the id is missing from the table's index".into())),
            _ => row.text(column)?,
        };
        let id = file::id(cell.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA)).unwrap_or(cell));
        Ok(Some(id.map_err(on(row))?).filter(|id| !collector.skips(id)))
    }
}

fn read_capacities(text: &str, collector: &mut Collector) -> Result<(), String> {
    let table = Table::new(text, &[&[COMPUTATION], &[COMMUNICATION, DOWN, UP]])?;
    let mut ids = Ids::of(&table, collector)?;
    let computation = table.column(&[COMPUTATION])?;
    let shared = table.find(&[COMMUNICATION])?;
    let (down, up) = match shared {
        Some(_) => (table.find(&[DOWN])?, table.find(&[UP])?),
        None => (Some(table.column(&[DOWN])?), Some(table.column(&[UP])?)),
    };
    table.for_each_row(|row| {
        let Some(id) = ids.next(row, collector)? else { return Ok(()) };
        let computation = row.number(computation)?;
        let communication = shared.map(|column| row.number(column)).transpose()?;
        let separate_rate = |column: Option<usize>| match column.map(|column| row.number(column)) {
            // Beside `communication`, the separate rates need not be there.
            Some(Err(_)) if communication.is_some() => Ok(None),
            rate => rate.transpose(),
        };
        let speeds = Speeds { computation, communication, down: separate_rate(down)?, up: separate_rate(up)? };
        collector.add_speeds(id, row.line(), &speeds).map_err(on(row))
    })
}

fn read_intervals(text: &str, collector: &mut Collector) -> Result<(), String> {
    let table = Table::new(text, &[ID, &TIMES[..1], &TIMES[1..2], &TIMES[2..]])?;
    let mut ids = Ids::of(&table, collector)?;
    let [start, end, period] = TIMES.map(|name| table.column(&[name]));
    let (start, end, period) = (start?, end?, period?);
    table.for_each_row(|row| {
        let Some(id) = ids.next(row, collector)? else { return Ok(()) };
        let interval = [row.number(start)?, row.number(end)?, row.number(period)?];
        collector.add_interval(&id, row.line(), interval).map_err(on(row))
    })
}

fn read_lists(text: &str, collector: &mut Collector) -> Result<(), String> {
    let table = Table::new(text, &[&LISTS[..1], &LISTS[1..2], &LISTS[2..]])?;
    let mut ids = Ids::of(&table, collector)?;
    let [active, inactive, finish_time] = LISTS.map(|name| table.column(&[name]));
    let (active, inactive, finish_time) = (active?, inactive?, finish_time?);
    let read = table.for_each_row(|row| {
        let Some(id) = ids.next(row, collector)? else { return Ok(()) };
        let times = |column, name| match Times::printed(row.text(column)?) {
            Some(times) => times.map_err(|cause| on(row)(format!("`{name}`: {cause}"))),
            None => row.number(column).map(Times::one),
        };
        let entry = Entry::of_lists(times(active, "active")?, times(inactive, "inactive")?, row.number(finish_time)?);
        if entry.is_partial() && ids.client.or(ids.label).is_none() {
            return Err(on(row)("the interval has no `client`; in pandas, save the index too".into()));
        }
        collector.indexed_intervals += usize::from(entry.is_partial() && ids.client.is_none());
        collector.add(&id, row.line(), entry).map_err(on(row))
    });
    // numpy prints a long array over several lines.
    read.map_err(|cause| if cause.contains("line breaks") { format!("{cause}; {ARRAYS_TO_LISTS}") } else { cause })
}

/// Numbers are written with the fewest digits that read back as the same number.
pub(crate) fn write(devices: &Devices, out: impl Write) -> io::Result<()> {
    let cell = |id: &IdKey| match id {
        IdKey::Text(text) if text.starts_with(FORMULA) => format!("'{text}"),
        id => id.to_string(),
    };
    let mut csv = csv::Writer::from_writer(out);
    let has_separate_rates = devices.capacities.iter().any(|device| device.profile.has_separate_rates());
    if !devices.schedules.is_empty() {
        csv.write_record([ID[0]].iter().chain(&TIMES))?;
    } else if has_separate_rates {
        csv.write_record([ID[0], COMPUTATION, COMMUNICATION, DOWN, UP])?;
    } else {
        csv.write_record([ID[0], COMPUTATION, COMMUNICATION])?;
    }
    for Device { id, profile, .. } in &devices.capacities {
        let common = (cell(id), profile.computation, profile.communication);
        if has_separate_rates {
            csv.serialize((common, profile.download_kbps, profile.upload_kbps))?;
        } else {
            csv.serialize(common)?;
        }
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
