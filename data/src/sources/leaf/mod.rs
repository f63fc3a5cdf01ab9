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
use crate::limits::SizeLimit;
use crate::loaded::{Classes, ClientRun, Loaded, Owners};
use crate::samples::{Samples, Shape};
use crate::splits::{BySplit, Split};
use crate::spool::Spool;
use alphabet::ALPHABET;
use fedclock_base::{Error, IdKey, Input, Invalid, Result, decode_text};
use shard::UserData;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use user::{Kind, User, number_of_pixel};

const NO_PANIC: &str = "no thread panics while it appends values";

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
        // The users' values wait here, in the order in which the threads finish, until all the ids are known.
        let values = Mutex::new(Spool::default());
        let decode = |bundle: &Bundle| bundle.decode(|file, bytes| parse(file, bytes, &values));
        let mut shards = decode(&main)?;
        if let Some(bundle) = &for_testing {
            shards.retain(|shard| shard.split == Split::Train);
            shards.extend(test_shards(decode(bundle)?));
        }
        let values = values.into_inner().expect(NO_PANIC).finish().map_err(|cause| Error::in_file(path, cause))?;
        assemble(path, users_of(shards)?, &values, config.classes.as_deref())
    })
}

/// The users of one file. Their values are appended to `all_values`, and their places count in there.
fn parse(file: &Path, bytes: &[u8], all_values: &Mutex<Spool>) -> Result<BTreeMap<String, User>> {
    let in_file = |cause| Error::in_file(file, cause);
    let UserData { mut users, values } = shard::parse(&decode_text(file, bytes)?).map_err(in_file)?;
    let values = values.finish().map_err(in_file)?;
    let mut all_values = all_values.lock().expect(NO_PANIC);
    let offset = all_values.len();
    all_values.push(&values).map_err(in_file)?;
    for user in users.values_mut() {
        user.place = offset + user.place.start..offset + user.place.end;
    }
    Ok(users)
}

/// Of the shards in `data.test_path`, those that it stands for: its own test split if it has one, and otherwise all.
fn test_shards(mut shards: Vec<Shard>) -> Vec<Shard> {
    if shards.iter().any(|shard| shard.split == Split::Test) {
        shards.retain(|shard| shard.split == Split::Test);
    }
    for shard in &mut shards {
        shard.split = Split::Test;
    }
    shards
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

/// `values` is what the users' places count in, and `listed` is `data.classes`.
fn assemble(path: &Path, users: BySplit<Users>, values: &[u8], listed: Option<&[String]>) -> Result<Loaded> {
    let form = Form::of(path, &users)?;
    let in_file = |cause| Error::in_file(path, cause);
    let runs = users.as_ref().map(client_runs);
    let count = runs.train.iter().chain(&runs.test).map(|run| run.samples).sum();
    SizeLimit::on_disk()?.check(count, form.sample_bytes()).map_err(in_file)?;
    let owners = Owners::new(&runs.train, &runs.test).map_err(in_file)?;
    let Numbered { classes, labels } = match form.kind {
        Kind::Text => next_characters(&users, listed)?,
        Kind::Pixels | Kind::Floats => number_labels(&users, listed)?,
    };
    let train = form.join(&users.train, values, labels.train).map_err(in_file)?;
    let test = form.join(&users.test, values, labels.test).map_err(in_file)?;
    Ok(Loaded { shape: Shape::flat(form.width), classes, train, test, owners: Some(owners) })
}

/// What all the samples of a data set have in common.
struct Form {
    /// The number of values in a sample.
    width: usize,
    /// One user with floats makes all the data floats.
    kind: Kind,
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
            if user.kind == Kind::Floats {
                kind = Kind::Floats;
            }
        }
        Ok(Self { width: first.width, kind })
    }

    fn sample_bytes(&self) -> usize {
        if self.kind == Kind::Floats { self.width * size_of::<f32>() } else { self.width }
    }

    /// One table of all the users' samples.
    fn join(&self, users: &Users, values: &[u8], labels: Vec<u32>) -> Result<Samples, String> {
        let mut joined = Spool::default();
        for FiledUser { user, .. } in users.values() {
            let own = &values[user.place.clone()];
            if user.kind == Kind::Pixels && self.kind == Kind::Floats {
                let numbers: Vec<f32> = own.iter().copied().map(number_of_pixel).collect();
                joined.push(&numbers)?;
            } else {
                joined.push(own)?;
            }
        }
        let samples = if self.kind == Kind::Floats { Samples::stored_floats } else { Samples::stored_bytes };
        Ok(samples(joined.finish()?, self.width, labels))
    }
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
