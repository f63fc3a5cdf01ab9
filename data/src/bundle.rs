//! Lets a reader treat a folder, an archive and a single file alike. LEAF and CIFAR come in all these ways.

use crate::archives::Archive;
use crate::files::{Files, has_extension, list};
use crate::progress::{Progress, in_parallel};
use crate::splits::Split;
use crate::spool::Spool;
use fedclock_base::{Error, Result};
use serde::Serialize;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// How many folders down a file may be. This is deep enough for `femnist/data/train/shard.json`.
const DEPTH: usize = 3;
const ARCHIVE_EXTENSIONS: [&str; 6] = ["tar", "gz", "tgz", "xz", "txz", "zip"];

/// Picks a data set's files from the sorted names in a folder or an archive, or says what is missing.
pub(crate) type Choose = fn(&[PathBuf]) -> Result<Vec<Chosen>, String>;

/// A file that belongs to the data set.
#[derive(Debug)]
pub(crate) struct Chosen {
    /// Its path within the folder or the archive.
    pub(crate) name: PathBuf,
    pub(crate) split: Split,
}

/// What a reader made of one file.
pub(crate) struct Decoded<T> {
    /// The file, for messages. For a file in an archive, this goes on from the archive's path.
    pub(crate) path: PathBuf,
    pub(crate) split: Split,
    pub(crate) content: T,
}

/// The files of a data set, whose digests have been taken.
pub(crate) struct Bundle<'a> {
    root: &'a Path,
    /// The chosen files, or else the one archive that holds them.
    pub(crate) files: Files,
    packing: Packing,
}

enum Packing {
    /// The files lie on the disk, and these are their splits.
    Loose(Vec<Split>),
    /// The files are in an archive. It is opened only to decode it, so they are not chosen until then.
    Packed(Choose),
}

impl<'a> Bundle<'a> {
    /// If `root` is a single file and no archive, it is taken as the training split.
    pub(crate) fn open(root: &'a Path, choose: Choose) -> Result<Self> {
        if root.is_dir() {
            let chosen = choose(&list(root, DEPTH)?).map_err(|cause| Error::in_file(root, cause))?;
            let files = Files::new(chosen.iter().map(|file| root.join(&file.name)).collect())?;
            let splits = chosen.iter().map(|file| file.split).collect();
            return Ok(Self { root, files, packing: Packing::Loose(splits) });
        }
        let is_archive = has_extension(root, &ARCHIVE_EXTENSIONS);
        let packing = if is_archive { Packing::Packed(choose) } else { Packing::Loose(vec![Split::Train]) };
        Ok(Self { root, files: Files::new(vec![root.to_owned()])?, packing })
    }

    /// All that decoding depends on, as a part of a key for the cache.
    pub(crate) fn key(&self) -> impl Serialize {
        let is_packed = matches!(self.packing, Packing::Packed(_));
        (self.files.digest(self.root), is_packed)
    }

    /// Calls `decode` with the path and the bytes of each chosen file. The results come in the order in which the files
    /// were chosen, whatever order an archive has them in.
    pub(crate) fn decode<T: Send>(&self, decode: impl Fn(&Path, &[u8]) -> Result<T> + Sync) -> Result<Vec<Decoded<T>>> {
        match &self.packing {
            Packing::Packed(choose) => self.decode_archive(*choose, decode),
            Packing::Loose(splits) => in_parallel("decoding files", splits.iter().enumerate(), |(index, &split)| {
                let path = self.files.paths[index].clone();
                let content = decode(&path, &self.files.read(index)?)?;
                Ok(Decoded { path, split, content })
            }),
        }
    }

    /// Goes through the archive twice: once for the names to choose from, and once for the content.
    fn decode_archive<T>(&self, choose: Choose, decode: impl Fn(&Path, &[u8]) -> Result<T>) -> Result<Vec<Decoded<T>>> {
        let archive = Archive { path: self.root, bytes: &self.files.read(0)? };
        let chosen = choose(&archive.names()?).map_err(|cause| Error::in_file(self.root, cause))?;
        let progress = Progress::new("decoding files", chosen.len());
        let mut results = Vec::new();
        archive.for_each_file(&mut |name, reader| {
            let Some(index) = chosen.iter().position(|file| file.name == name) else { return Ok(()) };
            let path = self.root.join(name);
            let bytes = Spool::read_all(reader).map_err(|cause| match cause.kind() {
                ErrorKind::OutOfMemory => Error::in_file(&path, cause),
                _ => archive.damaged(cause),
            })?;
            let content = decode(&path, &bytes)?;
            results.push((index, Decoded { path, split: chosen[index].split, content }));
            progress.step();
            Ok(())
        })?;
        results.sort_by_key(|&(index, _)| index);
        Ok(results.into_iter().map(|(_, decoded)| decoded).collect())
    }
}
