//! Reads a user's `x`, the list of its samples. Values go straight into one flat list, since a tree of JSON values
//! would take many times the memory of the data.

use super::alphabet::{self, OTHER_TEXT};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, SeqAccess, Visitor};
use serde_json::Value;
use std::fmt;

/// The samples of one user, one after another. They are all numbers or all text, so only one of the lists is filled.
#[derive(Default)]
pub(super) struct Rows {
    pub(super) numbers: Vec<f32>,
    /// Each character as its position in the alphabet.
    pub(super) characters: Vec<u8>,
    /// The number of whole samples so far.
    pub(super) count: usize,
    /// The number of values in each sample.
    pub(super) width: usize,
}

impl Rows {
    /// Counts the sample whose values have just been appended, once it is sure to be like the earlier ones.
    fn finish_sample(&mut self) -> Result<(), String> {
        let sample = self.count;
        let width = self.numbers.len() + self.characters.len() - self.count * self.width;
        if width == 0 {
            return Err(format!("sample {sample} is empty"));
        }
        if !self.numbers.is_empty() && !self.characters.is_empty() {
            return Err(format!("only one of samples 0 and {sample} is text"));
        }
        if sample > 0 && width != self.width {
            let advice = if self.numbers.is_empty() { OTHER_TEXT } else { "samples of several sizes need data.python" };
            return Err(format!("sample {sample} has {width} values, but sample 0 has {}; {advice}", self.width));
        }
        self.width = width;
        self.count += 1;
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Rows {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Rows {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of samples")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut samples: A) -> Result<Self, A::Error> {
        while samples.next_element_seed(Appender { rows: &mut self, level: Level::Sample })?.is_some() {
            self.finish_sample().map_err(A::Error::custom)?;
        }
        Ok(self)
    }
}

/// Appends one JSON value to `rows`. A sample is a text, a number, or lists of numbers that may be nested.
struct Appender<'a> {
    rows: &'a mut Rows,
    level: Level,
}

#[derive(PartialEq)]
enum Level {
    /// The value is a whole sample.
    Sample,
    /// The value is in one of a sample's lists, where text is not allowed.
    InList,
}

impl<'de> DeserializeSeed<'de> for Appender<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Appender<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a number in sample {}", self.rows.count)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        if !(number as f32).is_finite() {
            return Err(E::custom(format!("sample {} has {number:e}, which is too large", self.rows.count)));
        }
        self.rows.numbers.push(number as f32);
        Ok(())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Appender { rows: self.rows, level: Level::InList })?.is_some() {}
        Ok(())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        let sample = self.rows.count;
        if self.level == Level::InList {
            let text = excerpt(&text.into());
            return Err(E::custom(format!(
                "sample {sample} has the text {text} in a list, where numbers belong; {OTHER_TEXT}"
            )));
        }
        for character in text.chars() {
            let Some(position) = alphabet::position(character) else {
                return Err(E::custom(format!(
                    "sample {sample} has {character:?}, which LEAF's alphabet lacks; {OTHER_TEXT}"
                )));
            };
            self.rows.characters.push(position);
        }
        Ok(())
    }
}

/// The start of a value as JSON, for a message.
pub(super) fn excerpt(value: &Value) -> String {
    value.to_string().chars().take(40).collect()
}
