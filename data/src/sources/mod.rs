//! The readers of users' files, and the choice among them by `data.source`.
//!
//! A reader returns a [`Loaded`], and adds the digest of what it read to the run's list of inputs.

pub(crate) mod cifar;
mod csv;
mod idx;
pub(crate) mod images;
mod leaf;
mod npz;
mod parquet;

use crate::config::{DataConfig, Source};
use crate::loaded::Loaded;
use cifar::Variant;
use fedclock_base::{Input, Result};
use std::path::PathBuf;

/// Reads the files that a validated `config` names. Returns `None` for synthetic data, which has no files.
pub(crate) fn read(config: &DataConfig, inputs: &mut Vec<Input>) -> Result<Option<Loaded>> {
    let name = config.source_name();
    let loaded = match (config.source, &config.path) {
        (Some(Source::Mnist | Source::FashionMnist), None) => idx::read(name, &idx::locate(name)?, inputs)?,
        (Some(Source::Mnist | Source::FashionMnist), Some(path)) => idx::read(name, path, inputs)?,
        (Some(Source::Cifar10), Some(path)) => cifar::read(Variant::Ten, path, inputs)?,
        (Some(Source::Cifar100), Some(path)) => cifar::read(Variant::of_cifar100(config)?, path, inputs)?,
        (Some(Source::Npz), Some(path)) => npz::read(path, inputs)?,
        (Some(Source::Leaf), Some(path)) => leaf::read(config, path, inputs)?,
        (Some(Source::Csv), Some(path)) => csv::read(config, path, inputs)?,
        (Some(Source::Parquet), Some(path)) => parquet::read(config, path, inputs)?,
        (Some(Source::Images), Some(path)) => images::read(config, path, inputs)?,
        _ => return Ok(None),
    };
    Ok(Some(loaded))
}

/// The folder of Fashion-MNIST, if this machine has it in a usual place.
pub fn find_fashion_mnist() -> Option<PathBuf> {
    idx::locate("fashion-mnist").ok()
}

impl DataConfig {
    /// Writes out the defaults that depend on the source: the share that is held out for testing, and the path of a
    /// known data set that this machine has in a usual place.
    pub fn fill_defaults(&mut self) {
        if matches!(self.source, Some(Source::Mnist | Source::FashionMnist)) && self.path.is_none() {
            self.path = idx::locate(self.source_name()).ok();
        }
        if self.source.is_some_and(Source::reads_any_data) {
            self.holdout = Some(self.holdout());
        }
    }
}
