//! A file that holds one array: IDX, which may be compressed, or an `.npz`, as the Kuzushiji sets are published.

use crate::archives::decompressed;
use crate::files::has_extension;
use crate::limits::{LIMIT_BYTES, LIMIT_MIB};
use fedclock_base::{Error, Result};
use fedclock_formats::npy;
use std::cmp::Ordering;
use std::fmt::Display;
use std::io::{Cursor, Read};
use std::path::Path;

/// The types of value that MNIST's relatives use.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ValueType {
    Byte,
    BigEndianI32,
}

/// An array that is not empty, with its values in row-major order.
pub(super) struct Array {
    pub(super) extents: Vec<usize>,
    pub(super) value_type: ValueType,
    pub(super) bytes: Vec<u8>,
}

impl Array {
    /// `bytes` is the content of the file at `path`.
    pub(super) fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let array = if has_extension(path, &["npz"]) { Self::from_npz(bytes) } else { Self::from_idx(bytes) };
        array.map_err(|cause| Error::in_file(path, cause))
    }

    /// An IDX file has two zero bytes, a code for the type, the number of dimensions, the extents and the values.
    fn from_idx(bytes: &[u8]) -> Result<Self, String> {
        let mut reader = decompressed(bytes);
        let (value_type, dimensions) = match read_four_bytes(&mut reader)? {
            [0, 0, 0x08, dimensions] => (ValueType::Byte, dimensions),
            [0, 0, 0x0c, dimensions] => (ValueType::BigEndianI32, dimensions),
            _ => return Err("this is not an IDX file of bytes or of 32-bit integers; fetch it again".into()),
        };
        let mut extents = Vec::new();
        for _ in 0..dimensions {
            extents.push(u32::from_be_bytes(read_four_bytes(&mut reader)?) as usize);
        }
        Self::from_values(extents, value_type, reader)
    }

    fn from_npz(bytes: &[u8]) -> Result<Self, String> {
        const OTHER_KIND: &str = "this is not one array of uint8; other NumPy archives have the data.source \"npz\"";
        let mut archive = npy::Archive::new(Cursor::new(bytes)).map_err(damaged)?;
        if archive.len() != 1 {
            return Err(OTHER_KIND.into());
        }
        let array = npy::Array::first_in_archive(&mut archive).map_err(damaged)?;
        let extents = array.shape.clone();
        Self::from_values(extents, ValueType::Byte, array.into_byte_reader().ok_or(OTHER_KIND)?)
    }

    /// `reader` must hold exactly the values that the extents call for.
    fn from_values(extents: Vec<usize>, value_type: ValueType, reader: impl Read) -> Result<Self, String> {
        let value_bytes: u64 = match value_type {
            ValueType::Byte => 1,
            ValueType::BigEndianI32 => 4,
        };
        let expected = extents.iter().fold(value_bytes, |product, &extent| product.saturating_mul(extent as u64));
        if !(1..=LIMIT_BYTES).contains(&expected) {
            return Err(format!("the shape {extents:?} is empty or over the limit of {LIMIT_MIB} MiB"));
        }
        let mut bytes = Vec::new();
        let found = reader.take(expected + 1).read_to_end(&mut bytes).map_err(damaged)? as u64;
        match found.cmp(&expected) {
            Ordering::Equal => Ok(Self { extents, value_type, bytes }),
            Ordering::Less => Err(damaged(format!("it has {found} of {expected} bytes of values"))),
            Ordering::Greater => Err(damaged(format!("it goes on after its {expected} bytes of values"))),
        }
    }

    pub(super) fn integers(&self) -> Vec<i32> {
        match self.value_type {
            ValueType::Byte => self.bytes.iter().map(|&byte| byte.into()).collect(),
            ValueType::BigEndianI32 => self.bytes.as_chunks().0.iter().map(|&word| i32::from_be_bytes(word)).collect(),
        }
    }
}

fn read_four_bytes(reader: &mut impl Read) -> Result<[u8; 4], String> {
    let mut bytes = [0; 4];
    reader.read_exact(&mut bytes).map_err(damaged)?;
    Ok(bytes)
}

fn damaged(cause: impl Display) -> String {
    format!("the file is truncated or damaged ({cause}); fetch it again")
}
