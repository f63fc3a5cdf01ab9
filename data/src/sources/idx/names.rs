//! Finding the four files of MNIST or of a relative, under the names that their publishers give them.

use crate::files::list;
use crate::splits::Split;
use fedclock_base::{Error, Result};
use fedclock_formats::names::listed;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Images,
    Labels,
}

/// A file with a name such as `emnist-letters-train-images-idx3-ubyte.gz` or `k49-test-imgs.npz`.
struct Member {
    path: PathBuf,
    /// The words before the split, such as `emnist-letters`. MNIST itself has none.
    set: String,
    split: Split,
    content: Content,
}

impl Member {
    fn of(path: PathBuf) -> Option<Self> {
        let name = path.file_name()?.to_str()?.to_lowercase();
        let name = name.strip_suffix(".gz").or(name.strip_suffix(".xz")).unwrap_or(&name);
        let words: Vec<&str> = name.split(['-', '_', '.']).collect();
        let (set, split, content) = match &words[..] {
            [set @ .., split, content, "idx1" | "idx2" | "idx3", "ubyte" | "int"] => (set, split, content),
            [set @ .., split, content, "npz"] => (set, split, content),
            _ => return None,
        };
        let split = match *split {
            "train" => Split::Train,
            "t10k" | "test" => Split::Test,
            _ => return None,
        };
        let content = match *content {
            "images" | "imgs" => Content::Images,
            "labels" => Content::Labels,
            _ => return None,
        };
        Some(Self { set: set.join("-"), path, split, content })
    }

    fn is_training_images(&self) -> bool {
        self.split == Split::Train && self.content == Content::Images
    }
}

/// The members of any set in `folder` and up to `depth` folders below it. A folder that cannot be read has none.
fn members_in(folder: &Path, depth: usize) -> Vec<Member> {
    let paths = list(folder, depth).unwrap_or_default().into_iter().map(|name| folder.join(name));
    paths.filter(|path| path.is_file()).filter_map(Member::of).collect()
}

/// The files of one data set.
pub(super) struct FileSet {
    /// See [`Member::set`].
    pub(super) name: String,
    source: String,
    folder: PathBuf,
    /// Of two that hold the same, the first counts.
    members: Vec<Member>,
}

impl FileSet {
    /// `path` is a folder with one set, or any file of the set that is wanted. `source` is `data.source`.
    pub(super) fn find(source: &str, path: &Path) -> Result<Self> {
        let (name, folder, mut members) = if path.is_file() {
            let named = Member::of(path.to_owned()).ok_or_else(|| {
                let cause = "data.path must be the folder of the four files, unpacked if they came in one archive, or \
                             one of them under a name such as emnist-letters-train-images-idx3-ubyte.gz";
                Error::in_file(path, cause)
            })?;
            let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
            let name = named.set.clone();
            (name, folder, [named].into_iter().chain(members_in(folder, 0)).collect())
        } else {
            // torchvision's folders, and the one in EMNIST's archive.
            let torchvision = if source == "mnist" { "MNIST/raw" } else { "FashionMNIST/raw" };
            let inner = ["", "raw", torchvision, "gzip"];
            let members: Vec<Member> = inner.iter().flat_map(|inner| members_in(&path.join(inner), 0)).collect();
            (only_set(path, &members)?, path, members)
        };
        members.retain(|member| member.set == name);
        Ok(Self { name, source: source.to_owned(), folder: folder.to_owned(), members })
    }

    pub(super) fn file(&self, split: Split, content: Content) -> Result<&Path> {
        let member = self.members.iter().find(|member| member.split == split && member.content == content);
        member.map(|member| &*member.path).ok_or_else(|| Error::in_file(&self.folder, self.lacks(split, content)))
    }

    fn lacks(&self, split: Split, content: Content) -> String {
        let content = match content {
            Content::Images => "images-idx3-ubyte",
            Content::Labels => "labels-idx1-ubyte",
        };
        if !self.name.is_empty() {
            let split = if split == Split::Train { "train" } else { "test" };
            return format!("found no {}-{split}-{content} or the like beside the set's other files", self.name);
        }
        let file = format!("{}-{content}", if split == Split::Train { "train" } else { "t10k" });
        let further_down = if self.members.is_empty() { members_in(&self.folder, 3) } else { Vec::new() };
        let advice = if further_down.iter().any(Member::is_training_images) {
            format!("To read a set further down, {}", choices(&self.folder, &further_down))
        } else {
            download_advice(&self.source, &self.folder)
        };
        format!("found no {file} or {file}.gz in this folder.\n{advice}")
    }
}

/// The set that is meant by `folder`. Files under the plain names are the source's own, and so come first.
fn only_set(folder: &Path, members: &[Member]) -> Result<String> {
    let training_images = members.iter().filter(|member| member.is_training_images());
    let sets: BTreeSet<&str> = training_images.map(|member| member.set.as_str()).collect();
    if sets.len() > 1 && !sets.contains("") {
        return Err(Error::in_file(folder, format!("there are several data sets here; {}", choices(folder, members))));
    }
    let any_set = members.first().map(|member| member.set.as_str());
    Ok(sets.first().copied().or(any_set).unwrap_or_default().to_owned())
}

fn choices(folder: &Path, members: &[Member]) -> String {
    let mut seen = BTreeSet::new();
    let mut names = Vec::new();
    for member in members.iter().filter(|member| member.is_training_images()) {
        if seen.insert((&member.set, member.path.parent())) {
            names.push(member.path.strip_prefix(folder).unwrap_or(&member.path).to_string_lossy());
        }
    }
    format!("let data.path name one of its files: {}", listed(&names))
}

/// The first usual folder that has the data set, or how to get it.
pub(crate) fn locate(source: &str) -> Result<PathBuf> {
    let cache = dirs::cache_dir().unwrap_or_else(|| ".cache".into()).join("fedclock").join(source);
    locate_in(source, &Path::new("/usr/share/datasets").join(source), &cache)
}

fn locate_in(source: &str, system: &Path, cache: &Path) -> Result<PathBuf> {
    let has_it = |folder: &&Path| {
        let set = FileSet::find(source, folder);
        set.is_ok_and(|set| set.name.is_empty() && set.members.iter().any(Member::is_training_images))
    };
    [system, cache].into_iter().find(has_it).map(Path::to_path_buf).ok_or_else(|| {
        let (system, shown) = (system.display(), cache.display());
        Error::Input(format!(
            "{source} is not in {system} or {shown}, and data.path is not set.\n{}",
            download_advice(source, cache)
        ))
    })
}

fn download_advice(source: &str, folder: &Path) -> String {
    let (package, url) = match source {
        "mnist" => ("", "https://ossci-datasets.s3.amazonaws.com/mnist"),
        _ => (
            "On Debian or Ubuntu, leave data.path out and run:\n  sudo apt install dataset-fashion-mnist\n",
            "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion",
        ),
    };
    let folder = folder.display().to_string().replace('\'', r"'\''");
    format!(
        "{package}To download it, run:\n  curl -fL --create-dirs --output-dir '{folder}' \
         -O '{url}/{{train,t10k}}-{{images-idx3,labels-idx1}}-ubyte.gz'"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_is_searched_and_a_missing_set_says_how_to_get_it() {
        let cache = tempfile::tempdir().unwrap();
        let locate = || locate_in("fashion-mnist", &cache.path().join("system"), cache.path());
        let error = locate().unwrap_err().to_string();
        assert!(error.contains("apt install dataset-fashion-mnist") && error.contains("curl -fL"), "{error}");
        std::fs::write(cache.path().join("train-images-idx3-ubyte"), "").unwrap();
        assert_eq!(locate().unwrap(), cache.path());
    }
}
