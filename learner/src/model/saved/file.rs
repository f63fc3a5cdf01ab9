//! Tells the form of one file of weights by its content, and hands it to the reader of that form.

use super::tensor::{Budget, Tensor};
use super::{arrays, checkpoint, foreign, torch};
use fedclock_formats::npy;
use fedclock_formats::pickle::is_pickle;
use safetensors::SafeTensors;
use std::io::Cursor;

/// The tensors in one file.
pub(in crate::model) fn parse(bytes: &[u8]) -> Result<Vec<Tensor>, String> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;
    use safetensors::Dtype;
    use std::path::Path;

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
