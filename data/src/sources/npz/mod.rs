//! NumPy archives: one that holds a whole data set, or a folder with an archive for each client.

mod archive;
mod folder;
mod names;
mod parts;
mod values;

use crate::limits::LIMIT_MIB;
use crate::loaded::{Classes, Loaded, Owners};
use crate::samples::{Features, Samples};
use crate::splits::SplitName;
use fedclock_base::{Error, Input, Result, read_input};
use fedclock_formats::names::bracketed;
use ndarray::Axis;
use parts::Part;
use std::path::Path;

pub(super) fn read(path: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let content = if path.is_dir() {
        folder::read(path, inputs)?
    } else {
        let (bytes, input) = read_input(path, LIMIT_MIB)?;
        inputs.push(input);
        archive::parse(&bytes).map_err(|cause| Error::in_file(path, cause))?
    };
    for warning in &content.warnings {
        tracing::warn!("{}: {warning}", path.display());
    }
    assemble(content.parts).map_err(|cause| Error::in_file(path, cause))
}

fn assemble(mut parts: Vec<Part>) -> Result<Loaded, String> {
    parts.sort_by_key(|part| part.split);
    let first = parts.first().filter(|part| part.split == SplitName::Train).ok_or("there are no training samples")?;
    for part in &parts {
        check_alike(first, part)?;
    }
    let shape = first.shape;
    let (train, test): (Vec<Part>, Vec<Part>) = parts.into_iter().partition(|part| part.split == SplitName::Train);
    let owners = owners(&train, &test)?;
    let train = join(train);
    let test = if test.is_empty() { train.select(&[]) } else { join(test) };
    Ok(Loaded { shape, classes: Classes::Numbered, train, test, owners })
}

fn check_alike(first: &Part, other: &Part) -> Result<(), String> {
    let name = &first.name;
    let other_name = &other.name;
    if first.shape != other.shape {
        return Err(format!("{name} holds {}, but {other_name} holds {}", first.shape, other.shape));
    }
    if first.samples.features.are_bytes() != other.samples.features.are_bytes() {
        return Err(format!(
            "only one of {name} and {other_name} holds bytes, which are scaled to 0..1; give both one type"
        ));
    }
    Ok(())
}

/// The clients, if the training samples have them. Test samples may do without.
fn owners(train: &[Part], test: &[Part]) -> Result<Option<Owners>, String> {
    let runs = |parts: &[Part]| {
        let each: Option<Vec<_>> = parts.iter().map(|part| part.clients.as_deref()).collect();
        each.map(|each| each.concat())
    };
    match runs(train) {
        Some(train) => Owners::new(&train, &runs(test).unwrap_or_default()).map(Some),
        None if train.iter().all(|part| part.clients.is_none()) => Ok(None),
        None => {
            let unowned = bracketed(train.iter().filter(|part| part.clients.is_none()).map(|part| &part.name));
            Err(format!("the other training samples have clients, but those of {unowned} have none; move them out"))
        }
    }
}

/// The samples of `parts`, one after another. There is at least one part, and all are alike.
fn join(parts: Vec<Part>) -> Samples {
    let mut tables = parts.into_iter().map(|part| part.samples);
    let mut all = tables.next().expect("there is a part");
    for more in tables {
        let appended = match (&mut all.features, more.features) {
            (Features::Bytes(all), Features::Bytes(more)) => all.append(Axis(0), more.view()),
            (Features::Floats(all), Features::Floats(more)) => all.append(Axis(0), more.view()),
            _ => unreachable!("the parts have one type"),
        };
        appended.expect("the parts have one shape");
        all.labels.extend(more.labels);
    }
    all
}

#[cfg(test)]
mod tests;
