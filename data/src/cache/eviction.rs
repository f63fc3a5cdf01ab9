//! Keeps the cache within its size limit, by deleting the entries that were used longest ago.

use super::LOCK;
use super::entry::PARTIAL;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// An entry's name is a SHA-256 in hexadecimal.
const NAME_LENGTH: usize = 64;
/// A partial entry that has not grown for this long is taken for that of a killed writer.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

struct Candidate {
    path: PathBuf,
    bytes: u64,
    last_used: SystemTime,
}

/// Deletes entries until the rest take at most `limit_bytes`, or until only `needed` and others in use are left. It also
/// deletes what killed writers have left behind, and never a file that is not named as the cache names them.
pub(super) fn trim(folder: &Path, limit_bytes: u64, needed: &Path) -> io::Result<()> {
    let mut entries = Vec::new();
    for file in std::fs::read_dir(folder)? {
        let path = file?.path();
        if !is_named_by_cache(&path) {
            continue;
        }
        // Another process may have deleted the file since it was listed.
        let Ok(metadata) = path.metadata() else { continue };
        let last_used = metadata.modified()?;
        let is_abandoned = last_used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER);
        match path.extension() {
            None => entries.push(Candidate { path, bytes: metadata.len(), last_used }),
            Some(extension) if extension == PARTIAL && is_abandoned => _ = delete_unless_in_use(&path),
            Some(_) => {}
        }
    }
    entries.sort_by_key(|entry| entry.last_used);
    let mut total_bytes: u64 = entries.iter().map(|entry| entry.bytes).sum();
    for entry in entries.into_iter().filter(|entry| entry.path != needed) {
        if total_bytes <= limit_bytes {
            break;
        }
        match delete_unless_in_use(&entry.path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => continue,
            _ => total_bytes -= entry.bytes,
        }
        let _ = delete_unless_in_use(&entry.path.with_extension(LOCK));
    }
    Ok(())
}

fn is_named_by_cache(path: &Path) -> bool {
    let name = path.file_prefix().unwrap_or_default().as_encoded_bytes();
    name.len() == NAME_LENGTH && name.iter().all(u8::is_ascii_hexdigit)
}

/// Deleting a file in use would free no space, and over NFS it would take the data away from other machines.
fn delete_unless_in_use(path: &Path) -> io::Result<()> {
    // NFS gives an exclusive lock only on a file that is open for writing.
    let file = File::options().write(true).open(path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
        // The limit must hold on a file system without locks too.
        Ok(()) | Err(TryLockError::Error(_)) => std::fs::remove_file(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a file of 100 bytes, whose name is 64 times `digit` and then `ending`.
    fn make(folder: &Path, digit: &str, ending: &str, last_used_s: u64) -> File {
        let file = File::create(folder.join(digit.repeat(NAME_LENGTH) + ending)).unwrap();
        file.set_len(100).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(last_used_s)).unwrap();
        file
    }

    /// The files that a trim leaves, each with one digit for the 64.
    fn left_by_trim(folder: &Path, limit_bytes: u64) -> Vec<String> {
        trim(folder, limit_bytes, &folder.join("f".repeat(NAME_LENGTH))).unwrap();
        let names = std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<String> = names.map(|name| name[NAME_LENGTH - 1..].to_owned()).collect();
        names.sort();
        names
    }

    #[test]
    fn the_entries_that_were_used_longest_ago_go_first_with_their_locks() {
        let folder = tempfile::tempdir().unwrap();
        for (digit, ending, last_used_s) in [("a", "", 3), ("b", "", 1), ("b", ".lock", 1), ("c", "", 2)] {
            make(folder.path(), digit, ending, last_used_s);
        }
        assert_eq!(left_by_trim(folder.path(), 300), ["a", "b", "b.lock", "c"]);
        assert_eq!(left_by_trim(folder.path(), 299), ["a", "c"]);
        assert_eq!(left_by_trim(folder.path(), 100), ["a"]);
    }

    #[test]
    fn files_in_use_and_files_of_others_stay_whatever_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let mapped = make(folder.path(), "a", "", 1);
        mapped.lock_shared().unwrap();
        make(folder.path(), "b", ".x.partial", 1).set_modified(SystemTime::now()).unwrap();
        for (digit, ending) in [("c", ""), ("d", ".x.partial"), ("e", ".txt"), ("f", ""), ("z", "")] {
            make(folder.path(), digit, ending, 2);
        }
        assert_eq!(left_by_trim(folder.path(), 0), ["a", "b.x.partial", "e.txt", "f", "z"]);
    }
}
