//! One entry of the cache, which is one file. It holds, in this order:
//!
//! 1. [`MAGIC`], and the entry's own name.
//! 2. A msgpack [`Header`], and zeros up to a multiple of [`ALIGNMENT`].
//! 3. The training and the test features, as they lie in memory.
//! 4. A CRC-32 of all that.
//!
//! A process holds a shared lock on an entry for as long as it maps it, which keeps `eviction` away.

use crate::loaded::{Classes, Loaded, Owners};
use crate::mapping::map;
use crate::samples::{Features, Samples, Shape};
use crate::splits::BySplit;
use bytes::{Buf, Bytes};
use flate2::{Crc, CrcWriter};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::SystemTime;
use tempfile::TempPath;

/// The number goes up whenever the layout changes, or a reader gives another result for the same files.
pub(super) const MAGIC: &str = "fedclock decoded data 3\n";
/// The extension of an entry that is still being written.
pub(super) const PARTIAL: &str = "partial";
/// The features start on a cache line.
const ALIGNMENT: usize = 64;
const CHECKSUM_BYTES: usize = size_of::<u32>();

/// What an entry holds.
#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    pub(super) loaded: Loaded,
    /// What the reader had to tell the user about the data.
    pub(super) warnings: Vec<String>,
}

/// All of an [`Entry`] but its features. msgpack stores the fields by their order, without their names.
#[derive(Serialize, Deserialize)]
struct Header<'a> {
    shape: Shape,
    classes: Cow<'a, Classes>,
    owners: Cow<'a, Option<Owners>>,
    /// Whether the features are bytes, and not floats.
    holds_bytes: bool,
    labels: BySplit<Cow<'a, [u32]>>,
    warnings: Cow<'a, [String]>,
}

impl Entry {
    /// Maps the entry at `path`, checks all of it, and marks it as just used.
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let file = open_in_use(path)?;
        // The time only decides the order of eviction, so a cache that is read-only can do without.
        let _ = file.set_modified(SystemTime::now());
        let bytes = map(file)?;
        let (content, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>().ok_or_else(damaged)?;
        let mut crc = Crc::new();
        crc.update(content);
        if crc.sum() != u32::from_le_bytes(*checksum) {
            return Err(damaged());
        }
        Self::parse(path, bytes)
    }

    /// Stores the entry at `path`, and from then on takes the features from there, as other processes will. After an
    /// error the entry is still whole.
    ///
    /// If another process has been quicker, its entry is taken instead. Replacing that one would take it away from
    /// other machines that have mapped it over NFS.
    pub(super) fn store(&mut self, path: &Path) -> io::Result<()> {
        let (partial, file) = self.write_partial(path)?;
        // The entry gets its name last, so that no process ever sees half of it.
        *self = match partial.persist_noclobber(path) {
            Ok(()) => Self::parse(path, map(file)?)?,
            Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => Self::read(path)?,
            Err(failure) => return Err(failure.error),
        };
        Ok(())
    }

    /// Writes the entry beside `path`, and returns the name that it has there and the file to read it from.
    fn write_partial(&self, path: &Path) -> io::Result<(TempPath, File)> {
        let Loaded { shape, classes, owners, train, test } = &self.loaded;
        let header = Header {
            shape: *shape,
            classes: Cow::Borrowed(classes),
            owners: Cow::Borrowed(owners),
            holds_bytes: train.features.are_bytes(),
            labels: BySplit { train, test }.map(|samples| Cow::Borrowed(&samples.labels[..])),
            warnings: Cow::Borrowed(&self.warnings),
        };
        let mut start = signature(path);
        rmp_serde::encode::write(&mut start, &header).map_err(io::Error::other)?;
        start.resize(start.len().next_multiple_of(ALIGNMENT), 0);

        let folder = path.parent().expect("an entry is in a folder");
        let prefix = format!("{}.", name(path));
        let mut partial =
            tempfile::Builder::new().prefix(&prefix).suffix(&format!(".{PARTIAL}")).tempfile_in(folder)?;
        let mut writer = CrcWriter::new(BufWriter::new(partial.as_file_mut()));
        writer.write_all(&start)?;
        for samples in [train, test] {
            match &samples.features {
                Features::Bytes(table) => table.blocks().try_for_each(|block| writer.write_all(&block))?,
                Features::Floats(table) => {
                    table.blocks().try_for_each(|block| writer.write_all(bytemuck::cast_slice(&block)))?;
                }
            }
        }
        let checksum = writer.crc().sum();
        writer.write_all(&checksum.to_le_bytes())?;
        writer.flush()?;
        drop(writer);
        // Over NFS, only this reports a full disk.
        partial.as_file().sync_data()?;
        let for_reading = open_in_use(partial.path())?;
        Ok((partial.into_temp_path(), for_reading))
    }

    /// `bytes` is the whole file, whose checksum is right. The features remain parts of it.
    fn parse(path: &Path, mut bytes: Bytes) -> io::Result<Self> {
        let mut after_header = bytes.strip_prefix(&signature(path)[..]).ok_or_else(damaged)?;
        let Header { shape, classes, owners, holds_bytes, labels, warnings } =
            rmp_serde::from_read(&mut after_header).or(Err(damaged()))?;
        let features_start = (bytes.len() - after_header.len()).next_multiple_of(ALIGNMENT);

        let row_bytes = shape.len().saturating_mul(if holds_bytes { 1 } else { size_of::<f32>() });
        let features_bytes = row_bytes.saturating_mul(labels.train.len() + labels.test.len());
        if bytes.len().checked_sub(features_start + CHECKSUM_BYTES) != Some(features_bytes) {
            return Err(damaged());
        }
        bytes.advance(features_start);
        let BySplit { train, test } = labels.map(|labels| {
            let values = bytes.split_to(labels.len() * row_bytes);
            let samples = if holds_bytes { Samples::stored_bytes } else { Samples::stored_floats };
            samples(values, shape.len(), labels.into_owned())
        });
        let loaded = Loaded { shape, classes: classes.into_owned(), train, test, owners: owners.into_owned() };
        Ok(Self { loaded, warnings: warnings.into_owned() })
    }
}

fn open_in_use(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    // This fails if the file system has no locks, or if the entry is just being deleted. The open file serves anyway.
    let _ = file.try_lock_shared();
    Ok(file)
}

/// How the entry at `path` starts. With its name in it, a copy of another entry cannot pass for it.
fn signature(path: &Path) -> Vec<u8> {
    format!("{MAGIC}{}\n", name(path)).into_bytes()
}

fn name(path: &Path) -> Cow<'_, str> {
    path.file_name().expect("an entry has a name").to_string_lossy()
}

fn damaged() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

/// Whether [`Entry::read`] failed because of what is in the file.
pub(super) fn is_damage(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::InvalidData
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example() -> Entry {
        let samples = |values: Vec<f32>, labels| Samples::floats(values, 2, labels);
        let loaded = Loaded {
            shape: Shape::flat(2),
            classes: Classes::Named(vec!["cat".into(), "dog".into()]),
            train: samples(vec![0.5, -1.0, 3.0, 4.0], vec![1, 0]),
            test: samples(vec![7.0, 8.0], vec![1]),
            owners: Some(Owners { ids: vec!["a".into(), "b".into()], train: vec![0, 1], test: vec![1] }),
        };
        Entry { loaded, warnings: vec!["an array is not used".into()] }
    }

    #[test]
    fn an_entry_comes_back_whole_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("entry");
        example().store(&path).unwrap();
        assert_eq!(Entry::read(&path).unwrap(), example());
        let whole = std::fs::read(&path).unwrap();
        for place in 0..whole.len() {
            let changed = |byte: u8| [&whole[..place], &[byte], &whole[place + 1..]].concat();
            for damaged in [whole[..place].to_vec(), changed(whole[place] ^ 1), changed(0xdd), changed(0xcf)] {
                std::fs::remove_file(&path).unwrap();
                std::fs::write(&path, &damaged).unwrap();
                assert!(damaged == whole || Entry::read(&path).is_err(), "damage at {place}");
            }
        }
    }

    #[test]
    fn an_entry_under_another_name_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        example().store(&folder.path().join("one")).unwrap();
        std::fs::rename(folder.path().join("one"), folder.path().join("two")).unwrap();
        assert!(Entry::read(&folder.path().join("two")).is_err());
    }

    #[test]
    fn the_first_entry_of_a_name_stays_and_outlives_its_deletion_while_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("entry");
        let mut written = example();
        written.store(&path).unwrap();
        let read = Entry::read(&path).unwrap();

        let mut other = example();
        other.loaded.train = Samples::floats(vec![9.0; 4], 2, vec![0, 0]);
        other.store(&path).unwrap();
        std::fs::remove_file(&path).unwrap();
        assert_eq!([written, read, other], [example(), example(), example()]);
    }
}
