//! What clients keep between launches. That outgrows memory, so each state is a file that checkpoints refer to.
//!
//! A file is named after its client and the launch that made it, and does not change while it is needed. So a checkpoint
//! has only to flush the files that are new since the last one. A file holds a line that names the format, little-endian
//! floats, and then the bytes of the user's own hook.

use crate::files::CHECKPOINTS;
use fedclock_base::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

const FOLDER: &str = "clients";
const HEADER: &[u8; 24] = b"fedclock client state 1\n";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct StateFile {
    launch: u32,
    numbers: usize,
    own_bytes: usize,
    /// The CRC-32C of all that follows the header.
    checksum: u32,
}

impl StateFile {
    fn name(self, client: u32) -> String {
        format!("{client}-{}", self.launch)
    }

    fn bytes(self) -> u64 {
        (HEADER.len() + 4 * self.numbers + self.own_bytes) as u64
    }

    fn read(self, path: &Path) -> io::Result<(Vec<f32>, Vec<u8>)> {
        let mut file = File::open(path)?;
        let mut header = [0; HEADER.len()];
        let mut numbers = vec![0.0; self.numbers];
        let mut own = vec![0; self.own_bytes];
        for part in [&mut header[..], bytemuck::cast_slice_mut(&mut numbers), &mut own] {
            file.read_exact(part)?;
        }
        if header != *HEADER || checksum(&numbers, &own) != self.checksum {
            return Err(io::Error::other("it has changed since it was written"));
        }
        Ok((numbers, own))
    }
}

fn checksum(numbers: &[f32], own: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(bytemuck::cast_slice(numbers)), own)
}

/// The file of each client that has a state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StateIndex(BTreeMap<u32, StateFile>);

impl StateIndex {
    /// Fails if one of the files is not whole in the folder of `run`.
    pub fn check(&self, run: &Path) -> Result<(), String> {
        for (&client, file) in &self.0 {
            let name = Path::new(FOLDER).join(file.name(client));
            let unusable = |cause| format!("a client's state in {} cannot be read: {cause}", name.display());
            file.read(&run.join(CHECKPOINTS).join(&name)).map_err(unusable)?;
        }
        Ok(())
    }

    fn has(&self, client: u32, file: StateFile) -> bool {
        self.0.get(&client) == Some(&file)
    }
}

/// The states of a run's clients. A new state is first *staged*, and replaces the old one only once it is *committed*.
pub struct ClientStates {
    folder: PathBuf,
    committed: StateIndex,
    staged: StateIndex,
    /// What the newest checkpoint refers to.
    checkpointed: StateIndex,
    /// Files that are no longer needed. Writing over one is much quicker than making a new one.
    spare: BTreeSet<PathBuf>,
}

impl ClientStates {
    /// `checkpointed` comes from the checkpoint that the run in the folder `run` goes on from, and is empty for a new run.
    pub fn open(run: &Path, checkpointed: StateIndex) -> Self {
        let folder = run.join(CHECKPOINTS).join(FOLDER);
        Self {
            folder,
            committed: checkpointed.clone(),
            staged: StateIndex::default(),
            checkpointed,
            spare: BTreeSet::new(),
        }
    }

    /// The client's latest state, staged or committed, as its numbers and its hook's bytes. Both are empty at first.
    pub fn read(&self, client: u32) -> Result<(Vec<f32>, Vec<u8>)> {
        let Some(file) = self.staged.0.get(&client).or(self.committed.0.get(&client)) else {
            return Ok(Default::default());
        };
        let path = self.folder.join(file.name(client));
        file.read(&path).map_err(|cause| Error::Run(format!("cannot read {}: {cause}", path.display())))
    }

    pub fn stage(&mut self, client: u32, launch: u32, numbers: &[f32], own: &[u8]) -> Result<()> {
        let file = StateFile { launch, numbers: numbers.len(), own_bytes: own.len(), checksum: checksum(numbers, own) };
        let path = self.folder.join(file.name(client));
        let spare = self.spare.take(&path).or_else(|| self.spare.pop_first());
        let write = || {
            match spare {
                Some(spare) => fs::rename(spare, &path)?,
                None => fs::create_dir_all(&self.folder)?,
            }
            let mut out = File::options().write(true).create(true).truncate(false).open(&path)?;
            [HEADER, bytemuck::cast_slice(numbers), own].into_iter().try_for_each(|part| out.write_all(part))?;
            out.set_len(file.bytes())
        };
        write().map_err(|cause| Error::writing(&path, cause))?;
        if let Some(earlier) = self.staged.0.insert(client, file) {
            self.release(client, earlier);
        }
        Ok(())
    }

    pub fn commit(&mut self) {
        for (client, file) in std::mem::take(&mut self.staged.0) {
            if let Some(earlier) = self.committed.0.insert(client, file) {
                self.release(client, earlier);
            }
        }
    }

    pub fn discard_staged(&mut self) {
        for (client, file) in std::mem::take(&mut self.staged.0) {
            self.release(client, file);
        }
    }

    /// Lets go of a file that is no longer a client's state, unless the newest checkpoint needs it.
    fn release(&mut self, client: u32, file: StateFile) {
        if !self.checkpointed.has(client, file) {
            self.spare.insert(self.folder.join(file.name(client)));
        }
    }

    /// Puts the committed states that no checkpoint has yet safely on the disk. Returns what a checkpoint must hold.
    pub fn flush(&self) -> Result<StateIndex> {
        let mut paths: Vec<PathBuf> = Vec::new();
        for (&client, &file) in self.committed.0.iter().filter(|&(&client, &file)| !self.checkpointed.has(client, file))
        {
            paths.push(self.folder.join(file.name(client)));
        }
        // The folder holds their names.
        if cfg!(unix) && !paths.is_empty() {
            paths.push(self.folder.clone());
        }
        for path in paths {
            File::open(&path).and_then(|file| file.sync_all()).map_err(|cause| Error::writing(&path, cause))?;
        }
        Ok(self.committed.clone())
    }

    /// Hears that a checkpoint with the last [`Self::flush`] is written. A run keeps that and the one before, so this
    /// removes the files that neither needs.
    pub fn note_checkpoint(&mut self) {
        let needed = [&self.committed, &self.staged, &self.checkpointed].into_iter().flat_map(|index| &index.0);
        let needed: BTreeSet<PathBuf> = needed.map(|(&client, file)| self.folder.join(file.name(client))).collect();
        let present = self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        present.filter(|path| !needed.contains(path)).for_each(|path| drop(fs::remove_file(path)));
        self.spare.clear();
        self.checkpointed = self.committed.clone();
    }

    /// The size of the largest committed state, or 0 if there is none.
    pub fn largest_bytes(&self) -> u64 {
        self.committed.0.values().map(|file| file.bytes()).max().unwrap_or(0)
    }
}

/// The bytes that are free on the disk on which `path` is or would be, if the system tells.
pub fn free_disk_bytes(path: &Path) -> Option<u64> {
    std::path::absolute(path).ok()?.ancestors().find_map(|folder| fs4::available_space(folder).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(states: &ClientStates) -> Vec<String> {
        let names = states.folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn commit(states: &mut ClientStates, client: u32, launch: u32) {
        states.stage(client, launch, &[launch as f32], b"own").unwrap();
        states.commit();
    }

    fn checkpoint(states: &mut ClientStates) -> StateIndex {
        let index = states.flush().unwrap();
        states.note_checkpoint();
        index
    }

    #[test]
    fn a_staged_state_is_read_but_lasts_only_if_it_is_committed() {
        let run = tempfile::tempdir().unwrap();
        let mut states = ClientStates::open(run.path(), StateIndex::default());
        assert_eq!(states.read(4).unwrap(), (vec![], vec![]));
        commit(&mut states, 4, 0);
        states.stage(4, 1, &[7.0, 8.0], b"").unwrap();
        assert_eq!(states.read(4).unwrap(), (vec![7.0, 8.0], vec![]));
        states.discard_staged();
        assert_eq!(states.read(4).unwrap(), (vec![0.0], b"own".into()));

        // The discarded file is used again, by one client only, and is cut to its new length.
        states.stage(4, 1, &[], b"a").unwrap();
        states.stage(5, 0, &[], b"b").unwrap();
        assert_eq!([4, 5].map(|client| states.read(client).unwrap().1), [b"a", b"b"]);
        assert_eq!(fs::read(states.folder.join("4-1")).unwrap(), [&HEADER[..], b"a"].concat());
    }

    #[test]
    fn only_the_files_of_the_run_and_of_its_two_checkpoints_are_kept() {
        let run = tempfile::tempdir().unwrap();
        let mut states = ClientStates::open(run.path(), StateIndex::default());
        commit(&mut states, 1, 0);
        commit(&mut states, 2, 0);
        let first = checkpoint(&mut states);
        commit(&mut states, 1, 1);
        commit(&mut states, 1, 2);
        let second = checkpoint(&mut states);
        commit(&mut states, 1, 3);
        assert_eq!(files(&states), ["1-0", "1-2", "1-3", "2-0"]);
        assert_eq!(ClientStates::open(run.path(), first.clone()).read(1).unwrap().0, [0.0]);

        checkpoint(&mut states);
        assert_eq!(files(&states), ["1-2", "1-3", "2-0"]);
        assert!(first.check(run.path()).unwrap_err().contains("1-0") && second.check(run.path()).is_ok());
        fs::write(states.folder.join("2-0"), [&HEADER[..], b"\0\0\0\0OWN"].concat()).unwrap();
        assert!(second.check(run.path()).unwrap_err().contains("has changed"));
    }
}
