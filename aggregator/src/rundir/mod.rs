//! The files of a run. `docs/runs.md` describes their formats.

mod history;
mod manifest;
mod tables;

pub(crate) use history::History;
pub(crate) use manifest::{Manifest, Status};
pub(crate) use tables::{Tables, TimingTable, write_clients};
pub use tables::{Tally, Timing};

use fedclock_base::{Error, Result};
use fedclock_protocol::TensorInfo;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

const CONFIG: &str = "config.toml";
const MANIFEST: &str = "manifest.json";
const CLIENTS: &str = "clients.csv";
const ROUNDS: &str = "rounds.csv";
const PARTICIPATION: &str = "participation.csv";
const TIMING: &str = "timing.csv";
const HISTORY_JSON: &str = "training_perf.json";
const HISTORY_PICKLE: &str = "training_perf";
const MODEL: &str = "model.safetensors";
/// The command writes this from the other files.
const REPORT: &str = "report.html";
const FILES: [&str; 10] =
    [MANIFEST, CONFIG, CLIENTS, ROUNDS, PARTICIPATION, TIMING, HISTORY_JSON, HISTORY_PICKLE, MODEL, REPORT];

/// Where a run directory goes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Destination {
    /// This folder, which must not hold a run.
    Exactly(PathBuf),
    /// A new folder in this one, named after the experiment.
    Under(PathBuf),
}

impl Destination {
    /// Refuses a folder where a run would overwrite something. It creates nothing, so bad input leaves no trace.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_for(&FILES)
    }

    fn check_for(&self, files: &[&str]) -> Result<()> {
        let Self::Exactly(path) = self else { return Ok(()) };
        let problem = match files.iter().copied().find(|file| path.join(file).symlink_metadata().is_ok()) {
            Some(MANIFEST) => "this folder already holds a run".into(),
            Some(file) => format!("a run would overwrite this folder's {file}"),
            None if path.is_file() => "this is a file, not a folder".into(),
            None => return Ok(()),
        };
        Err(Error::in_file(path, format!("{problem}; give another --out")))
    }

    /// Makes the folder, where none of `files` may exist yet.
    pub fn create(&self, name: &str, files: &[&str]) -> Result<PathBuf> {
        let (Self::Exactly(parent) | Self::Under(parent)) = self;
        self.check_for(files)?;
        fs::create_dir_all(parent).map_err(|cause| unusable(parent, cause))?;
        if let Self::Exactly(path) = self {
            return Ok(path.clone());
        }
        let stem = folder_name(name);
        let mut number = 1;
        loop {
            let path = parent.join(format!("{stem}-{number}"));
            match fs::create_dir(&path) {
                Ok(()) => return Ok(path),
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => number += 1,
                Err(cause) => return Err(unusable(&path, cause)),
            }
        }
    }
}

/// A short name, safe in any path and shell, that still looks like `name`.
pub fn folder_name(name: &str) -> String {
    let stem: String = name.chars().take(50).map(|c| if c.is_alphanumeric() { c } else { '-' }).collect();
    Some(stem.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("run").to_owned()
}

fn unusable(path: &Path, cause: std::io::Error) -> Error {
    Error::in_file(path, format!("cannot start a run in this folder: {cause}"))
}

pub(crate) struct RunDir(PathBuf);

impl RunDir {
    /// Claims the folder and writes the config into it.
    pub(crate) fn create(destination: &Destination, name: &str, config: &str) -> Result<Self> {
        let path = destination.create(name, &FILES)?;
        // Of two processes that race for one folder, only one can create this file.
        let mut file = File::create_new(path.join(CONFIG)).map_err(|cause| unusable(&path, cause))?;
        file.write_all(config.as_bytes()).map_err(|cause| Error::writing(&path.join(CONFIG), cause))?;
        Ok(Self(path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Writes a whole file so that a reader sees the old content or the new, never a part.
    fn replace(&self, name: &str, bytes: Result<Vec<u8>, impl std::fmt::Display>) -> Result<()> {
        let (path, partial) = (self.0.join(name), self.0.join(format!(".{name}.partial")));
        let bytes = bytes.map_err(|cause| Error::writing(&path, cause))?;
        fs::write(&partial, bytes)
            .and_then(|()| fs::rename(&partial, &path))
            .map_err(|cause| Error::writing(&path, cause))
    }

    pub(crate) fn write_model(&self, tensors: &[TensorInfo], mut weights: &[f32]) -> Result<()> {
        let views = tensors.iter().map(|tensor| {
            let values = weights.split_off(..tensor.elements()).expect("the tensors add up to the model");
            Ok((&tensor.name, TensorView::new(Dtype::F32, tensor.shape.clone(), bytemuck::cast_slice(values))?))
        });
        // No metadata: it is kept in a hash map, whose order would change the bytes.
        self.replace(MODEL, views.collect::<Result<Vec<_>, _>>().and_then(|views| safetensors::serialize(views, None)))
    }
}
