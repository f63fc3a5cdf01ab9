//! Making a run's folder, and the lock that keeps two processes from writing in it.

use crate::files::{self, CLIENTS, CONFIG, LOCK, MANIFEST};
use fedclock_base::{Error, Result};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long a writer waits for the lock. A reader that asks whether a run is alive holds it for a moment.
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// Where a run directory goes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Destination {
    /// This folder. It may exist already, but must hold no file that a run would overwrite.
    Exactly(PathBuf),
    /// A new folder in this one, with the experiment's name and the first free number, such as `quickstart-1`.
    Under(PathBuf),
}

impl Destination {
    /// Refuses a folder where a run would overwrite something. It creates nothing, so bad input leaves no trace.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        self.check_free_of(files::OF_A_RUN)
    }

    /// The folder that the run will be, or be in.
    #[doc(hidden)]
    pub fn folder(&self) -> &Path {
        let (Self::Exactly(path) | Self::Under(path)) = self;
        path
    }

    fn check_free_of(&self, files: &[&str]) -> Result<()> {
        let Self::Exactly(path) = self else { return Ok(()) };
        let in_the_way = files.iter().copied().find(|file| path.join(file).symlink_metadata().is_ok());
        let problem = match in_the_way {
            Some(MANIFEST) => "this folder already holds a run, which `fedclock resume` can go on with".into(),
            Some(file) => format!("a run would overwrite this folder's {file}"),
            None if path.is_file() => "this is a file, not a folder".into(),
            None => return Ok(()),
        };
        Err(Error::in_file(path, format!("{problem}; for a new run, give another --out")))
    }

    /// Makes the folder for an experiment called `name`, and returns its path. None of `files` may exist there yet.
    pub fn create(&self, name: &str, files: &[&str]) -> Result<PathBuf> {
        self.check_free_of(files)?;
        let path = self.folder();
        fs::create_dir_all(path).map_err(|cause| unusable(path, cause))?;
        match self {
            Self::Exactly(path) => Ok(path.clone()),
            Self::Under(parent) => create_numbered(parent, &folder_name(name)),
        }
    }
}

/// Makes the first of `STEM-1`, `STEM-2` and so on that `parent` does not have yet.
fn create_numbered(parent: &Path, stem: &str) -> Result<PathBuf> {
    let mut number = 1;
    loop {
        let path = parent.join(format!("{stem}-{number}"));
        match fs::create_dir(&path) {
            Ok(()) => return Ok(path),
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => number += 1,
            Err(cause) => return Err(unusable(&path, cause)),
        }
    }
}

/// A short name that is safe in any path and shell, and still looks like `name`.
pub fn folder_name(name: &str) -> String {
    let safe: String = name.chars().take(50).map(|c| if c.is_alphanumeric() { c } else { '-' }).collect();
    match safe.trim_matches('-') {
        "" => "run".into(),
        trimmed => trimmed.into(),
    }
}

fn unusable(path: &Path, cause: io::Error) -> Error {
    Error::in_file(path, format!("cannot write a run in this folder: {cause}"))
}

/// A run's folder, in which no other process can write while this value lives.
pub struct RunDir {
    path: PathBuf,
    _lock: File,
}

impl RunDir {
    /// Makes and locks the folder of a new run, and writes the text of its config into it.
    pub fn create(destination: &Destination, name: &str, config: &str) -> Result<Self> {
        let path = destination.create(name, files::OF_A_RUN)?;
        let dir = Self::lock(&path)?;
        // Another process may have come and gone since the folder was found empty.
        Destination::Exactly(path).check()?;
        dir.write(CONFIG, config)?;
        Ok(dir)
    }

    /// Whether a run has begun in this folder, even if it was killed before it wrote a manifest.
    pub fn holds_run(path: &Path) -> bool {
        let has = |name: &str| path.join(name).is_file();
        has(CONFIG) && (has(MANIFEST) || has(LOCK))
    }

    /// Locks a folder that exists. It fails if another process is writing there.
    pub fn lock(path: &Path) -> Result<Self> {
        let file = File::create(path.join(LOCK)).map_err(|cause| unusable(path, cause))?;
        let began = Instant::now();
        while let Err(refusal) = file.try_lock() {
            match refusal {
                TryLockError::WouldBlock if began.elapsed() < LOCK_WAIT => std::thread::sleep(LOCK_WAIT / 20),
                TryLockError::WouldBlock => return Err(Error::in_file(path, "another process is running this run")),
                TryLockError::Error(cause) => {
                    tracing::warn!("cannot lock {}, so take care to run it only once: {cause}", path.display());
                    break;
                }
            }
        }
        Ok(Self { path: path.to_owned(), _lock: file })
    }

    /// Whether the run in `path` is known to have no writer. This brief look never turns a writer away, because
    /// writers wait a moment for the lock.
    pub(crate) fn lock_is_free(path: &Path) -> bool {
        File::open(path.join(LOCK)).is_ok_and(|file| file.try_lock_shared().is_ok())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes the whole file `name`, as [`files::replace`] does.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        files::replace(&self.path.join(name), content)
    }

    /// Writes what an encoder made. If the encoder failed, the error names the file.
    pub fn write_encoded(&self, name: &str, encoded: Result<Vec<u8>, impl std::fmt::Display>) -> Result<()> {
        let bytes = encoded.map_err(|cause| Error::writing(&self.path.join(name), cause))?;
        self.write(name, bytes)
    }

    /// Removes the file `name`, if there is one.
    pub fn remove(&self, name: &str) {
        let _ = fs::remove_file(self.path.join(name));
    }

    /// Whether the run got as far as its first table, which it writes after its manifest.
    pub fn has_results(&self) -> bool {
        self.path.join(CLIENTS).exists()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_run_keeps_attached_files_and_overwrites_no_other_run() {
        let folder = tempfile::tempdir().unwrap();
        let attached = folder.path().join(files::ATTACHED);
        fs::create_dir(&attached).unwrap();
        fs::write(attached.join(CONFIG), "the user's").unwrap();

        let destination = Destination::Exactly(folder.path().into());
        RunDir::create(&destination, "a", "rounds = 1").unwrap();
        assert_eq!(fs::read_to_string(attached.join(CONFIG)).unwrap(), "the user's");
        assert!(destination.check().unwrap_err().to_string().contains("would overwrite this folder's config.toml"));
    }
}
