//! Decoded data, kept on disk under the digest of its files and of the settings that decoding depends on.
//!
//! An entry is [`MAGIC`], a msgpack [`Header`], the training and the test features as they lie in memory, and a CRC-32
//! of all that. Whatever goes wrong with an entry, the data is decoded again.

use crate::limits::LIMIT_MIB;
use crate::loaded::{Classes, Loaded, Owners};
use crate::progress::note;
use crate::samples::{Features, Samples, Shape};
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

#[derive(Serialize, Deserialize)]
struct Header {
    shape: Shape,
    classes: Classes,
    owners: Option<Owners>,
    holds_bytes: bool,
    labels: [Vec<u32>; 2],
}

pub(crate) fn is_slow(files: usize, bytes: u64) -> bool {
    files >= SLOW_FILES || bytes >= SLOW_BYTES
}

/// The result of `decode`, which must depend on nothing but `key`. `path` names the data for a person.
pub(crate) fn cached(
    path: &Path,
    key: impl Serialize,
    is_slow: bool,
    decode: impl FnOnce() -> Result<Loaded>,
) -> Result<Loaded> {
    let Some(folder) = folder().filter(|_| is_slow) else { return decode() };
    let key = (MAGIC, env!("CARGO_PKG_VERSION"), cfg!(target_endian = "little"), key);
    let entry = folder.join(digest(&rmp_serde::to_vec(&key).expect("a key is plain data")));
    if let Ok(loaded) = read(&entry) {
        return Ok(loaded);
    }
    let _lock = lock(&entry, path);
    if let Ok(loaded) = read(&entry) {
        return Ok(loaded);
    }
    note(format_args!("Decoding {}", path.display()));
    let loaded = decode()?;
    if let Err(cause) = write(&folder, &entry, &loaded) {
        let folder = folder.display();
        tracing::warn!("cannot keep the decoded data in {folder} ({cause}); FEDCLOCK_CACHE names another folder");
    }
    Ok(loaded)
}

fn folder() -> Option<PathBuf> {
    match std::env::var_os("FEDCLOCK_CACHE") {
        Some(off) if off == "off" => None,
        Some(folder) if !folder.is_empty() => Some(Path::new(&folder).join("decoded")),
        _ => Some(dirs::cache_dir()?.join("fedclock").join("decoded")),
    }
}

/// Lets one process decode while the others wait. That only saves work, so a file system without locks does no harm.
fn lock(entry: &Path, data: &Path) -> io::Result<File> {
    std::fs::create_dir_all(entry.parent().unwrap_or(entry))?;
    let path = entry.with_extension("lock");
    let file = File::create(&path)?;
    let start = Instant::now();
    while let Err(TryLockError::WouldBlock) = file.try_lock() {
        if start.elapsed() > QUIET_WAIT {
            note(format_args!(
                "Waiting for another process to decode {}. It holds the lock {}; if it was stopped, resume or end it, \
                 or set FEDCLOCK_CACHE=off",
                data.display(),
                path.display()
            ));
            file.lock()?;
            break;
        }
        std::thread::sleep(QUIET_WAIT / 50);
    }
    Ok(file)
}

fn write(folder: &Path, entry: &Path, loaded: &Loaded) -> io::Result<()> {
    let Loaded { shape, classes, owners, train, test } = loaded;
    let header = Header {
        shape: *shape,
        classes: classes.clone(),
        owners: owners.clone(),
        holds_bytes: matches!(train.features, Features::Bytes(_)),
        labels: [train.labels.clone(), test.labels.clone()],
    };
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    let mut writer = BufWriter::new(CrcWriter::new(&mut file));
    writer.write_all(MAGIC.as_bytes())?;
    rmp_serde::encode::write(&mut writer, &header).map_err(io::Error::other)?;
    for samples in [train, test] {
        let values = match &samples.features {
            Features::Bytes(table) => table.as_slice(),
            Features::Floats(table) => table.as_slice().map(bytemuck::cast_slice),
        };
        writer.write_all(values.expect("readers make tables row by row"))?;
    }
    writer.flush()?;
    let checksum = writer.get_ref().crc().sum();
    drop(writer);
    file.write_all(&checksum.to_le_bytes())?;
    file.persist(entry).map(drop).map_err(io::Error::from)
}

fn read(entry: &Path) -> io::Result<Loaded> {
    let require = |sound: bool| if sound { Ok(()) } else { Err(io::Error::from(io::ErrorKind::InvalidData)) };
    let file = File::open(entry)?;
    let size = file.metadata()?.len().min(LIMIT_MIB << 21);
    let mut reader = CrcReader::new(BufReader::new(file));
    let mut magic = [0; MAGIC.len()];
    reader.read_exact(&mut magic)?;
    require(magic == MAGIC.as_bytes())?;
    let Header { shape, classes, owners, holds_bytes, labels: [train, test] } =
        rmp_serde::from_read(&mut reader).map_err(io::Error::other)?;
    let mut samples = |labels: Vec<u32>| {
        let extents = (labels.len(), shape.len());
        require(extents.0.max(1).saturating_mul(extents.1) as u64 <= size)?;
        let features = match holds_bytes {
            true => Features::Bytes(table(&mut reader, extents)?),
            false => Features::Floats(table(&mut reader, extents)?),
        };
        io::Result::Ok(Samples { features, labels })
    };
    let (train, test) = (samples(train)?, samples(test)?);
    let (expected, mut checksum) = (reader.crc().sum(), [0; 4]);
    reader.read_exact(&mut checksum)?;
    require(u32::from_le_bytes(checksum) == expected)?;
    Ok(Loaded { shape, classes, train, test, owners })
}

fn table<T: bytemuck::Pod>(reader: &mut impl Read, extents: (usize, usize)) -> io::Result<Array2<T>> {
    let mut values = bytemuck::zeroed_vec(extents.0 * extents.1);
    reader.read_exact(bytemuck::cast_slice_mut(&mut values))?;
    Array2::from_shape_vec(extents, values).map_err(io::Error::other)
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
