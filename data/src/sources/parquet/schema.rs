//! What each column of a file holds, from Parquet's own types and the notes that Hugging Face and pandas add.

use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::ColumnDescriptor;
use serde_json::Value;

#[derive(Clone)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) content: Content,
    /// The names that the numbers in a Hugging Face `ClassLabel` stand for.
    pub(super) class_names: Option<Vec<String>>,
    /// It only tells rows apart, as pandas' index does, and so is not a feature unless it is asked for.
    pub(super) is_index: bool,
}

#[derive(Clone)]
pub(super) enum Content {
    /// A value in each row, or a list of them, or a list of lists.
    Values(Leaf),
    /// The bytes of an image file in each row.
    Images(Leaf),
    /// One value for the whole file, which comes from its path.
    Constant(String),
    /// Something that only Python can read, in words.
    Unreadable(&'static str),
}

/// A run of plain values, which is how Parquet stores every part of a column.
#[derive(Clone, Copy)]
pub(super) struct Leaf {
    pub(super) index: usize,
    pub(super) scalar: Scalar,
    /// How many lists are around a value.
    pub(super) depth: usize,
    /// The definition level of a value that is not null.
    pub(super) defined_level: i16,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scalar {
    /// A truth value, a signed integer or a float.
    Plain,
    Unsigned {
        bits: u32,
    },
    Decimal {
        decimals: i32,
    },
    Half,
    Text,
    Binary,
}

impl Column {
    pub(super) fn constant(name: &str, value: &str) -> Self {
        Self { name: name.into(), content: Content::Constant(value.into()), class_names: None, is_index: true }
    }

    pub(super) fn holds_images(&self) -> bool {
        matches!(self.content, Content::Images(_))
    }

    /// Says which column an error is in.
    pub(super) fn blame(&self, cause: impl std::fmt::Display) -> String {
        format!("column {:?}: {cause}", self.name)
    }
}

pub(super) fn columns(footer: &FileMetaData) -> Vec<Column> {
    let hugging_face = json_note(footer, "huggingface");
    let pandas = json_note(footer, "pandas");
    let schema = footer.schema_descr();
    let leaves: Vec<(usize, &ColumnDescriptor)> = schema.columns().iter().map(AsRef::as_ref).enumerate().collect();
    let by_column =
        leaves.chunk_by(|one, other| schema.get_column_root_idx(one.0) == schema.get_column_root_idx(other.0));
    let columns = by_column.map(|leaves| {
        let name = schema.get_column_root(leaves[0].0).name();
        let feature = &hugging_face["info"]["features"][name];
        let is_pandas_index = pandas["index_columns"].as_array().is_some_and(|names| names.contains(&name.into()));
        Column {
            name: name.to_owned(),
            content: content(leaves, feature["_type"].as_str()),
            class_names: class_names(feature),
            is_index: is_pandas_index || name.starts_with("__index_level_"),
        }
    });
    columns.collect()
}

/// Null if the footer has no such note.
fn json_note(footer: &FileMetaData, key: &str) -> Value {
    let note = footer.key_value_metadata().into_iter().flatten().find(|note| note.key == key);
    note.and_then(|note| serde_json::from_str(note.value.as_deref()?).ok()).unwrap_or_default()
}

/// The names of a `ClassLabel`, or of a list of them.
fn class_names(feature: &Value) -> Option<Vec<String>> {
    let label = [feature, &feature["feature"], &feature[0]].into_iter().find(|label| label["_type"] == "ClassLabel")?;
    let name = |name: &Value| name.as_str().map_or_else(|| name.to_string(), String::from);
    Some(label["names"].as_array()?.iter().map(name).collect())
}

/// `declared` is the column's type in Hugging Face's terms, if the file has them.
fn content(leaves: &[(usize, &ColumnDescriptor)], declared: Option<&str>) -> Content {
    let is_file = leaves.len() == 2 && leaves.iter().all(|(_, leaf)| ["bytes", "path"].contains(&leaf.name()));
    let (index, stored) = match leaves.iter().find(|(_, leaf)| leaf.name() == "bytes") {
        Some(_) if is_file && declared.is_some_and(|kind| kind != "Image") => {
            return Content::Unreadable("files other than single images");
        }
        Some(&bytes) if is_file => bytes,
        _ if leaves.len() == 1 => leaves[0],
        _ => return Content::Unreadable("records of several fields"),
    };
    let scalar = match scalar(stored) {
        Ok(scalar) => scalar,
        Err(kind) => return Content::Unreadable(kind),
    };
    let leaf = Leaf { index, scalar, depth: stored.max_rep_level() as usize, defined_level: stored.max_def_level() };
    if is_file && leaf.depth == 0 { Content::Images(leaf) } else { Content::Values(leaf) }
}

/// An error is what the values are, in words.
fn scalar(leaf: &ColumnDescriptor) -> Result<Scalar, &'static str> {
    use ConvertedType::*;
    const TIMES: &str = "dates or times";
    match (leaf.logical_type_ref(), leaf.converted_type(), leaf.physical_type()) {
        (Some(LogicalType::Time(_) | LogicalType::Timestamp(_)), _, _) | (_, _, Physical::INT96) => Err(TIMES),
        (_, DATE | TIME_MILLIS | TIME_MICROS | TIMESTAMP_MILLIS | TIMESTAMP_MICROS | INTERVAL, _) => Err(TIMES),
        (Some(LogicalType::Float16), _, _) => Ok(Scalar::Half),
        (_, DECIMAL, _) => Ok(Scalar::Decimal { decimals: leaf.type_scale() }),
        (_, UINT_8, _) => Ok(Scalar::Unsigned { bits: 8 }),
        (_, UINT_16 | UINT_32, _) => Ok(Scalar::Unsigned { bits: 32 }),
        (_, UINT_64, _) => Ok(Scalar::Unsigned { bits: 64 }),
        (_, UTF8 | ENUM | JSON, _) => Ok(Scalar::Text),
        (_, _, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => Ok(Scalar::Binary),
        _ => Ok(Scalar::Plain),
    }
}
