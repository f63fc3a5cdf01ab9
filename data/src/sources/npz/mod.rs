//! NumPy archives: one that holds a whole data set, or a folder with an archive for each client.

mod archive;
mod folder;
mod names;
mod parts;
mod values;

use crate::cache;
use crate::files::Files;
use crate::loaded::{Classes, Loaded, Owners};
use crate::samples::{Features, Samples};
use crate::splits::SplitName;
use crate::spool::Spool;
use fedclock_base::{Error, Input, Result};
use fedclock_formats::names::bracketed;
use folder::Folder;
use parts::{Content, Part};
use std::path::Path;

pub(super) fn read(path: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let in_file = |cause| Error::in_file(path, cause);
    let finish = |content: Content, warnings: &mut Vec<String>| {
        warnings.extend(content.warnings);
        assemble(content.parts).map_err(in_file)
    };
    if path.is_dir() {
        let folder = Folder::open(path)?;
        let digest = folder.files.digest(path);
        inputs.push(Input::new(path, digest.clone()));
        let key = ("npz folder", digest, &folder.warnings);
        let is_slow = folder.files.are_slow_to_decode();
        return cache::cached_with_warnings(path, key, is_slow, |warnings| finish(folder.read()?, warnings));
    }
    let files = Files::new(vec![path.to_owned()])?;
    inputs.extend(files.inputs.clone());
    cache::cached_with_warnings(path, ("npz", files.digests()), files.are_slow_to_decode(), |warnings| {
        let content = archive::parse(&files.read(0)?).map_err(in_file)?;
        finish(content, warnings)
    })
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
    let train = join(train)?;
    let test = if test.is_empty() { train.select(&[]) } else { join(test)? };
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
fn join(mut parts: Vec<Part>) -> Result<Samples, String> {
    if parts.len() == 1 {
        return Ok(parts.remove(0).samples);
    }
    let width = parts[0].shape.len();
    let samples = if parts[0].samples.features.are_bytes() { Samples::stored_bytes } else { Samples::stored_floats };
    let mut values = Spool::default();
    let mut labels = Vec::new();
    // Each part is freed once it is copied, so the data is never in memory twice.
    for part in parts {
        match part.samples.features {
            Features::Bytes(table) => values.push(&table.values())?,
            Features::Floats(table) => values.push(&table.values())?,
        }
        labels.extend(part.samples.labels);
    }
    Ok(samples(values.finish()?, width, labels))
}

#[cfg(test)]
mod tests;
