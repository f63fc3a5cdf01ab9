//! Keeps decoded data on disk, so that only the first run pays for decoding it.
//!
//! An entry is one file. Its name is the digest of a key, which covers the data's files and the settings that decoding
//! depends on. It holds [`MAGIC`], a msgpack [`Header`], the training and the test features as they lie in memory, and
//! a CRC-32 of all that. If anything is wrong with an entry, the data is decoded again.

use crate::limits::LIMIT_BYTES;
use crate::loaded::{Classes, Loaded, Owners};
use crate::progress::note;
use crate::samples::{Features, Samples, Shape};
use crate::splits::BySplit;
use fedclock_base::{Result, digest};
use flate2::{CrcReader, CrcWriter};
use ndarray::Array2;
use serde::{Deserialize, Serialize};
use std::fs::{File, TryLockError};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The number goes up whenever the layout changes, or a reader gives another result for the same files.
const MAGIC: &str = "fedclock decoded data 2\n";
/// Data with fewer bytes and fewer files than this is decoded at once, and is not worth an entry.
const SLOW_BYTES: u64 = 1 << 20;
const SLOW_FILES: usize = 100;
/// A wait for another process that is shorter than this needs no explaining.
const QUIET_WAIT: Duration = Duration::from_secs(1);
const LOCK_POLL: Duration = Duration::from_millis(20);

/// All of a [`Loaded`] but its features. msgpack stores the fields by their order, without their names.
#[derive(Serialize, Deserialize)]
struct Header {
    shape: Shape,
    classes: Classes,
    owners: Option<Owners>,
    /// Whether the features are bytes, and not floats.
    holds_bytes: bool,
    labels: BySplit<Vec<u32>>,
}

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
    if !is_slow {
        return decode();
    }
    let Some(folder) = folder() else { return decode() };
    let entry = folder.join(entry_name(key));
    if let Ok(loaded) = read(&entry) {
        return Ok(loaded);
    }
    // The lock only saves work, so it does no harm if the file system refuses it.
    let _lock = lock(&folder, &entry, data_path);
    // Another process may have written the entry while this one waited.
    if let Ok(loaded) = read(&entry) {
        return Ok(loaded);
    }
    note(format_args!("Decoding {}", data_path.display()));
    let loaded = decode()?;
    if let Err(cause) = write(&folder, &entry, &loaded) {
        let folder = folder.display();
        tracing::warn!("cannot keep the decoded data in {folder} ({cause}); FEDCLOCK_CACHE names another folder");
    }
    Ok(loaded)
}

/// The folder of the entries, or `None` if the cache is switched off or this user has no folder for caches.
fn folder() -> Option<PathBuf> {
    match std::env::var_os("FEDCLOCK_CACHE") {
        Some(value) if value == "off" => None,
        Some(folder) if !folder.is_empty() => Some(Path::new(&folder).join("decoded")),
        _ => Some(dirs::cache_dir()?.join("fedclock").join("decoded")),
    }
}

/// The name covers the byte order too, since floats are stored as they lie in memory.
fn entry_name(key: impl Serialize) -> String {
    let whole_key = (MAGIC, env!("CARGO_PKG_VERSION"), cfg!(target_endian = "little"), key);
    digest(&rmp_serde::to_vec(&whole_key).expect("a key is plain data"))
}

/// Lets one process decode an entry while the others wait. The lock is held until the returned file is dropped.
fn lock(folder: &Path, entry: &Path, data_path: &Path) -> io::Result<File> {
    std::fs::create_dir_all(folder)?;
    let lock_path = entry.with_extension("lock");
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

/// Writes a temporary file and then renames it, so that no process ever sees half an entry.
fn write(folder: &Path, entry: &Path, loaded: &Loaded) -> io::Result<()> {
    let Loaded { shape, classes, owners, train, test } = loaded;
    let header = Header {
        shape: *shape,
        classes: classes.clone(),
        owners: owners.clone(),
        holds_bytes: train.features.are_bytes(),
        labels: BySplit { train: train.labels.clone(), test: test.labels.clone() },
    };
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    let mut writer = BufWriter::new(CrcWriter::new(&mut file));
    writer.write_all(MAGIC.as_bytes())?;
    rmp_serde::encode::write(&mut writer, &header).map_err(io::Error::other)?;
    for samples in [train, test] {
        let bytes = match &samples.features {
            Features::Bytes(table) => table.as_slice(),
            Features::Floats(table) => table.as_slice().map(bytemuck::cast_slice),
        };
        writer.write_all(bytes.expect("readers make tables row by row"))?;
    }
    writer.flush()?;
    let checksum = writer.get_ref().crc().sum();
    drop(writer);
    file.write_all(&checksum.to_le_bytes())?;
    file.persist(entry)?;
    Ok(())
}

fn read(entry: &Path) -> io::Result<Loaded> {
    let damaged = || io::Error::from(io::ErrorKind::InvalidData);
    let file = File::open(entry)?;
    // The header is used before the checksum is known, so the sizes that it gives are checked against this one.
    let most_values = file.metadata()?.len().min(2 * LIMIT_BYTES);
    let mut reader = CrcReader::new(BufReader::new(file));

    let mut magic = [0; MAGIC.len()];
    reader.read_exact(&mut magic)?;
    if magic != MAGIC.as_bytes() {
        return Err(damaged());
    }
    let Header { shape, classes, owners, holds_bytes, labels } =
        rmp_serde::from_read(&mut reader).map_err(io::Error::other)?;

    let BySplit { train, test } = labels.try_map(|labels| {
        let rows = labels.len();
        if rows.max(1).saturating_mul(shape.len()) as u64 > most_values {
            return Err(damaged());
        }
        let features = if holds_bytes {
            Features::Bytes(read_table(&mut reader, rows, shape.len())?)
        } else {
            Features::Floats(read_table(&mut reader, rows, shape.len())?)
        };
        Ok(Samples { features, labels })
    })?;

    let expected_checksum = reader.crc().sum();
    let mut checksum = [0; 4];
    reader.read_exact(&mut checksum)?;
    if u32::from_le_bytes(checksum) != expected_checksum {
        return Err(damaged());
    }
    Ok(Loaded { shape, classes, train, test, owners })
}

fn read_table<T: bytemuck::Pod>(reader: &mut impl Read, rows: usize, width: usize) -> io::Result<Array2<T>> {
    let mut values = bytemuck::zeroed_vec(rows * width);
    reader.read_exact(bytemuck::cast_slice_mut(&mut values))?;
    Array2::from_shape_vec((rows, width), values).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_comes_back_whole_or_not_at_all() {
        let samples = |values: Vec<f32>, labels| Samples::floats(values, 2, labels);
        let loaded = Loaded {
            shape: Shape::flat(2),
            classes: Classes::Named(vec!["cat".into(), "dog".into()]),
            train: samples(vec![0.5, -1.0, 3.0, 4.0], vec![1, 0]),
            test: samples(vec![7.0, 8.0], vec![1]),
            owners: Some(Owners { ids: vec!["a".into(), "b".into()], train: vec![0, 1], test: vec![1] }),
        };
        let folder = tempfile::tempdir().unwrap();
        let entry = folder.path().join("entry");
        write(folder.path(), &entry, &loaded).unwrap();
        assert_eq!(read(&entry).unwrap(), loaded);
        let whole = std::fs::read(&entry).unwrap();
        for place in 0..whole.len() {
            let changed = |byte: u8| [&whole[..place], &[byte], &whole[place + 1..]].concat();
            for damaged in [whole[..place].to_vec(), changed(whole[place] ^ 1), changed(0xdd), changed(0xcf)] {
                std::fs::write(&entry, &damaged).unwrap();
                assert!(damaged == whole || read(&entry).is_err(), "damage at {place}");
            }
        }
    }
}
