//! What the readers of all forms share: the tensor that they return, and the limits on what a file may unpack to.

use fedclock_formats::npy::Array;
use npyz::TypeChar;
use safetensors::Dtype;

/// The limit on the files of one model, and on their tensors once unpacked.
pub(super) const LIMIT_MIB: u64 = 4096;
pub(super) const MAX_TENSORS: usize = 100_000;
/// Compression, shared storage and strides of 0 let tensors outgrow their file. They may take this many times its
/// size, and [`SPARE_MIB`] more.
const MAX_EXPANSION: u64 = 32;
const SPARE_MIB: u64 = 64;

/// The advice for a file in any form that cannot be read.
pub(super) const SAVE_AGAIN: &str = "save the weights with torch.save(model.state_dict(), FILE)";

pub(in crate::model) struct Tensor {
    pub(in crate::model) name: String,
    pub(in crate::model) shape: Vec<usize>,
    pub(in crate::model) dtype: Dtype,
    /// Little-endian, in row-major order.
    pub(in crate::model) bytes: Vec<u8>,
}

/// The name that `numpy.savez` gives to an array without one. The members of a saved list get it too.
pub(in crate::model) fn unnamed(position: usize) -> String {
    format!("arr_{position}")
}

impl Tensor {
    /// Copies one of NumPy's arrays.
    pub(super) fn of_array(array: Array, budget: &mut Budget) -> Result<Self, String> {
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
        Ok(Self { name: array.name.clone(), shape: array.shape.clone(), dtype, bytes: array.little_endian()? })
    }
}

/// What one file may still unpack to. Each reader asks before it allocates.
pub(super) struct Budget {
    bytes: u64,
    tensors: usize,
}

impl Budget {
    pub(super) fn for_file(file: &[u8]) -> Self {
        let bytes = MAX_EXPANSION * file.len() as u64 + (SPARE_MIB << 20);
        Self { bytes: bytes.min(LIMIT_MIB << 20), tensors: MAX_TENSORS }
    }

    /// Takes one tensor of this many bytes off the budget, or fails if that passes a limit.
    pub(super) fn spend(&mut self, name: &str, bytes: u64) -> Result<(), String> {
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
