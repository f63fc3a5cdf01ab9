//! A file that holds one array: IDX, which may be compressed, or an `.npz`, as the Kuzushiji sets are published.

use crate::files::{decompressed, has_extension, refuse_lfs_pointer};
use crate::limits::LIMIT_MIB;
use fedclock_base::{Error, Input, Result, read_input};
use std::fmt::Display;
use std::io::{Cursor, Read};
use std::path::Path;

/// An array that is not empty.
pub(super) struct Array {
    pub(super) extents: Vec<usize>,
    /// 1 for unsigned bytes, and 4 for big-endian integers.
    pub(super) value_bytes: usize,
    pub(super) bytes: Vec<u8>,
}

impl Array {
    pub(super) fn read(path: &Path, inputs: &mut Vec<Input>) -> Result<Self> {
        let (bytes, input) = read_input(path, LIMIT_MIB)?;
        inputs.push(input);
        refuse_lfs_pointer(path, &bytes)?;
        let array = if has_extension(path, &["npz"]) { Self::from_npz(&bytes) } else { Self::from_idx(&bytes) };
        array.map_err(|cause| Error::in_file(path, cause))
    }

    fn from_idx(bytes: &[u8]) -> Result<Self, String> {
        let mut reader = decompressed(bytes);
        let mut word = || {
            let mut word = [0; 4];
            reader.read_exact(&mut word).map(|()| word).map_err(damaged)
        };
        let (value_bytes, dimensions) = match word()? {
            [0, 0, 0x08, dimensions] => (1, dimensions),
            [0, 0, 0x0c, dimensions] => (4, dimensions),
            _ => return Err("this is not an IDX file of bytes or of 32-bit integers; fetch it again".into()),
        };
        let extents = (0..dimensions).map(|_| word().map(|word| u32::from_be_bytes(word) as usize));
        Self::from_values(extents.collect::<Result<_, _>>()?, value_bytes, reader)
    }

    fn from_npz(bytes: &[u8]) -> Result<Self, String> {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
        let is_alone = archive.len() == 1;
        let file = npyz::NpyFile::new(archive.by_index(0).map_err(damaged)?).map_err(damaged)?;
        if !is_alone || file.dtype().descr() != "'|u1'" || file.order() != npyz::Order::C {
            return Err("this is not one array of uint8; other NumPy archives have the data.source \"npz\"".into());
        }
        let extents = file.shape().iter().map(|&extent| extent as usize).collect();
        Self::from_values(extents, 1, file.into_inner())
    }

    fn from_values(extents: Vec<usize>, value_bytes: usize, reader: impl Read) -> Result<Self, String> {
        let len = extents.iter().fold(value_bytes as u64, |product, &extent| product.saturating_mul(extent as u64));
        if !(1..=LIMIT_MIB << 20).contains(&len) {
            return Err(format!("the shape {extents:?} is empty or over the limit of {LIMIT_MIB} MiB"));
        }
        let mut bytes = Vec::new();
        match reader.take(len + 1).read_to_end(&mut bytes).map_err(damaged)? as u64 {
            found if found == len => Ok(Self { extents, value_bytes, bytes }),
            found if found < len => Err(damaged(format!("it has {found} of {len} bytes of values"))),
            _ => Err(damaged(format!("it goes on after its {len} bytes of values"))),
        }
    }

    pub(super) fn integers(&self) -> impl Iterator<Item = i32> {
        let big_endian = |value: &[u8]| value.iter().fold(0, |high: i32, &byte| high << 8 | i32::from(byte));
        self.bytes.chunks_exact(self.value_bytes).map(big_endian)
    }
}

fn damaged(cause: impl Display) -> String {
    format!("the file is truncated or damaged ({cause}); fetch it again")
}
