//! Profiles as FedScale and Oort keep them: a dict from id to entry, as a pickle or as JSON.
//!
//! Entries are taken one by one as serde meets them, so a full trace is never held as a tree of JSON values.

use crate::Capacity;
use crate::availability::Schedule;
use crate::capacity::{self, BOTH_WAYS, COMMUNICATION, COMPUTATION, DOWN, UP};
use crate::file::{self, Device, Devices, ID, MAX_INTERVALS};
use fedclock_base::IdKey;
use fedclock_formats::pickle::Pickle;
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use std::fmt::{self, Display, Formatter};

pub(crate) fn read_pickle(bytes: &[u8]) -> Result<Devices, String> {
    Pickle::parse(bytes)?.root().deserialize_any(Reader::default()).map_err(|cause| cause.to_string())
}

/// A CSV's title may start with a bracket too, but not with two.
pub(crate) fn is_json(text: &str) -> bool {
    let mut marks = text.chars().filter(|mark| !mark.is_whitespace());
    matches!((marks.next(), marks.next()), (Some('{'), _) | (Some('['), Some('[' | '{' | ']')))
}

pub(crate) fn read_json(text: &str) -> Result<Devices, String> {
    let mut json = serde_json::Deserializer::from_str(text);
    let devices = json.deserialize_any(Reader::default()).and_then(|devices| json.end().map(|()| devices));
    devices.map_err(|cause| cause.to_string())
}

/// Puts the place in front of an error.
fn at<E: Error>(place: impl Display) -> impl FnOnce(E) -> E {
    move |cause| E::custom(format_args!("{place}: {cause}"))
}

#[derive(Default)]
struct Reader {
    devices: Devices,
    entries: u64,
    /// How many intervals reached outside their period, and whose the first was.
    cut: Option<(usize, IdKey)>,
    has_unused_links: bool,
}

impl Reader {
    fn add(&mut self, id: IdKey, entry: Entry) -> Result<(), String> {
        if matches!(&id, IdKey::Text(name) if [COMPUTATION, COMMUNICATION].contains(&&**name)) {
            return Err(
                "the file has an entry for each column, not each client; in pandas, use orient=\"index\"".into()
            );
        }
        self.entries += 1;
        let (place, of_client) = (self.entries, |cause| format!("client {id}: {cause}"));
        let is_schedule = entry.active.is_some() || entry.inactive.is_some() || entry.finish_time.is_some();
        // The first entry decides what the file holds.
        if !self.devices.schedules.is_empty() || place == 1 && is_schedule {
            let (profile, cut) = entry.schedule().map_err(of_client)?;
            if cut > 0 {
                self.cut.get_or_insert_with(|| (0, id.clone())).0 += cut;
            }
            self.devices.intervals += profile.intervals.len();
            self.devices.schedules.push(Device { id, place, profile });
        } else {
            self.has_unused_links |= entry.communication.is_some() && entry.down.or(entry.up).is_some();
            let profile = entry.capacity().map_err(of_client)?;
            self.devices.capacities.push(Device { id, place, profile });
        }
        self.devices.check_limits()
    }

    fn finish(mut self) -> Devices {
        self.devices.notes.extend(self.has_unused_links.then(|| BOTH_WAYS.into()));
        self.devices.notes.extend(self.cut.map(|(count, id)| {
            format!(
                "intervals that reach outside 0 to `finish_time` are cut there, as in FedScale: {count} in all, the \
                 first of client {id}"
            )
        }));
        self.devices
    }
}

impl<'de> Visitor<'de> for Reader {
    type Value = Devices;

    fn expecting(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("a dict from each client's id to its profile")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Devices, A::Error> {
        while let Some(Id(id)) = map.next_key().map_err(at(format_args!("entry {}", self.entries + 1)))? {
            let entry = map.next_value().map_err(at(format_args!("client {id}")))?;
            self.add(id, entry).map_err(Error::custom)?;
        }
        Ok(self.finish())
    }

    /// An entry of a list has the id that it states, or else its index.
    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Devices, A::Error> {
        while let Some(mut entry) =
            list.next_element::<Entry>().map_err(at(format_args!("entry {}", self.entries + 1)))?
        {
            let id = entry.id.take().unwrap_or(IdKey::Integer(self.entries.into()));
            self.add(id, entry).map_err(Error::custom)?;
        }
        Ok(self.finish())
    }
}

/// What a file says of one device.
#[derive(Default)]
struct Entry {
    id: Option<IdKey>,
    computation: Option<f64>,
    communication: Option<f64>,
    down: Option<f64>,
    up: Option<f64>,
    active: Option<Vec<f64>>,
    inactive: Option<Vec<f64>>,
    finish_time: Option<f64>,
}

fn needed<T>(value: Option<T>, name: &str) -> Result<T, String> {
    value.ok_or_else(|| format!("`{name}` is missing"))
}

impl Entry {
    fn capacity(self) -> Result<Capacity, String> {
        let computation = needed(self.computation, COMPUTATION)?;
        match self.communication {
            None if self.down.or(self.up).is_some() => {
                Capacity::new(computation, capacity::both_ways(needed(self.down, DOWN)?, needed(self.up, UP)?)?)
            }
            communication => Capacity::new(computation, needed(communication, COMMUNICATION)?),
        }
    }

    /// Also counts the intervals that were cut. FedScale looks at the time modulo the period, so it never sees the
    /// parts outside.
    fn schedule(self) -> Result<(Schedule, usize), String> {
        let (starts, ends) = (needed(self.active, "active")?, needed(self.inactive, "inactive")?);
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
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Entry {
    type Value = Self;

    fn expecting(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("a profile: computation and communication, or active, inactive and finish_time")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        fn set<T, E: Error>(field: &mut Option<T>, value: T) -> Result<(), E> {
            field.replace(value).map_or(Ok(()), |_| Err(E::custom("the key comes twice")))
        }
        while let Some(mut key) = map.next_key::<String>()? {
            key.make_ascii_lowercase();
            let mut number = |field| map.next_value().and_then(|Number(value)| set(field, value));
            let result = match key.trim() {
                COMPUTATION => number(&mut self.computation),
                COMMUNICATION => number(&mut self.communication),
                DOWN => number(&mut self.down),
                UP => number(&mut self.up),
                "finish_time" => number(&mut self.finish_time),
                "active" => map.next_value().and_then(|Times(times)| set(&mut self.active, times)),
                "inactive" => map.next_value().and_then(|Times(times)| set(&mut self.inactive, times)),
                key if ID.contains(&key) && self.id.is_none() => map.next_value().map(|Id(id)| self.id = Some(id)),
                _ => map.next_value().map(|IgnoredAny| ()),
            };
            result.map_err(at(format_args!("`{}`", key.escape_debug())))?;
        }
        Ok(self)
    }

    /// Oort's form.
    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        let mut next = |name| list.next_element::<Number>().map_err(at(format_args!("`{name}`")));
        let [computation, communication] = [next(COMPUTATION)?, next(COMMUNICATION)?].map(|number| Some(number?.0));
        match list.next_element::<IgnoredAny>()? {
            None => Ok(Self { computation, communication, ..self }),
            Some(_) => Err(Error::custom("the list has more than its two numbers, computation and communication")),
        }
    }
}

/// A finite number, which may be in quotes.
struct Number(f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberVisitor)
    }
}

struct NumberVisitor;

impl Visitor<'_> for NumberVisitor {
    type Value = Number;

    fn expecting(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Number, E> {
        if value.is_finite() {
            Ok(Number(value))
        } else {
            Err(E::custom(format_args!("{value} is not a finite number")))
        }
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Number, E> {
        Ok(Number(value as f64))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Number, E> {
        Ok(Number(value as f64))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Number, E> {
        let shown = &text[..text.floor_char_boundary(60)];
        self.visit_f64(text.trim().parse().map_err(|_| E::custom(format_args!("{shown:?} is not a plain number")))?)
    }

    fn visit_unit<E: Error>(self) -> Result<Number, E> {
        Err(E::custom("the value is missing"))
    }
}

/// A list of seconds.
#[derive(Default)]
struct Times(Vec<f64>);

impl<'de> Deserialize<'de> for Times {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Times {
    type Value = Self;

    fn expecting(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("a list of seconds")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(Number(time)) = list.next_element()? {
            if self.0.len() == MAX_INTERVALS {
                return Err(Error::custom(format_args!("the list is longer than the limit of {MAX_INTERVALS}")));
            }
            self.0.push(time);
        }
        Ok(self)
    }
}

struct Id(IdKey);

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(IdVisitor).map(Self)
    }
}

struct IdVisitor;

impl Visitor<'_> for IdVisitor {
    type Value = IdKey;

    fn expecting(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("a client's id, which is a number or a string")
    }

    fn visit_i64<E: Error>(self, id: i64) -> Result<IdKey, E> {
        self.visit_i128(id.into())
    }

    fn visit_u64<E: Error>(self, id: u64) -> Result<IdKey, E> {
        self.visit_i128(id.into())
    }

    fn visit_i128<E: Error>(self, id: i128) -> Result<IdKey, E> {
        Ok(IdKey::Integer(id))
    }

    fn visit_f64<E: Error>(self, id: f64) -> Result<IdKey, E> {
        self.visit_str(&id.to_string())
    }

    fn visit_str<E: Error>(self, id: &str) -> Result<IdKey, E> {
        file::id(id).map_err(E::custom)
    }
}
