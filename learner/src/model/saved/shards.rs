//! Weights in a folder, as Hugging Face's `save_pretrained` writes them: one file, or shards with an index.

use super::file::parse;
use super::tensor::{LIMIT_MIB, Tensor};
use fedclock_base::{Error, Input, Result, read_input};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// What stands for a folder, in order of preference. A run's folder has the first too.
const MAIN_FILES: [&str; 5] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "adapter_model.safetensors",
];

/// The file that holds or lists all the weights at `path`.
pub(super) fn main_file(path: &Path) -> Result<PathBuf> {
    if is_one_of_several(path) {
        return Err(Error::in_file(path, "this is one shard of several; name their folder, or their index.json"));
    }
    if !path.is_dir() {
        return Ok(path.into());
    }
    MAIN_FILES.iter().map(|name| path.join(name)).find(|file| file.exists()).ok_or_else(|| {
        Error::in_file(path, format!("the folder has none of {}; name the file of weights", MAIN_FILES.join(", ")))
    })
}

/// Shards are named like `model-00001-of-00003.safetensors`.
fn is_one_of_several(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let Some((_, count)) = stem.rsplit_once("-of-") else { return false };
    count.len() >= 5 && count.parse().is_ok_and(|count: u32| count > 1)
}

#[derive(Deserialize)]
pub(super) struct Index {
    /// The file that holds each tensor.
    weight_map: BTreeMap<String, PathBuf>,
}

impl Index {
    /// `None` if `bytes` are not an index.
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }

    /// `path` is the index's own.
    pub(super) fn read(&self, path: &Path, inputs: &mut Vec<Input>) -> Result<Vec<Tensor>> {
        let refuse = |cause: String| Err(Error::in_file(path, cause));
        let too_large = || refuse(format!("the shards are larger than the limit of {LIMIT_MIB} MiB in all"));
        let shards = BTreeSet::from_iter(self.weight_map.values());
        if let Some(shard) = shards.iter().find(|shard| shard.file_name() != Some(shard.as_os_str())) {
            return refuse(format!("the shard {shard:?} is not a file beside the index"));
        }
        let sizes = shards.iter().filter_map(|shard| Some(path.with_file_name(shard).metadata().ok()?.len()));
        if sizes.sum::<u64>() > LIMIT_MIB << 20 {
            return too_large();
        }
        let mut tensors: Vec<Tensor> = Vec::new();
        let mut unpacked = 0;
        for shard in shards {
            let file = path.with_file_name(shard);
            let (bytes, input) = read_input(&file, LIMIT_MIB)?;
            inputs.push(input);
            let mut own = parse(&bytes).map_err(|cause| Error::in_file(&file, cause))?;
            own.retain(|tensor| self.weight_map.get(&tensor.name) == Some(shard));
            unpacked += own.iter().map(|tensor| tensor.bytes.len() as u64).sum::<u64>();
            if unpacked > LIMIT_MIB << 20 {
                return too_large();
            }
            tensors.append(&mut own);
        }
        let found = BTreeSet::from_iter(tensors.iter().map(|tensor| &tensor.name));
        match self.weight_map.iter().find(|(name, _)| !found.contains(name)) {
            Some((name, shard)) => refuse(format!("the index puts {name:?} in {shard:?}, which does not hold it")),
            None => Ok(tensors),
        }
    }
}
