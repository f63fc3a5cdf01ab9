//! Where samples come from, and which client holds which.

mod cache;
mod columns;
mod config;
mod dataset;
mod files;
mod labels;
mod limits;
mod loaded;
mod partition;
mod progress;
#[cfg(test)]
mod reader_tests;
mod samples;
mod sources;
mod spelling;
mod splits;
mod synthetic;
mod unused;

#[doc(hidden)]
pub use {
    config::DataConfig,
    dataset::{Dataset, probe_rows},
    loaded::{Classes, Loaded, Owners},
    samples::{Features, Samples, Shape},
    sources::find_fashion_mnist,
};
