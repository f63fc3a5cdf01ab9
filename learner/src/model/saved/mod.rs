//! Reads saved weights as data, whichever usual way they were saved in. The content tells the forms apart, not the
//! file's name, and nothing in a file is run.

mod arrays;
mod checkpoint;
mod file;
mod foreign;
mod shards;
mod tensor;
mod torch;
mod torch_tensor;

pub(super) use file::parse;
pub(super) use tensor::{Tensor, unnamed};

use fedclock_base::{Error, Input, Result, read_input};
use std::path::Path;
use tensor::LIMIT_MIB;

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
