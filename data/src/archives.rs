//! Reads compressed files and tar or zip archives as streams. No name in an archive ever becomes a path on the disk.

use crate::files::{check_file_size, is_hidden};
use fedclock_base::{Error, Result};
use std::fmt::Display;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

/// The content of a file that may be compressed with gzip or xz. Its first bytes tell which.
pub(crate) fn decompressed(bytes: &[u8]) -> Box<dyn Read + '_> {
    match bytes {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new(bytes, true)),
        _ => Box::new(bytes),
    }
}

/// Is called with the name and the content of each file in an archive.
type Visit<'a> = &'a mut dyn FnMut(PathBuf, &mut dyn Read) -> Result<()>;

/// A zip archive, or a tar archive that may be compressed.
pub(crate) struct Archive<'a> {
    /// Where the archive came from, for messages.
    pub(crate) path: &'a Path,
    pub(crate) bytes: &'a [u8],
}

impl Archive<'_> {
    /// The names of its files, sorted and without the hidden ones.
    pub(crate) fn names(&self) -> Result<Vec<PathBuf>> {
        let mut names = Vec::new();
        self.for_each_file(&mut |name, _| {
            names.push(name);
            Ok(())
        })?;
        names.sort_unstable();
        Ok(names)
    }

    /// Visits the files that are not hidden, in the archive's own order.
    pub(crate) fn for_each_file(&self, visit: Visit) -> Result<()> {
        if self.bytes.starts_with(b"PK\x03\x04") { self.for_each_in_zip(visit) } else { self.for_each_in_tar(visit) }
    }

    fn for_each_in_zip(&self, visit: Visit) -> Result<()> {
        let mut zip = zip::ZipArchive::new(Cursor::new(self.bytes)).map_err(|cause| self.damaged(cause))?;
        for index in 0..zip.len() {
            let mut member = zip.by_index(index).map_err(|cause| self.damaged(cause))?;
            if member.is_file() {
                let name = PathBuf::from(member.name());
                self.visit_member(&name, member.size(), &mut member, visit)?;
            }
        }
        Ok(())
    }

    fn for_each_in_tar(&self, visit: Visit) -> Result<()> {
        let damaged = |cause: io::Error| self.damaged(cause);
        let mut tar = tar::Archive::new(decompressed(self.bytes));
        for member in tar.entries().map_err(damaged)? {
            let mut member = member.map_err(damaged)?;
            if member.header().entry_type().is_file() {
                let name = member.path().map_err(damaged)?.into_owned();
                self.visit_member(&name, member.size(), &mut member, visit)?;
            } else if member.link_name_bytes().is_some() {
                tracing::warn!("{}: passing over the link {:?}", self.path.display(), member.path().map_err(damaged)?);
            }
        }
        // The checksum of gzip or xz comes after the end of the tar, so the rest is read too.
        io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(damaged)?;
        Ok(())
    }

    /// `size` is the number of bytes that the archive says the member has.
    fn visit_member(&self, name: &Path, size: u64, content: &mut dyn Read, visit: Visit) -> Result<()> {
        let name: PathBuf = name.iter().filter(|&part| part != "." && part != "/").collect();
        check_file_size(&self.path.join(&name), size)?;
        if name.iter().any(is_hidden) {
            return Ok(());
        }
        // Asking for one byte more reaches the member's end, which is when zip compares its checksum.
        visit(name, &mut content.take(size + 1))
    }

    /// The error for an archive that cannot be read. Libraries may quote its bytes, so `cause` is cut at the first one
    /// that is not printable.
    pub(crate) fn damaged(&self, cause: impl Display) -> Error {
        let is_printable = |character: &char| *character == ' ' || character.is_ascii_graphic();
        let cause: String = cause.to_string().chars().take_while(is_printable).take(100).collect();
        let problem = format!(
            "this is not a whole tar or zip archive; it may be truncated, or one compressed file that needs unpacking \
             ({cause})"
        );
        Error::in_file(self.path, problem)
    }
}
