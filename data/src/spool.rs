//! Collects bytes that may be too many for the memory. Beyond a few MiB they go to a temporary file in the cache's
//! folder, which is mapped once it is whole. The file has no name, so even a killed process leaves nothing behind.

use crate::cache;
use crate::limits::{LIMIT_BYTES, LIMIT_MIB};
use crate::mapping::map;
use bytemuck::Pod;
use bytes::Bytes;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;

/// A spool that can use the disk holds no more than this in memory.
const BUFFER_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Spool {
    /// The bytes that come after those on the disk.
    buffer: Vec<u8>,
    bytes_on_disk: usize,
    disk: Disk,
}

#[derive(Default)]
enum Disk {
    /// Everything has fitted in the buffer so far.
    #[default]
    NotNeeded,
    InUse {
        file: File,
        folder: PathBuf,
    },
    /// The cache is off or cannot be written, so the buffer takes everything.
    Unavailable,
}

impl Spool {
    /// All that `reader` gives. The only error that is not the reader's own is of the kind `OutOfMemory`.
    pub(crate) fn read_all(mut reader: impl Read) -> io::Result<Bytes> {
        let mut spool = Self::default();
        io::copy(&mut reader, &mut spool)?;
        spool.finish().map_err(out_of_memory)
    }

    /// The number of bytes so far.
    pub(crate) fn len(&self) -> usize {
        self.bytes_on_disk + self.buffer.len()
    }

    /// Appends values as they lie in memory. It fails only if neither the disk nor the memory has room for them.
    pub(crate) fn push<T: Pod>(&mut self, values: &[T]) -> Result<(), String> {
        for piece in bytemuck::cast_slice::<T, u8>(values).chunks(BUFFER_BYTES) {
            if self.buffer.len() + piece.len() > BUFFER_BYTES {
                self.move_buffer_to_disk()?;
            }
            make_room(&mut self.buffer, piece.len())?;
            self.buffer.extend_from_slice(piece);
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Bytes, String> {
        if matches!(self.disk, Disk::InUse { .. }) {
            self.move_buffer_to_disk()?;
        }
        match self.disk {
            Disk::InUse { file, folder } => {
                // Over NFS, only a sync reports a full disk.
                let mapped = file.sync_data().and_then(|()| map(file));
                mapped.map_err(|cause| format!("cannot keep the data in {} and map it ({cause})", folder.display()))
            }
            Disk::NotNeeded | Disk::Unavailable => Ok(self.buffer.into_boxed_slice().into()),
        }
    }

    fn move_buffer_to_disk(&mut self) -> Result<(), String> {
        if matches!(self.disk, Disk::NotNeeded) {
            self.disk = cache::folder().map_or(Disk::Unavailable, Disk::in_folder);
        }
        let Disk::InUse { file, folder } = &mut self.disk else { return Ok(()) };
        if let Err(cause) = file.write_all(&self.buffer) {
            cache::warn_of_unwritable(folder, &cause);
            let mut all = Vec::new();
            make_room(&mut all, self.bytes_on_disk + self.buffer.len())?;
            all.resize(self.bytes_on_disk, 0);
            let read_back = file.rewind().and_then(|()| file.read_exact(&mut all));
            read_back.map_err(|cause| format!("cannot read a temporary file in {} ({cause})", folder.display()))?;
            all.extend_from_slice(&self.buffer);
            *self = Self { buffer: all, bytes_on_disk: 0, disk: Disk::Unavailable };
            return Ok(());
        }
        self.bytes_on_disk += self.buffer.len();
        self.buffer.clear();
        Ok(())
    }
}

impl Disk {
    fn in_folder(folder: PathBuf) -> Self {
        match std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder)) {
            Ok(file) => Self::InUse { file, folder },
            Err(cause) => {
                cache::warn_of_unwritable(&folder, &cause);
                Self::Unavailable
            }
        }
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes).map_err(out_of_memory)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn make_room(buffer: &mut Vec<u8>, more: usize) -> Result<(), String> {
    const ADVICE: &str = "let FEDCLOCK_CACHE name a folder that can be written and has room for it";
    if (buffer.len() + more) as u64 > LIMIT_BYTES {
        return Err(format!("the data is over the limit of {LIMIT_MIB} MiB in memory; {ADVICE}"));
    }
    buffer.try_reserve(more).map_err(|_| format!("the data does not fit in memory; {ADVICE}"))
}

fn out_of_memory(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::OutOfMemory, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// More than two buffers of bytes. Their pattern does not fit a buffer evenly, so a piece out of place would show.
    fn content() -> Vec<u8> {
        Vec::from_iter(0..251).repeat(2 * BUFFER_BYTES / 250)
    }

    #[test]
    fn a_large_spool_keeps_its_bytes_in_a_file_that_has_no_name() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool { disk: Disk::in_folder(folder.path().into()), ..Spool::default() };
        let content = content();
        spool.push(&content[..7]).unwrap();
        spool.push(&content[7..]).unwrap();
        assert_eq!((spool.len(), spool.bytes_on_disk), (content.len(), 7 + 2 * BUFFER_BYTES));
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
        assert!(spool.finish().unwrap() == content);
    }

    #[test]
    fn a_spool_whose_disk_fails_goes_on_in_memory() {
        let content = content();
        let (written, rest) = content.split_at(1000);
        let named = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&named, written).unwrap();
        let read_only = Disk::InUse { file: File::open(&named).unwrap(), folder: PathBuf::new() };
        let mut spool = Spool { disk: read_only, bytes_on_disk: written.len(), buffer: Vec::new() };
        spool.push(rest).unwrap();
        assert!(spool.finish().unwrap() == content);
    }
}
