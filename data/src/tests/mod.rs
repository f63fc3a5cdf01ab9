//! Tests that load whole data sets from folders and archives which they make themselves, with the helpers in this
//! file. All the data sets are too small for the cache.

mod cifar;
mod headers;
mod idx;
mod images;
mod leaf;

use crate::config::DataConfig;
use crate::dataset::Dataset;
use fedclock_base::{Error, Result};
use std::io::{Cursor, Write};
use tempfile::TempDir;

/// Files, each as its path and its content.
type Tree = Vec<(String, Vec<u8>)>;

fn file(name: &str, content: impl AsRef<[u8]>) -> (String, Vec<u8>) {
    (name.into(), content.as_ref().into())
}

fn folder(files: &Tree) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    folder
}

fn tar_gz<'a>(files: impl IntoIterator<Item = &'a (String, Vec<u8>)>) -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, format!("./{name}"), &content[..]).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

fn zip(files: &Tree) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// An IDX file of the type `code`.
fn idx(code: u8, extents: &[u32], values: &[u8]) -> Vec<u8> {
    let extent_bytes: Vec<u8> = extents.iter().flat_map(|extent| extent.to_be_bytes()).collect();
    [&[0, 0, code, extents.len() as u8], &extent_bytes[..], values].concat()
}

/// A `.npy` file. `shape` is a tuple as Python writes it.
fn npy(dtype: &str, shape: &str, values: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': {shape}}}\n");
    let length = (header.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\0", &length[..], header.as_bytes(), values].concat()
}

/// The data and its digests. The paths in `settings` are within `files`.
fn load(settings: &str, files: &Tree) -> Result<(Dataset, Vec<String>)> {
    let folder = folder(files);
    let mut inputs = Vec::new();
    let mut config: DataConfig = toml::from_str(settings).unwrap();
    config.validate()?;
    for (_, path) in config.paths_mut() {
        *path = folder.path().join(&path);
    }
    let data = Dataset::load(&config, 1, &mut inputs)?;
    Ok((data, inputs.into_iter().map(|input| input.sha256).collect()))
}

fn assert_fails(settings: &str, files: &Tree, message: &str) {
    let Err(Error::Input(error)) = load(settings, files) else { panic!("wanted {message}") };
    assert!(error.contains(message), "{error}");
}
