//! Keeps decoded data on disk, so that only the first run pays for decoding it, and so that all the learners of a
//! machine map one copy of it.
//!
//! The name of an `entry` is the digest of a key, which covers the data's files and the settings that decoding depends
//! on. If anything is wrong with an entry, the data is decoded again.

mod entry;
mod eviction;
mod settings;

pub(crate) use settings::{folder, limit_bytes};

use crate::loaded::Loaded;
use crate::progress::note;
use entry::{Entry, MAGIC};
use fedclock_base::{Result, digest};
use serde::Serialize;
use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Once;
use std::time::{Duration, Instant};

/// The extension of the file that a process locks while it decodes an entry.
const LOCK: &str = "lock";
/// Data with fewer bytes and fewer files than this is decoded at once, and is not worth an entry.
const SLOW_BYTES: u64 = 1 << 20;
const SLOW_FILES: usize = 100;
/// A wait for another process that is shorter than this needs no explaining.
const QUIET_WAIT: Duration = Duration::from_secs(1);
const LOCK_POLL: Duration = Duration::from_millis(20);

/// Whether decoding this many files, with this many bytes in all, takes long enough to be worth an entry.
pub(crate) fn is_slow(files: usize, bytes: u64) -> bool {
    files >= SLOW_FILES || bytes >= SLOW_BYTES
}

/// Returns the result of `decode`, from the cache if it is there. That result must depend on nothing but `key`.
///
/// `data_path` names the data in messages. Unless `is_slow` is true, the cache is left alone.
pub(crate) fn cached(
    data_path: &Path,
    key: impl Serialize,
    is_slow: bool,
    decode: impl FnOnce() -> Result<Loaded>,
) -> Result<Loaded> {
    cached_with_warnings(data_path, key, is_slow, |_| decode())
}

/// As [`cached`], for a `decode` that adds warnings about the data to a list. They are shown on every load.
pub(crate) fn cached_with_warnings(
    data_path: &Path,
    key: impl Serialize,
    is_slow: bool,
    decode: impl FnOnce(&mut Vec<String>) -> Result<Loaded>,
) -> Result<Loaded> {
    let limit_bytes = limit_bytes()?;
    let show = |warnings: &[String]| {
        for warning in warnings {
            tracing::warn!("{}: {warning}", data_path.display());
        }
    };
    let make_entry = || {
        let mut warnings = Vec::new();
        // A warning may explain the error.
        let loaded = decode(&mut warnings).inspect_err(|_| show(&warnings))?;
        Ok(Entry { loaded, warnings })
    };
    let entry = match folder() {
        Some(folder) if is_slow => {
            let path = folder.join(entry_name(key));
            // A folder that cannot be listed is no reason to stop.
            let trim = || drop(eviction::trim(&folder, limit_bytes, &path));
            let trim_and_make = || {
                trim();
                make_entry()
            };
            let entry = read_or_make(&folder, &path, data_path, trim_and_make)?;
            trim();
            entry
        }
        _ => make_entry()?,
    };
    show(&entry.warnings);
    Ok(entry.loaded)
}

fn read_or_make(folder: &Path, path: &Path, data_path: &Path, make: impl FnOnce() -> Result<Entry>) -> Result<Entry> {
    if let Ok(entry) = Entry::read(path) {
        return Ok(entry);
    }
    // The lock only saves work, so it does no harm if the file system refuses it.
    let _lock = lock(folder, path, data_path);
    // Another process may have written the entry while this one waited.
    match Entry::read(path) {
        Ok(entry) => return Ok(entry),
        // If it cannot be removed, storing the new one fails and says so.
        Err(cause) if entry::is_damage(&cause) => drop(std::fs::remove_file(path)),
        Err(_) => {}
    }
    note(format_args!("Decoding {}", data_path.display()));
    let mut entry = make()?;
    if let Err(cause) = entry.store(path) {
        warn_of_unwritable(folder, &cause);
    }
    Ok(entry)
}

/// Warns only once, since every file that is decoded may meet the same fault.
pub(crate) fn warn_of_unwritable(folder: &Path, cause: &io::Error) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        tracing::warn!(
            "cannot keep the decoded data in {} ({cause}), so each learner holds a copy of its own; FEDCLOCK_CACHE \
             names another folder",
            folder.display()
        );
    });
}

/// The name covers the byte order too, since floats are stored as they lie in memory.
fn entry_name(key: impl Serialize) -> String {
    let whole_key = (MAGIC, env!("CARGO_PKG_VERSION"), cfg!(target_endian = "little"), key);
    digest(&rmp_serde::to_vec(&whole_key).expect("a key is plain data"))
}

/// Lets one process decode an entry while the others wait. The lock is held until the returned file is dropped.
fn lock(folder: &Path, entry: &Path, data_path: &Path) -> io::Result<File> {
    std::fs::create_dir_all(folder)?;
    let lock_path = entry.with_extension(LOCK);
    let file = File::create(&lock_path)?;
    let start = Instant::now();
    while let Err(TryLockError::WouldBlock) = file.try_lock() {
        if start.elapsed() > QUIET_WAIT {
            note(format_args!(
                "Waiting for another process to decode {}. It holds the lock {}; if it was stopped, resume or end it, \
                 or set FEDCLOCK_CACHE=off",
                data_path.display(),
                lock_path.display()
            ));
            file.lock()?;
            break;
        }
        std::thread::sleep(LOCK_POLL);
    }
    Ok(file)
}
