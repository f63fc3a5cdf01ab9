//! LEAF's JSON shards, in which each user is a client.

mod shard;

use crate::config::DataConfig;
use crate::files::{Bundle, Split, has_extension};
use crate::limits::check_size;
use crate::loaded::{Classes, Loaded, Owners};
use crate::samples::{Samples, Shape};
use crate::{cache, labels};
use fedclock_base::{Error, IdKey, Input, Invalid, Result, decode_text};
use shard::{ALPHABET, User, Values};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// A split's users in id order, each with the file that holds it.
type Users = BTreeMap<IdKey, (PathBuf, User)>;

pub(crate) fn read(config: &DataConfig, path: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let bundles =
        [Some(path), config.test_path.as_deref()].into_iter().flatten().map(|path| Bundle::open(path, choose));
    let bundles = bundles.collect::<Result<Vec<_>>>()?;
    inputs.extend(bundles.iter().flat_map(|bundle| bundle.files.inputs.clone()));
    let key = ("leaf", bundles.iter().map(Bundle::key).collect::<Vec<_>>(), &config.classes);
    let is_slow = bundles.iter().any(|bundle| cache::is_slow(bundle.files.paths.len(), bundle.files.bytes));
    cache::cached(path, key, is_slow, || {
        let mut shards = bundles[0].decode(parse)?;
        if let Some(bundle) = bundles.get(1) {
            // Where the second data set has a test split of its own, that is what is meant.
            let others = bundle.decode(parse)?;
            let is_split = others.iter().any(|shard| shard.1 == Split::Test);
            shards.retain(|shard| shard.1 == Split::Train);
            let tests = others.into_iter().filter(|shard| !is_split || shard.1 == Split::Test);
            shards.extend(tests.map(|(file, _, users)| (file, Split::Test, users)));
        }
        let mut splits = [Users::new(), Users::new()];
        for (file, split, users) in shards {
            for (id, user) in users {
                if let Some((first, _)) = splits[split as usize].insert(IdKey::new(&id), (file.clone(), user)) {
                    let hint = match first == file {
                        true => "ids that are equal as integers are one id",
                        false => "if one of the files is for testing, name it in data.test_path",
                    };
                    let first = first.display();
                    return Err(Error::in_file(&file, format!("the user {id:?} is in {first} too; {hint}")));
                }
            }
        }
        assemble(path, splits, config.classes.as_deref())
    })
}

fn parse(file: &Path, bytes: &[u8]) -> Result<BTreeMap<String, User>> {
    shard::parse(&decode_text(file, bytes)?).map_err(|cause| Error::in_file(file, cause))
}

/// The shards in `train` and `test`. Without those, the shards at the top, in LEAF's `all_data`, or in the only folder.
fn choose(names: &[PathBuf]) -> Result<Vec<(PathBuf, Split)>, String> {
    let shards = names.iter().filter(|name| has_extension(name, &["json"]));
    let folder = |name: &Path| name.parent().unwrap_or(name).to_owned();
    // Each shard of a split, with the folder that the split is in.
    let of_split = |word: &'static str| {
        shards.clone().filter_map(move |name| {
            let named = |path: &PathBuf| path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(word));
            Some((folder(&[folder(name), name.clone()].into_iter().find(named)?), name.clone()))
        })
    };
    let only = |folders: BTreeSet<PathBuf>| match folders.len() {
        0 => Err("found no .json files; LEAF data is a folder that has them in train/ and test/".to_owned()),
        1 => Ok(folders.into_iter().collect::<PathBuf>()),
        _ => Err(format!(
            "found JSON files in several places, {:?}; name one of them",
            Vec::from_iter(folders.iter().take(5))
        )),
    };
    if of_split("train").next().is_some() {
        let root = only(of_split("train").map(|(root, _)| root).collect())?;
        let is_buried = |name: &&PathBuf| {
            let below = Vec::from_iter(name.strip_prefix(&root).into_iter().flatten());
            below.len() > 2 && ["train", "test"].iter().any(|split| below[0].eq_ignore_ascii_case(split))
        };
        if let Some(buried) = shards.clone().find(is_buried) {
            return Err(format!("{buried:?} is in a folder within its split; move it up, or out of the data"));
        }
        let train = of_split("train").map(|(_, name)| (name, Split::Train));
        let test = of_split("test").filter(|(own, _)| *own == root).map(|(_, name)| (name, Split::Test));
        return Ok(train.chain(test).collect());
    }
    let folders: BTreeSet<PathBuf> = shards.clone().map(|name| folder(name)).collect();
    let usual = folders.iter().find(|folder| folder.as_os_str().is_empty() || folder.ends_with("all_data")).cloned();
    let root = usual.map_or_else(|| only(folders), Ok)?;
    Ok(shards.filter(|name| folder(name) == root).map(|name| (name.clone(), Split::Train)).collect())
}

fn assemble(path: &Path, splits: [Users; 2], listed: Option<&[String]>) -> Result<Loaded> {
    let filled = |(_, (_, user)): &(&IdKey, &(PathBuf, User))| user.len() > 0;
    let Some((first_id, (_, first))) = splits[0].iter().find(filled) else {
        return Err(Error::in_file(path, "there are no training samples"));
    };
    let (width, is_text) = (first.width, first.is_text());
    let (mut count, mut has_floats) = (0, false);
    for (id, (file, user)) in splits.iter().flatten().filter(filled) {
        if (user.width, user.is_text()) != (width, is_text) {
            let (id, first_id) = (id.to_string(), first_id.to_string());
            let cause =
                format!("the samples of {id:?} have {}, but those of {first_id:?} {}", user.kind(), first.kind());
            return Err(Error::in_file(file, cause));
        }
        count += user.len();
        has_floats |= matches!(user.values, Values::Floats(_));
    }
    let in_file = |cause| Error::in_file(path, cause);
    check_size(count, if has_floats { 4 * width } else { width }).map_err(in_file)?;
    let runs = |users: &Users| Vec::from_iter(users.iter().map(|(id, (_, user))| (id.clone(), user.len())));
    let owners = Owners::new(&runs(&splits[0]), &runs(&splits[1])).map_err(in_file)?;
    let (classes, [train_labels, test_labels]) = match is_text {
        true if listed.is_some() => {
            return Err(Invalid::new("data.classes", "cannot apply to text, whose classes are LEAF's alphabet").into());
        }
        true => (Classes::Characters(ALPHABET.into()), splits.each_ref().map(next_characters)),
        false => number_labels(&splits, listed)?,
    };
    let samples = |users: Users, labels: Vec<u32>| {
        let (len, values) = (labels.len() * width, users.into_values().map(|(_, user)| user.values));
        match has_floats {
            true => Samples::floats(joined(values.map(Values::into_floats), len), width, labels),
            false => Samples::bytes(joined(values.map(Values::into_bytes), len), width, labels),
        }
    };
    let [train, test] = splits;
    let (train, test) = (samples(train, train_labels), samples(test, test_labels));
    Ok(Loaded { shape: Shape::flat(width), classes, train, test, owners: Some(owners) })
}

fn next_characters(users: &Users) -> Vec<u32> {
    users.values().flat_map(|(_, user)| user.next_characters()).map(|&position| position.into()).collect()
}

fn number_labels(splits: &[Users; 2], listed: Option<&[String]>) -> Result<(Classes, [Vec<u32>; 2])> {
    let labels = splits.each_ref().map(|users| users.values().flat_map(|(_, user)| user.labels()));
    labels::assign(labels, listed).map_err(|bad| {
        let users = splits[bad.split as usize].iter();
        let mut places = users.flat_map(|(id, (file, user))| (0..user.len()).map(move |sample| (file, id, sample)));
        let (file, id, sample) = places.nth(bad.sample).expect("each label is some user's");
        Error::in_file(file, format!("user {:?}: sample {sample}: {}", id.to_string(), bad.problem))
    })
}

/// Frees each part as it goes, so that the data is never in memory twice.
fn joined<T>(parts: impl Iterator<Item = Vec<T>>, len: usize) -> Vec<T> {
    let mut all = Vec::with_capacity(len);
    parts.for_each(|part| all.extend(part));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chosen names, with `?` after those for testing.
    fn chosen(names: &str) -> Result<String, String> {
        let chosen = choose(&names.split(' ').map(PathBuf::from).collect::<Vec<_>>())?;
        let shown = |(name, split): &(PathBuf, Split)| format!("{}{}", name.display(), ["", "?"][*split as usize]);
        Ok(chosen.iter().map(shown).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn leafs_working_folders_are_left_out_and_two_data_sets_are_not_mixed() {
        for (names, expected) in [
            (
                "data/all_data/a.json data/test/a.json data/train/a.json meta/x.json",
                "data/train/a.json data/test/a.json?",
            ),
            ("Test/b.JSON Train/a.json Train/notes.txt old/test/c.json", "Train/a.json Test/b.JSON?"),
            ("test.json train.json", "train.json test.json?"),
            ("data/all_data/a.json data/sampled_data/a.json", "data/all_data/a.json"),
            ("a.json b.json old/c.json", "a.json b.json"),
            ("set/a.json", "set/a.json"),
        ] {
            assert_eq!(chosen(names).unwrap(), expected);
        }
        assert!(chosen("a/train/1.json b/train/1.json").unwrap_err().contains(r#"several places, ["a", "b"]"#));
        assert!(chosen("a.csv").unwrap_err().contains("no .json files"));
    }
}
