//! The splits of a data set, and how the name of a file or an array tells which split it belongs to.

use serde::{Deserialize, Serialize};
use std::ops::{Index, IndexMut, Range};
use std::path::Path;

/// The two splits that a reader returns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Split {
    Train,
    Test,
}

/// One value for each [`Split`]. The cache stores the fields in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BySplit<T> {
    pub(crate) train: T,
    pub(crate) test: T,
}

impl<T> BySplit<T> {
    pub(crate) fn map<U>(self, mut convert: impl FnMut(T) -> U) -> BySplit<U> {
        BySplit { train: convert(self.train), test: convert(self.test) }
    }

    /// As [`Self::map`], stopping at the first error. The training split goes first.
    pub(crate) fn try_map<U, E>(self, mut convert: impl FnMut(T) -> Result<U, E>) -> Result<BySplit<U>, E> {
        Ok(BySplit { train: convert(self.train)?, test: convert(self.test)? })
    }

    pub(crate) fn as_ref(&self) -> BySplit<&T> {
        BySplit { train: &self.train, test: &self.test }
    }
}

impl<T> Index<Split> for BySplit<T> {
    type Output = T;

    fn index(&self, split: Split) -> &T {
        match split {
            Split::Train => &self.train,
            Split::Test => &self.test,
        }
    }
}

impl<T> IndexMut<Split> for BySplit<T> {
    fn index_mut(&mut self, split: Split) -> &mut T {
        match split {
            Split::Train => &mut self.train,
            Split::Test => &mut self.test,
        }
    }
}

/// The split that a name stands for. A reader either uses validation samples as its test split or leaves them out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SplitName {
    Train,
    Validation,
    Test,
}

/// The words that name a split, in the name of a file or of an array. A word comes before any that it starts with.
pub(crate) const SPLIT_WORDS: [(&str, SplitName); 7] = [
    ("training", SplitName::Train),
    ("train", SplitName::Train),
    ("validation", SplitName::Validation),
    ("valid", SplitName::Validation),
    ("val", SplitName::Validation),
    ("testing", SplitName::Test),
    ("test", SplitName::Test),
];

/// The further words that Hugging Face knows in the names of files. They do not count for arrays: an archive with an
/// `x_eval` gets a hold-out, and stored runs depend on that.
const FILE_SPLIT_WORDS: [(&str, SplitName); 3] =
    [("evaluation", SplitName::Test), ("eval", SplitName::Test), ("dev", SplitName::Validation)];

/// What stands between the words of a path.
const SEPARATORS: [char; 5] = ['/', '-', '_', '.', ' '];

/// What the path of a file says about its samples. Parquet and npz both read it as Hugging Face does.
pub(crate) struct FileName {
    /// The path within the data's folder, without the extension.
    pub(crate) name: String,
    /// The word in `name` that gives the split, if there is one.
    pub(crate) split_word: Option<SplitWord>,
    /// `name` without that word. If each file is a client, this is the client's id.
    pub(crate) owner: String,
}

/// A word in a path that names a split.
#[derive(Clone)]
pub(crate) struct SplitWord {
    pub(crate) split: SplitName,
    /// The bytes of the path that it takes up.
    pub(crate) place: Range<usize>,
    /// Whether it is the whole name of a folder.
    is_folder: bool,
}

impl FileName {
    /// If the path has several words for a split, a folder that is just such a word wins. Otherwise the last one does.
    pub(crate) fn new(relative: &Path, files_are_clients: bool) -> Self {
        let name = relative.with_extension("").to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        let words = split_words(&name, files_are_clients);
        let Some(chosen) = words.iter().max_by_key(|word| (word.is_folder, word.place.start)) else {
            return Self { owner: name.clone(), split_word: None, name };
        };
        let mut owner = name.clone();
        for word in words.iter().rev() {
            // A file may repeat the word of its folder, as `test/test_3` does.
            let is_repeat = chosen.is_folder && word.split == chosen.split;
            if word.place == chosen.place || is_repeat {
                let start = owner[..word.place.start].trim_end_matches(SEPARATORS).len();
                owner.replace_range(start..word.place.end, "");
            }
        }
        Self { name, split_word: Some(chosen.clone()), owner: owner.trim_matches(SEPARATORS).into() }
    }

    pub(crate) fn split(&self) -> Option<SplitName> {
        self.split_word.as_ref().map(|word| word.split)
    }
}

fn split_words(name: &str, files_are_clients: bool) -> Vec<SplitWord> {
    let ends_word = |character: char| !character.is_alphabetic();
    let mut words = Vec::new();
    let mut start = 0;
    for piece in name.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word);
        let place = start..start + word.len();
        let before = &name[..place.start];
        let after = &name[place.end..];
        let is_folder = (before.is_empty() || before.ends_with(['/', '='])) && after.starts_with('/');
        // In a folder such as `site=test`, the word is the value of a column.
        let is_value = before.rsplit('/').next().is_some_and(|part| part.contains('=') && part != "split=");
        // Among clients, `dev_3` is a device.
        let is_device = files_are_clients && !is_folder && word.eq_ignore_ascii_case("dev");
        if let Some(split) = split_of_file_word(word)
            && !is_value
            && !is_device
        {
            words.push(SplitWord { split, place, is_folder });
        }
        start += piece.len();
    }
    words
}

/// The word may end in `set` or `data`, as `TestSet` does.
fn split_of_file_word(word: &str) -> Option<SplitName> {
    let word = word.to_lowercase();
    let stem = word.strip_suffix("set").or(word.strip_suffix("data")).unwrap_or(&word);
    SPLIT_WORDS.iter().chain(&FILE_SPLIT_WORDS).find(|(known, _)| *known == stem).map(|&(_, split)| split)
}

#[cfg(test)]
mod tests {
    use super::SplitName::*;
    use super::*;

    #[test]
    fn a_clients_files_have_one_owner_in_every_split() {
        for (name, split, owner) in [
            ("partition_3", None, "partition_3"),
            ("train/partition_3", Some(Train), "partition_3"),
            ("partition_3/test", Some(Test), "partition_3"),
            ("partition_3_train", Some(Train), "partition_3"),
            ("client_test_0", Some(Test), "client_0"),
            ("0_train_data", Some(Train), "0_data"),
            ("test/test_3", Some(Test), "3"),
            ("site/a", None, "site/a"),
            ("TestSet", Some(Test), ""),
            ("eval", Some(Test), ""),
            ("dev_1", None, "dev_1"),
            ("dev/dev1", Some(Validation), "dev1"),
        ] {
            let found = FileName::new(Path::new(&format!("{name}.npz")), true);
            assert_eq!((found.split(), &*found.owner), (split, owner), "{name}");
        }
    }
}
