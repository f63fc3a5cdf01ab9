//! The dashboard, less its server: it follows the runs in a folder and draws them for a page that polls.

mod charts;
mod panels;
mod watched;

use fedclock_base::{Error, Result, digest};
use fedclock_rundir::files::{ATTACHED, MANIFEST};
use fedclock_rundir::{Manifest, Plan, RunDir, Variant};
use serde::Deserialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use watched::{Item, Stamp, Watched, stamp};

/// Until the viewer chooses, this many of a folder's latest entries are drawn, or of a comparison's first.
const DRAWN: usize = 7;

/// Follows a run, a comparison or a folder of them. It reads only what has changed since it was last asked.
pub struct Board {
    root: PathBuf,
    folders: BTreeMap<PathBuf, (Stamp, Result<Manifest>)>,
    runs: BTreeMap<PathBuf, Watched>,
}

/// What the viewer has chosen, as the page's script puts it in a query.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Choice {
    /// The ids of the entries to overlay, with commas between.
    show: Option<String>,
    /// The id of the entry to show in detail.
    detail: Option<String>,
}

/// A line of the list: a run, or the seeds of a variant.
struct Entry {
    id: String,
    label: String,
    dirs: Vec<PathBuf>,
}

impl Entry {
    fn new(label: String, dirs: Vec<PathBuf>) -> Self {
        let id = digest(format!("{:?}", dirs.first()).as_bytes())[..10].to_owned();
        Self { id, label, dirs }
    }
}

impl Board {
    /// The page, which asks for `board.css`, `board.js` and `panels` beside it.
    pub const PAGE: &str = include_str!("board.html");
    pub const STYLE: &str = concat!(include_str!("../page.css"), include_str!("board.css"));
    pub const SCRIPT: &str = include_str!("board.js");

    /// Nothing need be in `root` yet.
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), folders: BTreeMap::new(), runs: BTreeMap::new() }
    }

    /// Says why there is nothing to show, if so.
    pub fn check(&mut self) -> Result<()> {
        self.entries().map(drop)
    }

    /// The page's content as it stands now, in HTML. A file that cannot be read becomes a message in it.
    pub fn panels(&mut self, choice: &Choice) -> String {
        let (title, entries) = match self.entries() {
            Ok(found) => found,
            Err(error) => return panels::problem(&error),
        };
        let mut earlier = std::mem::take(&mut self.runs);
        for dir in entries.iter().flat_map(|entry| &entry.dirs) {
            self.runs.entry(dir.clone()).or_insert_with(|| earlier.remove(dir).unwrap_or_default()).update(dir);
        }
        let is_comparison = matches!(self.folders.get(&self.root), Some((_, Ok(Manifest::Comparison(_)))));
        let mut drawn: Vec<&Entry> = entries.iter().collect();
        match &choice.show {
            Some(ids) if entries.len() > 1 => drawn.retain(|entry| ids.split(',').any(|id| id == entry.id)),
            _ => {
                let age = |entry: &&Entry| Reverse(entry.dirs.iter().map(|dir| self.runs[dir].freshness()).max());
                drawn.sort_by_key(|entry| (!is_comparison).then(|| age(entry)));
                drawn.truncate(DRAWN);
            }
        }
        let running = |entry: &&Entry| entry.dirs.iter().any(|dir| self.runs[dir].is_running());
        let detailed = entries.iter().find(|entry| Some(&entry.id) == choice.detail.as_ref());
        let detailed = detailed
            .or(drawn.iter().copied().filter(running).min_by_key(|entry| &entry.label))
            .or(drawn.first().copied());
        // Of a variant's seeds, the one that is running, or else the first.
        let detailed = detailed.and_then(|entry| {
            Some((entry, entry.dirs.iter().find(|dir| self.runs[*dir].is_running()).or(entry.dirs.first())?))
        });
        if let Some((_, dir)) = detailed {
            self.runs.entry(dir.clone()).and_modify(|run| run.update_details(dir));
        }
        let items = entries.iter().map(|entry| Item {
            id: &entry.id,
            label: &entry.label,
            runs: entry.dirs.iter().map(|dir| &self.runs[dir]).collect(),
            drawn: drawn.iter().any(|other| other.id == entry.id),
            detailed: detailed.filter(|(other, _)| other.id == entry.id).map(|(_, dir)| &self.runs[dir]),
        });
        panels::page(&title, is_comparison, &items.collect::<Vec<_>>())
    }

    /// The manifest in `dir`, which is read again only if the file has changed.
    fn manifest(&mut self, dir: &Path) -> Result<Manifest> {
        let now = stamp(&dir.join(MANIFEST));
        if self.folders.get(dir).is_none_or(|(then, _)| *then != now) {
            self.folders.insert(dir.to_owned(), (now, Manifest::read(dir)));
        }
        self.folders[dir].1.clone()
    }

    /// A title, and the list.
    fn entries(&mut self) -> Result<(String, Vec<Entry>)> {
        let root = self.root.clone();
        let variants = |plan: Plan, dir: &Path, prefix: &str| {
            let entry = |variant: &Variant| {
                Entry::new(
                    format!("{prefix}{}", variant.label()),
                    variant.runs().iter().map(|run| dir.join(run)).collect(),
                )
            };
            plan.variants().iter().map(entry).collect::<Vec<_>>()
        };
        let title = root.display().to_string();
        match self.manifest(&root)? {
            Manifest::Run(_) => return Ok((title.clone(), vec![Entry::new(title, vec![root])])),
            Manifest::Comparison(plan) => return Ok((title, variants(plan, &root, ""))),
            Manifest::Other if root.is_file() => {
                return Err(Error::in_file(&root, "this is a file; give the run's folder"));
            }
            Manifest::Other => {}
        }
        let children = root.read_dir().map_err(|cause| Error::in_file(&root, cause))?.flatten();
        let mut children: Vec<_> =
            children.map(|child| (child.file_name().display().to_string(), child.path())).collect();
        // `run-9` comes before `run-10`.
        children.sort_by_cached_key(|(name, _)| {
            (name.trim_end_matches(char::is_numeric).to_owned(), name.len(), name.clone())
        });
        let mut entries = Vec::new();
        for (name, dir) in children {
            // A run that is only starting may have nothing but the user's files yet, which can have any names.
            if name == ATTACHED && !RunDir::holds_run(&dir) {
                continue;
            }
            match self.manifest(&dir) {
                Ok(Manifest::Other) => {}
                Ok(Manifest::Comparison(plan)) => entries.extend(variants(plan, &dir, &format!("{name}: "))),
                // The list says what is wrong with a manifest.
                Ok(Manifest::Run(_)) | Err(_) => entries.push(Entry::new(name, vec![dir])),
            }
        }
        if entries.is_empty() {
            return Err(Error::in_file(&root, "this folder is not a run or a comparison, and holds none"));
        }
        Ok((title, entries))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_attached_files_of_a_run_are_not_listed() {
        let run = tempfile::tempdir().unwrap();
        std::fs::create_dir(run.path().join(ATTACHED)).unwrap();
        std::fs::write(run.path().join(ATTACHED).join(MANIFEST), "the user's own").unwrap();
        let refusal = Board::new(run.path()).check().unwrap_err();
        assert!(refusal.to_string().contains("holds none"), "{refusal}");
    }
}
