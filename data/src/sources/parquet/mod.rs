//! Parquet, as Hugging Face's `datasets` and pandas write it: one file, or a folder of them.
//!
//! The footers, the labels and the clients are read on every load, so that limits are checked before any long work and
//! a warning never depends on the cache. Only decoding the features is left to the cache.

mod features;
mod file;
mod keys;
mod listing;
mod schema;
mod shard;
#[cfg(test)]
mod tests;

use crate::cache;
use crate::columns::{self, FeatureNames};
use crate::config::DataConfig;
use crate::files::Files;
use crate::labels::Numbered;
use crate::loaded::Loaded;
use crate::progress::note;
use crate::splits::{BySplit, Split, SplitName};
use features::Layout;
use fedclock_base::{Error, Input, Result};
use fedclock_formats::names::listed;
use listing::{Entry, FILE_COLUMN, Listing};
use schema::Content;
use shard::Shard;
use std::collections::BTreeSet;
use std::path::Path;

/// Parquet can pack far more rows than this into a small file, and their labels alone would fill the memory.
const MAX_ROWS: usize = 100_000_000;

pub(super) fn read(config: &DataConfig, root: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let files_are_clients = config.client_column.as_deref() == Some(FILE_COLUMN);
    let listing = Listing::new(root, files_are_clients)?;
    let training_entries = listing.training()?;
    let train = open_shards(config, training_entries, Split::Train, None)?;
    let first = train.first().ok_or_else(|| Error::in_file(root, "there are no training samples"))?;
    let test = match &config.test_path {
        Some(test_path) => named_test_shards(config, test_path, files_are_clients, first)?,
        None => own_test_shards(config, &listing, first)?,
    };
    check_apart(&train, &test)?;
    for shard in train.iter().chain(&test) {
        check_same_features(first, shard)?;
    }
    let layout = Layout::new(config, first)?;
    let rows = train.iter().chain(&test).map(|shard| shard.rows).sum();
    check_rows(root, rows)?;
    layout.check_room(root, rows)?;
    let shards = BySplit { train: &train[..], test: &test[..] };
    let Numbered { classes, labels } = keys::read_labels(config, shards)?;
    let owners = keys::read_owners(shards)?;
    tell_of_choices(config, root, first, training_entries);

    let files = shards.try_map(|shards| Files::new(shards.iter().map(|shard| shard.path.clone()).collect()))?;
    inputs.extend(files.train.inputs.iter().chain(&files.test.inputs).cloned());
    let digests = files.as_ref().map(Files::digests);
    let shape = layout.shape();
    let key = ("parquet", digests, first.feature_names(), shape, config.shape(), &labels, &classes, &owners);
    let is_slow = files.train.are_slow_to_decode() || files.test.are_slow_to_decode();
    cache::cached(root, key, is_slow, || {
        let train = layout.decode(root, &train, &files.train, labels.train.clone())?;
        let test = layout.decode(root, &test, &files.test, labels.test.clone())?;
        Ok(Loaded { shape, classes: classes.clone(), train, test, owners: owners.clone() })
    })
}

/// The files that have any rows.
fn open_shards(config: &DataConfig, entries: &[Entry], split: Split, first: Option<&Shard>) -> Result<Vec<Shard>> {
    let mut shards = Vec::new();
    for entry in entries {
        let shard = Shard::open(config, entry, split, first.or(shards.first()))?;
        check_rows(&shard.path, shard.rows)?;
        if shard.rows > 0 {
            shards.push(shard);
        }
    }
    Ok(shards)
}

fn check_rows(path: &Path, rows: usize) -> Result<()> {
    if rows > MAX_ROWS {
        return Err(Error::in_file(path, format!("there are {rows} rows, and the limit is {MAX_ROWS}")));
    }
    Ok(())
}

/// The files of a test split, or `None` if it has no labels.
fn labelled_shards(config: &DataConfig, entries: &[Entry], first: &Shard) -> Result<Option<Vec<Shard>>> {
    let shards = open_shards(config, entries, Split::Test, Some(first))?;
    let labelled = shards.iter().map(|shard| keys::is_labelled(config, shard)).collect::<Result<Vec<bool>>>()?;
    if !labelled.contains(&true) {
        return Ok(None);
    }
    match shards.iter().find(|shard| shard.label.is_none()) {
        Some(shard) => {
            Err(Error::in_file(&shard.path, "there is no column of labels, but the split's other files have one"))
        }
        None => Ok(Some(shards)),
    }
}

/// The test split beside the training files, or else the validation split. Empty if neither is there with labels.
fn own_test_shards(config: &DataConfig, listing: &Listing, first: &Shard) -> Result<Vec<Shard>> {
    for split in [SplitName::Test, SplitName::Validation] {
        let Some(entries) = listing.first_of(&[Some(split)])? else { continue };
        let example = entries[0].path.display();
        let Some(shards) = labelled_shards(config, entries, first)? else {
            note(format_args!("The split of {example} has no labels, so it is left out"));
            continue;
        };
        if split == SplitName::Validation {
            note(format_args!("The test set is the validation split, of {example}"));
        }
        return Ok(shards);
    }
    Ok(Vec::new())
}

fn named_test_shards(config: &DataConfig, path: &Path, files_are_clients: bool, first: &Shard) -> Result<Vec<Shard>> {
    let listing = Listing::new(path, files_are_clients)?;
    let preferred = [Some(SplitName::Test), Some(SplitName::Validation), None, Some(SplitName::Train)];
    let entries = listing.first_of(&preferred)?.unwrap_or_default();
    labelled_shards(config, entries, first)?.ok_or_else(|| {
        Error::in_file(path, "no row has a label other than -1 or null; let data.test_path name a labelled split")
    })
}

fn check_apart(train: &[Shard], test: &[Shard]) -> Result<()> {
    let real_path = |shard: &Shard| shard.path.canonicalize().map_err(|cause| Error::in_file(&shard.path, cause));
    let training_paths = train.iter().map(real_path).collect::<Result<BTreeSet<_>>>()?;
    for shard in test {
        if training_paths.contains(&real_path(shard)?) {
            let cause = "this test file is also a training file; let data.test_path name other files, or leave it out";
            return Err(Error::in_file(&shard.path, cause));
        }
    }
    Ok(())
}

fn check_same_features(first: &Shard, other: &Shard) -> Result<()> {
    columns::check_same_features(
        FeatureNames { path: &first.path, names: &first.feature_names() },
        FeatureNames { path: &other.path, names: &other.feature_names() },
    )?;
    let usual = features::kind(first);
    let own = features::kind(other);
    if own != usual {
        let cause = format!("it has {own}, but {} has {usual}; give both one type", first.path.display());
        return Err(Error::in_file(&other.path, cause));
    }
    Ok(())
}

/// Says what was decided for the user that they may want otherwise.
fn tell_of_choices(config: &DataConfig, root: &Path, first: &Shard, entries: &[Entry]) {
    let tell = |text: String| note(format_args!("{}: {text}", root.display()));
    if let (None, Some(label)) = (&config.label_column, &first.label)
        && !label.name.to_lowercase().starts_with("label")
    {
        tell(format!("the labels are {:?}, the only ClassLabel; data.label_column names another column", label.name));
    }
    if !first.beside_image.is_empty() {
        let advice = if first.client.is_none() { "; data.client_column can make one of them the clients" } else { "" };
        tell(format!("the image is the sample, which leaves out {}{advice}", listed(&first.beside_image)));
    }
    if !first.only_in_folders.is_empty() {
        let columns = listed(&first.only_in_folders);
        tell(format!(
            "the features leave out {columns}, which only the folders' names hold; to use such a column, \
             save the table without it in partition_cols"
        ));
    }
    if first.client.is_none() && listing::may_be_clients(entries) {
        let column = entries[0].folder_columns().map(|(name, _)| name).find(|name| *name != "split");
        let column = column.unwrap_or(FILE_COLUMN);
        tell(format!("{} files are joined; if they are clients, set data.client_column = {column:?}", entries.len()));
    }
    columns::warn_of_ids(config, &first.path, &first.feature_names());
    let is_doubtful = |column: &schema::Column| {
        column.class_names.is_some() || matches!(column.content, Content::Values(leaf) if leaf.depth > 0)
    };
    if config.feature_columns.is_none() && first.features.len() > 1 && first.features.iter().any(is_doubtful) {
        tracing::warn!(
            "{}: all of {} are used as features, with a list or a ClassLabel among them; data.feature_columns can \
             choose",
            root.display(),
            listed(first.feature_names())
        );
    }
}
