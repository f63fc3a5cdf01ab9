//! Reads a CSV of an id column and number columns, as spreadsheets save it.

use csv::{ReaderBuilder, StringRecord, Trim};
use fedclock_base::{Error, IdKey, Input, Result, read_text};
use std::path::Path;

const LIMIT_MIB: u64 = 1024;
/// How many rows of titles and notes may stand above the header.
const TITLE_ROWS: usize = 50;

pub(crate) struct Row<const N: usize> {
    pub(crate) line: u64,
    pub(crate) id: IdKey,
    pub(crate) values: [f64; N],
}

/// The profile files read so far.
#[derive(Default)]
pub(crate) struct Files {
    pub(crate) inputs: Vec<Input>,
    /// The ids of the latest one.
    ids: Vec<IdKey>,
}

/// Reads the column `client` and the number columns `names`. Returns the rows in id order, then file order.
pub(crate) fn read<const N: usize>(path: &Path, names: [&str; N], files: &mut Files) -> Result<Vec<Row<N>>> {
    let (text, input) = read_text(path, LIMIT_MIB)?;
    let rows = parse(&text, names).map_err(|cause| Error::in_file(path, cause))?;
    let ids: Vec<IdKey> = rows.chunk_by(|a, b| a.id == b.id).map(|device| device[0].id.clone()).collect();
    if let Some(earlier) = files.inputs.last().filter(|_| files.ids != ids) {
        let (first, second) = (files.ids.len(), ids.len());
        tracing::warn!(
            "{} and {} have different ids ({first} and {second}); they are paired by position",
            earlier.path,
            input.path
        );
    }
    files.inputs.push(input);
    files.ids = ids;
    Ok(rows)
}

fn parse<const N: usize>(text: &str, names: [&str; N]) -> Result<Vec<Row<N>>, String> {
    // The CSV reader counts lines by "\n" alone.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let wanted: Vec<&str> = ["client"].into_iter().chain(names).collect();
    let header = Header::find(&text, &wanted)?;
    let mut numbers = Numbers::new(header.separator);
    let mut rows = Vec::new();
    for (line, record) in records(&text, header.separator).skip_while(|(line, _)| *line <= header.line) {
        if record.iter().skip(header.width).any(|cell| !cell.is_empty()) {
            return Err(format!(
                "line {line}: the row has more cells than the header; is there a separator inside a number?"
            ));
        }
        let breaks = record.iter().map(|cell| cell.matches('\n').count() as u64).sum::<u64>();
        if breaks > 0 {
            return Err(format!(
                "line {}: a quote is not closed on its line, so it swallows the rows below",
                line - breaks
            ));
        }
        let cell = |index: usize| {
            let cell = record.get(header.columns[index]).filter(|cell| !cell.is_empty());
            cell.ok_or_else(|| format!("line {line}: `{}` is missing", wanted[index]))
        };
        let id = IdKey::new(cell(0)?);
        let mut values = [0.0; N];
        for (index, value) in values.iter_mut().enumerate() {
            let cell = cell(index + 1)?;
            *value = numbers
                .parse(cell, line)
                .ok_or_else(|| format!("line {line}: `{}` is {cell:?}, which is not a plain number", names[index]))?;
        }
        rows.push(Row { line, id, values });
    }
    numbers.confirm()?;
    if rows.is_empty() {
        return Err("there are no rows under the header".into());
    }
    rows.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(rows)
}

/// The rows that hold anything, with the lines that they end on.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (u64, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    let mut reader = builder.from_reader(text.as_bytes());
    std::iter::from_fn(move || {
        let mut record = StringRecord::new();
        reader.read_record(&mut record).expect("flexible rows of valid text always parse").then(|| {
            let next = reader.position();
            (next.line() - u64::from(text[..next.byte() as usize].ends_with('\n')), record)
        })
    })
    .filter(|(_, record)| record.iter().any(|cell| !cell.is_empty()))
}

struct Header {
    separator: u8,
    line: u64,
    width: usize,
    columns: Vec<usize>,
}

impl Header {
    /// The header is the row, under any usual separator, that has all the `wanted` names.
    fn find(text: &str, wanted: &[&str]) -> Result<Self, String> {
        let mut closest = (wanted.to_vec(), 0);
        for separator in *b",;\t|" {
            for (line, record) in records(text, separator).take(TITLE_ROWS) {
                let places = |name: &str| -> Vec<usize> {
                    (0..record.len()).filter(|&column| record[column].eq_ignore_ascii_case(name)).collect()
                };
                let missing: Vec<&str> = wanted.iter().copied().filter(|name| places(name).is_empty()).collect();
                if missing.is_empty() {
                    if let Some(name) = wanted.iter().find(|name| places(name).len() > 1) {
                        return Err(format!("line {line}: there are two columns named `{name}`"));
                    }
                    let columns = wanted.iter().map(|name| places(name)[0]).collect();
                    let width = record.len() - record.iter().rev().take_while(|cell| cell.is_empty()).count();
                    return Ok(Self { separator, line, width, columns });
                }
                if missing.len() < closest.0.len() {
                    closest = (missing, line);
                }
            }
        }
        Err(match closest {
            (_, 0) => format!("found no header; the file needs the columns {}", wanted.join(",")),
            (missing, line) => format!("line {line}: the header has no column `{}`", missing.join("` or `")),
        })
    }
}

/// Parses numbers with a decimal point or comma, and makes sure that the file leaves no doubt about which it uses.
struct Numbers {
    /// The decimal mark that goes with the file's separator.
    usual: char,
    /// For "." and ",": the first number that has it, and whether some number shows that it does not group thousands.
    marks: [(Option<(u64, String)>, bool); 2],
}

impl Numbers {
    const MARKS: [char; 2] = ['.', ','];

    fn new(separator: u8) -> Self {
        Self { usual: if separator == b';' { ',' } else { '.' }, marks: Default::default() }
    }

    fn parse(&mut self, cell: &str, line: u64) -> Option<f64> {
        for (mark, (first, decimal)) in Self::MARKS.into_iter().zip(&mut self.marks) {
            if let Some((whole, rest)) = cell.split_once(mark) {
                first.get_or_insert_with(|| (line, cell.to_owned()));
                *decimal |= mark == self.usual || rest.len() != 3 || whole.len() > 3 || whole.starts_with('0');
            }
        }
        let value = if cell.contains(',') { cell.replace(',', ".").parse() } else { cell.parse::<f64>() };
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

    fn values(text: &str) -> Result<Vec<(String, [f64; 2])>, String> {
        Ok(parse(text, ["a", "b"])?.into_iter().map(|row| (row.id.to_string(), row.values)).collect())
    }

    #[test]
    fn files_as_people_save_them_read_like_a_clean_one() {
        for text in [
            "client,a,b\n2,1.5,2209.616\n10,3,4\n",
            "client,a,b\r\n10,3,4\r\n2,1.5,2209.616",
            "client,a,b\r2,1.5,2209.616\r10,3,4\r",
            "sep=;\nMy devices;;\n;;\n B ;Client;A\n2209,616;2;1,5\n\n;;\n4;10;3\n",
            "client\ta\tb\n2\t1,5\t2209,616\n10\t3\t4\n",
            ",client,note,a,b,,\n0,\"2.0\",\"x, y\",\"1.5\",2.209616E+03,,\n1,10.0,,3,4,,\n",
        ] {
            assert_eq!(values(text), Ok(vec![("2".into(), [1.5, 2209.616]), ("10".into(), [3.0, 4.0])]), "{text}");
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
            ("client,a,b\n1,2,3\n2,fast,3", "line 3: `a` is \"fast\""),
            ("client,a,b,note\n1,2,3,\"x\n2,2,3,y\n", "line 2: a quote is not closed"),
            ("client,a,b\n1,NaN,3\n", "line 2: `a` is \"NaN\""),
            ("client,a,b\n1,2,5,3\n", "line 2: the row has more cells"),
            ("client,a,b\n1,2,\"6,112\"\n", "line 2: \"6,112\" could have"),
            ("client;a;b\n1;2;6.112\n", "line 2: \"6.112\" could have"),
            ("client;a;b\n1;2,5;3\n2;2;6.112\n", "line 3 has \"6.112\" but line 2 has \"2,5\""),
        ] {
            let error = values(text).unwrap_err();
            assert!(error.contains(message), "{text:?} gave {error}");
        }
    }
}
