//! Reading a run's CSV files while they grow, in time and memory that do not grow with them.

use crate::curves::Curve;
use csv::StringRecord;
use fedclock_base::{Error, Result};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::path::Path;

/// No row is longer than this.
const ROW_BYTES: u64 = 1 << 16;
/// This much of what was read is looked at again, to notice a file that was cut back and has grown since.
const OVERLAP: u64 = 256;
/// The most points that a [`Trace`] keeps.
const POINTS: usize = 512;

/// Up to `count` bytes before position `end`, where the file is left.
fn bytes_before(mut file: &File, end: u64, count: u64) -> io::Result<Vec<u8>> {
    let (start, mut bytes) = (file.seek(SeekFrom::Start(end.saturating_sub(count)))?, Vec::new());
    file.take(end - start).read_to_end(&mut bytes).map(|_| bytes)
}

/// A file without its last row, if that is half written.
pub(crate) fn whole_rows(path: &Path) -> io::Result<Take<File>> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    let partial = bytes_before(&file, length, ROW_BYTES)?.iter().rev().take_while(|&&byte| byte != b'\n').count();
    file.rewind().map(|()| file.take(length - partial as u64))
}

pub(crate) struct Row<'a> {
    header: &'a StringRecord,
    cells: &'a StringRecord,
}

impl Row<'_> {
    pub(crate) fn text(&self, column: &str) -> &str {
        self.header.iter().zip(self.cells).find(|(name, _)| *name == column).map_or("", |(_, cell)| cell)
    }

    pub(crate) fn number(&self, column: &str) -> Option<f64> {
        finite(self.text(column))
    }

    /// The cells that are numbers, with their columns' names.
    pub(crate) fn numbers(&self) -> impl Iterator<Item = (&str, f64)> {
        self.header.iter().zip(self.cells).filter_map(|(name, cell)| Some((name, finite(cell)?)))
    }
}

fn finite(cell: &str) -> Option<f64> {
    cell.parse().ok().filter(|value: &f64| value.is_finite())
}

/// Hands over each whole row of a file, which need not exist.
pub(crate) fn scan(path: &Path, mut take: impl FnMut(&Row)) -> Result<()> {
    Tail::<()>::default().update(path, |(), row| take(row))
}

/// What has been gathered from a file so far, and where to go on.
#[derive(Default)]
pub(crate) struct Tail<T> {
    pub(crate) gathered: T,
    header: Option<StringRecord>,
    offset: u64,
    overlap: Vec<u8>,
}

impl<T: Default> Tail<T> {
    /// Takes in the rows that are new, or starts again if the earlier ones are gone. A missing file has no rows.
    pub(crate) fn update(&mut self, path: &Path, take: impl FnMut(&mut T, &Row)) -> Result<()> {
        match self.read(path, take).inspect_err(|_| *self = Self::default()) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::in_file(path, cause)),
            _ => Ok(()),
        }
    }

    fn read(&mut self, path: &Path, mut take: impl FnMut(&mut T, &Row)) -> io::Result<()> {
        let whole = whole_rows(path)?;
        let (end, mut file) = (whole.limit(), whole.into_inner());
        if end < self.offset || bytes_before(&file, self.offset, OVERLAP)? != self.overlap {
            *self = Self::default();
        }
        self.overlap = bytes_before(&file, end, OVERLAP)?;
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

/// Columns of numbers. Past [`POINTS`] rows, neighbours are merged into their mean.
#[derive(Default)]
pub(crate) struct Trace {
    columns: Vec<Column>,
    rows: usize,
    /// Each point stands for 2 to this power rows.
    merges: u32,
}

struct Column {
    name: String,
    /// The sum and the count of each point's values.
    points: Vec<(f64, f64)>,
    last: f64,
}

impl Trace {
    pub(crate) fn push<'a>(&mut self, row: impl IntoIterator<Item = (&'a str, f64)>) {
        if self.rows >> self.merges == POINTS {
            self.merges += 1;
            let merged = |pair: &[(f64, f64)]| pair.iter().fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
            self.columns.iter_mut().for_each(|column| column.points = column.points.chunks(2).map(merged).collect());
        }
        let point = self.rows >> self.merges;
        for (name, value) in row {
            let index = self.columns.iter().position(|column| column.name == name).unwrap_or_else(|| {
                self.columns.push(Column { name: name.into(), points: Vec::new(), last: value });
                self.columns.len() - 1
            });
            let Column { points, last, .. } = &mut self.columns[index];
            points.resize(point + 1, (0.0, 0.0));
            (points[point], *last) = ((points[point].0 + value, points[point].1 + 1.0), value);
        }
        self.rows += 1;
    }

    fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The columns that have had a value.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub(crate) fn last(&self, name: &str) -> Option<f64> {
        self.column(name).map(|column| column.last)
    }

    pub(crate) fn total(&self, name: &str) -> f64 {
        self.column(name).iter().flat_map(|column| &column.points).fold(0.0, |total, point| total + point.0)
    }

    /// Column `y` against column `x`, which is divided by `unit`.
    pub(crate) fn curve(&self, x: &str, unit: f64, y: &str) -> Curve {
        let Some((x, y)) = self.column(x).zip(self.column(y)) else { return Curve::new() };
        let points = x.points.iter().zip(&y.points).map(|(x, y)| (x.0 / x.1 / unit, y.0 / y.1));
        points.filter(|(x, y)| x.is_finite() && y.is_finite()).collect()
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

    #[test]
    fn a_long_trace_stays_small_and_keeps_its_totals() {
        let mut trace = Trace::default();
        (1..=100_000).map(f64::from).for_each(|x| trace.push([("x", x), ("y", 2.0 * x)]));
        let curve = trace.curve("x", 1.0, "y");
        assert!((POINTS / 2..=POINTS).contains(&curve.len()) && curve.iter().all(|(x, y)| *y == 2.0 * x));
        assert_eq!((trace.total("x"), trace.last("y")), (5_000_050_000.0, Some(200_000.0)));
    }
}
