//! Weights that numpy saved: arrays by name, or in order as Flower's examples save them.

use super::checkpoint;
use super::tensor::{Budget, SAVE_AGAIN, Tensor, unnamed};
use fedclock_formats::names::bracketed;
use fedclock_formats::npy::{self, Archive, Array};

pub(super) fn read_npz(archive: &mut Archive, budget: &mut Budget) -> Result<Vec<Tensor>, String> {
    let names = npy::names(archive);
    if names.is_empty() {
        let files = bracketed(archive.file_names());
        return Err(format!(
            "this zip archive is not from torch.save or numpy.savez, and holds {files}; unpack it, or {SAVE_AGAIN}"
        ));
    }
    let mut tensors = Vec::new();
    for name in &names {
        let array = Array::in_archive(archive, name)?;
        if array.holds_objects() && tensors.is_empty() {
            if names.len() > 1 {
                tracing::warn!("model.init holds the arrays {}; only `{name}` is used", bracketed(&names));
            }
            return read_objects(array, budget).map_err(|cause| format!("in `{name}`, {cause}"));
        }
        tensors.push(Tensor::of_array(array, budget)?);
    }
    Ok(tensors)
}

pub(super) fn read_npy(bytes: &[u8], budget: &mut Budget) -> Result<Vec<Tensor>, String> {
    let array = Array::in_bytes(&unnamed(0), bytes)?;
    if array.holds_objects() { read_objects(array, budget) } else { Ok(vec![Tensor::of_array(array, budget)?]) }
}

/// Given a whole dict or list in place of one array, numpy pickles it.
fn read_objects(array: Array, budget: &mut Budget) -> Result<Vec<Tensor>, String> {
    budget.spend(&array.name, array.bytes())?;
    checkpoint::read_plain_pickle(&array.into_pickle()?, budget)
}
