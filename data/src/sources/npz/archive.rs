//! One archive: which of its arrays are used, and for what.

use super::names::{self, Role, Roles};
use super::parts::{Content, Part, validation_warning};
use super::values::{self, Axes};
use crate::limits::{LIMIT_BYTES, LIMIT_MIB};
use crate::loaded::ClientRun;
use crate::samples::Samples;
use crate::splits::SplitName;
use fedclock_formats::names::bracketed;
use fedclock_formats::npy::{self, Archive, Array};
use fedclock_formats::pickle::{Pickle, Value};
use std::io::Cursor;

const WAY_ROUND: &str = "save plain arrays of numbers, or load the data with data.python";

pub(super) fn parse(bytes: &[u8]) -> Result<Content, String> {
    if bytes.starts_with(npy::MAGIC) {
        return Err("this is one array from numpy.save; save all in one file, with numpy.savez(FILE, x=x, y=y)".into());
    }
    let mut archive = Archive::new(Cursor::new(bytes))
        .map_err(|cause| format!("this is not a whole .npz archive; it may be truncated ({cause})"))?;
    let names = npy::names(&archive);
    // Given a dict in place of an array, numpy pickles it. PFLlib saves each client so.
    if let [name] = &names[..] {
        let array = within_limit(Array::in_archive(&mut archive, name)?)?;
        if array.holds_objects() {
            return parse_pickle(&array.into_pickle()?).map_err(|cause| format!("in `{name}`, {cause}"));
        }
    }
    read(&mut Source::Archive(archive), &names)
}

fn parse_pickle(bytes: &[u8]) -> Result<Content, String> {
    let pickle = Pickle::parse(bytes).map_err(|cause| format!("{cause}; {WAY_ROUND}"))?;
    let objects: Vec<Value> = match pickle.root() {
        Value::List(objects) => objects.iter().take(2).collect(),
        _ => Vec::new(),
    };
    let [dict @ Value::Dict(entries)] = objects[..] else {
        return Err(format!("there are Python objects, and not one dict of arrays; {WAY_ROUND}"));
    };
    let names: Vec<String> = entries.iter().filter_map(|(key, _)| Some(key.as_str()?.into())).collect();
    read(&mut Source::Dict(dict), &names)
}

enum Source<'a> {
    Archive(Archive<'a>),
    Dict(Value<'a>),
}

impl Source<'_> {
    fn array(&mut self, name: &str) -> Result<Array<'_>, String> {
        let array = match self {
            Self::Archive(archive) => Array::in_archive(archive, name)?,
            Self::Dict(dict) => match dict.get(name) {
                Some(Value::Array(array)) => Array::in_pickle(name, array),
                other => other
                    .and_then(|lists| array_of_lists(name, lists))
                    .ok_or_else(|| format!("`{name}` holds text, or lists of different lengths; {WAY_ROUND}"))?,
            },
        };
        if array.holds_objects() {
            return Err(format!(
                "`{name}` holds Python objects; save it as plain numbers or with .astype(str), or load the data with \
                 data.python"
            ));
        }
        within_limit(array)
    }
}

fn within_limit(array: Array<'_>) -> Result<Array<'_>, String> {
    if array.bytes() > LIMIT_BYTES {
        return Err(format!("`{}` is over the limit of {LIMIT_MIB} MiB", array.name));
    }
    Ok(array)
}

/// Nested lists of numbers, if those at each depth have one length.
fn array_of_lists(name: &str, lists: Value) -> Option<Array<'static>> {
    let mut shape = Vec::new();
    let mut first = Some(lists);
    while let Some(Value::List(list)) = first {
        shape.push(list.iter().len());
        first = list.get(0);
    }
    let mut numbers = Vec::new();
    flatten(lists, &shape, &mut numbers)?;
    Some(Array::of_numbers(name, shape, &numbers))
}

fn flatten(value: Value, shape: &[usize], numbers: &mut Vec<f64>) -> Option<()> {
    match (value, shape) {
        (Value::Int(number), []) => numbers.push(number as f64),
        (Value::Float(number), []) => numbers.push(number),
        (Value::Bool(truth), []) => numbers.push(truth.into()),
        (Value::List(list), [length, inner @ ..]) if list.iter().len() == *length => {
            list.iter().try_for_each(|member| flatten(member, inner, numbers))?;
        }
        _ => return None,
    }
    Some(())
}

fn read(source: &mut Source, names: &[String]) -> Result<Content, String> {
    let mut content = Content::default();
    let mut roles = names::roles(names)?;
    let unknown: Vec<&String> = names.iter().filter(|name| roles.values().all(|used| used != *name)).collect();
    if !unknown.is_empty() {
        let mut warning = format!("the arrays {} are not used", bracketed(unknown));
        if !roles.contains_key(&(SplitName::Train, Role::Clients)) {
            warning += "; an array that says which client holds each sample must be named `client`";
        }
        content.warnings.insert(warning);
    }
    content.warnings.extend(settle_validation(&mut roles));
    if roles.is_empty() {
        return Err(missing(SplitName::Train, Role::Features, names));
    }
    // Stored runs, and the models that were written for them, depend on a plain `x` being read as it is.
    let is_plain = roles.get(&(SplitName::Train, Role::Features)).is_some_and(|name| name == "x");
    let axes = if is_plain && matches!(source, Source::Archive(_)) { Axes::AsStored } else { Axes::ByLength };
    for split in [SplitName::Train, SplitName::Validation, SplitName::Test] {
        let name = |role| roles.get(&(split, role));
        match (name(Role::Features), name(Role::Labels)) {
            (Some(x), Some(y)) => read_part(source, split, [x, y], name(Role::Clients), axes, &mut content)?,
            (None, None) if name(Role::Clients).is_none() => {}
            (None, _) => return Err(missing(split, Role::Features, names)),
            (_, None) => return Err(missing(split, Role::Labels, names)),
        }
    }
    Ok(content)
}

/// Takes validation arrays out of `roles` unless they are to stand in for a test split, and returns what to tell the
/// user. An archive that holds nothing else is left for its folder to settle.
fn settle_validation(roles: &mut Roles) -> Option<String> {
    let training = roles.get(&(SplitName::Train, Role::Features))?;
    let arrays = roles.iter().filter(|((split, _), _)| *split == SplitName::Validation).map(|(_, name)| name);
    let arrays: Vec<&String> = arrays.collect();
    if arrays.is_empty() {
        return None;
    }
    // Beside a plain `x`, the test split is `x_test` or else a hold-out, and stored runs depend on that.
    let can_be_test = training != "x" && roles.keys().all(|(split, _)| *split != SplitName::Test);
    let warning = validation_warning(&bracketed(arrays), can_be_test);
    roles.retain(|(split, _), _| can_be_test || *split != SplitName::Validation);
    Some(warning)
}

fn missing(split: SplitName, role: Role, names: &[String]) -> String {
    let letter = if role == Role::Features { "x" } else { "y" };
    let ending = match split {
        SplitName::Train => "",
        SplitName::Validation => "_val",
        SplitName::Test => "_test",
    };
    format!(
        "there is no array `{letter}{ending}`: the archive has {}. Name the arrays as in numpy.savez(FILE, x=..., \
         y=..., x_test=..., y_test=...), or load the data with data.python",
        bracketed(names)
    )
}

fn read_part(
    source: &mut Source,
    split: SplitName,
    [x, y]: [&String; 2],
    clients: Option<&String>,
    axes: Axes,
    content: &mut Content,
) -> Result<(), String> {
    let features = source.array(x)?;
    // A client may have no samples for a split.
    if features.shape.first() == Some(&0) {
        return Ok(());
    }
    let count = features.shape.first().copied().unwrap_or_default();
    let (shape, features) = values::features(features, axes, &mut content.warnings)?;
    let labels = values::labels(source.array(y)?, count)?;
    let clients = match clients {
        Some(name) => Some(values::ids(source.array(name)?, count)?.into_iter().map(ClientRun::single).collect()),
        None => None,
    };
    let samples = Samples { features, labels };
    content.parts.push(Part { split, name: format!("`{x}`"), shape, samples, clients });
    Ok(())
}
