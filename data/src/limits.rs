//! The limits on a data set. Readers check them before they allocate, so that no header can ask for all the memory.

/// The limit on a data file, and on an array once it is unpacked.
pub(crate) const LIMIT_MIB: u64 = 16 << 10;
pub(crate) const LIMIT_BYTES: u64 = LIMIT_MIB << 20;
/// The limit on a CSV. It is lower, because the text and its numbers are in memory together.
pub(crate) const CSV_LIMIT_MIB: u64 = 4 << 10;
/// The most values in one sample. No model takes more.
pub(crate) const MAX_VALUES: usize = 1 << 25;
pub(crate) const MAX_CLASSES: u32 = 1_000_000;

/// Checks that this many samples, of `bytes_each` bytes, stay within [`LIMIT_MIB`].
pub(crate) fn check_size(samples: usize, bytes_each: usize) -> Result<(), String> {
    let mib = (samples as u64).saturating_mul(bytes_each as u64).div_ceil(1 << 20);
    if mib > LIMIT_MIB {
        return Err(format!("{samples} samples take {mib} MiB once decoded, and the limit is {LIMIT_MIB} MiB"));
    }
    Ok(())
}
