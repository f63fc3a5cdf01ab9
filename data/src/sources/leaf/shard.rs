//! One LEAF file. Numbers go straight into each user's table, since a tree of them would be many times the data.

use crate::labels;
use fedclock_base::IdKey;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt;

/// The characters of LEAF's Shakespeare, in the order that its models number them.
pub(super) const ALPHABET: &str = "\n !\"&'(),-.0123456789:;>?ABCDEFGHIJKLMNOPQRSTUVWXYZ[]abcdefghijklmnopqrstuvwxyz}";

/// LEAF's split of Shakespeare drops each user's first test samples, which overlap the training text, but counts them.
const OVERLAP: usize = 79;

const OTHER_TEXT: &str = "the only text that is built in is Shakespeare's, so data such as CelebA, Sent140 or Reddit \
                          needs data.python, a loader of your own (docs/python.md)";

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

/// A user's `y`.
#[derive(Debug, PartialEq)]
pub(super) enum Targets {
    /// Labels as they are written, which are numbered once all users are known.
    Labels(Vec<IdKey>),
    /// Positions in the alphabet.
    NextCharacters(Vec<u8>),
}

#[derive(Debug, PartialEq)]
pub(super) struct User {
    pub(super) values: Values,
    /// The values of one sample.
    pub(super) width: usize,
    pub(super) targets: Targets,
}

impl User {
    pub(super) fn len(&self) -> usize {
        self.labels().len() + self.next_characters().len()
    }

    pub(super) fn labels(&self) -> &[IdKey] {
        if let Targets::Labels(labels) = &self.targets { labels } else { &[] }
    }

    pub(super) fn next_characters(&self) -> &[u8] {
        if let Targets::NextCharacters(positions) = &self.targets { positions } else { &[] }
    }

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
        if x.characters.is_empty() {
            let targets = Targets::Labels(read_labels(&y)?);
            return Ok(Self { values: Values::of_numbers(x.numbers), width: x.width, targets });
        }
        let next_character = |(sample, label): (usize, &Value)| {
            label.as_str().and_then(|text| position(text.parse().ok()?)).ok_or_else(|| {
                format!("sample {sample} is text or a file's name, with the label {}; {OTHER_TEXT}", brief(label))
            })
        };
        let targets = Targets::NextCharacters(y.iter().enumerate().map(next_character).collect::<Result<_, _>>()?);
        Ok(Self { values: Values::Characters(x.characters), width: x.width, targets })
    }
}

fn read_labels(y: &[Value]) -> Result<Vec<IdKey>, String> {
    let list_length = |value: &Value| value.as_array().map(Vec::len);
    let labels = y.iter().enumerate().map(|(sample, value)| {
        // Lists of several lengths are sets of classes, though some may look one-hot.
        label(value).filter(|_| list_length(value) == list_length(&y[0])).ok_or_else(|| {
            format!(
                "the label of sample {sample} is {}; labels are all single values or all one-hot lists, and others \
                 need data.python",
                brief(value)
            )
        })
    });
    labels.collect()
}

fn label(value: &Value) -> Option<IdKey> {
    match value {
        Value::Number(number) => Some(IdKey::new(&number.as_f64()?.to_string())),
        Value::String(text) if !text.is_empty() => Some(IdKey::new(text)),
        Value::Bool(truth) => Some(labels::of_truth(*truth)),
        Value::Array(list) if list.len() == 1 => label(&list[0]),
        Value::Array(list) => {
            let as_number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
            labels::of_one_hot(&list.iter().map(as_number).collect::<Option<Vec<f64>>>()?)
        }
        _ => None,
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
    // How many samples the count of every user in this shard has too many.
    let mut overcount = 0;
    for (index, id) in users.iter().enumerate() {
        let id = id.as_str().map_or_else(|| id.to_string(), str::to_owned);
        let Some(user) = unlisted.remove(&id) else {
            let fault = if found.contains_key(&id) { "twice" } else { "but `user_data` does not" };
            return Err(format!("`users` has {id:?} {fault}"));
        };
        let Some(stated) = num_samples.as_ref().map(|sizes| &sizes[index]) else { continue };
        let states = |count: usize| number(stated) == Some(count as f64);
        if index == 0 && user.is_text() && states(user.len() + OVERLAP) {
            overcount = OVERLAP;
        }
        if !states(user.len() + overcount) {
            let mut cause = format!("user {id:?}: `num_samples` says {}, but there are {}", brief(stated), user.len());
            if overcount > 0 {
                cause += &format!(", and it says {OVERLAP} too many for the users before");
            }
            return Err(cause + "; make the file again, or remove `num_samples` to use the samples that are there");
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
                let advice =
                    if self.numbers.is_empty() { OTHER_TEXT } else { "samples of several sizes need data.python" };
                return Err(A::Error::custom(format!(
                    "sample {sample} has {width} values, but sample 0 has {expected}; {advice}"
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
                "sample {sample} has the text {} in a list, where numbers belong; {OTHER_TEXT}",
                brief(&text.into())
            )));
        }
        for character in text.chars() {
            let foreign =
                || E::custom(format!("sample {sample} has {character:?}, which LEAF's alphabet lacks; {OTHER_TEXT}"));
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
        let expect = |values, width, targets| Ok(User { values, width, targets });
        let floats = user(r#"{"y": [5.0, 0], "x": [[[1, -2]], [[0.5, 1e2]]]}"#);
        assert_eq!(
            floats,
            expect(Values::Floats(vec![1.0, -2.0, 0.5, 100.0]), 2, Targets::Labels([5, 0].map(IdKey::Integer).into()))
        );
        let text = user(r#"{"x": ["\n A", "az}"], "y": ["0", " "]}"#);
        assert_eq!(
            text,
            expect(Values::Characters(vec![0, 1, 25, 53, 78, 79]), 3, Targets::NextCharacters(vec![11, 1]))
        );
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
            (r#"{"x": [[1]], "y": [null]}"#, "the label of sample 0 is null"),
            (r#"{"x": [[1]], "y": [[1, 1, 0]]}"#, "the label of sample 0 is [1,1,0]"),
            (r#"{"x": [[1], [2]], "y": [[3], [0, 1]]}"#, "the label of sample 1 is [0,1]"),
            (r#"{"x": [[1]]}"#, "missing field `y`"),
            (r#"{"x": [[1], "a"], "y": [0, 0]}"#, "only one of samples 0 and 1 is text"),
            (r#"{"x": ["é"], "y": ["a"]}"#, "sample 0 has 'é'"),
        ] {
            let error = user(entry).unwrap_err();
            assert!(error.starts_with(r#"user "a": "#) && error.contains(message), "{error}");
        }
    }

    #[test]
    fn celeba_sent140_and_reddit_point_to_a_python_loader() {
        for entry in [
            r#"{"x": ["000001.jpg", "000404.jpg"], "y": [1, 0]}"#,
            r#"{"x": ["img_1.jpg"], "y": [true]}"#,
            r#"{"x": ["9.jpg", "10.jpg"], "y": [1, 0]}"#,
            r#"{"x": [["1467810369", "Mon Apr 06", "NO_QUERY", "someone", "a tweet", "training"]], "y": [0]}"#,
            r#"{"y": [{"target_tokens": [["hi"]], "count_tokens": [1]}], "x": [[["<BOS>", "hi"]]]}"#,
            r#"{"x": ["a comment"], "y": [{"subreddit": "tea"}]}"#,
        ] {
            let error = user(entry).unwrap_err();
            assert!(error.contains("CelebA, Sent140 or Reddit needs data.python"), "{error}");
        }
    }

    #[test]
    fn only_text_may_be_overcounted_and_only_by_79_for_every_user() {
        let sizes = |entry: &str, counts: &str| {
            let data = format!(r#""user_data": {{"a": {entry}, "b": {entry}}}"#);
            let users = parse(&format!(r#"{{"users": ["a", "b"], "num_samples": {counts}, {data}}}"#))?;
            Ok::<Vec<usize>, String>(users.values().map(User::len).collect())
        };
        let text = r#"{"x": ["to b", "o be"], "y": ["e", ","]}"#;
        assert_eq!(sizes(text, "[81, 81]"), Ok(vec![2, 2]));
        let numbers = r#"{"x": [[1], [2]], "y": [0, 1]}"#;
        for (entry, counts) in [(text, "[80, 80]"), (text, "[81, 2]"), (text, "[2, 81]"), (numbers, "[81, 81]")] {
            assert!(sizes(entry, counts).unwrap_err().contains("but there are 2"), "{counts}");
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
