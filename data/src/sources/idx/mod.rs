//! MNIST and its relatives, each from four files: the images and the labels for training and for testing.

mod array;
mod names;

pub(super) use names::locate;

use crate::cache;
use crate::files::Files;
use crate::labels::whole_label;
use crate::limits::MAX_CLASSES;
use crate::loaded::{Classes, Loaded};
use crate::samples::{Samples, Shape};
use crate::splits::Split;
use array::{Array, ValueType};
use fedclock_base::{Error, Input, Result};
use names::{Content, FileSet};
use std::path::Path;

/// How a set's files differ from MNIST's.
struct Quirks {
    /// Each image is stored column by column.
    is_transposed: bool,
    first_label: u32,
    /// The classes, where they are characters other than digits.
    alphabet: Option<&'static str>,
}

impl Quirks {
    fn of(set: &str) -> Self {
        let alphabet = match set {
            "emnist-byclass" => Some("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"),
            "emnist-bymerge" | "emnist-balanced" => Some("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabdefghnqrt"),
            "emnist-letters" => Some("ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
            _ => None,
        };
        Self { is_transposed: set.starts_with("emnist"), first_label: u32::from(set == "emnist-letters"), alphabet }
    }
}

/// `source` is `data.source`.
pub(super) fn read(source: &str, path: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let set = FileSet::find(source, path)?;
    let mut paths = Vec::new();
    for split in [Split::Train, Split::Test] {
        for content in [Content::Images, Content::Labels] {
            paths.push(set.file(split, content)?.to_owned());
        }
    }
    let files = Files::new(paths)?;
    inputs.extend(files.inputs.clone());
    // The name of a file says whether it is IDX or npz.
    let names: Vec<_> = files.paths.iter().map(|path| path.file_name()).collect();
    let key = ("idx", &set.name, names, files.digests());
    cache::cached(path, key, files.are_slow_to_decode(), || decode(path, &files, &Quirks::of(&set.name)))
}

/// `files` has the training images, their labels, the test images and their labels, in this order.
fn decode(path: &Path, files: &Files, quirks: &Quirks) -> Result<Loaded> {
    let read_split = |images_index: usize, labels_index: usize| -> Result<(Shape, Samples)> {
        let images_path = &files.paths[images_index];
        let labels_path = &files.paths[labels_index];
        let images = Array::parse(images_path, &files.read(images_index)?)?;
        let (shape, pixels) = upright_images(images, quirks).map_err(|cause| Error::in_file(images_path, cause))?;
        let labels = Array::parse(labels_path, &files.read(labels_index)?)?;
        let labels = labels_from_zero(&labels, quirks).map_err(|cause| Error::in_file(labels_path, cause))?;
        let count = pixels.len() / shape.len();
        if labels.len() != count {
            let cause = format!("there are {} labels, but {} has {count} images", labels.len(), images_path.display());
            return Err(Error::in_file(labels_path, cause));
        }
        Ok((shape, Samples::bytes(pixels, shape.len(), labels)))
    };
    let (shape, train) = read_split(0, 1)?;
    let (test_shape, test) = read_split(2, 3)?;
    if shape != test_shape {
        return Err(Error::in_file(path, format!("the training set has {shape}, but the test set {test_shape}")));
    }
    let count = train.labels.iter().chain(&test.labels).max().map_or(0, |&largest| largest as usize + 1);
    let classes = match quirks.alphabet {
        Some(alphabet) => Classes::Named(alphabet.chars().take(count).map(String::from).collect()),
        None => Classes::Numbered,
    };
    Ok(Loaded { shape, classes, train, test, owners: None })
}

fn upright_images(array: Array, quirks: &Quirks) -> Result<(Shape, Vec<u8>), String> {
    let (&[_, rows, columns], ValueType::Byte) = (&array.extents[..], array.value_type) else {
        return Err(format!("images are bytes in 3 dimensions, but this array has the shape {:?}", array.extents));
    };
    let mut pixels = array.bytes;
    if !quirks.is_transposed {
        return Ok((Shape::image(1, rows, columns), pixels));
    }
    for image in pixels.chunks_exact_mut(rows * columns) {
        let stored = image.to_vec();
        for (place, pixel) in stored.into_iter().enumerate() {
            image[(place % columns) * rows + place / columns] = pixel;
        }
    }
    Ok((Shape::image(1, columns, rows), pixels))
}

fn labels_from_zero(array: &Array, quirks: &Quirks) -> Result<Vec<u32>, String> {
    /// QMNIST has the class and seven facts about the writer and the scan.
    const QMNIST_COLUMNS: usize = 8;
    let values = array.integers();
    let labels: Vec<i32> = match (&array.extents[..], array.value_type) {
        ([_] | [_, 1], _) => values,
        ([_, QMNIST_COLUMNS], ValueType::BigEndianI32) => values.into_iter().step_by(QMNIST_COLUMNS).collect(),
        (extents, _) => {
            return Err(format!("labels are one number for each image, but this array has the shape {extents:?}"));
        }
    };
    let first = quirks.first_label;
    let classes = quirks.alphabet.map_or(MAX_CLASSES, |alphabet| alphabet.len() as u32);
    let from_zero = |(image, label): (usize, i32)| {
        whole_label(f64::from(label) - f64::from(first)).filter(|&class| class < classes).ok_or_else(|| {
            format!("image {image} has the label {label}, but this set's are {first} to {}", first + classes - 1)
        })
    };
    labels.into_iter().enumerate().map(from_zero).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    const FILES: [&str; 4] =
        ["train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"];
    const IMAGES: &[u8] = b"\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x03\x01\x02\x03\x04\x05\xff";
    const LABELS: &[u8] = b"\0\0\x08\x01\0\0\0\x02\x07\x00";

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    /// A plain test set, and these training files.
    fn read_with(images_name: &str, images: &[u8], labels: &[u8]) -> Result<Loaded> {
        let folder = tempfile::tempdir().unwrap();
        for (file, bytes) in [(images_name, images), (FILES[1], labels), (FILES[2], IMAGES), (FILES[3], LABELS)] {
            std::fs::write(folder.path().join(file), bytes).unwrap();
        }
        read("mnist", folder.path(), &mut Vec::new())
    }

    #[test]
    fn gzipped_and_plain_files_read_alike() {
        let expected = Samples::bytes(vec![1, 2, 3, 4, 5, 255], 3, vec![7, 0]);
        for name in ["train-images-idx3-ubyte.gz", "train-images.idx3-ubyte.gz", "train-images-idx3-ubyte"] {
            for images in [IMAGES, &gzip(IMAGES)] {
                let loaded = read_with(name, images, LABELS).unwrap();
                assert_eq!((loaded.shape, &loaded.train, &loaded.test), (Shape::image(1, 1, 3), &expected, &expected));
            }
        }
    }

    #[test]
    fn damaged_files_are_named() {
        for (name, images, labels, message) in [
            (FILES[0], &IMAGES[..20], LABELS, "idx3-ubyte: the file is truncated or damaged (it has 4 of 6"),
            ("train-images-idx3-ubyte.gz", &gzip(IMAGES)[..25], LABELS, "ubyte.gz: the file is truncated"),
            (FILES[0], b"<html>Not found</html>", LABELS, "this is not an IDX file"),
            (FILES[0], LABELS, LABELS, "images are bytes in 3 dimensions"),
            (FILES[0], IMAGES, b"\0\0\x0c\x01\0\0\0\x02\0\0\0\0\xff\xff\xff\xff", "image 1 has the label -1"),
            (FILES[0], b"\0\0\x08\x03\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff", LABELS, "over the limit"),
            (FILES[0], IMAGES, b"\0\0\x08\x01\0\0\0\x01\x07", "there are 1 labels"),
            ("other", IMAGES, LABELS, "found no train-images-idx3-ubyte"),
        ] {
            let error = read_with(name, images, labels).err().unwrap().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
