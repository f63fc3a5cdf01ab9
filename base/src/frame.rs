//! How a message is framed, both for a learner's socket and for a Python worker's pipe.

use serde::Serialize;

/// `message` as a msgpack map, behind its length in 4 big-endian bytes. `None` if it takes 4 GiB or more.
pub fn framed(message: &impl Serialize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; 4];
    rmp_serde::encode::write_named(&mut bytes, message).ok()?;
    let length = u32::try_from(bytes.len() - 4).ok()?;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    Some(bytes)
}
