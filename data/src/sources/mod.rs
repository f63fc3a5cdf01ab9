//! The readers of users' files, one for each value of `data.source`.

pub(crate) mod cifar;
pub(crate) mod csv;
pub(crate) mod idx;
pub(crate) mod images;
pub(crate) mod leaf;
pub(crate) mod npz;
pub(crate) mod parquet;

use std::path::PathBuf;

/// The folder of Fashion-MNIST, if this machine has it in a usual place.
pub fn find_fashion_mnist() -> Option<PathBuf> {
    idx::locate("fashion-mnist").ok()
}
