//! Listing a data set's files, and taking their digests before any of them is decoded.

use crate::cache;
use crate::limits::{LIMIT_BYTES, LIMIT_MIB};
use crate::progress::in_parallel;
use crate::spool::Spool;
use bytes::Bytes;
use fedclock_base::{Error, Input, Result, digest, digest_file};
use fedclock_formats::lfs::is_lfs_pointer;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

/// Files whose digests are known. Their content is not kept, so that they need not all be in memory at once.
pub(crate) struct Files {
    pub(crate) paths: Vec<PathBuf>,
    /// The digest of each file, as a run records it.
    pub(crate) inputs: Vec<Input>,
    /// The size of all the files together.
    bytes: u64,
    /// The content of those that are pipes, by their index, since a pipe can be read only once.
    piped: BTreeMap<usize, Bytes>,
}

/// What the first reading of a file found.
struct Survey {
    sha256: String,
    bytes: u64,
    /// The content, if the file is a pipe.
    piped: Option<Bytes>,
}

impl Survey {
    fn of(path: &Path) -> Result<Self> {
        let failed = |cause| Error::in_file(path, cause);
        let metadata = path.metadata().map_err(failed)?;
        if !metadata.is_file() {
            let content = copy_of(path)?;
            refuse_lfs_pointer(path, &content)?;
            return Ok(Self { sha256: digest(&content), bytes: content.len() as u64, piped: Some(content) });
        }
        check_file_size(path, metadata.len())?;
        refuse_lfs_pointer(path, &start_of(path)?)?;
        Ok(Self { sha256: digest_file(path).map_err(failed)?, bytes: metadata.len(), piped: None })
    }
}

impl Files {
    pub(crate) fn new(paths: Vec<PathBuf>) -> Result<Self> {
        let surveys = in_parallel("reading files", paths.iter(), |path| Survey::of(path))?;
        let mut files = Self { inputs: Vec::with_capacity(paths.len()), paths, bytes: 0, piped: BTreeMap::new() };
        for (index, Survey { sha256, bytes, piped }) in surveys.into_iter().enumerate() {
            files.inputs.push(Input::new(&files.paths[index], sha256));
            files.bytes += bytes;
            files.piped.extend(piped.map(|content| (index, content)));
        }
        Ok(files)
    }

    /// Reads one of the files again, and checks that it still has its digest.
    pub(crate) fn read(&self, index: usize) -> Result<Bytes> {
        if let Some(content) = self.piped.get(&index) {
            return Ok(content.clone());
        }
        let path = &self.paths[index];
        let content = copy_of(path)?;
        if digest(&content) != self.inputs[index].sha256 {
            return Err(Error::in_file(path, "the file changed while it was being read"));
        }
        Ok(content)
    }

    /// The digest of each file's content, as a part of a key for the cache.
    pub(crate) fn digests(&self) -> Vec<&str> {
        self.inputs.iter().map(|input| input.sha256.as_str()).collect()
    }

    /// One digest of the content of all the files, and of their names under `root`.
    pub(crate) fn digest(&self, root: &Path) -> String {
        let mut listing = String::new();
        for (path, input) in self.paths.iter().zip(&self.inputs) {
            let name = path.strip_prefix(root).unwrap_or(path).to_string_lossy().replace(MAIN_SEPARATOR, "/");
            listing += &format!("{}  {name}\n", input.sha256);
        }
        digest(listing.as_bytes())
    }

    /// Whether they are many or large enough to be worth an entry in the cache.
    pub(crate) fn are_slow_to_decode(&self) -> bool {
        cache::is_slow(self.paths.len(), self.bytes)
    }
}

/// The content of a file. A large one is copied to the cache's folder and mapped from there, so that it need not fit in
/// memory and no other program can change it.
fn copy_of(path: &Path) -> Result<Bytes> {
    let failed = |cause| Error::in_file(path, cause);
    let file = File::open(path).map_err(failed)?;
    let content = Spool::read_all(file.take(LIMIT_BYTES + 1)).map_err(failed)?;
    check_file_size(path, content.len() as u64)?;
    Ok(content)
}

/// Enough of a file's first bytes to tell what kind of file it is.
pub(crate) fn start_of(path: &Path) -> Result<Vec<u8>> {
    const BYTES: usize = 64;
    let mut start = Vec::with_capacity(BYTES);
    let read = File::open(path).and_then(|file| file.take(BYTES as u64).read_to_end(&mut start));
    read.map_err(|cause| Error::in_file(path, cause))?;
    Ok(start)
}

pub(crate) fn check_file_size(path: &Path, bytes: u64) -> Result<()> {
    if bytes > LIMIT_BYTES {
        return Err(Error::in_file(path, format!("the file is larger than the limit of {LIMIT_MIB} MiB")));
    }
    Ok(())
}

/// `start` is the first bytes of the file at `path`.
pub(crate) fn refuse_lfs_pointer(path: &Path, start: &[u8]) -> Result<()> {
    if is_lfs_pointer(start) {
        let cause = "this is a Git LFS pointer, not the data; install Git LFS and run `git lfs pull` in its repository";
        return Err(Error::in_file(path, cause));
    }
    Ok(())
}

/// Whether a file or folder of this name is one that an editor or an operating system leaves beside the data.
pub(crate) fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || name == "__MACOSX"
}

/// The files in `folder` and up to `depth` folders below it, without the hidden ones. The paths are relative to
/// `folder`, and sorted.
pub(crate) fn list(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let failed = |cause| Error::in_file(folder, cause);
    let mut names = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(failed)? {
        let name = PathBuf::from(entry.map_err(failed)?.file_name());
        if is_hidden(name.as_os_str()) {
            continue;
        }
        let path = folder.join(&name);
        if !path.is_dir() {
            names.push(name);
        } else if depth > 0 {
            names.extend(list(&path, depth - 1)?.iter().map(|inner| name.join(inner)));
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// Whether the path has one of these extensions, in any letter case.
pub(crate) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}
