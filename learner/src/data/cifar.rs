//! CIFAR-10, in its binary and its Python form.

use super::files::{Bundle, Split};
use super::{Classes, Loaded, Samples, Shape, cache};
use fedclock_base::{Error, Input, Result};
use fedclock_formats::pickle::{Pickle, Value, is_pickle};
use std::path::{Path, PathBuf};

const BATCHES: [&str; 6] =
    ["data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5", "test_batch"];
const CLASSES: [&str; 10] = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"];
/// The names that the download has, unpacked and packed.
const USUAL: [&str; 4] =
    ["cifar-10-batches-bin", "cifar-10-batches-py", "cifar-10-binary.tar.gz", "cifar-10-python.tar.gz"];
/// All the red values of an image, row by row, then the green and the blue.
const IMAGE: usize = 3 * 32 * 32;

pub(super) const ADVICE: &str =
    "CIFAR-10 is cifar-10-binary.tar.gz or cifar-10-python.tar.gz from https://www.cs.toronto.edu/~kriz/cifar.html";

pub(super) fn read(path: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let usual = USUAL.iter().map(|name| path.join(name)).find(|inner| inner.exists());
    let path = usual.as_deref().unwrap_or(path);
    let bundle = Bundle::open(path, choose)?;
    inputs.extend(bundle.files.inputs.clone());
    // Only unpacking takes time.
    let is_slow = !path.is_dir() && cache::is_slow(1, bundle.files.bytes);
    cache::cached(path, ("cifar10", bundle.key()), is_slow, || {
        let mut splits: [(Vec<u8>, Vec<u32>); 2] = Default::default();
        let batches = bundle.decode(|file, bytes| batch(bytes).map_err(|cause| Error::in_file(file, cause)))?;
        if batches.len() < BATCHES.len() {
            return Err(Error::in_file(path, "this is one batch; name the folder that has all six"));
        }
        for (_, split, (pixels, labels)) in batches {
            splits[split as usize].0.extend(pixels);
            splits[split as usize].1.extend(labels);
        }
        let [train, test] = splits.map(|(pixels, labels)| Samples::bytes(pixels, IMAGE, labels));
        let classes = Classes::Named(CLASSES.map(String::from).into());
        Ok(Loaded { shape: Shape::image(3, 32, 32), classes, train, test, owners: None })
    })
}

/// The six batches of one form in one folder.
fn choose(names: &[PathBuf]) -> Result<Vec<(PathBuf, Split)>, String> {
    let is_batch = |name: &&PathBuf| {
        name.file_stem().is_some_and(|stem| BATCHES.iter().any(|batch| stem == *batch))
            && name.extension().is_none_or(|extension| extension == "bin")
    };
    let first =
        names.iter().find(is_batch).ok_or_else(|| format!("found no data_batch_1 or data_batch_1.bin. {ADVICE}"))?;
    let batches = BATCHES.iter().map(|&batch| {
        let name = first.with_file_name(batch).with_extension(first.extension().unwrap_or_default());
        match names.contains(&name) {
            true => Ok((name, if batch == "test_batch" { Split::Test } else { Split::Train })),
            false => Err(format!("{} is missing", name.display())),
        }
    });
    batches.collect()
}

fn batch(bytes: &[u8]) -> Result<(Vec<u8>, Vec<u32>), String> {
    let (pixels, labels) = if is_pickle(bytes) { python_batch(bytes)? } else { binary_batch(bytes)? };
    match labels.iter().position(|label| !(0..CLASSES.len() as i128).contains(label)) {
        _ if labels.is_empty() => Err("the batch is empty".into()),
        Some(image) => Err(format!("image {image} has the label {}, but CIFAR-10's are 0 to 9", labels[image])),
        None => Ok((pixels, labels.into_iter().map(|label| label as u32).collect())),
    }
}

fn binary_batch(bytes: &[u8]) -> Result<(Vec<u8>, Vec<i128>), String> {
    let (records, []) = bytes.as_chunks::<{ 1 + IMAGE }>() else {
        return Err(format!(
            "the file is truncated or is no batch of CIFAR-10, which has {} bytes an image",
            1 + IMAGE
        ));
    };
    let images: Vec<&[u8]> = records.iter().map(|record| &record[1..]).collect();
    Ok((images.concat(), records.iter().map(|record| record[0].into()).collect()))
}

fn python_batch(bytes: &[u8]) -> Result<(Vec<u8>, Vec<i128>), String> {
    let pickle = Pickle::parse(bytes)?;
    let pixels = match pickle.root().get("data") {
        Some(Value::Array(array)) if array.shape()[1..] == [IMAGE] => array.as_u8(),
        _ => None,
    };
    let pixels = pixels.ok_or_else(|| format!("the pickle needs `data`, a uint8 array with {IMAGE} values a row"))?;
    let whole = |label| if let Value::Int(label) = label { Some(label) } else { None };
    let labels: Option<Vec<i128>> = match pickle.root().get("labels") {
        Some(Value::List(labels)) => labels.iter().map(whole).collect(),
        Some(Value::Array(labels)) => labels.iter().map(whole).collect(),
        _ => None,
    };
    let count = pixels.len() / IMAGE;
    let labels = labels.filter(|labels| labels.len() == count);
    Ok((pixels.to_vec(), labels.ok_or_else(|| format!("the pickle needs `labels`, a list of {count} whole numbers"))?))
}
