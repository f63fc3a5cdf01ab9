//! Finding a data set's files in a folder or an archive, and knowing their content before any is decoded.

use crate::limits::LIMIT_MIB;
use crate::progress::{Progress, in_parallel};
use fedclock_base::{Error, Input, Result, digest, read_input};
use fedclock_formats::lfs::is_lfs_pointer;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

/// Files whose digests are known. Only one of them need be in memory at a time.
pub(crate) struct Files {
    pub(crate) paths: Vec<PathBuf>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) bytes: u64,
}

impl Files {
    pub(crate) fn new(paths: Vec<PathBuf>) -> Result<Self> {
        let read = |path: &PathBuf| {
            let (bytes, input) = read_input(path, LIMIT_MIB)?;
            refuse_lfs_pointer(path, &bytes)?;
            Ok((bytes.len() as u64, input))
        };
        let (sizes, inputs): (Vec<u64>, _) = in_parallel("reading files", paths.iter(), read)?.into_iter().unzip();
        Ok(Self { paths, inputs, bytes: sizes.iter().sum() })
    }

    /// The content that the digest stands for.
    pub(crate) fn read(&self, index: usize) -> Result<Vec<u8>> {
        let (bytes, input) = read_input(&self.paths[index], LIMIT_MIB)?;
        match input == self.inputs[index] {
            true => Ok(bytes),
            false => Err(Error::in_file(&self.paths[index], "the file changed while it was being read")),
        }
    }

    /// One digest of all the files, and of their names under `root`.
    pub(crate) fn digest(&self, root: &Path) -> String {
        let line = |(path, input): (&PathBuf, &Input)| {
            let name = path.strip_prefix(root).unwrap_or(path).to_string_lossy();
            format!("{}  {}\n", input.sha256, name.replace(std::path::MAIN_SEPARATOR, "/"))
        };
        digest(self.paths.iter().zip(&self.inputs).map(line).collect::<String>().as_bytes())
    }
}

pub(crate) fn refuse_lfs_pointer(path: &Path, start: &[u8]) -> Result<()> {
    if is_lfs_pointer(start) {
        let cause = "this is a Git LFS pointer, not the data; install Git LFS and run `git lfs pull` in its repository";
        return Err(Error::in_file(path, cause));
    }
    Ok(())
}

/// The content of a file that may be compressed with gzip or xz.
pub(crate) fn decompressed(bytes: &[u8]) -> Box<dyn Read + '_> {
    match bytes {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new(bytes, true)),
        _ => Box::new(bytes),
    }
}

/// What an editor or an operating system leaves beside the data.
fn is_hidden(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || name == "__MACOSX"
}

/// The files in `folder` and up to `depth` folders below it, relative to it and in order.
pub(crate) fn list(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let failed = |cause| Error::in_file(folder, cause);
    let mut names = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(failed)? {
        let name = PathBuf::from(entry.map_err(failed)?.file_name());
        if is_hidden(name.as_os_str()) {
            continue;
        } else if !folder.join(&name).is_dir() {
            names.push(name);
        } else if depth > 0 {
            names.extend(list(&folder.join(&name), depth - 1)?.iter().map(|inner| name.join(inner)));
        }
    }
    names.sort_unstable();
    Ok(names)
}

pub(crate) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Split {
    Train,
    Test,
}

/// Picks a data set's files from the sorted names in a folder or an archive, or says what is missing.
pub(crate) type Choose = fn(&[PathBuf]) -> Result<Vec<(PathBuf, Split)>, String>;

/// A data set as a folder, an archive or a single file.
pub(crate) struct Bundle<'a> {
    root: &'a Path,
    pub(crate) files: Files,
    content: Content,
}

enum Content {
    /// The split of each of the files.
    Loose(Vec<Split>),
    /// The one file is an archive, which is opened only to decode it.
    Packed(Choose),
}

impl<'a> Bundle<'a> {
    /// Deep enough for `femnist/data/train/shard.json`.
    const DEPTH: usize = 3;

    pub(crate) fn open(root: &'a Path, choose: Choose) -> Result<Self> {
        let (paths, content) = if root.is_dir() {
            let chosen = choose(&list(root, Self::DEPTH)?).map_err(|cause| Error::in_file(root, cause))?;
            let (paths, splits) = chosen.into_iter().map(|(name, split)| (root.join(name), split)).unzip();
            (paths, Content::Loose(splits))
        } else if has_extension(root, &["tar", "gz", "tgz", "xz", "txz", "zip"]) {
            (vec![root.to_owned()], Content::Packed(choose))
        } else {
            (vec![root.to_owned()], Content::Loose(vec![Split::Train]))
        };
        Ok(Self { root, files: Files::new(paths)?, content })
    }

    /// All that decoding depends on.
    pub(crate) fn key(&self) -> (String, bool) {
        (self.files.digest(self.root), matches!(self.content, Content::Packed(_)))
    }

    /// Decodes each chosen file, in memory. The order of the results is `choose`'s, not an archive's own.
    pub(crate) fn decode<T: Send>(
        &self,
        decode: impl Fn(&Path, &[u8]) -> Result<T> + Sync,
    ) -> Result<Vec<(PathBuf, Split, T)>> {
        let decode = |path: PathBuf, split, bytes: &[u8]| decode(&path, bytes).map(|decoded| (path, split, decoded));
        let choose = match &self.content {
            Content::Packed(choose) => choose,
            Content::Loose(splits) => {
                return in_parallel("decoding files", splits.iter().enumerate(), |(index, &split)| {
                    decode(self.files.paths[index].clone(), split, &self.files.read(index)?)
                });
            }
        };
        let (archive, mut names) = (self.files.read(0)?, Vec::new());
        each_member(self.root, &archive, &mut |name, _| {
            names.push(name);
            Ok(())
        })?;
        names.sort_unstable();
        let chosen = choose(&names).map_err(|cause| Error::in_file(self.root, cause))?;
        let (progress, mut results) = (Progress::new("decoding files", chosen.len()), Vec::new());
        each_member(self.root, &archive, &mut |name, content| {
            let Some(index) = chosen.iter().position(|(wanted, _)| *wanted == name) else { return Ok(()) };
            let mut bytes = Vec::new();
            content.read_to_end(&mut bytes).map_err(|cause| damaged(self.root, cause))?;
            results.push((index, decode(self.root.join(name), chosen[index].1, &bytes)?));
            progress.step();
            Ok(())
        })?;
        results.sort_by_key(|&(index, _)| index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    let cause: String = cause.to_string().chars().take_while(|c| *c == ' ' || c.is_ascii_graphic()).take(100).collect();
    Error::in_file(
        path,
        format!(
            "this is not a whole tar or zip archive; it may be truncated, or one compressed file that needs unpacking ({cause})"
        ),
    )
}

/// Visits the files in an archive, and checks the archive to its end.
fn each_member(path: &Path, archive: &[u8], visit: &mut dyn FnMut(PathBuf, &mut dyn Read) -> Result<()>) -> Result<()> {
    let mut visit = |name: &Path, size: u64, content: &mut dyn Read| {
        let name: PathBuf = name.iter().filter(|&part| part != "." && part != "/").collect();
        if size > LIMIT_MIB << 20 {
            return Err(Error::in_file(
                &path.join(name),
                format!("the file is larger than the limit of {LIMIT_MIB} MiB"),
            ));
        }
        if name.iter().any(is_hidden) { Ok(()) } else { visit(name, &mut content.take(size + 1)) }
    };
    if archive.starts_with(b"PK\x03\x04") {
        let mut zip = zip::ZipArchive::new(Cursor::new(archive)).map_err(|cause| damaged(path, cause))?;
        return (0..zip.len()).try_for_each(|index| {
            let mut member = zip.by_index(index).map_err(|cause| damaged(path, cause))?;
            let name = PathBuf::from(member.name());
            if member.is_file() { visit(&name, member.size(), &mut member) } else { Ok(()) }
        });
    }
    let damaged = |cause: io::Error| damaged(path, cause);
    let mut tar = tar::Archive::new(decompressed(archive));
    for member in tar.entries().map_err(damaged)? {
        let mut member = member.map_err(damaged)?;
        if member.header().entry_type().is_file() {
            let name = member.path().map_err(damaged)?.into_owned();
            visit(&name, member.size(), &mut member)?;
        } else if member.link_name_bytes().is_some() {
            tracing::warn!("{}: passing over the link {:?}", path.display(), member.path().map_err(damaged)?);
        }
    }
    // The checksum of gzip or xz comes after the end of the tar.
    io::copy(&mut tar.into_inner(), &mut io::sink()).map(drop).map_err(damaged)
}
