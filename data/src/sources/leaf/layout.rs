//! Picks a data set's shards from a folder or an archive. LEAF's scripts leave several copies of the data side by side.

use crate::bundle::Chosen;
use crate::files::has_extension;
use crate::splits::Split;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// Chooses the shards in `train` and `test`, each of which may be a folder or a file. Without those, it chooses the
/// shards at the top, or in LEAF's `all_data`, or in the only folder that has any.
pub(super) fn choose(names: &[PathBuf]) -> Result<Vec<Chosen>, String> {
    let shards: Vec<&Path> = names.iter().map(PathBuf::as_path).filter(|name| has_extension(name, &["json"])).collect();
    let roots: BTreeSet<&Path> = shards.iter().filter_map(|shard| root_if_in_split(shard, "train")).collect();
    if roots.is_empty() { choose_unsplit(&shards) } else { choose_split(&shards, only_folder(&roots)?) }
}

/// `root` is the folder that holds `train` and `test`.
fn choose_split(shards: &[&Path], root: &Path) -> Result<Vec<Chosen>, String> {
    if let Some(buried) = shards.iter().find(|shard| is_buried(shard, root)) {
        return Err(format!("{buried:?} is in a folder within its split; move it up, or out of the data"));
    }
    let mut chosen = Vec::new();
    for (word, split) in [("train", Split::Train), ("test", Split::Test)] {
        for &shard in shards {
            if root_if_in_split(shard, word) == Some(root) {
                chosen.push(Chosen { name: shard.to_owned(), split });
            }
        }
    }
    Ok(chosen)
}

fn choose_unsplit(shards: &[&Path]) -> Result<Vec<Chosen>, String> {
    let folders: BTreeSet<&Path> = shards.iter().map(|shard| folder_of(shard)).collect();
    let is_usual = |folder: &Path| folder.as_os_str().is_empty() || folder.ends_with("all_data");
    let folder = match folders.iter().find(|folder| is_usual(folder)) {
        Some(usual) => usual,
        None => only_folder(&folders)?,
    };
    let in_folder = shards.iter().filter(|shard| folder_of(shard) == folder);
    Ok(in_folder.map(|shard| Chosen { name: shard.to_path_buf(), split: Split::Train }).collect())
}

/// If the shard's folder or the shard itself is called `word`, returns the folder that holds that folder or shard.
fn root_if_in_split<'a>(shard: &'a Path, word: &str) -> Option<&'a Path> {
    let is_named = |path: &&Path| path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(word));
    [folder_of(shard), shard].into_iter().find(is_named).map(folder_of)
}

/// Whether a shard is in a further folder within `train` or `test`, where it would be left out in silence.
fn is_buried(shard: &Path, root: &Path) -> bool {
    let Ok(below_root) = shard.strip_prefix(root) else { return false };
    let parts: Vec<&OsStr> = below_root.iter().collect();
    parts.len() > 2 && ["train", "test"].iter().any(|word| parts[0].eq_ignore_ascii_case(word))
}

fn only_folder<'a>(folders: &BTreeSet<&'a Path>) -> Result<&'a Path, String> {
    let first_few: Vec<&Path> = folders.iter().copied().take(5).collect();
    match first_few[..] {
        [] => Err("found no .json files; LEAF data is a folder that has them in train/ and test/".into()),
        [only] => Ok(only),
        _ => Err(format!("found JSON files in several places, {first_few:?}; name one of them")),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chosen names, with `?` after those for testing.
    fn chosen(names: &str) -> Result<String, String> {
        let chosen = choose(&names.split(' ').map(PathBuf::from).collect::<Vec<_>>())?;
        let shown =
            |file: &Chosen| format!("{}{}", file.name.display(), if file.split == Split::Test { "?" } else { "" });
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
