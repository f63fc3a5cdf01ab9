//! A CSV with a column for each device, which is what `pandas.DataFrame(trace).to_csv` writes.

use crate::entry::Field;
use csv::{StringRecord, WriterBuilder};
use fedclock_formats::records::{Record, Records};

/// Such a table has a row for each field, and perhaps some titles.
const MAX_ROWS: usize = 100;
/// All the cells are in memory while the table is turned, and a short row counts as much as the widest.
const MAX_CELLS: usize = 10_000_000;

/// The same table with a row for each device, or `None` if the speeds or times in `text` do not name its rows.
pub(crate) fn turned(text: &str) -> Result<Option<String>, String> {
    let is_transposed = |&separator: &u8| Some((separator, extent_if_transposed(text, separator)?));
    let Some((separator, Extent { rows, columns })) = b",;\t|".iter().find_map(is_transposed) else { return Ok(None) };
    if rows * columns > MAX_CELLS {
        return Err(format!(
            "the table has a column for each device, and its {rows} rows of {columns} cells are over the limit of \
             {MAX_CELLS} cells; save it with a row for each device"
        ));
    }
    let mut table: Vec<StringRecord> = Vec::new();
    let mut records = Records::new(text, separator);
    while let Some(record) = records.next_row()? {
        if has_values(record) {
            table.push(record.cells().collect());
        }
    }
    let mut writer = WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    for column in 0..columns {
        let cells = table.iter().map(|row| row.get(column).unwrap_or_default());
        writer.write_record(cells).expect("the rows have one length, and go to memory");
    }
    let bytes = writer.into_inner().expect("the rows go to memory");
    Ok(Some(String::from_utf8(bytes).expect("the cells are text")))
}

/// The size of a table, without the rows that have only a name or a title.
struct Extent {
    rows: usize,
    columns: usize,
}

/// This keeps no row, since most of the tables that come here are faulty ones of the usual kind.
fn extent_if_transposed(text: &str, separator: u8) -> Option<Extent> {
    let mut records = Records::new(text, separator);
    let mut extent = Extent { rows: 0, columns: 0 };
    let mut measures = 0;
    for _ in 0..=MAX_ROWS {
        // A row that is over a limit with this separator may be within it with another.
        let Some(record) = records.next_row().ok()? else { return (measures >= 2).then_some(extent) };
        if has_values(record) {
            extent.rows += 1;
            extent.columns = extent.columns.max(record.width());
            measures += usize::from(Field::named(record.cell(0)).is_measure());
        }
    }
    None
}

fn has_values(record: Record) -> bool {
    record.cells().skip(1).any(|cell| !cell.is_empty())
}
