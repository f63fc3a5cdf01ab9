//! Splits the text of a CSV into rows and cells. It stops at a row that is over a limit, since the places of a row's
//! cells alone can take eight times the memory of its text.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use std::ops::Range;

/// This has room for a table with a column for each of FedScale's 500,000 devices.
const MAX_CELLS: usize = 2_000_000;
/// This has room for a row with the lists of times of all FedScale's devices.
const MAX_ROW_MIB: usize = 128;
const MAX_ROW_BYTES: usize = MAX_ROW_MIB << 20;

/// The rows that hold anything.
pub struct Records<'t> {
    text: &'t [u8],
    /// How much of `text` has been read.
    position: usize,
    reader: Reader,
    /// Where the reader puts a row's cells, one after another and without their quotes.
    content: Vec<u8>,
    /// Where it notes the end of each of those cells.
    ends: Vec<usize>,
    /// The line that `position` is on. The reader's own count knows only "\n".
    line: u64,
}

/// One row.
#[derive(Clone, Copy)]
pub struct Record<'r> {
    /// The line that it starts on, counting from 1.
    pub line: u64,
    /// Whether a quoted cell holds a line break.
    pub spans_lines: bool,
    content: &'r str,
    ends: &'r [usize],
}

impl<'r> Record<'r> {
    /// The number of cells, with the empty ones.
    pub fn width(self) -> usize {
        self.ends.len()
    }

    /// The cell without the spaces around it. Past the end of the row it is empty.
    #[inline]
    pub fn cell(self, column: usize) -> &'r str {
        let Some(&end) = self.ends.get(column) else { return "" };
        let start = if column == 0 { 0 } else { self.ends[column - 1] };
        trim(&self.content[start..end])
    }

    pub fn cells(self) -> impl Iterator<Item = &'r str> {
        (0..self.width()).map(move |column| self.cell(column))
    }
}

/// How much of `content` and of `ends` a row has taken.
#[derive(Clone, Copy, Default)]
struct Filled {
    bytes: usize,
    cells: usize,
}

impl<'t> Records<'t> {
    pub fn new(text: &'t str, separator: u8) -> Self {
        let reader = ReaderBuilder::new().delimiter(separator).build();
        Self { text: text.as_bytes(), position: 0, reader, content: vec![0; 256], ends: vec![0; 16], line: 1 }
    }

    /// The next row, or `None` at the end of the text. The only error is a row that is over a limit.
    pub fn next_row(&mut self) -> Result<Option<Record<'_>>, String> {
        loop {
            // The reader goes over the line breaks before the row, the row, and at most one break after it.
            let is_text = |at: &usize| !matches!(self.text[*at], b'\n' | b'\r');
            let Some(first) = (self.position..self.text.len()).find(is_text) else { return Ok(None) };
            let line = self.line + self.breaks(self.position..first);
            let Some(filled) = self.read_row(first).map_err(|cause| format!("line {line}: {cause}"))? else {
                return Ok(None);
            };

            let is_text = |at: &usize| !matches!(self.text[*at], b'\n' | b'\r');
            let last = (first..self.position).rfind(is_text).unwrap_or(self.position);
            let inside = if self.text[first..last].contains(&b'"') { self.breaks(first..last) } else { 0 };
            self.line = line + inside + self.breaks(last..self.position);
            if !self.content_of(filled).trim_start().is_empty() {
                let content = self.content_of(filled);
                return Ok(Some(Record { line, spans_lines: inside > 0, content, ends: &self.ends[..filled.cells] }));
            }
        }
    }

    fn content_of(&self, filled: Filled) -> &str {
        str::from_utf8(&self.content[..filled.bytes]).expect("the reader leaves out only ASCII characters")
    }

    /// Reads the row whose text starts at `first`.
    fn read_row(&mut self, first: usize) -> Result<Option<Filled>, String> {
        let too_long = || format!("the row is longer than the limit of {MAX_ROW_MIB} MiB");
        // Looking for the end of the line is much quicker than reading up to the limit, and takes no memory.
        if let Some(longest) = self.text.get(first..=first + MAX_ROW_BYTES)
            && memchr::memchr2(b'\n', b'\r', longest).is_none()
        {
            return Err(format!("{}; is this a CSV, with a line break after each row?", too_long()));
        }
        let too_wide = || format!("the row has more than the limit of {MAX_CELLS} cells");
        let mut filled = Filled::default();
        loop {
            let (outcome, read, bytes, cells) = self.reader.read_record(
                &self.text[self.position..],
                &mut self.content[filled.bytes..],
                &mut self.ends[filled.cells..],
            );
            self.position += read;
            filled.bytes += bytes;
            filled.cells += cells;
            if filled.bytes > MAX_ROW_BYTES {
                return Err(format!("{}; is a quote in it not closed?", too_long()));
            }
            if filled.cells > MAX_CELLS {
                return Err(too_wide());
            }
            match outcome {
                // The next call has no input, which tells the reader that the text has ended.
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => grow(&mut self.content, MAX_ROW_BYTES),
                ReadRecordResult::OutputEndsFull => grow(&mut self.ends, MAX_CELLS),
                ReadRecordResult::Record => return Ok(Some(filled)),
                ReadRecordResult::End => return Ok(None),
            }
        }
    }

    fn breaks(&self, range: Range<usize>) -> u64 {
        let is_break =
            |&at: &usize| self.text[at] == b'\r' || self.text[at] == b'\n' && !self.text[..at].ends_with(b"\r");
        range.filter(is_break).count() as u64
    }
}

/// Doubles a buffer. It stops at one item over `limit`, which is enough to show that a row is too large.
fn grow<T: Clone + Default>(buffer: &mut Vec<T>, limit: usize) {
    let length = (2 * buffer.len()).min(limit + 1);
    buffer.reserve_exact(length - buffer.len());
    buffer.resize(length, T::default());
}

/// As `str::trim`, but quick on the many cells that have nothing to trim.
#[inline]
fn trim(cell: &str) -> &str {
    match cell.as_bytes() {
        [first, .., last] if first.is_ascii_graphic() && last.is_ascii_graphic() => cell,
        _ => cell.trim(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn rows(text: &str) -> Result<Vec<Vec<String>>, String> {
        let mut records = Records::new(text, b',');
        let mut rows = Vec::new();
        while let Some(record) = records.next_row()? {
            rows.push(record.cells().map(String::from).collect());
        }
        Ok(rows)
    }

    #[test]
    fn a_row_may_have_as_many_cells_as_the_limit_and_no_more() {
        let text = format!("{}a\r\n\r\n{}", ",".repeat(MAX_CELLS - 1), ",".repeat(MAX_CELLS));
        let mut records = Records::new(&text, b',');
        assert_eq!(records.next_row().unwrap().unwrap().cell(MAX_CELLS - 1), "a");
        assert_eq!(records.next_row().err().unwrap(), "line 3: the row has more than the limit of 2000000 cells");
    }

    #[test]
    fn a_line_over_the_limit_is_refused_before_any_of_it_is_kept() {
        let mut text = ",".repeat(MAX_ROW_BYTES + 3);
        text.replace_range(..2, "a\n");
        let mut records = Records::new(&text, b';');
        assert_eq!(records.next_row().unwrap().unwrap().cell(0), "a");
        let error = records.next_row().err().unwrap();
        assert!(error.starts_with("line 2: the row is longer than the limit of 128 MiB"), "{error}");
        assert_eq!(records.position, 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn the_cells_are_those_that_the_csv_crate_finds(text in "\u{feff}?([,\"\r\n é]|a{1,200}|,{20}){0,30}") {
            let reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text.as_bytes());
            let trimmed = |row: csv::StringRecord| row.iter().map(|cell| cell.trim().to_owned()).collect();
            let mut expected: Vec<Vec<String>> = reader.into_records().map(Result::unwrap).map(trimmed).collect();
            expected.retain(|row| row.iter().any(|cell| !cell.is_empty()));
            prop_assert_eq!(rows(&text), Ok(expected));
        }
    }
}
