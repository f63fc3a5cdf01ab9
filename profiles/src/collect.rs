//! Gathers a file's rows or entries into devices. The rules here hold for every layout.

use crate::availability::Schedule;
use crate::capacity::{RATES_UNUSED, Speeds};
use crate::entry::{Entry, Form};
use crate::file::{Device, Devices};
use crate::totals::{self, Totals};
use fedclock_base::IdKey;
use std::collections::BTreeMap;
use std::fmt::Display;

pub(crate) const IDS_FROM_INDEX: &str = "there is no column `client`, so the table's index gives the ids";

/// What a device's place in its file counts.
#[derive(Clone, Copy, Default)]
pub(crate) enum Unit {
    Line,
    #[default]
    Entry,
}

impl Unit {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Line => "line",
            Self::Entry => "entry",
        }
    }

    /// Such as "on line 3".
    pub(crate) fn at(self, place: impl Display) -> String {
        match self {
            Self::Line => format!("on line {place}"),
            Self::Entry => format!("in entry {place}"),
        }
    }
}

pub(crate) struct Collector {
    devices: Devices,
    totals: Totals,
    /// The first entry decides what the file holds.
    form: Option<Form>,
    /// Where each device is in the schedules, for tables with one row an interval.
    positions: BTreeMap<IdKey, usize>,
    /// How many intervals reached outside their period, and whose the first was.
    cut: Option<(usize, IdKey)>,
    /// The first device whose entry holds another id than the one that it got, and that other id.
    passed_over: Option<(IdKey, IdKey)>,
    /// How many rows are one interval, with only the table's index to say whose.
    pub(crate) indexed_intervals: usize,
}

impl Collector {
    pub(crate) fn new(unit: Unit) -> Self {
        let devices = Devices { unit, ..Devices::default() };
        Self {
            devices,
            totals: Totals::default(),
            form: None,
            positions: BTreeMap::new(),
            cut: None,
            passed_over: None,
            indexed_intervals: 0,
        }
    }

    /// Whether the row with this id or label is no device, but a total or the like.
    pub(crate) fn skips(&mut self, id: &IdKey) -> bool {
        self.totals.skips(id)
    }

    pub(crate) fn note(&mut self, note: &str) {
        if !self.devices.notes.iter().any(|own| own == note) {
            self.devices.notes.push(note.into());
        }
    }

    /// Adds the entry at `place`, which counts from 1. Its id is the one that it states, or else its label in the
    /// table's index, or else its position from 0.
    pub(crate) fn add_entry(&mut self, place: u64, mut entry: Entry) -> Result<(), String> {
        let stated = entry.client.take().or(entry.id.take());
        let label = entry.label.take();
        if stated.iter().chain(&label).any(|id| self.skips(id)) {
            return Ok(());
        }
        if stated.is_none() && entry.has_unknown_key {
            self.note(IDS_FROM_INDEX);
        }
        self.indexed_intervals += usize::from(stated.is_none() && entry.is_partial());
        // Intervals whose labels are only row numbers would each become a device.
        let id = stated.or(label.filter(|_| entry.form() != Some(Form::Interval)));
        if id.is_none() && entry.is_partial() {
            return Err(format!(
                "entry {place}: the interval has no `client`; in pandas, make it a column with reset_index()"
            ));
        }
        let id = id.unwrap_or(IdKey::Integer((place - 1).into()));
        self.add(&id, place, entry).map_err(|cause| format!("client {id}: {cause}"))
    }

    /// Adds a whole device under `id`, whatever other ids its entry holds.
    pub(crate) fn add_entry_as(&mut self, id: IdKey, place: u64, mut entry: Entry) -> Result<(), String> {
        let inner_ids = [entry.client.take(), entry.id.take(), entry.label.take()];
        if self.skips(&id) || inner_ids.iter().flatten().any(|inner| self.totals.skips_by_other_name(inner)) {
            return Ok(());
        }
        match inner_ids.into_iter().flatten().next() {
            Some(inner) if inner != id && self.passed_over.is_none() => self.passed_over = Some((id.clone(), inner)),
            None if entry.has_unknown_key => self.note(IDS_FROM_INDEX),
            _ => {}
        }
        self.add(&id, place, entry).map_err(|cause| format!("client {id}: {cause}"))
    }

    /// As [`Self::add_entry`], once the id is known.
    pub(crate) fn add(&mut self, id: &IdKey, place: u64, entry: Entry) -> Result<(), String> {
        self.form = self.form.or(entry.form());
        match self.form {
            None => Err("`computation` is missing, as is every other speed or time. A table needs a row for each \
                         client, and named columns; in pandas, rename the columns, or save the transposed table"
                .into()),
            Some(Form::Capacity) => self.add_speeds(id.clone(), place, &entry.speeds()?),
            Some(Form::Interval) => self.add_interval(id, place, entry.interval()?),
            Some(Form::Lists) => self.add_lists(id, place, entry),
        }
    }

    pub(crate) fn add_speeds(&mut self, id: IdKey, place: u64, speeds: &Speeds) -> Result<(), String> {
        let profile = speeds.capacity()?;
        if speeds.has_unused_rate(&profile) {
            self.note(RATES_UNUSED);
        }
        self.totals.saw_device(&id);
        self.devices.capacities.push(Device { id, place, profile });
        self.devices.check_limits()
    }

    fn add_lists(&mut self, id: &IdKey, place: u64, entry: Entry) -> Result<(), String> {
        self.totals.saw_device(id);
        let is_partial = entry.is_partial();
        let (mut profile, cut) = entry.schedule()?;
        if cut > 0 {
            self.cut.get_or_insert_with(|| (0, id.clone())).0 += cut;
        }
        self.devices.intervals += profile.intervals.len();
        if is_partial {
            let mut intervals = std::mem::take(&mut profile.intervals);
            self.schedule_of(id, place, profile)?.intervals.append(&mut intervals);
        } else {
            self.devices.schedules.push(Device { id: id.clone(), place, profile });
        }
        self.devices.check_limits()
    }

    pub(crate) fn add_interval(
        &mut self,
        id: &IdKey,
        place: u64,
        [start, end, period]: [f64; 3],
    ) -> Result<(), String> {
        self.totals.saw_device(id);
        let schedule = self.schedule_of(id, place, Schedule::new("period", period)?)?;
        // Whoever wrote such a row may have meant it to wrap round, or to be cut.
        if !schedule.push(start, end)? {
            return Err(format!(
                "the interval {start} to {end} is not within 0 to its period, {period}; split it in two"
            ));
        }
        self.devices.intervals += 1;
        self.devices.check_limits()
    }

    /// The schedule of a device whose intervals come one by one. `empty` is the one that it gets if it is new.
    fn schedule_of(&mut self, id: &IdKey, place: u64, empty: Schedule) -> Result<&mut Schedule, String> {
        let Devices { schedules, unit, .. } = &mut self.devices;
        let period = empty.period;
        // A device's rows mostly follow each other, which saves looking it up.
        let position = match schedules.last() {
            Some(last) if last.id == *id => schedules.len() - 1,
            _ => *self.positions.entry(id.clone()).or_insert_with(|| {
                schedules.push(Device { id: id.clone(), place, profile: empty });
                schedules.len() - 1
            }),
        };
        let device = &mut schedules[position];
        if period != device.profile.period {
            let (here, first) = (period.seconds(), device.profile.period.seconds());
            return Err(format!("client {id} has period {here} here but {first} {}", unit.at(device.place)));
        }
        Ok(&mut device.profile)
    }

    /// Whether the index that gave the intervals their ids is just 0, 1, 2 and so on.
    fn ids_are_row_numbers(&self) -> bool {
        let rows = self.indexed_intervals;
        let is_row_number = |id: &IdKey| matches!(id, IdKey::Integer(id) if (0..rows as i128).contains(id));
        rows > 1 && self.positions.len() == rows && self.positions.keys().all(is_row_number)
    }

    pub(crate) fn finish(self) -> Result<Devices, String> {
        if self.ids_are_row_numbers() {
            return Err("each row is one interval, and the index only counts the rows; name the column that says \
                        whose they are `client`"
                .into());
        }
        let Self { mut devices, totals, cut, passed_over, .. } = self;
        devices.notes.extend(passed_over.map(|(id, inner)| {
            format!(
                "the entry of client {id} also holds the id {inner}, which is not used; for such ids to count, save \
                 the table with to_csv, with them in a column `client`"
            )
        }));
        devices.notes.extend(totals.notes());
        devices.notes.extend(totals::doubt_about_last(&devices.capacities));
        devices.notes.extend(cut.map(|(count, id)| {
            format!(
                "intervals that reach outside 0 to `finish_time` are cut there, as in FedScale: {count} in all, the \
                 first of client {id}"
            )
        }));
        Ok(devices)
    }
}
