//! Maps fedclock's own files into memory. All the processes that map a file share its pages, and the system drops them
//! when memory is short, since it can read them again.

use bytes::Bytes;
use memmap2::Mmap;
use std::fs::File;
use std::io;

struct Mapping {
    pages: Mmap,
    /// The file stays open so that a lock on it lasts as long as the mapping.
    _file: File,
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.pages
    }
}

/// The content of a file in the cache's folder that has been written to its end. A user's file must never be mapped,
/// since another program may change it.
#[expect(unsafe_code)]
pub(crate) fn map(file: File) -> io::Result<Bytes> {
    // SAFETY: The bytes must not change while they are mapped. The file is either a temporary one without a name, which
    // only this process can reach, or an entry of the cache. An entry is written once, before it gets its name. After
    // that it is only ever deleted, which leaves the content of an open file as it is. Over NFS that holds only on the
    // machine that deletes it, so eviction passes over an entry that any process has locked.
    let pages = unsafe { Mmap::map(&file) }?;
    Ok(Bytes::from_owner(Mapping { pages, _file: file }))
}
