//! The one reader and writer of run directories. A run directory is the folder that holds a run's config, manifest,
//! tables, history, model and checkpoints. `docs/runs.md` describes the formats.
//!
//! This crate knows what the files are called, how they are written so that a crash damages none, and how a reader
//! tells that they are intact. The aggregator decides what goes into a row or a checkpoint, and the report crate works
//! out statistics and figures from what is read here.

mod checkpoint_file;
mod checkpoints;
mod client_states;
mod evaluation;
pub mod files;
mod folder;
mod history;
mod integrity;
mod manifest;
mod measure;
mod plan;
mod record;
mod stored;
mod table_reader;
mod table_writer;
mod tuning;

pub use client_states::{ClientStates, StateIndex, free_disk_bytes};
pub use evaluation::Evaluation;
pub use folder::Destination;
pub use plan::{Plan, Variant};
pub use record::{Guarantee, Noise, Record, Status};

// The rest is public only for fedclock's other crates.
#[doc(hidden)]
pub use {
    checkpoint_file::{CheckpointFloats, CheckpointWriter},
    checkpoints::Checkpoints,
    folder::{RunDir, folder_name},
    history::{History, Labels, Point, Task},
    manifest::{Manifest, ManifestWriter},
    measure::{Better, Measure},
    record::facts_in_words,
    table_reader::{Row, Tail, scan, scan_as, whole_rows},
    table_writer::{Marks, Table, guarded},
    tuning::{Fate, Search, Trial, Tuning},
};
