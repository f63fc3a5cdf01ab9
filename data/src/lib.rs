//! Where samples come from, and which client holds which. This crate knows nothing of models or back ends.
//!
//! Loading a data set takes three steps:
//!
//! 1. `config` holds the `[data]` section, and `validate` checks it.
//! 2. One of the readers in `sources` turns the user's files into a `Loaded`, which has the samples as the files give
//!    them. It collects them in a `spool`, which goes to disk if they are many. `cache` then keeps all but the
//!    smallest results in a file that every learner maps.
//! 3. `prepare` sets samples aside for evaluation, divides the rest among the clients and returns a `Dataset`.
//!
//! Synthetic data skips the second step, since its samples are made when they are needed.
//!
//! The items that are public serve the crate `fedclock-learner`, and may change in any release.

mod archives;
mod augment;
mod bundle;
mod cache;
mod columns;
mod config;
mod dataset;
mod divergence;
mod files;
mod flips;
mod key_column;
mod labels;
mod limits;
mod loaded;
mod mapping;
mod matrix;
mod mean_labels;
mod partition;
mod prepare;
mod progress;
mod samples;
mod sources;
mod spelling;
mod splits;
mod spool;
mod synthetic;
mod test_dealing;
#[cfg(test)]
mod tests;
mod unused;
mod validate;

#[doc(hidden)]
pub use {
    augment::{Augment, View},
    config::DataConfig,
    dataset::{ClientRows, Dataset, probe_positions},
    loaded::Owners,
    matrix::Matrix,
    samples::{Features, Samples, Shape},
    sources::find_fashion_mnist,
};
