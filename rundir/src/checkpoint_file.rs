//! One checkpoint file: a line that names the format, a msgpack map, little-endian floats, and the CRC-32C of all three.
//!
//! The aggregator decides what the map and the floats are. Both are streamed, so the file is never in memory.

use crate::files::Partial;
use crc32c::{Crc32cReader, Crc32cWriter};
use fedclock_base::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Take, Write};
use std::path::{Path, PathBuf};

const HEADER: &[u8; 22] = b"fedclock checkpoint 3\n";
/// These formats have no floats after the map. They differ from the present one only in the map's fields.
const FORMER_HEADERS: [&[u8; 22]; 2] = [b"fedclock checkpoint 1\n", b"fedclock checkpoint 2\n"];
const CHECKSUM_BYTES: u64 = 4;
const BUFFER_BYTES: usize = 1 << 16;

/// A checkpoint that is being written. If it is dropped unfinished, it leaves no file.
pub struct CheckpointWriter {
    pub(crate) number: u64,
    path: PathBuf,
    file: BufWriter<Crc32cWriter<Partial>>,
}

impl CheckpointWriter {
    pub(crate) fn create(path: PathBuf, number: u64, state: &impl Serialize) -> Result<Self> {
        let unwritable = |cause: io::Error| Error::writing(&path, cause);
        let partial = Partial::create(&path).map_err(unwritable)?;
        let mut file = BufWriter::with_capacity(BUFFER_BYTES, Crc32cWriter::new(partial));
        file.write_all(HEADER).map_err(unwritable)?;
        match rmp_serde::encode::write_named(&mut file, state) {
            Ok(()) => Ok(Self { number, path, file }),
            // The encoder's own message would leave out the cause, such as a full disk.
            Err(rmp_serde::encode::Error::InvalidValueWrite(cause)) => Err(unwritable(cause.into())),
            Err(cause) => Err(Error::writing(&path, cause)),
        }
    }

    pub fn write_floats(&mut self, floats: &[f32]) -> Result<()> {
        self.file.write_all(bytemuck::cast_slice(floats)).map_err(|cause| Error::writing(&self.path, cause))
    }

    pub(crate) fn finish(self) -> Result<()> {
        let Self { path, file, .. } = self;
        let add_checksum_and_rename = || -> io::Result<()> {
            let summed = file.into_inner()?;
            let checksum = summed.crc32c();
            let mut partial = summed.into_inner();
            partial.write_all(&checksum.to_le_bytes())?;
            partial.finish()
        };
        add_checksum_and_rename().map_err(|cause| Error::writing(&path, cause))
    }
}

/// The floats of a checkpoint that are still to be read.
pub struct CheckpointFloats {
    path: PathBuf,
    file: Take<BufReader<File>>,
}

impl CheckpointFloats {
    pub fn left(&self) -> usize {
        self.file.limit() as usize / 4
    }

    pub fn read(&mut self, count: usize) -> Result<Vec<f32>> {
        let mut floats = vec![0.0; count];
        let read = self.file.read_exact(bytemuck::cast_slice_mut(&mut floats));
        read.map_err(|cause| Error::in_file(&self.path, cause))?;
        Ok(floats)
    }
}

/// Whether the file ends with the checksum of all that comes before.
pub(crate) fn is_whole(path: &Path) -> io::Result<bool> {
    let mut body = open_body(path)?;
    if body.limit() == 0 {
        return Ok(false);
    }
    let mut summed = Crc32cReader::new(&mut body);
    io::copy(&mut summed, &mut io::sink())?;
    let expected = summed.crc32c().to_le_bytes();
    let mut found = [0; 4];
    body.into_inner().read_exact(&mut found)?;
    Ok(found == expected)
}

/// Reads the map of a file that is whole.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<(T, CheckpointFloats)> {
    let mut file = open_body(path).map_err(|cause| Error::in_file(path, cause))?;
    let mut header = [0; HEADER.len()];
    file.read_exact(&mut header).map_err(|cause| Error::in_file(path, cause))?;
    if header != *HEADER && !FORMER_HEADERS.contains(&&header) {
        return Err(Error::in_file(path, "a newer fedclock wrote this checkpoint"));
    }
    let state = rmp_serde::from_read(&mut file).map_err(|cause| Error::in_file(path, cause))?;
    Ok((state, CheckpointFloats { path: path.to_owned(), file }))
}

/// The file up to its checksum.
fn open_body(path: &Path) -> io::Result<Take<BufReader<File>>> {
    let file = File::open(path)?;
    let len = file.metadata()?.len().saturating_sub(CHECKSUM_BYTES);
    Ok(BufReader::with_capacity(BUFFER_BYTES, file).take(len))
}
