//! A CSV file that grows row by row, and that a resumed run cuts back to where its checkpoint stood.

use super::RunDir;
use fedclock_base::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt::{Display, Write as _};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

/// The start of a file: its length and CRC-32C.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Mark {
    bytes: u64,
    checksum: u32,
}

/// How far each table had come, by its name.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Marks(BTreeMap<String, Mark>);

impl Marks {
    /// Fails if one of the tables that must repeat no longer starts as it did.
    pub(crate) fn check(&self, run: &Path) -> Result<(), String> {
        let results = [super::ROUNDS, super::PARTICIPATION, super::SAMPLER];
        let changed = |name: &&str| self.0.get(*name).is_some_and(|mark| !mark.starts(&run.join(name)));
        results.into_iter().find(changed).map_or(Ok(()), |name| Err(format!("{name} has changed since the checkpoint")))
    }
}

impl Mark {
    fn starts(self, path: &Path) -> bool {
        let mut found = Marking { inner: io::sink(), mark: Self::default() };
        File::open(path).and_then(|file| io::copy(&mut file.take(self.bytes), &mut found)).is_ok() && found.mark == self
    }
}

/// Keeps the mark of all that passes through it.
struct Marking<W> {
    inner: W,
    mark: Mark,
}

impl<W: Write> Write for Marking<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = self.inner.write(bytes)?;
        let checksum = crc32c::crc32c_append(self.mark.checksum, &bytes[..taken]);
        self.mark = Mark { bytes: self.mark.bytes + taken as u64, checksum };
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

pub(super) struct Table {
    name: &'static str,
    path: PathBuf,
    writer: csv::Writer<Marking<File>>,
    cell: String,
}

impl Table {
    /// Goes on from its place in `marks` if it has one and still starts so, and else starts anew with `header`.
    pub(super) fn open(dir: &RunDir, name: &'static str, header: &[&str], marks: &Marks) -> Result<Self> {
        let path = dir.path.join(name);
        let mark = marks.0.get(name).copied().filter(|mark| mark.starts(&path)).unwrap_or_default();
        let file = File::options().write(true).create(true).truncate(false).open(&path).and_then(|mut file| {
            file.set_len(mark.bytes)?;
            file.seek(io::SeekFrom::End(0)).map(|_| file)
        });
        let inner = file.map_err(|cause| Error::writing(&path, cause))?;
        let mut writer = csv::Writer::from_writer(Marking { inner, mark });
        if mark.bytes == 0 {
            writer.write_record(header).map_err(|cause| Error::writing(&path, cause))?;
        }
        let mut table = Self { name, path, writer, cell: String::new() };
        table.flush().map(|()| table)
    }

    pub(super) fn row(&mut self, cells: &[&dyn Display]) -> Result<()> {
        for cell in cells {
            self.cell.clear();
            write!(self.cell, "{cell}").expect("writing to a string cannot fail");
            self.writer.write_field(&self.cell).map_err(|cause| Error::writing(&self.path, cause))?;
        }
        self.writer.write_record(None::<&str>).map_err(|cause| Error::writing(&self.path, cause))
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.writer.flush().map_err(|cause| Error::writing(&self.path, cause))
    }

    /// Puts all its rows on the disk, and notes how far they go.
    pub(super) fn mark(&mut self, marks: &mut Marks) -> Result<()> {
        self.flush()?;
        let Marking { inner, mark } = self.writer.get_ref();
        marks.0.insert(self.name.into(), *mark);
        inner.sync_data().map_err(|cause| Error::writing(&self.path, cause))
    }
}
