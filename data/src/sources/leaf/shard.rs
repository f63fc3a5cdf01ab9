//! One LEAF file. It has its users under `user_data`, and usually lists their ids and sizes beside that.

use super::rows::excerpt;
use super::user::{Entry, User};
use crate::spool::Spool;
use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt;

/// When LEAF splits Shakespeare, it drops this many test samples of each user because they overlap the training text.
/// It still counts them in `num_samples`.
const OVERLAP: usize = 79;

#[derive(Deserialize)]
#[serde(expecting = "a LEAF file: an object with `users`, `num_samples` and `user_data`")]
struct Shard {
    users: Option<Vec<Value>>,
    num_samples: Option<Vec<Value>>,
    user_data: UserData,
}

/// The users of a shard, checked against the shard's own lists.
pub(super) fn parse(text: &str) -> Result<UserData, String> {
    let shard: Shard = serde_json::from_str(text).map_err(|cause| explain(text, &cause))?;
    if let Some(ids) = &shard.users {
        check_lists(&shard.user_data.users, ids, shard.num_samples.as_deref())?;
    }
    Ok(shard.user_data)
}

/// Tells a fault of the JSON itself from a fault in what it holds. An error that has been given its user's id no
/// longer says which of the two it is, so the text is parsed again for its syntax alone.
fn explain(text: &str, cause: &serde_json::Error) -> String {
    match serde_json::from_str::<IgnoredAny>(text) {
        Err(syntax) if syntax.is_eof() => format!("the file is truncated: {syntax}"),
        Err(syntax) => format!("this is not valid JSON, which has no NaN, Infinity or comments: {syntax}"),
        Ok(_) => cause.to_string(),
    }
}

/// Checks that `ids` names each user once, and that `sizes` gives the number of samples of each.
fn check_lists(users: &BTreeMap<String, User>, ids: &[Value], sizes: Option<&[Value]>) -> Result<(), String> {
    if let Some(sizes) = sizes
        && sizes.len() != ids.len()
    {
        return Err(format!("`users` has {} entries, but `num_samples` has {}", ids.len(), sizes.len()));
    }
    let mut unlisted: BTreeMap<&String, &User> = users.iter().collect();
    // By how much every size is too large. The first user shows whether this is a test shard of Shakespeare.
    let mut overcount = 0;
    for (index, id) in ids.iter().enumerate() {
        let id = id.as_str().map_or_else(|| id.to_string(), str::to_owned);
        let Some(user) = unlisted.remove(&id) else {
            let fault = if users.contains_key(&id) { "twice" } else { "but `user_data` does not" };
            return Err(format!("`users` has {id:?} {fault}"));
        };
        let Some(sizes) = sizes else { continue };
        let stated = &sizes[index];
        if index == 0 && user.is_text() && is_count(stated, user.len() + OVERLAP) {
            overcount = OVERLAP;
        }
        if !is_count(stated, user.len() + overcount) {
            let stated = excerpt(stated);
            let mut cause = format!("user {id:?}: `num_samples` says {stated}, but there are {}", user.len());
            if overcount > 0 {
                cause += &format!(", and it says {OVERLAP} too many for the users before");
            }
            return Err(cause + "; make the file again, or remove `num_samples` to use the samples that are there");
        }
    }
    match unlisted.keys().next() {
        Some(id) => Err(format!("`user_data` has {id:?} but `users` does not")),
        None => Ok(()),
    }
}

/// Whether `value` is this count, written as a number or as text.
fn is_count(value: &Value, count: usize) -> bool {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    number == Some(count as f64)
}

/// The object `user_data`. It is read by hand so that an error names its user, and so that no id can come twice.
#[derive(Default)]
pub(super) struct UserData {
    /// By their ids as the file spells them.
    pub(super) users: BTreeMap<String, User>,
    /// The values of all their samples.
    pub(super) values: Spool,
}

impl<'de> Deserialize<'de> for UserData {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for UserData {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object from each user to its `x` and `y`")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(id) = map.next_key::<String>()? {
            let in_user = |cause: String| A::Error::custom(format!("user {id:?}: {cause}"));
            let entry: Entry = map.next_value().map_err(|cause| in_user(cause.to_string()))?;
            let user = User::new(entry, &mut self.values).map_err(in_user)?;
            if self.users.insert(id.clone(), user).is_some() {
                return Err(A::Error::custom(format!("`user_data` has {id:?} twice")));
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::super::user::{Kind, Targets, number_of_pixel};
    use super::*;
    use fedclock_base::IdKey;

    /// How the user's values are held, their bytes, the width of a sample and the targets.
    fn user(entry: &str) -> Result<(Kind, Vec<u8>, usize, Targets), String> {
        let UserData { mut users, values } = parse(&format!(r#"{{"user_data": {{"a": {entry}}}}}"#))?;
        let User { kind, place, width, targets } = users.remove("a").unwrap();
        Ok((kind, values.finish()?[place].to_vec(), width, targets))
    }

    #[test]
    fn numbers_pixels_and_characters_are_told_apart() {
        let floats = user(r#"{"y": [5.0, 0], "x": [[[1, -2]], [[0.5, 1e2]]]}"#);
        let bytes = bytemuck::cast_slice(&[1.0f32, -2.0, 0.5, 100.0]).to_vec();
        assert_eq!(floats, Ok((Kind::Floats, bytes, 2, Targets::Labels([5, 0].map(IdKey::Integer).into()))));
        let text = user(r#"{"x": ["\n A", "az}"], "y": ["0", " "]}"#);
        assert_eq!(text, Ok((Kind::Text, vec![0, 1, 25, 53, 78, 79], 3, Targets::NextCharacters(vec![11, 1]))));
        let all: Vec<f64> = (0..=255).map(|byte| f64::from(byte) / 255.0).collect();
        let (kind, pixels, ..) = user(&format!(r#"{{"x": [{all:?}], "y": [1]}}"#)).unwrap();
        assert_eq!((kind, &pixels), (Kind::Pixels, &(0..=255).collect()));
        assert!(pixels.into_iter().map(number_of_pixel).eq(all.iter().map(|&number| number as f32)));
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
            let users = parse(&format!(r#"{{"users": ["a", "b"], "num_samples": {counts}, {data}}}"#))?.users;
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
        let shard = |lists: &str, data: &str| {
            parse(&format!(r#"{{"user_data": {{{data}}}, {lists}}}"#)).map(|shard| shard.users)
        };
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
