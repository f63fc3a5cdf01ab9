//! One Parquet file, through the `parquet` crate: its footer, and a column's values a batch at a time.

use super::schema::{Leaf, Scalar};
use crate::files::{check_file_size, refuse_lfs_pointer, start_of};
use crate::limits::MAX_VALUES;
use fedclock_base::{Error, Result};
use parquet::basic::CompressionCodec;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData};
use parquet::file::reader::{ChunkReader, FileReader, SerializedFileReader};
use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

/// About how many values a batch has.
const BATCH_VALUES: usize = 1 << 16;
/// A batch of large values, such as images, ends at about this many bytes.
const BATCH_BYTES: usize = 8 << 20;

pub(super) struct ParquetFile(Box<dyn FileReader>);

/// Some whole rows of a column.
pub(super) struct Batch {
    /// The position in the file of the first row.
    pub(super) first_row: usize,
    pub(super) rows: usize,
    /// All the values that are not null, row after row.
    pub(super) values: Values,
    /// In a column of lists, the level at which each value starts anew: 0 for a row, 1 for an item of the row's list,
    /// 2 for an item of a list in that, and so on.
    pub(super) nesting: Vec<i16>,
    /// The position in the file of the first row that has a null or an empty list.
    pub(super) first_gap: Option<usize>,
}

impl Batch {
    /// Each row's part of `nesting`. A single value is like a list of one.
    pub(super) fn row_nestings(&self) -> impl Iterator<Item = &[i16]> {
        let singles = if self.nesting.is_empty() { self.rows } else { 0 };
        self.nesting.chunk_by(|_, &next| next > 0).chain(std::iter::repeat_n(&[0][..], singles))
    }
}

pub(super) enum Values {
    Truths(Vec<bool>),
    Integers(Vec<i128>),
    Floats(Vec<f64>),
    Bytes(Vec<ByteArray>),
}

impl Values {
    /// `None` for text.
    pub(super) fn into_numbers(self) -> Option<Vec<f64>> {
        match self {
            Self::Truths(truths) => Some(truths.into_iter().map(f64::from).collect()),
            Self::Integers(integers) => Some(integers.into_iter().map(|integer| integer as f64).collect()),
            Self::Floats(floats) => Some(floats),
            Self::Bytes(_) => None,
        }
    }

    /// Turns the values as they are stored into the numbers that they stand for.
    fn interpreted(self, scalar: Scalar) -> Self {
        let scaled = |units: f64, decimals: i32| units / libm::pow(10.0, decimals.into());
        match (self, scalar) {
            (Self::Integers(stored), Scalar::Unsigned { bits }) => {
                Self::Integers(stored.into_iter().map(|value| value & ((1 << bits) - 1)).collect())
            }
            (Self::Integers(stored), Scalar::Decimal { decimals }) => {
                Self::Floats(stored.into_iter().map(|units| scaled(units as f64, decimals)).collect())
            }
            (Self::Bytes(stored), Scalar::Decimal { decimals }) => {
                Self::Floats(stored.iter().map(|units| scaled(signed_big_endian(units.data()), decimals)).collect())
            }
            (Self::Bytes(stored), Scalar::Half) => {
                let half = |bytes: &[u8]| bytes.try_into().map_or(f64::NAN, |two| half::f16::from_le_bytes(two).into());
                Self::Floats(stored.iter().map(|bytes| half(bytes.data())).collect())
            }
            (values, _) => values,
        }
    }
}

fn signed_big_endian(bytes: &[u8]) -> f64 {
    let is_negative = bytes.first().is_some_and(|&byte| byte >= 0x80);
    bytes.iter().fold(if is_negative { -1.0 } else { 0.0 }, |high, &byte| high * 256.0 + f64::from(byte))
}

impl ParquetFile {
    /// Reads only the footer, until a column is asked for.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let failed = |cause| Error::in_file(path, cause);
        let file = File::open(path).map_err(failed)?;
        check_file_size(path, file.metadata().map_err(failed)?.len())?;
        let start = start_of(path)?;
        refuse_lfs_pointer(path, &start)?;
        if !start.starts_with(b"PAR1") {
            let cause = "this is not a Parquet file; unpack it if it is an archive, or else save it with to_parquet";
            return Err(Error::in_file(path, cause));
        }
        Self::new(file).map_err(|cause| Error::in_file(path, cause))
    }

    pub(super) fn new(content: impl ChunkReader + 'static) -> Result<Self, String> {
        guarded(|| SerializedFileReader::new(content)).map(|reader| Self(Box::new(reader)))
    }

    pub(super) fn footer(&self) -> &FileMetaData {
        self.0.metadata().file_metadata()
    }

    pub(super) fn rows(&self) -> Result<usize, String> {
        let mut groups = self.0.metadata().row_groups().iter();
        let rows = groups.try_fold(0, |rows: usize, group| rows.checked_add(group.num_rows().try_into().ok()?));
        rows.filter(|&rows| rows as i64 == self.footer().num_rows()).ok_or_else(|| damaged("its row counts disagree"))
    }

    /// Hands the first `rows` rows of a column to `visit`.
    pub(super) fn scan(
        &self,
        leaf: Leaf,
        rows: usize,
        mut visit: impl FnMut(Batch) -> Result<(), String>,
    ) -> Result<(), String> {
        let mut first_row = 0;
        for (index, group) in self.0.metadata().row_groups().iter().enumerate() {
            let group_rows = usize::try_from(group.num_rows()).map_err(damaged)?;
            let end = rows.min(first_row + group_rows);
            if first_row == end {
                continue;
            }
            let chunk = group.columns().get(leaf.index).ok_or_else(|| damaged("a column is missing"))?;
            let batch_rows = batch_rows(chunk, group_rows)?;
            let mut reader = guarded(|| self.0.get_row_group(index)?.get_column_reader(leaf.index))?;
            while first_row < end {
                let wanted = batch_rows.min(end - first_row);
                visit(next_batch(&mut reader, leaf, first_row, wanted)?)?;
                first_row += wanted;
            }
        }
        if first_row < rows { Err(damaged("rows are missing")) } else { Ok(()) }
    }
}

/// How many rows of a column to read at a time, if it can be read at all.
fn batch_rows(chunk: &ColumnChunkMetaData, rows: usize) -> Result<usize, String> {
    let codec = chunk.compression_codec();
    if matches!(codec, CompressionCodec::BROTLI | CompressionCodec::LZO) {
        return Err(format!("it is compressed with {codec}; save it with snappy, zstd, gzip or lz4"));
    }
    let values_a_row = usize::try_from(chunk.num_values()).map_err(damaged)? / rows;
    if values_a_row > MAX_VALUES {
        return Err(format!("a row has {values_a_row} values, and the limit is {MAX_VALUES}"));
    }
    let bytes_a_row = usize::try_from(chunk.uncompressed_size()).unwrap_or(0) / rows;
    let by_values = BATCH_VALUES.div_ceil(values_a_row.max(1));
    let by_bytes = BATCH_BYTES.div_ceil(bytes_a_row.max(1));
    Ok(by_values.min(by_bytes))
}

fn next_batch(reader: &mut ColumnReader, leaf: Leaf, first_row: usize, rows: usize) -> Result<Batch, String> {
    let mut levels = Levels::default();
    let stored = match reader {
        ColumnReader::BoolColumnReader(reader) => Values::Truths(levels.read(reader, rows)?),
        ColumnReader::Int32ColumnReader(reader) => Values::Integers(levels.read(reader, rows)?),
        ColumnReader::Int64ColumnReader(reader) => Values::Integers(levels.read(reader, rows)?),
        ColumnReader::FloatColumnReader(reader) => Values::Floats(levels.read(reader, rows)?),
        ColumnReader::DoubleColumnReader(reader) => Values::Floats(levels.read(reader, rows)?),
        ColumnReader::ByteArrayColumnReader(reader) => Values::Bytes(levels.read(reader, rows)?),
        ColumnReader::FixedLenByteArrayColumnReader(reader) => Values::Bytes(levels.read(reader, rows)?),
        ColumnReader::Int96ColumnReader(_) => return Err(damaged("a column of times is not marked as one")),
    };
    let first_gap = levels.first_gap(leaf).map(|row| first_row + row);
    Ok(Batch { first_row, rows, values: stored.interpreted(leaf.scalar), nesting: levels.repetition, first_gap })
}

/// How Parquet tells where nulls are and where lists start. Each is empty in a column that cannot have any.
#[derive(Default)]
struct Levels {
    definition: Vec<i16>,
    repetition: Vec<i16>,
}

impl Levels {
    /// Reads exactly `rows` rows, keeps their levels, and returns their values.
    fn read<T: DataType, U: From<T::T>>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        rows: usize,
    ) -> Result<Vec<U>, String> {
        let mut values = Vec::new();
        let (found, _, _) =
            guarded(|| reader.read_records(rows, Some(&mut self.definition), Some(&mut self.repetition), &mut values))?;
        // The crate counts a last row of lists only if the file marks its end.
        let starts = self.repetition.iter().filter(|&&level| level == 0).count();
        let is_whole = self.repetition.first().map_or(found == rows, |&first| first == 0 && starts == rows);
        if is_whole { Ok(values.into_iter().map(U::from).collect()) } else { Err(damaged("rows are missing")) }
    }

    fn first_gap(&self, leaf: Leaf) -> Option<usize> {
        let gap = self.definition.iter().position(|&level| level != leaf.defined_level)?;
        match self.repetition.get(1..=gap) {
            Some(levels) => Some(levels.iter().filter(|&&level| level == 0).count()),
            None => Some(gap),
        }
    }
}

pub(super) fn damaged(cause: impl Display) -> String {
    let cause: String = cause.to_string().chars().filter(|character| !character.is_control()).take(200).collect();
    format!("the Parquet file is truncated or damaged ({cause}); fetch or save it again")
}

/// Calls the `parquet` crate, which panics on some damaged files, and makes an error of a panic without printing it.
fn guarded<T>(call: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T, String> {
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_GUARDED.get() {
                report(panic);
            }
        }));
    });
    IS_GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    IS_GUARDED.set(false);
    outcome.map_err(|_| damaged("it cannot be decoded"))?.map_err(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_the_crate_becomes_an_error() {
        let error = guarded::<()>(|| panic!("index out of bounds")).unwrap_err();
        assert!(error.contains("truncated or damaged (it cannot be decoded)"), "{error}");
    }
}
