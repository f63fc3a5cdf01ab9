//! NumPy archives: one that holds a whole data set, or a folder with an archive for each client.

mod archive;
mod folder;
mod names;
mod values;

use crate::limits::LIMIT_MIB;
use crate::loaded::{Classes, Loaded, Owners};
use crate::samples::{Features, Samples, Shape};
use crate::splits::SplitName as Split;
use fedclock_base::{Error, IdKey, Input, Result, read_input};
use fedclock_formats::npy::some_of;
use ndarray::Axis;
use std::collections::BTreeSet;
use std::path::Path;

/// The samples of one split of one archive. There is at least one.
struct Part {
    split: Split,
    /// The array of its features, for messages.
    name: String,
    shape: Shape,
    samples: Samples,
    /// Runs of samples: the client that each belongs to, and its length.
    clients: Option<Vec<(IdKey, usize)>>,
}

/// What was read, and what its user should know. A folder's archives mostly say the same, which is said once.
#[derive(Default)]
struct Content {
    parts: Vec<Part>,
    warnings: BTreeSet<String>,
}

pub(crate) fn read(path: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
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
    let first = parts.first().filter(|part| part.split == Split::Train).ok_or("there are no training samples")?;
    parts.iter().try_for_each(|part| check_alike(first, part))?;
    let shape = first.shape;
    let (train, test): (Vec<Part>, Vec<Part>) = parts.into_iter().partition(|part| part.split == Split::Train);
    let owners = owners(&train, &test)?;
    let train = join(train);
    let test = if test.is_empty() { train.select(&[]) } else { join(test) };
    Ok(Loaded { shape, classes: Classes::Numbered, train, test, owners })
}

fn check_alike(first: &Part, other: &Part) -> Result<(), String> {
    let (name, other_name) = (&first.name, &other.name);
    if first.shape != other.shape {
        return Err(format!("{name} holds {}, but {other_name} holds {}", first.shape, other.shape));
    }
    if std::mem::discriminant(&first.samples.features) != std::mem::discriminant(&other.samples.features) {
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
            let unowned = some_of(train.iter().filter(|part| part.clients.is_none()).map(|part| &part.name));
            Err(format!("the other training samples have clients, but those of {unowned} have none; move them out"))
        }
    }
}

/// The samples of `parts`, one after another. There is at least one part, and all are alike.
fn join(parts: Vec<Part>) -> Samples {
    let all = parts.into_iter().map(|part| part.samples).reduce(|mut all, more| {
        let appended = match (&mut all.features, more.features) {
            (Features::Bytes(all), Features::Bytes(more)) => all.append(Axis(0), more.view()),
            (Features::Floats(all), Features::Floats(more)) => all.append(Axis(0), more.view()),
            _ => unreachable!("the parts have one type"),
        };
        appended.expect("the parts have one shape");
        all.labels.extend(more.labels);
        all
    });
    all.expect("there is a part")
}

/// The one rule for validation samples, be they arrays or files. They never join the training samples. They serve as
/// the test split if `can_be_test`. Returns what to tell the user.
fn validation_warning(what: &str, can_be_test: bool) -> String {
    match can_be_test {
        true => format!("there is no test split, so evaluations run on the validation samples in {what}"),
        false => format!(
            "the validation samples in {what} are not used, for training or for evaluation; to evaluate on them, save \
             them as the test split"
        ),
    }
}

#[cfg(test)]
mod tests;
