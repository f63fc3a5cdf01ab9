//! The columns that have one key for each row: the labels and the clients.

use super::file::{Batch, ParquetFile, Values};
use super::schema::{Column, Content};
use super::shard::Shard;
use crate::config::DataConfig;
use crate::key_column::KeyColumn;
use crate::labels::{self, Numbered};
use crate::loaded::Owners;
use crate::spelling::Spellings;
use crate::splits::{BySplit, Split};
use fedclock_base::{Error, IdKey, Result};

/// Hugging Face's label for a sample whose class is kept secret.
const UNLABELLED: IdKey = IdKey::Integer(-1);

/// Whether a test file has labels, or only nulls, NaN or -1 in their place.
pub(super) fn is_labelled(config: &DataConfig, shard: &Shard) -> Result<bool> {
    let Some(column) = &shard.label else { return Ok(false) };
    let Content::Values(leaf) = column.content else { return Ok(true) };
    let is_a_class = config.classes.iter().flatten().any(|class| IdKey::new(class) == UNLABELLED);
    let is_label = |key: &IdKey| is_a_class || *key != UNLABELLED;
    let mut found = false;
    shard.read(column, |file| {
        file.scan(leaf, shard.rows, |batch| {
            found |= single_keys(batch.values).iter().flatten().any(is_label);
            Ok(())
        })
    })?;
    Ok(found)
}

/// The classes, and the labels of the training and the test set.
pub(super) fn read_labels(config: &DataConfig, shards: BySplit<&[Shard]>) -> Result<Numbered> {
    let first = &shards.train[0];
    let declared = first.label.as_ref().and_then(|column| column.class_names.as_deref());
    let mut keys = BySplit::<KeyColumn>::default();
    for split in [Split::Train, Split::Test] {
        for shard in shards[split] {
            let column = shard.label.as_ref().expect("files without labels are left out");
            let class_names = column.class_names.as_deref().or(declared);
            shard.read(column, |file| append_keys(file, column, shard.rows, class_names, &mut keys[split]))?;
        }
    }
    // The data's own list of classes says, as `data.classes` does, that each is meant.
    if config.classes.is_none()
        && let Some(look_alike) = Spellings::first_look_alike(declared.into_iter().flatten().cloned())
    {
        tracing::warn!("{}: {look_alike}, and its ClassLabel keeps the two apart", first.path.display());
    }
    labels::number(keys.as_ref().map(|keys| keys.iter()), config.classes.as_deref().or(declared)).map_err(|bad| {
        let mut places = shards[bad.split].iter().flat_map(|shard| (0..shard.rows).map(move |row| (shard, row)));
        let (shard, row) = places.nth(bad.sample).expect("each label is in some file");
        Error::in_file(&shard.path, format!("row {row}: {}", bad.problem))
    })
}

/// The clients, if the training files name them. The test files need not.
pub(super) fn read_owners(shards: BySplit<&[Shard]>) -> Result<Option<Owners>> {
    let Some(train) = read_clients(shards.train)? else { return Ok(None) };
    let test = read_clients(shards.test)?.unwrap_or_default();
    Owners::of_columns(&train, &test).map(Some).map_err(|cause| Error::in_file(&shards.train[0].path, cause))
}

/// Who holds the rows of these files, or `None` if no file has a column of clients.
fn read_clients(shards: &[Shard]) -> Result<Option<KeyColumn>> {
    let Some(with_clients) = shards.iter().find(|shard| shard.client.is_some()) else { return Ok(None) };
    let mut clients = KeyColumn::default();
    for shard in shards {
        let Some(column) = &shard.client else {
            let cause = format!("there is no column of clients, but {} has one", with_clients.path.display());
            return Err(Error::in_file(&shard.path, cause));
        };
        shard
            .read(column, |file| append_keys(file, column, shard.rows, column.class_names.as_deref(), &mut clients))?;
    }
    Ok(Some(clients))
}

/// Appends the key of each row to `keys`. Numbers are replaced by their `class_names`, if there are any.
fn append_keys(
    file: &ParquetFile,
    column: &Column,
    rows: usize,
    class_names: Option<&[String]>,
    keys: &mut KeyColumn,
) -> Result<(), String> {
    let leaf = match &column.content {
        Content::Values(leaf) => *leaf,
        Content::Constant(value) if value == "__HIVE_DEFAULT_PARTITION__" => return Err(missing(0)),
        Content::Constant(value) => {
            (0..rows).for_each(|_| keys.push(IdKey::new(value)));
            return Ok(());
        }
        Content::Images(_) => return Err("it holds images, which only data.python can use in this role".into()),
        Content::Unreadable(kind) => return Err(format!("it holds {kind}, where numbers or text are needed")),
    };
    let mut width = None;
    file.scan(leaf, rows, |batch| {
        if let Some(row) = batch.first_gap {
            return Err(missing(row));
        }
        let first_row = batch.first_row;
        let width = *width.get_or_insert_with(|| batch.row_nestings().next().map_or(1, <[i16]>::len));
        if let Some(row) = batch.row_nestings().position(|nesting| nesting.len() != width) {
            return Err(not_one_class(first_row + row));
        }
        let batch_keys = if width == 1 { present_keys(batch)? } else { one_hot_keys(batch, width)? };
        for (key, row) in batch_keys.into_iter().zip(first_row..) {
            keys.push(class_names.map_or(Ok(key.clone()), |names| class_name(key, names, row))?);
        }
        Ok(())
    })
}

fn class_name(key: IdKey, names: &[String], row: usize) -> Result<IdKey, String> {
    let IdKey::Integer(number) = key else { return Ok(key) };
    match usize::try_from(number).ok().and_then(|number| names.get(number)) {
        Some(name) => Ok(IdKey::new(name)),
        None if key == UNLABELLED => Err(format!("row {row} has -1, which means no label; filter such rows out")),
        None => Err(format!("row {row} has {number}, but its ClassLabel has {} names", names.len())),
    }
}

/// A key for each value, or `None` for NaN, empty text and bytes that are not text.
fn single_keys(values: Values) -> Vec<Option<IdKey>> {
    let of_float = |float: f64| float.is_finite().then(|| IdKey::new(&float.to_string()));
    let of_text = |bytes: &[u8]| str::from_utf8(bytes).ok().filter(|text| !text.is_empty()).map(IdKey::new);
    match values {
        Values::Truths(truths) => truths.into_iter().map(labels::of_truth).map(Some).collect(),
        Values::Integers(integers) => integers.into_iter().map(IdKey::Integer).map(Some).collect(),
        Values::Floats(floats) => floats.into_iter().map(of_float).collect(),
        Values::Bytes(texts) => texts.iter().map(|text| of_text(text.data())).collect(),
    }
}

fn present_keys(batch: Batch) -> Result<Vec<IdKey>, String> {
    let unusable = |row| format!("row {row} is NaN, empty, or text that is not UTF-8; correct it or drop the row");
    single_keys(batch.values)
        .into_iter()
        .zip(batch.first_row..)
        .map(|(key, row)| key.ok_or_else(|| unusable(row)))
        .collect()
}

fn one_hot_keys(batch: Batch, width: usize) -> Result<Vec<IdKey>, String> {
    let numbers = batch.values.into_numbers().ok_or_else(|| not_one_class(batch.first_row))?;
    let rows = numbers.chunks(width).zip(batch.first_row..);
    rows.map(|(values, row)| labels::of_one_hot(values).ok_or_else(|| not_one_class(row))).collect()
}

fn missing(row: usize) -> String {
    format!("row {row} has no value; give it one or drop the row")
}

fn not_one_class(row: usize) -> String {
    format!("the rows must be all single values or all one-hot lists, but row {row} is not; others need data.python")
}
