//! The two formats of `torch.save`.
//!
//! Both hold a pickle, and beside it the *storages*, which are the bytes of its tensors. Since PyTorch 1.6 the storages
//! are files in a zip archive. In the legacy format they follow the pickle. A TorchScript archive is laid out as the
//! first, with code beside it that is not read.

use super::checkpoint;
use super::tensor::{Budget, SAVE_AGAIN, Tensor};
use super::torch_tensor::{CUT_SHORT, Storages, open_legacy};
use fedclock_formats::npy::Archive;
use fedclock_formats::pickle::{Pickle, Value};
use std::borrow::Cow;
use std::io::{self, Read};

/// The number that the first pickle of a legacy file holds.
const LEGACY_MAGIC: i128 = 0x1950_a86a_20f9_469c_fc6c;

/// The one folder of an archive from `torch.save`, with its slash. `None` for any other archive.
pub(super) fn folder_in(archive: &Archive) -> Option<String> {
    let mut folders = archive.file_names().filter_map(|name| name.strip_suffix("data.pkl"));
    folders.find(|folder| folder.ends_with('/')).map(String::from)
}

pub(super) fn read_zip(
    file: &[u8],
    archive: &mut Archive,
    folder: &str,
    budget: &mut Budget,
) -> Result<Vec<Tensor>, String> {
    let names: Vec<String> = archive.file_names().map(String::from).collect();
    let mut pickle = Cow::default();
    let mut storages = Storages::new();
    // The storages and the tensors that view them may each take up the limit.
    let storage_budget = &mut Budget::for_file(file);
    for name in &names {
        let mut content = || member(file, archive, name, storage_budget);
        match name.strip_prefix(folder) {
            Some("data.pkl") => pickle = content()?,
            Some("byteorder") if *content()? == *b"big" => {
                return Err(format!(
                    "the file is from a big-endian machine; load it in PyTorch here, and {SAVE_AGAIN}"
                ));
            }
            Some(inner) if let Some(key) = inner.strip_prefix("data/") => {
                storages.insert(key.into(), content()?);
            }
            _ => {}
        }
    }
    let (pickle, _) = Pickle::parse_with_instances(&pickle)?;
    checkpoint::read(pickle.root(), &storages, budget)
}

/// The content of a file in the archive, once its checksum has been compared. PyTorch compresses none, so it is
/// usually a stretch of `file`.
fn member<'a>(file: &'a [u8], archive: &mut Archive, name: &str, budget: &mut Budget) -> Result<Cow<'a, [u8]>, String> {
    let damaged = |cause: io::Error| format!("{name:?} in the archive is damaged: {cause}");
    let mut entry = archive.by_name(name).map_err(|cause| damaged(cause.into()))?;
    let size = entry.size();
    budget.spend(name, size)?;
    if entry.compression() != zip::CompressionMethod::Stored {
        let mut bytes = Vec::new();
        entry.take(size + 1).read_to_end(&mut bytes).map_err(damaged)?;
        return Ok(bytes.into());
    }
    // PyTorch can be told to leave checksums out, and then writes 0.
    if entry.crc32() != 0 {
        io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
    }
    let stretch = entry.data_start().and_then(|start| file.get(start as usize..)?.get(..size as usize));
    Ok(stretch.ok_or(CUT_SHORT)?.into())
}

pub(super) fn is_legacy(file: &[u8]) -> bool {
    const FIRST_PICKLE_BYTES: usize = 32;
    let first = Pickle::parse(&file[..file.len().min(FIRST_PICKLE_BYTES)]);
    first.is_ok_and(|first| matches!(first.root(), Value::Int(LEGACY_MAGIC)))
}

pub(super) fn read_legacy(file: &[u8], budget: &mut Budget) -> Result<Vec<Tensor>, String> {
    let (pickle, storages) = open_legacy(file)?;
    checkpoint::read(pickle.root(), &storages, budget)
}
