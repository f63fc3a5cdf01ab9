//! How a message is framed, both for a learner's socket and for a Python worker's pipe.

use serde::Serialize;

/// `message` as a msgpack map, behind its length in 4 big-endian bytes. `None` if it takes 4 GiB or more.
pub fn framed(message: &impl Serialize) -> Option<Vec<u8>> {
    // A first pass only counts, which spares a large frame the copies of growing.
    let mut counter = Counter(0);
    rmp_serde::encode::write_named(&mut counter, message).ok()?;
    let mut bytes = Vec::with_capacity(4 + counter.0);
    bytes.extend(u32::try_from(counter.0).ok()?.to_be_bytes());
    rmp_serde::encode::write_named(&mut bytes, message).ok()?;
    Some(bytes)
}

/// Counts the bytes that are written to it.
struct Counter(usize);

impl std::io::Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
