//! What a file says of one device, or of one of its intervals, and the names that it says it under.

use crate::availability::Schedule;
use crate::capacity::{COMMUNICATION, COMPUTATION, DOWN, Speeds, UP};
use crate::cells::{Id, Loose, Number, Times};
use crate::document::{Any, at};
use fedclock_base::IdKey;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use std::fmt::{self, Formatter};

/// What FedScale calls the starts of a device's intervals, their ends, and the period.
pub(crate) const LISTS: [&str; 3] = ["active", "inactive", "finish_time"];
/// The same for a table with one row an interval.
pub(crate) const TIMES: [&str; 3] = ["start", "end", "period"];

/// A key of an entry, or a column of a table.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Field {
    Client,
    Id,
    /// The index of a table from pandas, under one of the names that pandas gives it.
    Label,
    Computation,
    Communication,
    Down,
    Up,
    Active,
    Inactive,
    FinishTime,
    Start,
    End,
    Period,
    Unknown,
}

impl Field {
    pub(crate) fn named(name: &str) -> Self {
        let name = name.trim();
        let fields = [
            (COMPUTATION, Self::Computation),
            (COMMUNICATION, Self::Communication),
            (LISTS[0], Self::Active),
            (LISTS[1], Self::Inactive),
            (LISTS[2], Self::FinishTime),
            (DOWN, Self::Down),
            (UP, Self::Up),
            (TIMES[0], Self::Start),
            (TIMES[1], Self::End),
            (TIMES[2], Self::Period),
            ("client", Self::Client),
            ("client_id", Self::Client),
            ("id", Self::Id),
            ("", Self::Label),
            ("index", Self::Label),
            ("unnamed: 0", Self::Label),
        ];
        fields.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map_or(Self::Unknown, |&(_, field)| field)
    }

    /// Whether this is a speed or a time.
    pub(crate) fn is_measure(self) -> bool {
        !matches!(self, Self::Client | Self::Id | Self::Label | Self::Unknown)
    }

    /// Whether no client could be named so. Every kind of table has one such column.
    pub(crate) fn marks_a_table(self) -> bool {
        matches!(self, Self::Computation | Self::Communication | Self::FinishTime | Self::Period)
    }
}

#[derive(Default)]
pub(crate) struct Entry {
    pub(crate) client: Option<IdKey>,
    /// Read only if it comes before `client`.
    pub(crate) id: Option<IdKey>,
    pub(crate) label: Option<IdKey>,
    /// Whether there is an unknown key, which may hold the id.
    pub(crate) has_unknown_key: bool,
    computation: Option<f64>,
    communication: Option<f64>,
    down: Option<f64>,
    up: Option<f64>,
    active: Option<Times>,
    inactive: Option<Times>,
    finish_time: Option<f64>,
    start: Option<f64>,
    end: Option<f64>,
    period: Option<f64>,
}

/// What an entry's fields describe.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Capacity,
    /// FedScale's `active`, `inactive` and `finish_time`.
    Lists,
    /// `start`, `end` and `period`.
    Interval,
}

fn needed<T>(value: Option<T>, name: &str) -> Result<T, String> {
    value.ok_or_else(|| format!("`{name}` is missing"))
}

impl Entry {
    pub(crate) fn of_lists(active: Times, inactive: Times, finish_time: f64) -> Self {
        Self { active: Some(active), inactive: Some(inactive), finish_time: Some(finish_time), ..Self::default() }
    }

    /// `None` if the entry has no speed and no time.
    pub(crate) fn form(&self) -> Option<Form> {
        if self.active.is_some() || self.inactive.is_some() || self.finish_time.is_some() {
            Some(Form::Lists)
        } else if self.computation.or(self.communication).or(self.down).or(self.up).is_some() {
            Some(Form::Capacity)
        } else {
            self.start.or(self.end).or(self.period).map(|_| Form::Interval)
        }
    }

    /// Whether the entry is one interval of a device, which other entries may add to.
    pub(crate) fn is_partial(&self) -> bool {
        self.active.as_ref().is_some_and(|times| !times.is_list) || self.form() == Some(Form::Interval)
    }

    pub(crate) fn speeds(self) -> Result<Speeds, String> {
        let Self { communication, down, up, .. } = self;
        Ok(Speeds { computation: needed(self.computation, COMPUTATION)?, communication, down, up })
    }

    /// Also counts the intervals that were cut. FedScale looks at the time modulo the period, so it never sees the
    /// parts outside.
    pub(crate) fn schedule(self) -> Result<(Schedule, usize), String> {
        let (starts, ends) = (needed(self.active, "active")?.seconds, needed(self.inactive, "inactive")?.seconds);
        if starts.len() != ends.len() {
            return Err(format!("`active` has {} times, but `inactive` has {}", starts.len(), ends.len()));
        }
        let mut schedule = Schedule::new("finish_time", needed(self.finish_time, "finish_time")?)?;
        schedule.intervals.reserve_exact(starts.len());
        let mut cut = 0;
        for (index, (start, end)) in starts.into_iter().zip(ends).enumerate() {
            let is_whole = schedule.push(start, end).map_err(|cause| format!("at index {index}, {cause}"))?;
            cut += usize::from(!is_whole);
        }
        Ok((schedule, cut))
    }

    /// The start, the end and the period.
    pub(crate) fn interval(&self) -> Result<[f64; 3], String> {
        let needed = |time: Option<f64>, name| time.ok_or_else(|| format!("`{name}` is missing, or not a number"));
        Ok([needed(self.start, "start")?, needed(self.end, "end")?, needed(self.period, "period")?])
    }
}

/// Reads one value into a field of an entry.
pub(crate) struct Cell<'e>(pub(crate) &'e mut Entry, pub(crate) Field);

impl<'de> DeserializeSeed<'de> for Cell<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        fn set<T, E: Error>(field: &mut Option<T>, value: T) -> Result<(), E> {
            field.replace(value).map_or(Ok(()), |_| Err(E::custom("the key comes twice")))
        }
        let Self(entry, field) = self;
        entry.has_unknown_key |= field == Field::Unknown;
        match field {
            Field::Computation => set(&mut entry.computation, Number::deserialize(value)?.0)?,
            Field::Communication => set(&mut entry.communication, Number::deserialize(value)?.0)?,
            Field::Down => set(&mut entry.down, Number::deserialize(value)?.0)?,
            Field::Up => set(&mut entry.up, Number::deserialize(value)?.0)?,
            Field::FinishTime => set(&mut entry.finish_time, Number::deserialize(value)?.0)?,
            Field::Active => set(&mut entry.active, Times::deserialize(value)?)?,
            Field::Inactive => set(&mut entry.inactive, Times::deserialize(value)?)?,
            Field::Start => entry.start = Loose::deserialize(value)?.number(),
            Field::End => entry.end = Loose::deserialize(value)?.number(),
            Field::Period => entry.period = Loose::deserialize(value)?.number(),
            Field::Label => entry.label = Loose::deserialize(value)?.id(),
            Field::Client if entry.client.is_none() => entry.client = Some(Id::deserialize(value)?.0),
            Field::Id if entry.client.is_none() => entry.id = Some(Id::deserialize(value)?.0),
            Field::Client | Field::Id | Field::Unknown => drop(IgnoredAny::deserialize(value)?),
        }
        Ok(())
    }
}

/// Reads an entry that is a dict, or Oort's pair of numbers.
#[derive(Clone, Copy, Default)]
pub(crate) struct EntryVisitor<'k> {
    /// The key that holds a table's index, where the file says which does.
    pub(crate) label_key: Option<&'k str>,
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Any(EntryVisitor::default()).deserialize(deserializer)
    }
}

impl<'de> Visitor<'de> for EntryVisitor<'_> {
    type Value = Entry;

    fn expecting(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("a profile: computation and communication, or active, inactive and finish_time")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Entry, A::Error> {
        let mut entry = Entry::default();
        while let Some(key) = map.next_key::<Loose>()? {
            let key = key.into_name();
            let field = match Field::named(&key) {
                Field::Unknown if self.label_key == Some(&key) => Field::Label,
                field => field,
            };
            map.next_value_seed(Cell(&mut entry, field)).map_err(at(format_args!("`{}`", key.escape_debug())))?;
        }
        Ok(entry)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Entry, A::Error> {
        const UNNAMED: &str =
            "any other profile needs the names of its values, which pandas's orient=\"values\" leaves out";
        let mut next = |name| {
            let number = list.next_element::<Number>();
            number.map_err(|cause| {
                A::Error::custom(format_args!("`{name}`: {cause}; a list is two speeds, and {UNNAMED}"))
            })
        };
        let [computation, communication] = [next(COMPUTATION)?, next(COMMUNICATION)?].map(|number| Some(number?.0));
        match list.next_element::<IgnoredAny>()? {
            None => Ok(Entry { computation, communication, ..Entry::default() }),
            Some(_) => Err(Error::custom(format_args!(
                "the list has more than its two numbers, computation and communication; {UNNAMED}"
            ))),
        }
    }
}
