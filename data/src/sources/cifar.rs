//! CIFAR-10 and CIFAR-100, each in its binary and its Python form.

use crate::bundle::{Bundle, Choose, Chosen, Decoded};
use crate::cache;
use crate::config::DataConfig;
use crate::loaded::{Classes, Loaded};
use crate::samples::{Samples, Shape};
use crate::splits::{BySplit, Split};
use fedclock_base::{Error, Input, Invalid, Result, decode_text};
use fedclock_formats::pickle::{Pickle, Value, is_pickle};
use serde::Serialize;
use std::path::{Path, PathBuf};

/// The names of the batches, to which the binary form adds `.bin`. The last is for testing.
const CIFAR10_BATCHES: &[&str] =
    &["data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5", "test_batch"];
const CIFAR100_BATCHES: &[&str] = &["train", "test"];
const CIFAR10_CLASSES: [&str; 10] =
    ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"];
/// The files that name CIFAR-100's classes: one in the Python form, and two in the binary form.
const NAME_FILES: [&str; 3] = ["meta", "fine_label_names.txt", "coarse_label_names.txt"];
/// All the red values of an image, row by row, then the green and the blue.
const IMAGE: usize = 3 * 32 * 32;

/// CIFAR-10, or CIFAR-100 with one of its two kinds of label.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) enum Variant {
    Ten,
    Fine,
    Coarse,
}

impl Variant {
    /// The kind of label that `data.label_column` names, as the pickles or Hugging Face's copy spell it.
    pub(crate) fn of_cifar100(config: &DataConfig) -> Result<Self, Invalid> {
        match config.label_column.as_deref().map(str::to_lowercase).as_deref() {
            None | Some("fine" | "fine_label" | "fine_labels") => Ok(Self::Fine),
            Some("coarse" | "coarse_label" | "coarse_labels") => Ok(Self::Coarse),
            Some(other) => {
                let problem = format!("must be \"fine_label\" or \"coarse_label\" for CIFAR-100, but is {other:?}");
                Err(Invalid::new("data.label_column", problem))
            }
        }
    }

    /// The number in the data set's name.
    fn number(self) -> u32 {
        if self == Self::Ten { 10 } else { 100 }
    }

    pub(crate) fn advice(self) -> String {
        let number = self.number();
        format!(
            "CIFAR-{number} is cifar-{number}-binary.tar.gz or cifar-{number}-python.tar.gz from \
             https://www.cs.toronto.edu/~kriz/cifar.html"
        )
    }

    /// The names that the download has, unpacked and packed.
    fn downloads(self) -> [&'static str; 4] {
        match self {
            Self::Ten => {
                ["cifar-10-batches-bin", "cifar-10-batches-py", "cifar-10-binary.tar.gz", "cifar-10-python.tar.gz"]
            }
            _ => ["cifar-100-binary", "cifar-100-python", "cifar-100-binary.tar.gz", "cifar-100-python.tar.gz"],
        }
    }

    fn batches(self) -> &'static [&'static str] {
        if self == Self::Ten { CIFAR10_BATCHES } else { CIFAR100_BATCHES }
    }

    fn labels(self) -> LabelLayout {
        match self {
            Self::Ten => LabelLayout { classes: 10, key: "label", bytes: 1, offset: 0 },
            Self::Fine => LabelLayout { classes: 100, key: "fine_label", bytes: 2, offset: 1 },
            Self::Coarse => LabelLayout { classes: 20, key: "coarse_label", bytes: 2, offset: 0 },
        }
    }
}

/// Where the files keep one kind of label.
struct LabelLayout {
    classes: usize,
    /// A pickle has the labels under this word plus `s`, and the names of the classes under it plus `_names`.
    key: &'static str,
    /// How many bytes of labels come before each image in the binary form.
    bytes: usize,
    /// Which of those bytes is this kind of label.
    offset: usize,
}

/// What one file holds.
enum Part {
    Batch(Batch),
    ClassNames(Vec<String>),
    /// The names of the other kind of label.
    Unused,
}

#[derive(Default)]
struct Batch {
    pixels: Vec<u8>,
    labels: Vec<u32>,
}

pub(super) fn read(variant: Variant, path: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let download = variant.downloads().iter().map(|name| path.join(name)).find(|inner| inner.exists());
    let path = download.as_deref().unwrap_or(path);
    let choose: Choose = match variant {
        Variant::Ten => |names| choose(Variant::Ten, names),
        Variant::Fine | Variant::Coarse => |names| choose(Variant::Fine, names),
    };
    let bundle = Bundle::open(path, choose)?;
    inputs.extend(bundle.files.inputs.clone());
    cache::cached(path, ("cifar", variant, bundle.key()), bundle.files.are_slow_to_decode(), || {
        let parts = bundle.decode(|file, bytes| part(variant, file, bytes))?;
        if parts.len() == 1 {
            return Err(Error::in_file(path, "this is one of the data set's files; name the folder that has them all"));
        }
        Ok(assemble(variant, parts))
    })
}

fn assemble(variant: Variant, parts: Vec<Decoded<Part>>) -> Loaded {
    let mut classes = match variant {
        Variant::Ten => Classes::Named(CIFAR10_CLASSES.map(String::from).into()),
        Variant::Fine | Variant::Coarse => Classes::Numbered,
    };
    let mut joined = BySplit::<Batch>::default();
    for Decoded { split, content, .. } in parts {
        match content {
            Part::Batch(batch) => {
                joined[split].pixels.extend(batch.pixels);
                joined[split].labels.extend(batch.labels);
            }
            Part::ClassNames(names) => classes = Classes::Named(names),
            Part::Unused => {}
        }
    }
    let BySplit { train, test } = joined.map(|batch| Samples::bytes(batch.pixels, IMAGE, batch.labels));
    Loaded { shape: Shape::image(3, 32, 32), classes, train, test, owners: None }
}

/// The batches of one form in one folder, and the names of CIFAR-100's classes if they are there.
fn choose(variant: Variant, names: &[PathBuf]) -> Result<Vec<Chosen>, String> {
    let find_batch = |variant: Variant| {
        names.iter().find(|name| {
            name.file_stem().is_some_and(|stem| variant.batches().iter().any(|batch| stem == *batch))
                && name.extension().is_none_or(|extension| extension == "bin")
        })
    };
    let batches = variant.batches();
    let Some(first) = find_batch(variant) else {
        let other = if variant == Variant::Ten { Variant::Fine } else { Variant::Ten };
        let advice = match find_batch(other) {
            Some(_) => format!("This looks like CIFAR-{0}, whose data.source is \"cifar{0}\"", other.number()),
            None => variant.advice(),
        };
        return Err(format!("found no {0} or {0}.bin. {advice}", batches[0]));
    };
    let mut chosen = Vec::new();
    for batch in batches {
        let name = first.with_file_name(batch).with_extension(first.extension().unwrap_or_default());
        if !names.contains(&name) {
            return Err(format!("{} is missing", name.display()));
        }
        let split = if batches.last() == Some(batch) { Split::Test } else { Split::Train };
        chosen.push(Chosen { name, split });
    }
    if variant != Variant::Ten {
        let name_files = NAME_FILES.iter().map(|name| first.with_file_name(name));
        chosen.extend(name_files.filter(|name| names.contains(name)).map(|name| Chosen { name, split: Split::Train }));
    }
    Ok(chosen)
}

fn part(variant: Variant, file: &Path, bytes: &[u8]) -> Result<Part> {
    let in_file = |cause| Error::in_file(file, cause);
    let LabelLayout { key, classes, .. } = variant.labels();
    let names = if file.ends_with("meta") {
        pickled_names(key, bytes).map_err(in_file)?
    } else if file.ends_with(format!("{key}_names.txt")) {
        let text = decode_text(file, bytes)?;
        text.lines().map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect()
    } else if NAME_FILES.iter().any(|name| file.ends_with(name)) {
        return Ok(Part::Unused);
    } else {
        return batch(variant, bytes).map(Part::Batch).map_err(in_file);
    };
    if names.len() != classes {
        let count = names.len();
        return Err(in_file(format!("it names {count} classes, not {classes}; without this file they go by number")));
    }
    Ok(Part::ClassNames(names))
}

fn pickled_names(key: &str, bytes: &[u8]) -> Result<Vec<String>, String> {
    let pickle = Pickle::parse(bytes)?;
    let names = match pickle.root().get(&format!("{key}_names")) {
        Some(Value::List(names)) => names.iter().map(|name| name.as_str().map(String::from)).collect(),
        _ => None,
    };
    names.ok_or_else(|| format!("the pickle needs `{key}_names`, a list of strings"))
}

/// A batch as its file has it, before its labels are checked.
struct RawBatch {
    pixels: Vec<u8>,
    labels: Vec<i128>,
}

fn batch(variant: Variant, bytes: &[u8]) -> Result<Batch, String> {
    let RawBatch { pixels, labels } =
        if is_pickle(bytes) { python_batch(variant, bytes)? } else { binary_batch(variant, bytes)? };
    if labels.is_empty() {
        return Err("the batch is empty".into());
    }
    let last = variant.labels().classes as i128 - 1;
    if let Some(image) = labels.iter().position(|label| !(0..=last).contains(label)) {
        return Err(format!("image {image} has the label {}, but the classes are 0 to {last}", labels[image]));
    }
    Ok(Batch { pixels, labels: labels.into_iter().map(|label| label as u32).collect() })
}

/// The binary form is one record for each image: the bytes of its labels, and then its pixels.
fn binary_batch(variant: Variant, bytes: &[u8]) -> Result<RawBatch, String> {
    let layout = variant.labels();
    let record_bytes = layout.bytes + IMAGE;
    if !bytes.len().is_multiple_of(record_bytes) {
        let number = variant.number();
        return Err(format!(
            "the file is truncated or is no batch of CIFAR-{number}, which has {record_bytes} bytes an image"
        ));
    }
    let mut batch = RawBatch { pixels: Vec::with_capacity(bytes.len()), labels: Vec::new() };
    for record in bytes.chunks_exact(record_bytes) {
        batch.labels.push(record[layout.offset].into());
        batch.pixels.extend_from_slice(&record[layout.bytes..]);
    }
    Ok(batch)
}

/// The Python form is a pickled dict with an array of pixels and a list of labels.
fn python_batch(variant: Variant, bytes: &[u8]) -> Result<RawBatch, String> {
    let pickle = Pickle::parse(bytes)?;
    let pixels = match pickle.root().get("data") {
        Some(Value::Array(array)) if array.shape()[1..] == [IMAGE] => array.as_u8(),
        _ => None,
    };
    let pixels = pixels.ok_or_else(|| format!("the pickle needs `data`, a uint8 array with {IMAGE} values a row"))?;
    let key = format!("{}s", variant.labels().key);
    let whole = |label| if let Value::Int(label) = label { Some(label) } else { None };
    let labels: Option<Vec<i128>> = match pickle.root().get(&key) {
        Some(Value::List(labels)) => labels.iter().map(whole).collect(),
        Some(Value::Array(labels)) => labels.iter().map(whole).collect(),
        _ => None,
    };
    let count = pixels.len() / IMAGE;
    match labels {
        Some(labels) if labels.len() == count => Ok(RawBatch { pixels: pixels.to_vec(), labels }),
        _ => Err(format!("the pickle needs `{key}`, a list of {count} whole numbers")),
    }
}
