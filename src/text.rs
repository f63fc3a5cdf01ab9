//! Text for a terminal.

use comfy_table::{CellAlignment, Table, presets};
use std::path::Path;

/// `text` without the control characters that could drive a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A path as one word of a shell command.
pub fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).expect("no path holds a NUL").into_owned()
}

/// A count and its noun, such as "1 round" or "5 rounds".
pub fn plural(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// Rows of cells as lines of text. The first column is aligned to the left, and the others to the right.
pub fn aligned(rows: &[Vec<String>]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
    for column in table.column_iter_mut() {
        if column.index == 0 {
            column.set_padding((0, 0));
        } else {
            column.set_padding((2, 0));
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_also_beside_wide_characters() {
        let rows = [["name", "n"], ["日本語", "100"], ["a\nb", "7"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(aligned(&rows), "name      n\n日本語  100\na b       7");
    }
}
