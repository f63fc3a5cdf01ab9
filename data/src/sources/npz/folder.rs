//! A folder of archives, each named after its client, its split or both: PFLlib's `train/3.npz` and `test/3.npz`,
//! `3/train.npz`, `3.npz`, or `train.npz`.

use super::archive;
use super::parts::{Content, Part, validation_warning};
use crate::files::{Files, has_extension, list};
use crate::limits::SizeLimit;
use crate::loaded::ClientRun;
use crate::progress::{in_parallel, note};
use crate::splits::{FileName, SplitName};
use fedclock_base::{Error, IdKey, Result};
use fedclock_formats::names::bracketed;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

/// An archive in the folder, and what its name says.
struct Member {
    /// Relative to the folder.
    path: PathBuf,
    split: Option<SplitName>,
    client: Option<IdKey>,
}

impl Member {
    fn new(path: PathBuf) -> Self {
        // Archives may always be clients.
        let name = FileName::new(&path, true);
        let client = (!name.owner.is_empty()).then(|| IdKey::new(&name.owner));
        Self { path, split: name.split(), client }
    }

    /// Gives a part of this archive what the name says about it.
    fn apply_to(&self, part: &mut Part) -> Result<(), String> {
        part.split = match (self.split, part.split) {
            (None, own) => own,
            (Some(split), own) if own == split || own == SplitName::Train => split,
            _ => return Err(format!("the names of the file and of its array {} give different splits", part.name)),
        };
        part.name = format!("{} of {}", part.name, self.path.display());
        if part.clients.is_none() {
            part.clients = self.client.clone().map(|client| vec![ClientRun { client, samples: part.samples.len() }]);
        }
        Ok(())
    }
}

/// The archives that are to be read, whose digests have been taken.
pub(super) struct Folder<'a> {
    root: &'a Path,
    members: Vec<Member>,
    /// The file of each member.
    pub(super) files: Files,
    /// What the user should know about the choice of the members.
    pub(super) warnings: BTreeSet<String>,
}

impl<'a> Folder<'a> {
    pub(super) fn open(root: &'a Path) -> Result<Self> {
        let mut warnings = BTreeSet::new();
        let members = choose(list(root, 1)?, &mut warnings).map_err(|cause| Error::in_file(root, cause))?;
        let files = Files::new(members.iter().map(|member| root.join(&member.path)).collect())?;
        Ok(Self { root, members, files, warnings })
    }

    pub(super) fn read(&self) -> Result<Content> {
        let Self { root, members, files, warnings } = self;
        let mut content = Content { parts: Vec::new(), warnings: warnings.clone() };
        let samples = AtomicUsize::new(0);
        let each = in_parallel("decoding files", members.iter().enumerate(), |(index, member)| {
            let in_file = |cause| Error::in_file(&files.paths[index], cause);
            let mut own = archive::parse(&files.read(index)?).map_err(in_file)?;
            for part in &mut own.parts {
                member.apply_to(part).map_err(in_file)?;
                count(part, &samples).map_err(|cause| Error::in_file(root, cause))?;
            }
            Ok(own)
        })?;
        for mut own in each {
            content.parts.append(&mut own.parts);
            content.warnings.append(&mut own.warnings);
        }
        let has = |split| content.parts.iter().any(|part| part.split == split);
        if has(SplitName::Validation) && has(SplitName::Test) {
            return Err(Error::in_file(root, "some archives have a test split, and others only validation samples"));
        }
        Ok(content)
    }
}

/// The archives to read, from the sorted `paths` of all files.
fn choose(paths: Vec<PathBuf>, warnings: &mut BTreeSet<String>) -> Result<Vec<Member>, String> {
    let mut members: Vec<Member> =
        paths.into_iter().filter(|path| has_extension(path, &["npz"])).map(Member::new).collect();
    if members.is_empty() {
        return Err("the folder has no .npz file; name one, or the folder that holds train/ and test/".into());
    }
    let shown = |members: &[Member], split: Option<SplitName>| {
        let of_split = members.iter().filter(|member| member.split == split);
        let paths: Vec<String> = of_split.map(|member| member.path.display().to_string()).collect();
        (!paths.is_empty()).then(|| bracketed(paths))
    };
    let has = |members: &[Member], split| members.iter().any(|member| member.split == Some(split));
    if has(&members, SplitName::Train)
        && let Some(strays) = shown(&members, None)
    {
        warnings.insert(format!("the files {strays} are not used, as their names give no split"));
        members.retain(|member| member.split.is_some());
    }
    if let Some(files) = shown(&members, Some(SplitName::Validation)) {
        let can_be_test = !has(&members, SplitName::Test);
        warnings.insert(validation_warning(&files, can_be_test));
        members.retain(|member| can_be_test || member.split != Some(SplitName::Validation));
    }
    let mut seen = BTreeMap::new();
    for member in &members {
        if let Some(other) = seen.insert((member.split, &member.client), &member.path) {
            return Err(format!("{other:?} and {:?} name the same client and split; keep one", member.path));
        }
    }
    // One name on all the files, as in `mnist_train.npz` and `mnist_test.npz`, is the data set's and not a client's.
    if members.iter().all(|member| member.client == members[0].client) {
        members.iter_mut().for_each(|member| member.client = None);
    } else if !has(&members, SplitName::Train) {
        note("The folder's archives are read as clients, each with its file's name for an id");
    }
    Ok(members)
}

/// Adds a part to the `samples` that all threads have decoded, and checks the limit on them.
fn count(part: &Part, samples: &AtomicUsize) -> Result<(), String> {
    let earlier = samples.fetch_add(part.samples.len(), Ordering::Relaxed);
    let value_bytes = if part.samples.features.are_bytes() { 1 } else { size_of::<f32>() };
    SizeLimit::IN_MEMORY.check(earlier + part.samples.len(), part.shape.len() * value_bytes)
}
