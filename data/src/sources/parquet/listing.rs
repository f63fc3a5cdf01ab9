//! Which files of a folder make up a data set, and which split each is in, going by their names as Hugging Face does.

use crate::files::{has_extension, list};
use crate::progress::note;
use crate::splits::{FileName, SplitName};
use fedclock_base::{Error, Result};
use fedclock_formats::names::listed;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The value of `data.client_column` that makes each file a client.
pub(super) const FILE_COLUMN: &str = "__file__";
/// Deep enough for `snapshots/COMMIT/CONFIG/train/0000.parquet`.
const DEPTH: usize = 4;

/// A Parquet file, and what its name says.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) path: PathBuf,
    /// The path within the data's folder, without the extension.
    name: String,
    split: Option<SplitName>,
    /// What comes before the split's word in `name`. The files of one data set have the same.
    set: String,
    /// `name` without the split's word, which is the file's client under [`FILE_COLUMN`].
    pub(super) owner: String,
}

impl Entry {
    fn new(root: &Path, relative: &Path, files_are_clients: bool) -> Self {
        let FileName { name, split_word, owner } = FileName::new(relative, files_are_clients);
        let (split, set) = match split_word {
            Some(word) => (Some(word.split), &name[..word.place.start]),
            None => {
                let folders = name.rsplit_once('/').map_or("", |(folders, _)| folders);
                let plain_folders = folders.split('/').take_while(|folder| !folder.contains('='));
                let end = plain_folders.map(|folder| folder.len() + 1).sum::<usize>().min(folders.len());
                (None, &name[..end])
            }
        };
        // A folder such as `site=3` is a part of a data set, and starts no other.
        let set = set.split_inclusive('/').filter(|folder| !folder.contains('=')).collect();
        Self { path: root.join(relative), split, set, owner, name }
    }

    /// The columns that pandas, pyarrow and Spark move into the names of folders, such as `site=3`, with their values.
    pub(super) fn folder_columns(&self) -> impl Iterator<Item = (&str, &str)> {
        let folders = self.name.rsplit_once('/').map_or("", |(folders, _)| folders);
        folders.split('/').filter_map(|folder| folder.split_once('='))
    }

    /// For a name such as `data/train-00001-of-00004`, the series `data/train` and its number of shards.
    fn series(&self) -> Option<(&str, usize)> {
        let (before, after) = self.name.rsplit_once("-of-")?;
        let (series, position) = before.rsplit_once('-')?;
        position.parse::<usize>().ok()?;
        Some((series, after.split('-').next()?.parse().ok()?))
    }
}

/// The Parquet files that `data.path` or `data.test_path` names.
pub(super) struct Listing<'a> {
    root: &'a Path,
    splits: BTreeMap<Option<SplitName>, Vec<Entry>>,
    files_are_clients: bool,
}

impl<'a> Listing<'a> {
    pub(super) fn new(root: &'a Path, files_are_clients: bool) -> Result<Self> {
        if root.is_dir() {
            return Self::of_folder(root, &list(root, DEPTH)?, files_are_clients);
        }
        let entry =
            Entry::new(root.parent().unwrap_or(root), root.file_name().map_or(root, Path::new), files_are_clients);
        if let Some((_, shards @ 2..)) = entry.series() {
            tracing::warn!("{} is one of {shards} shards; name their folder to read them all", root.display());
        }
        Ok(Self { root, splits: [(None, vec![entry])].into(), files_are_clients })
    }

    fn of_folder(root: &'a Path, names: &[PathBuf], files_are_clients: bool) -> Result<Self> {
        let mut splits = BTreeMap::<Option<SplitName>, Vec<Entry>>::new();
        for name in names.iter().filter(|name| has_extension(name, &["parquet", "parq", "pq"])) {
            let entry = Entry::new(root, name, files_are_clients);
            splits.entry(entry.split).or_default().push(entry);
        }
        if splits.is_empty() && names.iter().any(|name| has_extension(name, &["arrow"])) {
            let cause = "this has Arrow files, as save_to_disk writes them; save each split with to_parquet instead";
            return Err(Error::in_file(root, cause));
        } else if splits.is_empty() {
            return Err(Error::in_file(root, "found no .parquet files here or in the folders below"));
        }
        Ok(Self { root, splits, files_are_clients })
    }

    /// The training split, or all the files if none is named for training.
    pub(super) fn training(&self) -> Result<&[Entry]> {
        if let (Some(_), Some(others)) = (self.splits.get(&Some(SplitName::Train)), self.splits.get(&None)) {
            note(format_args!(
                "{}: left out the files that are named for no split: {}",
                self.root.display(),
                names(others)
            ));
        }
        self.first_of(&[Some(SplitName::Train), None])?.ok_or_else(|| {
            let all = names(self.splits.values().flatten());
            Error::in_file(self.root, format!("{all} are all named for testing; let data.path name a file to train on"))
        })
    }

    /// The files of the first of these splits that there is, once it is sure that they are one whole data set.
    pub(super) fn first_of(&self, splits: &[Option<SplitName>]) -> Result<Option<&[Entry]>> {
        let Some(entries) = splits.iter().find_map(|split| self.splits.get(split)) else { return Ok(None) };
        let training = self.splits.get(&Some(SplitName::Train)).into_iter().flatten();
        if !self.files_are_clients {
            self.check_one_set(entries.iter().chain(training), |entry| Some(&entry.set))?;
            self.check_one_set(entries.iter(), |entry| entry.series()?.0.rsplit('/').next())?;
        }
        if self.root.is_dir() {
            self.check_whole(entries)?;
        }
        Ok(Some(entries))
    }

    fn check_one_set<'e>(
        &self,
        entries: impl Iterator<Item = &'e Entry>,
        set_of: impl Fn(&Entry) -> Option<&str>,
    ) -> Result<()> {
        let mut seen = BTreeSet::new();
        let examples: Vec<&Entry> = entries.filter(|entry| set_of(entry).is_some_and(|set| seen.insert(set))).collect();
        if examples.len() > 1 {
            let cause = format!(
                "{} look like different data sets; let data.path name the folder or the file of one, or set \
                 data.client_column = {FILE_COLUMN:?} if each file is a client",
                names(examples)
            );
            return Err(Error::in_file(self.root, cause));
        }
        Ok(())
    }

    fn check_whole(&self, entries: &[Entry]) -> Result<()> {
        let mut found = BTreeMap::<&str, usize>::new();
        for (series, _) in entries.iter().filter_map(Entry::series) {
            *found.entry(series).or_default() += 1;
        }
        match entries.iter().filter_map(Entry::series).find(|(series, shards)| found[series] != *shards) {
            Some((series, shards)) => {
                let count = found[series];
                let remedy = if count < shards { "fetch the others" } else { "remove those of older versions" };
                let cause = format!("{series:?} has {shards} shards by their names, but found {count}; {remedy}");
                Err(Error::in_file(self.root, cause))
            }
            None => Ok(()),
        }
    }
}

/// Whether these files may be one for each client, since they are not numbered as the shards of one table are.
pub(super) fn may_be_clients(entries: &[Entry]) -> bool {
    entries.len() > 1 && entries.iter().all(|entry| entry.series().is_none())
}

fn names<'e>(entries: impl IntoIterator<Item = &'e Entry>) -> String {
    listed(entries.into_iter().map(|entry| &entry.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names that are chosen for training and for testing. Each of `files` gets the extension `.parquet`.
    fn chosen(files: &str) -> Result<[String; 2]> {
        let folder = tempfile::tempdir().unwrap();
        let files: Vec<PathBuf> = files.split(' ').map(|name| format!("{name}.parquet").into()).collect();
        let listing = Listing::of_folder(folder.path(), &files, false)?;
        let train = listing.training()?;
        let test = listing.first_of(&[Some(SplitName::Test), Some(SplitName::Validation)])?.unwrap_or_default();
        Ok([train, test].map(|entries| entries.iter().map(|entry| &*entry.name).collect::<Vec<_>>().join(" ")))
    }

    #[test]
    fn splits_are_found_in_the_names_of_files_and_folders() {
        for (train, test, unused) in [
            ("data/train-00000-of-00002 data/train-00001-of-00002", "data/test-00000-of-00001", ""),
            ("data/train-00000-of-00001-1359597a", "data/valid-00000-of-00001-70d52db3", "data/extra-00000-of-00001"),
            ("default/train/0000 default/train/0001", "default/test/0000", "default/validation/0000"),
            ("default/partial-train/0000", "default/partial-test/0000", ""),
            ("my_training_set/mnist_Train", "my_training_set/mnist_Test", ""),
            ("train/dev_1 train/dev_2", "test/dev_1", ""),
            ("split=train/site=a/0 split=train/site=test/0", "split=test/site=a/0", ""),
            ("site=a/split=train/0 site=b/split=train/0", "site=a/split=test/0", ""),
            ("site=1/part-0 site=dev/part-0", "", ""),
            ("contest latest", "", ""),
            ("all", "test", ""),
            ("trainset", "testset", ""),
            ("train", "dev", ""),
        ] {
            let files = [train, test, unused].join(" ");
            assert_eq!(chosen(&files.split_whitespace().collect::<Vec<_>>().join(" ")).unwrap(), [train, test]);
        }
    }

    #[test]
    fn data_sets_are_never_mixed_or_read_in_part() {
        for (files, message) in [
            ("a/train b/train", r#""a/train", "b/train" look like different data sets"#),
            ("a/train b/test", r#""b/test", "a/train" look like different data sets"#),
            ("cifar10-train cifar100-train", "look like different data sets"),
            ("a/0 b/0", "look like different data sets"),
            ("train-00000-of-00001 train_extra-00000-of-00001", "look like different data sets"),
            ("train-00000-of-00003 train-00002-of-00003", r#""train" has 3 shards by their names, but found 2; fetch"#),
            ("train-00000-of-00001-ab12 train-00000-of-00001-cd34", "but found 2; remove those of older versions"),
            ("test val", "are all named for testing"),
        ] {
            let error = chosen(files).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
