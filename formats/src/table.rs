//! Reads a CSV as spreadsheets save it: any usual separator, decimal points or commas, any case and order of columns,
//! blank rows, and titles above the header.

use crate::records::{Record, Records};
use std::cell::RefCell;

/// How many rows of titles and notes may stand above the header.
const TITLE_ROWS: usize = 50;

/// A CSV whose header has been found.
pub struct Table<'t> {
    records: Records<'t>,
    columns: Vec<String>,
    header_line: u64,
    separator: u8,
}

/// Why a text gave no [`Table`].
#[doc(hidden)]
pub enum NoTable {
    /// No row has the required columns. A search for other columns may still succeed.
    NoHeader(String),
    /// The search came to a row that is over a limit.
    RowTooLarge(String),
}

impl<'t> Table<'t> {
    /// The header is the first row that has all the `required` columns. Each comes with the names that it may have,
    /// the usual one first.
    pub fn new(text: &'t str, required: &[&[&str]]) -> Result<Self, String> {
        Self::search(text, required).map_err(|(NoTable::NoHeader(cause) | NoTable::RowTooLarge(cause))| cause)
    }

    /// As [`Table::new`], for a caller that has its own words for a missing header.
    #[doc(hidden)]
    pub fn search(text: &'t str, required: &[&[&str]]) -> Result<Self, NoTable> {
        let mut closest = (required.to_vec(), 0);
        for separator in *b",;\t|" {
            let mut records = Records::new(text, separator);
            for _ in 0..=TITLE_ROWS {
                let Some(record) = records.next_row().map_err(NoTable::RowTooLarge)? else { break };
                let line = record.line;
                let has = |names: &[&str]| record.cells().any(|cell| names.iter().any(|name| same(cell, name)));
                let missing: Vec<&[&str]> = required.iter().copied().filter(|names| !has(names)).collect();
                if missing.is_empty() {
                    let mut columns: Vec<String> = record.cells().map(String::from).collect();
                    while columns.pop_if(|name| name.is_empty()).is_some() {}
                    return Ok(Self { records, columns, header_line: line, separator });
                }
                if missing.len() < closest.0.len() {
                    closest = (missing, line);
                }
            }
        }
        let names: Vec<&str> = closest.0.iter().map(|names| names[0]).collect();
        Err(NoTable::NoHeader(match closest.1 {
            0 => format!("found no header; the file needs the columns {}", names.join(",")),
            line => format!("line {line}: the header has no column `{}`", names.join("` or `")),
        }))
    }

    /// The names in the header. One may be empty, as that of the index which pandas writes.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The column with the first of these names that the header has, in any letter case.
    pub fn find(&self, names: &[&str]) -> Result<Option<usize>, String> {
        for name in names {
            let mut places = (0..self.columns.len()).filter(|&column| same(&self.columns[column], name));
            match (places.next(), places.next()) {
                (Some(_), Some(_)) => {
                    return Err(format!("line {}: there are two columns named `{name}`", self.header_line));
                }
                (Some(column), None) => return Ok(Some(column)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// As [`Table::find`], for a column that must be there.
    pub fn column(&self, names: &[&str]) -> Result<usize, String> {
        self.find(names)?.ok_or_else(|| format!("line {}: the header has no column `{}`", self.header_line, names[0]))
    }

    /// Hands each row that holds anything to `visit`. Fails if there is none, or if the numbers that were asked for
    /// leave a doubt about the decimal mark.
    pub fn for_each_row(mut self, mut visit: impl FnMut(&Row) -> Result<(), String>) -> Result<(), String> {
        let numbers = RefCell::new(Numbers::new(self.separator));
        let mut rows = 0;
        while let Some(record) = self.records.next_row()? {
            let line = record.line;
            if record.spans_lines {
                return Err(format!(
                    "line {line}: a quote is not closed on its line, so it swallows the rows below; cells may not hold line breaks"
                ));
            }
            if (self.columns.len()..record.width()).any(|column| !record.cell(column).is_empty()) {
                return Err(format!(
                    "line {line}: the row has more cells than the header; is there a separator inside a number?"
                ));
            }
            if let Err(cause) = visit(&Row { record, columns: &self.columns, numbers: &numbers }) {
                // A misread number may be what is really wrong.
                return Err(match numbers.into_inner().confirm() {
                    Ok(()) => cause,
                    Err(doubt) => format!("{cause}. Also, {doubt}"),
                });
            }
            rows += 1;
        }
        if rows == 0 {
            return Err("there are no rows under the header".into());
        }
        numbers.into_inner().confirm()
    }
}

fn same(cell: &str, name: &str) -> bool {
    cell.chars().flat_map(char::to_lowercase).eq(name.chars().flat_map(char::to_lowercase))
}

/// A row under the header. Its errors name the line and the column.
pub struct Row<'r> {
    record: Record<'r>,
    columns: &'r [String],
    numbers: &'r RefCell<Numbers>,
}

impl<'r> Row<'r> {
    /// The row's line in the file, counting from 1.
    pub fn line(&self) -> u64 {
        self.record.line
    }

    /// The cell without the spaces around it. It may be empty.
    #[inline]
    pub fn cell(&self, column: usize) -> &'r str {
        self.record.cell(column)
    }

    /// A cell that must not be empty.
    #[inline]
    pub fn text(&self, column: usize) -> Result<&'r str, String> {
        match self.cell(column) {
            "" => Err(format!("line {}: `{}` is missing", self.line(), self.columns[column].escape_debug())),
            cell => Ok(cell),
        }
    }

    /// A cell that must be a finite number.
    #[inline]
    pub fn number(&self, column: usize) -> Result<f64, String> {
        let cell = self.text(column)?;
        self.numbers.borrow_mut().parse(cell, self.line()).ok_or_else(|| {
            let (name, cell) = (self.columns[column].escape_debug(), &cell[..cell.floor_char_boundary(60)]);
            format!("line {}: `{name}` is {cell:?}, which is not a plain number", self.line())
        })
    }
}

/// Parses numbers with a decimal point or comma, and makes sure that the file leaves no doubt about which it uses.
struct Numbers {
    /// The decimal mark that goes with the file's separator.
    usual: u8,
    /// For "." and ",": the first number that has it, and whether some number shows that it does not group thousands.
    marks: [(Option<(u64, String)>, bool); 2],
}

impl Numbers {
    fn new(separator: u8) -> Self {
        Self { usual: if separator == b';' { b',' } else { b'.' }, marks: Default::default() }
    }

    fn parse(&mut self, cell: &str, line: u64) -> Option<f64> {
        // The commonest case, and the quickest to read.
        if let Ok(whole) = cell.parse::<u32>() {
            return Some(whole.into());
        }
        let mut has_comma = false;
        if let Some(at) = cell.bytes().position(|byte| byte == b'.' || byte == b',') {
            let mark = cell.as_bytes()[at];
            has_comma = mark == b',';
            let (first, decimal) = &mut self.marks[usize::from(has_comma)];
            if !*decimal {
                first.get_or_insert_with(|| (line, cell.to_owned()));
                let (whole, rest) = (cell[..at].trim_start_matches(['-', '+']), &cell[at + 1..]);
                *decimal = mark == self.usual || rest.len() != 3 || whole.len() > 3 || whole.starts_with('0');
            }
        }
        let value = if has_comma { cell.replace(',', ".").parse() } else { cell.parse::<f64>() };
        value.ok().filter(|value| value.is_finite())
    }

    fn confirm(&self) -> Result<(), String> {
        const FIX: &str = "save the numbers without thousands separators";
        match &self.marks {
            [(Some((line, point)), _), (Some((other, comma)), _)] => Err(format!(
                "line {line} has {point:?} but line {other} has {comma:?}; use one decimal mark, and {FIX}"
            )),
            [(Some((line, cell)), false), _] | [_, (Some((line, cell)), false)] => {
                Err(format!("line {line}: {cell:?} could have a decimal mark or a thousands separator; {FIX}"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Result<Vec<[f64; 3]>, String> {
        let table = Table::new(text, &[&["client", "id"], &["a"], &["b"]])?;
        let [client, a, b] = [table.column(&["client", "id"])?, table.column(&["a"])?, table.column(&["b"])?];
        let mut rows = Vec::new();
        table.for_each_row(|row| {
            rows.push([row.number(client)?, row.number(a)?, row.number(b)?]);
            Ok(())
        })?;
        Ok(rows)
    }

    #[test]
    fn files_as_people_save_them_read_like_a_clean_one() {
        for text in [
            "client,a,b\n2,1.5,2209.616\n10,3,4\n",
            "ID,a,b\r\n2,1.5,2209.616\r\n10,3,4",
            "client,a,b\r2,1.5,2209.616\r10,3,4\r",
            "sep=;\nMy devices;;\n;;\n B ;Client;A\n2209,616;2;1,5\n\n;;\n4;10;3\n",
            "client\ta\tb\n2\t1,5\t2209,616\n10\t3\t4\n",
            ",client,note,a,b,,\n0,\"2.0\",\"x, y\",\"1.5\",2.209616E+03,,\n1,10.0,,3,4,,\n",
        ] {
            assert_eq!(values(text), Ok(vec![[2.0, 1.5, 2209.616], [10.0, 3.0, 4.0]]), "{text}");
        }
    }

    #[test]
    fn doubtful_files_get_a_message_with_the_line() {
        for (text, message) in [
            ("", "found no header"),
            ("client,a\n1,2\n", "line 1: the header has no column `b`"),
            ("client,a,b,A\n1,2,3,4\n", "two columns named `a`"),
            ("client,a,b\n", "no rows"),
            ("client,a,b\r\n\r\n\r\n1,2\r\n", "line 4: `b` is missing"),
            ("client,a,b\r\r1,2\r", "line 3: `b` is missing"),
            ("client,a,b\n1,2,3\n2,fast,3", "line 3: `a` is \"fast\""),
            ("client,a,b,note\n1,2,3,\"x\n2,2,3,y\n", "line 2: a quote is not closed"),
            ("client,a,b\n1,NaN,3\n", "line 2: `a` is \"NaN\""),
            ("client,a,b\n1,2,5,3\n", "line 2: the row has more cells"),
            ("client,a,b\n1,2,\"6,112\"\n", "line 2: \"6,112\" could have"),
            ("client;a;b\n1;2;6.112\n", "line 2: \"6.112\" could have"),
            ("client;a;b\n1;2;-600.112\n", "line 2: \"-600.112\" could have"),
            ("client;a;b\n1;2;6.112,5\n", "line 2: `b` is \"6.112,5\""),
            ("client;a;b\n1;2,5;3\n2;2;6.112\n", "line 3 has \"6.112\" but line 2 has \"2,5\""),
        ] {
            let error = values(text).unwrap_err();
            assert!(error.contains(message), "{text:?} gave {error}");
        }
    }
}
