use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// A file that a run read, as its manifest records it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Input {
    pub path: String,
    pub sha256: String,
}

impl Input {
    /// For an input that is not one whole file, such as a folder of images.
    pub fn new(path: &Path, sha256: String) -> Self {
        Self { path: path.display().to_string(), sha256 }
    }
}

/// SHA-256 in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    hexadecimal(&Sha256::digest(bytes))
}

/// The [`digest`] of a file of any size.
pub fn digest_file(path: &Path) -> std::io::Result<String> {
    let mut file = File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hexadecimal(&hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}

/// Two lower-case hexadecimal digits for each byte.
pub fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Reads a whole file of at most `limit_mib` MiB.
pub fn read_input(path: &Path, limit_mib: u64) -> Result<(Vec<u8>, Input)> {
    let failed = |cause| Error::in_file(path, cause);
    let too_large = || Error::in_file(path, format!("the file is larger than the limit of {limit_mib} MiB"));
    let limit = limit_mib << 20;
    let file = File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    if size > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize);
    // A pipe reports no size, so the read is bounded too.
    if file.take(limit + 1).read_to_end(&mut bytes).map_err(failed)? as u64 > limit {
        return Err(too_large());
    }
    let input = Input::new(path, digest(&bytes));
    Ok((bytes, input))
}

/// As [`read_input`], for text.
pub fn read_text(path: &Path, limit_mib: u64) -> Result<(String, Input)> {
    let (bytes, input) = read_input(path, limit_mib)?;
    Ok((decode_text(path, &bytes)?.into_owned(), input))
}

/// The text in the `bytes` of the file at `path`: UTF-8, or UTF-16 with a byte-order mark.
pub fn decode_text<'a>(path: &Path, bytes: &'a [u8]) -> Result<std::borrow::Cow<'a, str>> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        _ => Err(Error::in_file(path, "the file is not UTF-8 text; save it as UTF-8")),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn digest_matches_the_standard_vector() {
        assert_eq!(super::digest(b"abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    }
}
