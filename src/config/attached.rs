//! The folder that a config's `attach` names. Each run gets a copy and reads those files from there, so the run can be
//! resumed and verified wherever it is moved, and after the original has gone.

use fedclock_base::{Error, Input, Result, digest, digest_file};
use fedclock_rundir::files::ATTACHED;
use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use walkdir::WalkDir;

/// Python leaves compiled files in such folders when it imports a module. They are no input.
const PYTHON_CACHE: &str = "__pycache__";

#[derive(Clone, Copy)]
pub(crate) struct Attached<'a> {
    folder: &'a Path,
}

impl<'a> Attached<'a> {
    pub(super) fn new(folder: &'a Path) -> Self {
        Self { folder }
    }

    /// Where the run in `dir` keeps its copy.
    pub(crate) fn copy_in(dir: &Path) -> PathBuf {
        dir.join(ATTACHED)
    }

    /// Refuses a folder that is missing, or that holds `out`, the place of the results. Each run would then get a copy
    /// of the runs before it.
    pub(crate) fn check(self, out: &Path) -> Result<()> {
        if !self.folder.is_dir() {
            return Err(Error::in_file(self.folder, "attach must name a folder, and there is no such folder"));
        }
        let folder = self.folder.canonicalize().map_err(|cause| Error::in_file(self.folder, cause))?;
        let out = std::path::absolute(out).map_err(|cause| Error::in_file(out, cause))?;
        let existing_part = out.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
        if existing_part.is_some_and(|part| part.starts_with(folder)) {
            let problem =
                "the results would go inside this attached folder; attach a smaller one, or give another --out";
            return Err(Error::in_file(self.folder, problem));
        }
        Ok(())
    }

    /// Gives the run in `dir` its copy, unless the same copy is there already.
    pub(crate) fn copy_to(self, dir: &Path) -> Result<()> {
        let copy = Self::copy_in(dir);
        if copy.exists() {
            if copy.is_dir() && Attached::new(&copy).digests()? == self.digests()? {
                return Ok(());
            }
            let problem = format!("a run would overwrite this folder's {ATTACHED}; remove that, or give another --out");
            return Err(Error::in_file(dir, problem));
        }
        // The copy gets its name only when it is whole, so a crash never leaves a part of one.
        let unwritable = |cause| Error::writing(&copy, cause);
        fs::create_dir_all(dir).map_err(unwritable)?;
        let scratch = tempfile::tempdir_in(dir).map_err(unwritable)?;
        let partial = scratch.path().join(ATTACHED);
        fs::create_dir(&partial).map_err(unwritable)?;
        for file in self.files()? {
            let target = partial.join(&file);
            fs::create_dir_all(target.parent().expect("a file is in a folder")).map_err(unwritable)?;
            let original = self.folder.join(&file);
            let uncopied = |cause| Error::Run(format!("cannot copy {} to the run: {cause}", original.display()));
            fs::copy(&original, &target).map_err(uncopied)?;
        }
        fs::rename(&partial, &copy).map_err(unwritable)
    }

    /// Removes the copy in `dir`, unless that is this very folder. It does no harm if that fails.
    pub(crate) fn discard_copy_in(self, dir: &Path) {
        let copy = Self::copy_in(dir);
        let holds_the_original = match (self.folder.canonicalize(), copy.canonicalize()) {
            (Ok(original), Ok(copy)) => original.starts_with(copy),
            _ => false,
        };
        if !holds_the_original {
            let _ = fs::remove_dir_all(copy);
        }
    }

    /// A file that the run in `dir` read, and of which it has another version than this folder has. `inputs` are all
    /// that the run read. Other files do not count, since they may be meant for other variants of a comparison.
    pub(crate) fn changed_since(self, dir: &Path, inputs: &[Input]) -> Result<Option<PathBuf>> {
        let copy = Self::copy_in(dir);
        if !copy.is_dir() || copy.canonicalize().ok() == self.folder.canonicalize().ok() {
            return Ok(None);
        }
        for file in Attached::new(&copy).files()? {
            // An input may be a folder. The run may have moved since it recorded the path, so only the end counts.
            let is_input = |part: &Path| {
                inputs.iter().any(|input| Path::new(&input.path).ends_with(Path::new(ATTACHED).join(part)))
            };
            let was_read = file.ancestors().any(is_input);
            if was_read && digest_file(&copy.join(&file)).ok() != digest_file(&self.folder.join(&file)).ok() {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// `path` spelt so that it starts with this folder if, and only if, it names something inside. A user may reach the
    /// folder through `..` or a link in one setting, and directly in another.
    pub(super) fn respell(self, path: &Path) -> PathBuf {
        let goes_up = |inner: &Path| inner.components().any(|part| part == Component::ParentDir);
        let seems_inside = match path.strip_prefix(self.folder) {
            Ok(inner) if !goes_up(inner) => return path.to_owned(),
            other => other.is_ok(),
        };
        // The last part is left as it is, since it may end in the name of a Python function.
        let real_parent = path.parent().and_then(|parent| parent.canonicalize().ok());
        let (Some(parent), Some(name), Ok(folder)) = (real_parent, path.file_name(), self.folder.canonicalize()) else {
            return path.to_owned();
        };
        let real = parent.join(name);
        match real.strip_prefix(folder) {
            Ok(inner) => join(self.folder, inner),
            Err(_) if seems_inside => real,
            Err(_) => path.to_owned(),
        }
    }

    /// One digest of the names and contents of all the files.
    pub(crate) fn digest(self) -> Result<String> {
        let lines = self.digests()?.into_iter().map(|(file, digest)| format!("{digest} {}\n", file.display()));
        Ok(digest(lines.collect::<String>().as_bytes()))
    }

    fn digests(self) -> Result<BTreeMap<PathBuf, String>> {
        let mut digests = BTreeMap::new();
        for file in self.files()? {
            let path = self.folder.join(&file);
            digests.insert(file, digest_file(&path).map_err(|cause| Error::in_file(&path, cause))?);
        }
        Ok(digests)
    }

    /// The files in the folder and below it, by their paths within it.
    fn files(self) -> Result<Vec<PathBuf>> {
        let walk = WalkDir::new(self.folder).follow_links(true).into_iter();
        let mut files = Vec::new();
        for entry in walk.filter_entry(|entry| entry.file_name() != PYTHON_CACHE) {
            let entry = match entry {
                Ok(entry) => entry,
                // A link that leads nowhere, such as an editor's lock, has nothing to copy.
                Err(cause)
                    if cause.depth() > 0
                        && cause.io_error().is_some_and(|cause| cause.kind() == ErrorKind::NotFound) =>
                {
                    continue;
                }
                Err(cause) => return Err(Error::in_file(self.folder, cause)),
            };
            if entry.file_type().is_file() {
                let inner = entry.path().strip_prefix(self.folder).expect("a walk stays in its folder");
                files.push(inner.to_owned());
            }
        }
        Ok(files)
    }
}

/// As `Path::join`, but an empty `inner` adds no slash.
pub(super) fn join(folder: &Path, inner: &Path) -> PathBuf {
    folder.components().chain(inner.components()).collect()
}
