//! The JSON files of the LEAF benchmark. Each file, or *shard*, holds some users, and each user becomes a client.
//!
//! `layout` picks the shards, `shard` reads one, and this module joins their users into a data set.

mod alphabet;
mod layout;
mod rows;
mod shard;
mod user;

use crate::bundle::{Bundle, Decoded};
use crate::cache;
use crate::config::DataConfig;
use crate::labels::{self, Numbered};
use crate::limits::check_size;
use crate::loaded::{Classes, ClientRun, Loaded, Owners};
use crate::samples::{Samples, Shape};
use crate::splits::{BySplit, Split};
use alphabet::ALPHABET;
use fedclock_base::{Error, IdKey, Input, Invalid, Result, decode_text};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use user::{User, Values};

/// The users of one file, by their ids as it spells them.
type Shard = Decoded<BTreeMap<String, User>>;

/// The users of one split, in id order.
type Users = BTreeMap<IdKey, FiledUser>;

/// A user, with the file that holds it.
struct FiledUser {
    file: PathBuf,
    user: User,
}

pub(super) fn read(config: &DataConfig, path: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let main = Bundle::open(path, layout::choose)?;
    let for_testing = config.test_path.as_deref().map(|path| Bundle::open(path, layout::choose)).transpose()?;
    let bundles: Vec<&Bundle> = std::iter::once(&main).chain(&for_testing).collect();
    inputs.extend(bundles.iter().flat_map(|bundle| bundle.files.inputs.clone()));

    let bundle_keys: Vec<_> = bundles.iter().map(|bundle| bundle.key()).collect();
    let is_slow = bundles.iter().any(|bundle| bundle.files.are_slow_to_decode());
    cache::cached(path, ("leaf", bundle_keys, &config.classes), is_slow, || {
        let mut shards = main.decode(parse)?;
        if let Some(bundle) = &for_testing {
            shards.retain(|shard| shard.split == Split::Train);
            shards.extend(test_shards(bundle)?);
        }
        assemble(path, users_of(shards)?, config.classes.as_deref())
    })
}

fn parse(file: &Path, bytes: &[u8]) -> Result<BTreeMap<String, User>> {
    shard::parse(&decode_text(file, bytes)?).map_err(|cause| Error::in_file(file, cause))
}

/// The shards that `data.test_path` stands for: its own test split if it has one, and otherwise all of it.
fn test_shards(bundle: &Bundle) -> Result<Vec<Shard>> {
    let mut shards = bundle.decode(parse)?;
    if shards.iter().any(|shard| shard.split == Split::Test) {
        shards.retain(|shard| shard.split == Split::Test);
    }
    for shard in &mut shards {
        shard.split = Split::Test;
    }
    Ok(shards)
}

/// Gathers the users of all the shards. Within a split, a user may come only once.
fn users_of(shards: Vec<Shard>) -> Result<BySplit<Users>> {
    let mut users = BySplit::<Users>::default();
    for Decoded { path, split, content } in shards {
        for (id, user) in content {
            let Some(earlier) = users[split].insert(IdKey::new(&id), FiledUser { file: path.clone(), user }) else {
                continue;
            };
            let hint = if earlier.file == path {
                "ids that are equal as integers are one id"
            } else {
                "if one of the files is for testing, name it in data.test_path"
            };
            let cause = format!("the user {id:?} is in {} too; {hint}", earlier.file.display());
            return Err(Error::in_file(&path, cause));
        }
    }
    Ok(users)
}

/// `listed` is `data.classes`.
fn assemble(path: &Path, users: BySplit<Users>, listed: Option<&[String]>) -> Result<Loaded> {
    let form = Form::of(path, &users)?;
    let in_file = |cause| Error::in_file(path, cause);
    let runs = users.as_ref().map(client_runs);
    let count = runs.train.iter().chain(&runs.test).map(|run| run.samples).sum();
    check_size(count, form.sample_bytes()).map_err(in_file)?;
    let owners = Owners::new(&runs.train, &runs.test).map_err(in_file)?;
    let Numbered { classes, labels } = match form.kind {
        Kind::Text => next_characters(&users, listed)?,
        Kind::Pixels | Kind::Floats => number_labels(&users, listed)?,
    };
    let train = form.join(users.train, labels.train);
    let test = form.join(users.test, labels.test);
    Ok(Loaded { shape: Shape::flat(form.width), classes, train, test, owners: Some(owners) })
}

/// What all the samples of a data set have in common.
struct Form {
    /// The number of values in a sample.
    width: usize,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    /// Every number of every user is a byte divided by 255, so the table can hold bytes.
    Pixels,
    Floats,
}

impl Form {
    /// Checks every user that has samples against the first one.
    fn of(path: &Path, users: &BySplit<Users>) -> Result<Self> {
        let has_samples = |(_, filed): &(&IdKey, &FiledUser)| filed.user.len() > 0;
        let Some((first_id, FiledUser { user: first, .. })) = users.train.iter().find(has_samples) else {
            return Err(Error::in_file(path, "there are no training samples"));
        };
        let mut kind = if first.is_text() { Kind::Text } else { Kind::Pixels };
        for (id, FiledUser { file, user }) in users.train.iter().chain(&users.test).filter(has_samples) {
            if user.width != first.width || user.is_text() != first.is_text() {
                let cause = format!(
                    "the samples of {:?} have {}, but those of {:?} {}",
                    id.to_string(),
                    user.describe_sample(),
                    first_id.to_string(),
                    first.describe_sample()
                );
                return Err(Error::in_file(file, cause));
            }
            if matches!(user.values, Values::Floats(_)) {
                kind = Kind::Floats;
            }
        }
        Ok(Self { width: first.width, kind })
    }

    fn sample_bytes(&self) -> usize {
        if self.kind == Kind::Floats { self.width * size_of::<f32>() } else { self.width }
    }

    /// One table of all the users' samples.
    fn join(&self, users: Users, labels: Vec<u32>) -> Samples {
        let len = labels.len() * self.width;
        let values = users.into_values().map(|filed| filed.user.values);
        if self.kind == Kind::Floats {
            Samples::floats(concatenate(values.map(Values::into_floats), len), self.width, labels)
        } else {
            Samples::bytes(concatenate(values.map(Values::into_bytes), len), self.width, labels)
        }
    }
}

/// Joins parts with `len` values in all. Each is freed once it is copied, so the data is never in memory twice.
fn concatenate<T>(parts: impl Iterator<Item = Vec<T>>, len: usize) -> Vec<T> {
    let mut all = Vec::with_capacity(len);
    for part in parts {
        all.extend(part);
    }
    all
}

fn client_runs(users: &Users) -> Vec<ClientRun> {
    users.iter().map(|(id, filed)| ClientRun { client: id.clone(), samples: filed.user.len() }).collect()
}

/// The labels of text, which are positions in the alphabet already.
fn next_characters(users: &BySplit<Users>, listed: Option<&[String]>) -> Result<Numbered> {
    if listed.is_some() {
        return Err(Invalid::new("data.classes", "cannot apply to text, whose classes are LEAF's alphabet").into());
    }
    let labels = users.as_ref().map(|users| {
        let positions = users.values().flat_map(|filed| filed.user.next_characters());
        positions.map(|&position| position.into()).collect()
    });
    Ok(Numbered { classes: Classes::Characters(ALPHABET.into()), labels })
}

fn number_labels(users: &BySplit<Users>, listed: Option<&[String]>) -> Result<Numbered> {
    let written = users.as_ref().map(|users| users.values().flat_map(|filed| filed.user.labels()));
    labels::number(written, listed).map_err(|bad| {
        let mut sample = bad.sample;
        for (id, FiledUser { file, user }) in &users[bad.split] {
            if sample < user.len() {
                return Error::in_file(file, format!("user {:?}: sample {sample}: {}", id.to_string(), bad.problem));
            }
            sample -= user.len();
        }
        unreachable!("each label is some user's")
    })
}
