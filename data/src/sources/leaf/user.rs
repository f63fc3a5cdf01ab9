//! One user of a LEAF file: its samples, from `x`, and their labels, from `y`.

use super::alphabet::{self, OTHER_TEXT};
use super::rows::{Rows, excerpt};
use crate::labels;
use crate::spool::Spool;
use fedclock_base::IdKey;
use serde::Deserialize;
use serde_json::Value;
use std::ops::Range;

/// A user as the file has it.
#[derive(Deserialize)]
#[serde(expecting = "an object with `x` and `y`")]
pub(super) struct Entry {
    x: Rows,
    y: Vec<Value>,
}

/// A user whose labels have been checked against its samples.
#[derive(Debug, PartialEq)]
pub(super) struct User {
    pub(super) kind: Kind,
    /// Which bytes of a spool are the values of its samples, one sample after another.
    pub(super) place: Range<usize>,
    /// The number of values in one sample.
    pub(super) width: usize,
    pub(super) targets: Targets,
}

/// How values are held.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Floats,
    /// As bytes, since each number in the file was a byte divided by 255, as FEMNIST's are.
    Pixels,
    /// As bytes, which are positions in the alphabet.
    Text,
}

/// What a model is to predict for each of a user's samples.
#[derive(Debug, PartialEq)]
pub(super) enum Targets {
    /// Labels as they are written. They are numbered once all users are known.
    Labels(Vec<IdKey>),
    /// The character that follows each piece of text, as its position in the alphabet.
    NextCharacters(Vec<u8>),
}

impl User {
    /// Appends the values of the samples to `values`.
    pub(super) fn new(Entry { x, y }: Entry, values: &mut Spool) -> Result<Self, String> {
        if x.count != y.len() {
            return Err(format!("`x` has {} samples, but `y` has {} labels", x.count, y.len()));
        }
        let start = values.len();
        let (kind, targets) = if x.characters.is_empty() {
            (append_numbers(&x.numbers, values)?, Targets::Labels(read_labels(&y)?))
        } else {
            values.push(&x.characters)?;
            (Kind::Text, Targets::NextCharacters(read_next_characters(&y)?))
        };
        Ok(Self { kind, place: start..values.len(), width: x.width, targets })
    }

    /// The number of samples.
    pub(super) fn len(&self) -> usize {
        match &self.targets {
            Targets::Labels(labels) => labels.len(),
            Targets::NextCharacters(positions) => positions.len(),
        }
    }

    /// The labels, of which text has none.
    pub(super) fn labels(&self) -> &[IdKey] {
        if let Targets::Labels(labels) = &self.targets { labels } else { &[] }
    }

    /// The next characters, which only text has.
    pub(super) fn next_characters(&self) -> &[u8] {
        if let Targets::NextCharacters(positions) = &self.targets { positions } else { &[] }
    }

    pub(super) fn is_text(&self) -> bool {
        self.kind == Kind::Text
    }

    /// What one sample holds, such as `784 numbers`.
    pub(super) fn describe_sample(&self) -> String {
        format!("{} {}", self.width, if self.is_text() { "characters" } else { "numbers" })
    }
}

/// Appends the numbers as bytes if that loses nothing, and says what they became.
fn append_numbers(numbers: &[f32], values: &mut Spool) -> Result<Kind, String> {
    let nearest_byte = |number: f32| (number * 255.0 + 0.5) as u8;
    if numbers.iter().all(|&number| number_of_pixel(nearest_byte(number)) == number) {
        let pixels: Vec<u8> = numbers.iter().copied().map(nearest_byte).collect();
        values.push(&pixels)?;
        Ok(Kind::Pixels)
    } else {
        values.push(numbers)?;
        Ok(Kind::Floats)
    }
}

/// The number that the file had for this byte.
pub(super) fn number_of_pixel(byte: u8) -> f32 {
    f32::from(byte) / 255.0
}

fn read_next_characters(y: &[Value]) -> Result<Vec<u8>, String> {
    let mut positions = Vec::with_capacity(y.len());
    for (sample, value) in y.iter().enumerate() {
        let character = value.as_str().and_then(|text| text.parse::<char>().ok());
        let Some(position) = character.and_then(alphabet::position) else {
            let label = excerpt(value);
            return Err(format!("sample {sample} is text or a file's name, with the label {label}; {OTHER_TEXT}"));
        };
        positions.push(position);
    }
    Ok(positions)
}

fn read_labels(y: &[Value]) -> Result<Vec<IdKey>, String> {
    let list_length = |value: &Value| value.as_array().map(Vec::len);
    let mut labels = Vec::with_capacity(y.len());
    for (sample, value) in y.iter().enumerate() {
        // Lists of several lengths are sets of classes, even if some of them look one-hot.
        let is_like_first = list_length(value) == list_length(&y[0]);
        match read_label(value) {
            Some(label) if is_like_first => labels.push(label),
            _ => {
                return Err(format!(
                    "the label of sample {sample} is {}; labels are all single values or all one-hot lists, and \
                     others need data.python",
                    excerpt(value)
                ));
            }
        }
    }
    Ok(labels)
}

/// A label is a number, a name or a truth value. It may be alone in a list, or be a one-hot list.
fn read_label(value: &Value) -> Option<IdKey> {
    match value {
        Value::Number(number) => Some(IdKey::new(&number.as_f64()?.to_string())),
        Value::String(text) if !text.is_empty() => Some(IdKey::new(text)),
        Value::Bool(truth) => Some(labels::of_truth(*truth)),
        Value::Array(list) if list.len() == 1 => read_label(&list[0]),
        Value::Array(list) => {
            let as_number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
            let row: Vec<f64> = list.iter().map(as_number).collect::<Option<_>>()?;
            labels::of_one_hot(&row)
        }
        _ => None,
    }
}
