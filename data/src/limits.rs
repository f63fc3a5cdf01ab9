//! The limits on a data set. Readers check them before they allocate, so that no header can ask for all the memory or
//! all the disk.

use crate::cache;

/// The limit on a data file, and on an array once it is unpacked.
pub(crate) const LIMIT_MIB: u64 = 16 << 10;
pub(crate) const LIMIT_BYTES: u64 = LIMIT_MIB << 20;
/// The limit on a client map. It is lower, because its text and its paths are in memory together.
pub(crate) const CLIENT_MAP_LIMIT_MIB: u64 = 4 << 10;
/// The most values in one sample. No model takes more.
pub(crate) const MAX_VALUES: usize = 1 << 25;
pub(crate) const MAX_CLASSES: u32 = 1_000_000;

/// The limit on all the samples of a data set, once they are decoded.
#[derive(Clone, Copy)]
pub(crate) struct SizeLimit {
    mib: u64,
    /// Ends the error.
    advice: &'static str,
}

impl SizeLimit {
    /// For a reader that holds all the samples in memory.
    pub(crate) const IN_MEMORY: Self = Self { mib: LIMIT_MIB, advice: "" };

    /// For a reader that writes the samples to disk as it goes. They may be as large as the cache.
    pub(crate) fn on_disk() -> fedclock_base::Result<Self> {
        if cache::folder().is_none() {
            return Ok(Self::IN_MEMORY);
        }
        let mib = LIMIT_MIB.max(cache::limit_bytes()? >> 20);
        Ok(Self { mib, advice: " unless FEDCLOCK_CACHE_GIB gives the cache more" })
    }

    /// Checks that this many samples, of `bytes_each` bytes, stay within the limit.
    pub(crate) fn check(self, samples: usize, bytes_each: usize) -> Result<(), String> {
        let Self { mib: limit, advice } = self;
        let mib = (samples as u64).saturating_mul(bytes_each as u64).div_ceil(1 << 20);
        if mib > limit {
            return Err(format!("{samples} samples take {mib} MiB once decoded, and the limit is {limit} MiB{advice}"));
        }
        Ok(())
    }
}
