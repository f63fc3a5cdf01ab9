//! Listing a data set's files, and taking their digests before any of them is decoded.

use crate::cache;
use crate::limits::LIMIT_MIB;
use crate::progress::in_parallel;
use fedclock_base::{Error, Input, Result, digest, read_input};
use fedclock_formats::lfs::is_lfs_pointer;
use std::ffi::OsStr;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

/// Files whose digests are known. Their content is not kept, so that they need not all be in memory at once.
pub(crate) struct Files {
    pub(crate) paths: Vec<PathBuf>,
    /// The digest of each file, as a run records it.
    pub(crate) inputs: Vec<Input>,
    /// The size of all the files together.
    bytes: u64,
}

impl Files {
    pub(crate) fn new(paths: Vec<PathBuf>) -> Result<Self> {
        let sizes_and_inputs = in_parallel("reading files", paths.iter(), |path| {
            let (content, input) = read_input(path, LIMIT_MIB)?;
            refuse_lfs_pointer(path, &content)?;
            Ok((content.len() as u64, input))
        })?;
        let bytes = sizes_and_inputs.iter().map(|(size, _)| size).sum();
        let inputs = sizes_and_inputs.into_iter().map(|(_, input)| input).collect();
        Ok(Self { paths, inputs, bytes })
    }

    /// Reads one of the files again, and checks that it still has its digest.
    pub(crate) fn read(&self, index: usize) -> Result<Vec<u8>> {
        let path = &self.paths[index];
        let (content, input) = read_input(path, LIMIT_MIB)?;
        if input != self.inputs[index] {
            return Err(Error::in_file(path, "the file changed while it was being read"));
        }
        Ok(content)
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
