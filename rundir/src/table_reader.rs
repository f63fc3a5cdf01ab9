//! Reading a run's CSV files, also while they grow. Memory does not grow with a file's length.

use csv::StringRecord;
use fedclock_base::{Error, Result};
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::path::Path;

/// No row is longer than this.
const ROW_BYTES: u64 = 1 << 16;
/// A [`Tail`] looks again at this much of what it has read, to notice a file that was cut back and has grown since.
const OVERLAP_BYTES: u64 = 256;

/// Reads up to `count` bytes that end at the position `end`, and leaves the file at that position.
fn bytes_before(mut file: &File, end: u64, count: u64) -> io::Result<Vec<u8>> {
    let start = file.seek(SeekFrom::Start(end.saturating_sub(count)))?;
    let mut bytes = Vec::new();
    file.take(end - start).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Opens a table without its last row, if that is only half written.
pub fn whole_rows(path: &Path) -> io::Result<Take<File>> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    let ending = bytes_before(&file, length, ROW_BYTES)?;
    let half_row = ending.iter().rev().take_while(|&&byte| byte != b'\n').count();
    file.rewind()?;
    Ok(file.take(length - half_row as u64))
}

/// One row of a table, whose cells are found by the names of their columns.
pub struct Row<'a> {
    header: &'a StringRecord,
    cells: &'a StringRecord,
}

impl Row<'_> {
    /// The cell as it is written. It is empty if the table has no such column.
    pub fn text(&self, column: &str) -> &str {
        self.header.iter().zip(self.cells).find(|(name, _)| *name == column).map_or("", |(_, cell)| cell)
    }

    /// The cell's value, if it is a finite number.
    pub fn number(&self, column: &str) -> Option<f64> {
        finite(self.text(column))
    }

    /// The cells that are finite numbers, with their columns' names.
    pub fn numbers(&self) -> impl Iterator<Item = (&str, f64)> {
        self.header.iter().zip(self.cells).filter_map(|(name, cell)| Some((name, finite(cell)?)))
    }
}

fn finite(cell: &str) -> Option<f64> {
    cell.parse().ok().filter(|value: &f64| value.is_finite())
}

/// Hands each whole row of a table to `take`. A missing file has no rows.
pub fn scan(path: &Path, mut take: impl FnMut(&Row)) -> Result<()> {
    Tail::<()>::default().update(path, |(), row| take(row))
}

/// Hands each whole row of a table to `take`, as a `T` with a field for each column that it needs. The file must exist.
pub fn scan_as<T: DeserializeOwned>(path: &Path, mut take: impl FnMut(T)) -> Result<()> {
    let file = whole_rows(path).map_err(|cause| Error::in_file(path, cause))?;
    for row in csv::Reader::from_reader(file).into_deserialize() {
        take(row.map_err(|cause| Error::in_file(path, cause))?);
    }
    Ok(())
}

/// Follows a table as it grows, and reads each row only once.
#[derive(Default)]
pub struct Tail<T> {
    /// What the caller has made of the rows so far.
    pub gathered: T,
    header: Option<StringRecord>,
    /// How many bytes have been read.
    offset: u64,
    /// The last of those bytes.
    overlap: Vec<u8>,
}

impl<T: Default> Tail<T> {
    /// Hands the new rows to `take`. If the earlier ones are gone, it starts again. A missing file has no rows.
    pub fn update(&mut self, path: &Path, take: impl FnMut(&mut T, &Row)) -> Result<()> {
        let Err(cause) = self.read_new_rows(path, take) else { return Ok(()) };
        *self = Self::default();
        if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(Error::in_file(path, cause)) }
    }

    fn read_new_rows(&mut self, path: &Path, mut take: impl FnMut(&mut T, &Row)) -> io::Result<()> {
        let whole = whole_rows(path)?;
        let end = whole.limit();
        let mut file = whole.into_inner();
        let was_cut_back = end < self.offset || bytes_before(&file, self.offset, OVERLAP_BYTES)? != self.overlap;
        if was_cut_back {
            *self = Self::default();
        }
        self.overlap = bytes_before(&file, end, OVERLAP_BYTES)?;
        file.seek(SeekFrom::Start(self.offset))?;
        let mut rows = csv::ReaderBuilder::new().has_headers(false).from_reader(file.take(end - self.offset));
        let mut cells = StringRecord::new();
        while rows.read_record(&mut cells)? {
            match &self.header {
                Some(header) => take(&mut self.gathered, &Row { header, cells: &cells }),
                None => self.header = Some(cells.clone()),
            }
        }
        self.offset = end;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_reads_each_whole_row_once_and_starts_again_after_a_cut() {
        let dir = tempfile::tempdir().unwrap();
        let (path, mut tail) = (dir.path().join("a.csv"), Tail::<Vec<f64>>::default());
        for (text, expected, read) in [
            ("n,", vec![], 0),
            ("n,v\n1,10\n2,2", vec![10.0], 1),
            ("n,v\n1,10\n2,20\n", vec![10.0, 20.0], 1),
            ("n,v\n1,10\n2,20\n", vec![10.0, 20.0], 0),
            ("n,v\n1,10\n2,21\n3,30\n", vec![10.0, 21.0, 30.0], 3),
            ("n,v\n1,10\n", vec![10.0], 1),
        ] {
            std::fs::write(&path, text).unwrap();
            let mut rows = 0;
            let take = |values: &mut Vec<f64>, row: &Row| {
                rows += 1;
                values.extend(row.number("v"));
            };
            tail.update(&path, take).unwrap();
            assert_eq!((&tail.gathered, rows), (&expected, read), "{text}");
        }
    }
}
