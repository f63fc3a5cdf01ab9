//! Which split a file is in and whose it is, going by its name as Hugging Face does. Parquet and npz share this rule.

use std::ops::Range;
use std::path::Path;

const SEPARATORS: [char; 5] = ['/', '-', '_', '.', ' '];

/// What samples are meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SplitName {
    Train,
    Validation,
    Test,
}

/// What the path of a file says.
pub(crate) struct FileName {
    /// The path within the data's folder, without the extension.
    pub(crate) name: String,
    /// The split, and where its word starts in `name`.
    pub(crate) split: Option<(SplitName, usize)>,
    /// `name` without the split's word, which is the file's client if files are clients.
    pub(crate) owner: String,
}

impl FileName {
    /// A folder that is just a split's word comes first, and otherwise the word nearest to the end counts.
    pub(crate) fn new(relative: &Path, files_are_clients: bool) -> Self {
        let name = relative.with_extension("").to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        let words = split_words(&name, files_are_clients);
        let Some(chosen) = words.iter().max_by_key(|word| (word.is_folder, word.place.start)) else {
            return Self { owner: name.clone(), split: None, name };
        };
        // A file may repeat the word of its folder, as `test/test_3` does.
        let is_chosen = |word: &&Word| word.place == chosen.place || chosen.is_folder && word.split == chosen.split;
        let mut owner = name.clone();
        for Word { place, .. } in words.iter().rev().filter(is_chosen) {
            let start = owner[..place.start].trim_end_matches(SEPARATORS).len();
            owner.replace_range(start..place.end, "");
        }
        Self { name, split: Some((chosen.split, chosen.place.start)), owner: owner.trim_matches(SEPARATORS).into() }
    }
}

/// A word in a path that names a split.
struct Word {
    split: SplitName,
    place: Range<usize>,
    /// Whether it is the whole name of a folder.
    is_folder: bool,
}

fn split_words(name: &str, files_are_clients: bool) -> Vec<Word> {
    let mut words = Vec::new();
    let mut start = 0;
    for piece in name.split_inclusive(|character: char| !character.is_alphabetic()) {
        let word = piece.trim_end_matches(|character: char| !character.is_alphabetic());
        let place = start..start + word.len();
        let (before, after) = (&name[..place.start], &name[place.end..]);
        let is_folder = (before.is_empty() || before.ends_with(['/', '='])) && after.starts_with('/');
        let is_value = before.rsplit('/').next().is_some_and(|part| part.contains('=') && part != "split=");
        // Among clients, `dev_3` is a device.
        let is_device = files_are_clients && !is_folder && word.eq_ignore_ascii_case("dev");
        if let Some(split) = split_of(word).filter(|_| !is_value && !is_device) {
            words.push(Word { split, place, is_folder });
        }
        start += piece.len();
    }
    words
}

fn split_of(word: &str) -> Option<SplitName> {
    let word = word.to_lowercase();
    match word.strip_suffix("set").or(word.strip_suffix("data")).unwrap_or(&word) {
        "train" | "training" => Some(SplitName::Train),
        "test" | "testing" | "eval" | "evaluation" => Some(SplitName::Test),
        "validation" | "valid" | "val" | "dev" => Some(SplitName::Validation),
        _ => None,
    }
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
            assert_eq!((found.split.map(|(split, _)| split), &*found.owner), (split, owner), "{name}");
        }
    }
}
