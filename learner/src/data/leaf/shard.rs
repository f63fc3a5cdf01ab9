//! One LEAF file. Numbers go straight into each user's table, since a tree of them would be many times the data.

use crate::data::loaded::{MAX_CLASSES, whole_label};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt;

/// The characters of LEAF's Shakespeare, in the order that its models number them.
pub(super) const ALPHABET: &str = "\n !\"&'(),-.0123456789:;>?ABCDEFGHIJKLMNOPQRSTUVWXYZ[]abcdefghijklmnopqrstuvwxyz}";

/// A user's samples, one after another.
#[derive(Debug, PartialEq)]
pub(super) enum Values {
    Floats(Vec<f32>),
    /// Each number was a byte divided by 255, as FEMNIST's are.
    Pixels(Vec<u8>),
    Characters(Vec<u8>),
}

impl Values {
    fn of_numbers(numbers: Vec<f32>) -> Self {
        let byte = |number: f32| (number * 255.0 + 0.5) as u8;
        match numbers.iter().all(|&number| f32::from(byte(number)) / 255.0 == number) {
            true => Self::Pixels(numbers.iter().copied().map(byte).collect()),
            false => Self::Floats(numbers),
        }
    }

    pub(super) fn into_floats(self) -> Vec<f32> {
        match self {
            Self::Floats(numbers) => numbers,
            bytes => bytes.into_bytes().into_iter().map(|byte| f32::from(byte) / 255.0).collect(),
        }
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        match self {
            Self::Pixels(bytes) | Self::Characters(bytes) => bytes,
            Self::Floats(_) => unreachable!("one user's floats make all the data floats"),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct User {
    pub(super) values: Values,
    /// The values of one sample.
    pub(super) width: usize,
    pub(super) labels: Vec<u32>,
}

impl User {
    pub(super) fn is_text(&self) -> bool {
        matches!(self.values, Values::Characters(_))
    }

    pub(super) fn kind(&self) -> String {
        format!("{} {}", self.width, if self.is_text() { "characters" } else { "numbers" })
    }

    fn new(Entry { x, y }: Entry) -> Result<Self, String> {
        if x.count != y.len() {
            return Err(format!("`x` has {} samples, but `y` has {} labels", x.count, y.len()));
        }
        let is_text = !x.characters.is_empty();
        let label = |(sample, label): (usize, &Value)| match is_text {
            true => label.as_str().and_then(|text| position(text.parse().ok()?)).map(u32::from).ok_or_else(|| {
                format!(
                    "the label of sample {sample} is {}, but after text it must be the next character",
                    brief(label)
                )
            }),
            false => number(label).and_then(whole_label).ok_or_else(|| {
                let label = brief(label);
                format!("the label of sample {sample} is {label}; labels are whole numbers from 0, below {MAX_CLASSES}")
            }),
        };
        let labels = y.iter().enumerate().map(label).collect::<Result<_, _>>()?;
        let values = if is_text { Values::Characters(x.characters) } else { Values::of_numbers(x.numbers) };
        Ok(Self { values, width: x.width, labels })
    }
}

fn position(character: char) -> Option<u8> {
    ALPHABET.as_bytes().binary_search(&character.try_into().ok()?).ok().map(|place| place as u8)
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

fn brief(value: &Value) -> String {
    value.to_string().chars().take(40).collect()
}

#[derive(Deserialize)]
#[serde(expecting = "a LEAF file: an object with `users`, `num_samples` and `user_data`")]
struct Shard {
    users: Option<Vec<Value>>,
    num_samples: Option<Vec<Value>>,
    user_data: UserData,
}

/// The users of a shard, checked against the shard's own list of them.
pub(super) fn parse(text: &str) -> Result<BTreeMap<String, User>, String> {
    let Shard { users, num_samples, user_data: UserData(found) } = serde_json::from_str(text).map_err(|cause| {
        // An error that names its user no longer says what kind it is.
        match serde_json::from_str::<IgnoredAny>(text) {
            Err(syntax) if syntax.is_eof() => format!("the file is truncated: {syntax}"),
            Err(syntax) => format!("this is not valid JSON, which has no NaN, Infinity or comments: {syntax}"),
            Ok(_) => cause.to_string(),
        }
    })?;
    let Some(users) = users else { return Ok(found) };
    if let Some(sizes) = num_samples.as_ref().filter(|sizes| sizes.len() != users.len()) {
        return Err(format!("`users` has {} entries, but `num_samples` has {}", users.len(), sizes.len()));
    }
    let mut unlisted: BTreeMap<&String, &User> = found.iter().collect();
    for (index, id) in users.iter().enumerate() {
        let id = id.as_str().map_or_else(|| id.to_string(), str::to_owned);
        let Some(size) = unlisted.remove(&id).map(|user| user.labels.len()) else {
            let fault = if found.contains_key(&id) { "twice" } else { "but `user_data` does not" };
            return Err(format!("`users` has {id:?} {fault}"));
        };
        let stated = num_samples.as_ref().map(|sizes| &sizes[index]);
        if let Some(stated) = stated.filter(|stated| number(stated) != Some(size as f64)) {
            return Err(format!("user {id:?}: `num_samples` says {}, but there are {size}", brief(stated)));
        }
    }
    match unlisted.keys().next() {
        Some(id) => Err(format!("`user_data` has {id:?} but `users` does not")),
        None => Ok(found),
    }
}

struct UserData(BTreeMap<String, User>);

impl<'de> Deserialize<'de> for UserData {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeMap::new()))
    }
}

impl<'de> Visitor<'de> for UserData {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object from each user to its `x` and `y`")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(id) = map.next_key::<String>()? {
            let user = map.next_value().map_err(|cause| cause.to_string()).and_then(User::new);
            let user = user.map_err(|cause| A::Error::custom(format!("user {id:?}: {cause}")))?;
            if self.0.insert(id.clone(), user).is_some() {
                return Err(A::Error::custom(format!("`user_data` has {id:?} twice")));
            }
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `x` and `y`")]
struct Entry {
    x: Rows,
    y: Vec<Value>,
}

/// A user's `x`. Only one of `numbers` and `characters` is filled.
#[derive(Default)]
struct Rows {
    numbers: Vec<f32>,
    characters: Vec<u8>,
    count: usize,
    width: usize,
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
        while samples.next_element_seed(Part { rows: &mut self, is_sample: true })?.is_some() {
            let (sample, expected) = (self.count, self.width);
            self.width = self.numbers.len() + self.characters.len() - sample * expected;
            self.count += 1;
            if self.width == 0 {
                return Err(A::Error::custom(format!("sample {sample} is empty")));
            } else if !self.numbers.is_empty() && !self.characters.is_empty() {
                return Err(A::Error::custom(format!("only one of samples 0 and {sample} is text")));
            } else if sample > 0 && self.width != expected {
                let width = self.width;
                return Err(A::Error::custom(format!(
                    "sample {sample} has {width} values, but sample 0 has {expected}"
                )));
            }
        }
        Ok(self)
    }
}

/// Appends a sample, or a list or number within one.
struct Part<'a> {
    rows: &'a mut Rows,
    is_sample: bool,
}

impl<'de> DeserializeSeed<'de> for Part<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Part<'_> {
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

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<(), A::Error> {
        while parts.next_element_seed(Part { rows: self.rows, is_sample: false })?.is_some() {}
        Ok(())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        let sample = self.rows.count;
        if !self.is_sample {
            return Err(E::custom(format!(
                "sample {sample} has the text {} in a list, where numbers belong; data such as Sent140 needs data.python",
                brief(&text.into())
            )));
        }
        for character in text.chars() {
            let foreign = || E::custom(format!("sample {sample} has {character:?}, which LEAF's alphabet lacks"));
            self.rows.characters.push(position(character).ok_or_else(foreign)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(entry: &str) -> Result<User, String> {
        Ok(parse(&format!(r#"{{"user_data": {{"a": {entry}}}}}"#))?.remove("a").unwrap())
    }

    #[test]
    fn numbers_pixels_and_characters_are_told_apart() {
        let expect = |values, width, labels: &[u32]| Ok(User { values, width, labels: labels.to_vec() });
        let floats = user(r#"{"y": [5.0, 0], "x": [[[1, -2]], [[0.5, 1e2]]]}"#);
        assert_eq!(floats, expect(Values::Floats(vec![1.0, -2.0, 0.5, 100.0]), 2, &[5, 0]));
        let text = user(r#"{"x": ["\n A", "az}"], "y": ["0", " "]}"#);
        assert_eq!(text, expect(Values::Characters(vec![0, 1, 25, 53, 78, 79]), 3, &[11, 1]));
        let all: Vec<f64> = (0..=255).map(|byte| f64::from(byte) / 255.0).collect();
        let pixels = user(&format!(r#"{{"x": [{all:?}], "y": [1]}}"#)).unwrap();
        assert_eq!(pixels.values, Values::Pixels((0..=255).collect()));
        assert!(pixels.values.into_floats().into_iter().eq(all.iter().map(|&number| number as f32)));
    }

    #[test]
    fn faults_name_the_user_and_the_sample() {
        for (entry, message) in [
            (r#"{"x": [[1], [2]], "y": [0]}"#, "`x` has 2 samples, but `y` has 1 labels"),
            (r#"{"x": [[1], [2, 3]], "y": [0, 0]}"#, "sample 1 has 2 values, but sample 0 has 1"),
            (r#"{"x": [[]], "y": [0]}"#, "sample 0 is empty"),
            (r#"{"x": [[1], [null]], "y": [0, 0]}"#, "expected a number in sample 1"),
            (r#"{"x": [[1e39]], "y": [0]}"#, "too large"),
            (r#"{"x": [[1]], "y": [0.5]}"#, "the label of sample 0 is 0.5"),
            (r#"{"x": [[1]], "y": [-1]}"#, "the label of sample 0 is -1"),
            (r#"{"x": [[1]]}"#, "missing field `y`"),
            (r#"{"x": [[1], "a"], "y": [0, 0]}"#, "only one of samples 0 and 1 is text"),
            (r#"{"x": ["é"], "y": ["a"]}"#, "sample 0 has 'é'"),
            (r#"{"x": ["1.jpg"], "y": [1]}"#, "it must be the next character"),
            (r#"{"x": [["id", "tweet"]], "y": [1]}"#, "needs data.python"),
        ] {
            let error = user(entry).unwrap_err();
            assert!(error.starts_with(r#"user "a": "#) && error.contains(message), "{error}");
        }
    }

    #[test]
    fn the_lists_must_agree_with_the_data() {
        let one = r#""1": {"x": [[1]], "y": [0]}"#;
        let shard = |lists: &str, data: &str| parse(&format!(r#"{{"user_data": {{{data}}}, {lists}}}"#));
        assert_eq!(shard(r#""num_samples": [1], "hierarchies": [], "users": [1]"#, one).unwrap().len(), 1);
        for (lists, data, message) in [
            (r#""users": ["1"], "num_samples": [2]"#, one, "`num_samples` says 2, but there are 1"),
            (r#""users": ["1"], "num_samples": []"#, one, "`users` has 1 entries"),
            (r#""users": ["1", "1"]"#, one, r#"`users` has "1" twice"#),
            (r#""users": ["1", "2"]"#, one, r#"`users` has "2" but `user_data` does not"#),
            (r#""users": []"#, one, r#"`user_data` has "1" but `users` does not"#),
            (r#""users": ["1"]"#, &format!("{one}, {one}"), r#"`user_data` has "1" twice"#),
        ] {
            let error = shard(lists, data).unwrap_err();
            assert!(error.contains(message), "{error}");
        }
    }
}
