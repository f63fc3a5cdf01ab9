use crate::table;
use fedclock_base::{Error, Result};
use std::path::Path;

/// A device's speed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Capacity {
    /// Milliseconds for the forward pass of one sample.
    pub computation: f64,
    /// kbit/s, in either direction.
    pub communication: f64,
}

/// Reads `client,computation,communication`, and returns the devices in id order.
pub(crate) fn read(path: &Path, files: &mut table::Files) -> Result<Vec<Capacity>> {
    const COLUMNS: [&str; 2] = ["computation", "communication"];
    let rows = table::read(path, COLUMNS, files)?;
    if let Some([first, again]) = rows.array_windows().find(|[a, b]| a.id == b.id) {
        let cause = format!("line {}: client {} is already on line {}", again.line, again.id, first.line);
        return Err(Error::in_file(path, cause));
    }
    rows.iter()
        .map(|row| match COLUMNS.iter().zip(row.values).find(|(_, value)| *value <= 0.0) {
            Some((name, value)) => {
                Err(Error::in_file(path, format!("line {}: `{name}` must be above 0, but is {value}", row.line)))
            }
            None => Ok(Capacity { computation: row.values[0], communication: row.values[1] }),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_bytes(bytes: &[u8]) -> Result<Vec<Capacity>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path(), &mut Default::default())
    }

    #[test]
    fn byte_order_marks_change_nothing() {
        let text = "\u{feff}client,computation,communication\n1,42,6112\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            assert_eq!(read_bytes(bytes), Ok(vec![Capacity { computation: 42.0, communication: 6112.0 }]));
        }
    }

    #[test]
    fn impossible_rows_are_named() {
        for (rows, message) in [
            ("1,42,0\n", "line 2: `communication` must be above 0"),
            ("1,42,5\n2,-1,5\n", "line 3: `computation` must be above 0"),
            ("1,42,5\n2,42,5\n1,42,5\n", "line 4: client 1 is already on line 2"),
        ] {
            let error = read_bytes(format!("client,computation,communication\n{rows}").as_bytes()).unwrap_err();
            assert!(error.to_string().contains(message), "{error}");
        }
    }
}
