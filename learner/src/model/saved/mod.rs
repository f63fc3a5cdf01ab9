//! Reads saved weights as data, whichever usual way they were saved in. The content tells the forms apart, not the
//! file's name, and nothing in a file is run.

mod arrays;
mod checkpoint;
mod foreign;
mod shards;
mod torch;

use fedclock_base::{Error, Input, Result, read_input};
use fedclock_formats::npy;
use fedclock_formats::pickle::is_pickle;
use safetensors::{Dtype, SafeTensors};
use std::io::Cursor;
use std::path::Path;

/// The limit on the files of one model, and on their tensors once unpacked.
const LIMIT_MIB: u64 = 4096;
const MAX_TENSORS: usize = 100_000;
/// Compression, shared storage and strides of 0 let tensors outgrow their file. They may take this many times its
/// size, and [`SPARE_MIB`] more.
const MAX_EXPANSION: u64 = 32;
const SPARE_MIB: u64 = 64;

/// The way round every form that cannot be read.
const SAVE_AGAIN: &str = "save the weights with torch.save(model.state_dict(), FILE)";

pub(super) struct Tensor {
    pub(super) name: String,
    pub(super) shape: Vec<usize>,
    pub(super) dtype: Dtype,
    /// Little-endian, in row-major order.
    pub(super) bytes: Vec<u8>,
}

/// The name that `numpy.savez` gives to an array without one. The members of a saved list get it too.
pub(super) fn unnamed(position: usize) -> String {
    format!("arr_{position}")
}

/// The tensors at `path`, under the names that they were saved with.
pub(super) fn read(path: &Path, inputs: &mut Vec<Input>) -> Result<Vec<Tensor>> {
    let path = &shards::main_file(path)?;
    let (bytes, input) = read_input(path, LIMIT_MIB)?;
    inputs.push(input);
    match shards::Index::parse(&bytes) {
        Some(index) => index.read(path, inputs),
        None => parse(&bytes).map_err(|cause| Error::in_file(path, cause)),
    }
}

/// The tensors in one file.
pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Tensor>, String> {
    let budget = &mut Budget::for_file(bytes);
    // A safetensors file starts with a length, which may look like the mark of any other form. So it is tried first.
    match SafeTensors::deserialize(bytes) {
        Ok(file) => Ok(copy_safetensors(&file)),
        Err(cause) if bytes.get(8..10) == Some(b"{\"") => {
            Err(format!("this is not a whole safetensors file; it may be truncated ({cause})"))
        }
        Err(_) if bytes.starts_with(b"PK") => parse_zip(bytes, budget),
        Err(_) if torch::is_legacy(bytes) => torch::read_legacy(bytes, budget),
        Err(_) if is_pickle(bytes) => checkpoint::read_plain_pickle(bytes, budget),
        Err(_) if bytes.starts_with(npy::MAGIC) => arrays::read_npy(bytes, budget),
        Err(_) => Err(foreign::describe_file(bytes)),
    }
}

fn copy_safetensors(file: &SafeTensors) -> Vec<Tensor> {
    let tensors = file.iter().map(|(name, view)| Tensor {
        name: name.into(),
        shape: view.shape().into(),
        dtype: view.dtype(),
        bytes: view.data().into(),
    });
    tensors.collect()
}

fn parse_zip(bytes: &[u8], budget: &mut Budget) -> Result<Vec<Tensor>, String> {
    let archive = &mut npy::Archive::new(Cursor::new(bytes)).map_err(|cause| {
        format!(
            "this is not a whole safetensors file, nor a whole archive from torch.save or numpy.savez; it may be \
             truncated ({cause})"
        )
    })?;
    if let Some(description) = foreign::describe_archive(archive) {
        return Err(description);
    }
    match torch::folder_in(archive) {
        Some(folder) => torch::read_zip(bytes, archive, &folder, budget),
        None => arrays::read_npz(archive, budget),
    }
}

/// What one file may still unpack to. Each reader asks before it allocates.
struct Budget {
    bytes: u64,
    tensors: usize,
}

impl Budget {
    fn for_file(file: &[u8]) -> Self {
        let bytes = MAX_EXPANSION * file.len() as u64 + (SPARE_MIB << 20);
        Self { bytes: bytes.min(LIMIT_MIB << 20), tensors: MAX_TENSORS }
    }

    fn spend(&mut self, name: &str, bytes: u64) -> Result<(), String> {
        self.tensors = self
            .tensors
            .checked_sub(1)
            .ok_or_else(|| format!("the file has more than the limit of {MAX_TENSORS} tensors"))?;
        self.bytes = self.bytes.checked_sub(bytes).ok_or_else(|| {
            format!(
                "with `{name}`, the tensors pass the limit of {MAX_EXPANSION} times the file's size plus {SPARE_MIB} \
                 MiB, or of {LIMIT_MIB} MiB in all; if the file is sound, save it without compression or shared storage"
            )
        })?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    fn fixture(name: &str) -> Vec<u8> {
        std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/weights").join(name)).unwrap()
    }

    #[test]
    fn names_and_types_stay_as_they_were_saved() {
        let first = |name| parse(&fixture(name)).unwrap().into_iter().next().map(|own| (own.name, own.dtype)).unwrap();
        assert_eq!(first("readable/wrapped.pth"), ("module._orig_mod.0.weight".into(), Dtype::F32));
        assert_eq!(first("readable/flower.npz"), ("arr_0".into(), Dtype::F32));
        assert_eq!(first("readable/bfloat16.pth"), ("0.weight".into(), Dtype::BF16));
    }

    /// The forms without a checksum, in which damage reaches the readers.
    const UNCHECKED: [&str; 6] =
        ["checkpoint-legacy.pth", "views-legacy.pth", "module-legacy.pth", "state.pkl", "arrays.pkl", "dict.npy"];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, failure_persistence: None, ..Default::default() })]
        #[test]
        fn a_damaged_file_gives_whole_tensors_or_an_error(
            name in select([&UNCHECKED[..], &["state.pth", "flower.npz"]].concat()),
            changes in prop::collection::vec((any::<Index>(), any::<u8>()), 1..4),
        ) {
            let mut bytes = fixture(&format!("readable/{name}"));
            for (place, byte) in changes {
                *place.get_mut(&mut bytes) = byte;
            }
            for tensor in parse(&bytes).unwrap_or_default() {
                let elements = tensor.shape.iter().fold(1, |product: usize, &extent| product.saturating_mul(extent));
                prop_assert_eq!(8 * tensor.bytes.len(), elements * tensor.dtype.bitsize());
            }
        }
    }
}
