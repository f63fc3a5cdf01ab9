//! Weights that numpy saved: arrays by name, or in order as Flower's examples save them.

use super::{Budget, SAVE_AGAIN, Tensor, checkpoint, unnamed};
use fedclock_formats::npy::{self, Archive, Array, some_of};
use npyz::TypeChar;
use safetensors::Dtype;

pub(super) fn read_npz(archive: &mut Archive, budget: &mut Budget) -> Result<Vec<Tensor>, String> {
    let names = npy::names(archive);
    if names.is_empty() {
        let files = some_of(archive.file_names());
        return Err(format!(
            "this zip archive is not from torch.save or numpy.savez, and holds {files}; unpack it, or {SAVE_AGAIN}"
        ));
    }
    let mut tensors = Vec::new();
    for name in &names {
        let array = Array::in_archive(archive, name)?;
        if array.holds_objects() && tensors.is_empty() {
            if names.len() > 1 {
                tracing::warn!("model.init holds the arrays {}; only `{name}` is used", some_of(&names));
            }
            return read_objects(array, budget).map_err(|cause| format!("in `{name}`, {cause}"));
        }
        tensors.push(tensor(array, budget)?);
    }
    Ok(tensors)
}

pub(super) fn read_npy(bytes: &[u8], budget: &mut Budget) -> Result<Vec<Tensor>, String> {
    let array = Array::in_bytes(&unnamed(0), bytes)?;
    if array.holds_objects() { read_objects(array, budget) } else { Ok(vec![tensor(array, budget)?]) }
}

/// Given a whole dict or list in place of one array, numpy pickles it.
fn read_objects(array: Array, budget: &mut Budget) -> Result<Vec<Tensor>, String> {
    budget.spend(&array.name, array.bytes())?;
    checkpoint::read_plain_pickle(&array.into_pickle()?, budget)
}

pub(super) fn tensor(array: Array, budget: &mut Budget) -> Result<Tensor, String> {
    let dtype = match array.kind() {
        (TypeChar::Float, 2) => Dtype::F16,
        (TypeChar::Float, 4) => Dtype::F32,
        (TypeChar::Float, 8) => Dtype::F64,
        (TypeChar::Int, 1) => Dtype::I8,
        (TypeChar::Int, 2) => Dtype::I16,
        (TypeChar::Int, 4) => Dtype::I32,
        (TypeChar::Int, 8) => Dtype::I64,
        (TypeChar::Uint, 1) => Dtype::U8,
        (TypeChar::Bool, 1) => Dtype::BOOL,
        _ => return Err(array.not_numbers()),
    };
    budget.spend(&array.name, array.bytes())?;
    Ok(Tensor { name: array.name.clone(), shape: array.shape.clone(), dtype, bytes: array.little_endian()? })
}
