//! The data of the user's own function.

use super::crew::Crew;
use super::messages::{Batches, Gathered, Loaded, Request};
use crate::settings::Settings;
use fedclock_base::{Error, IdKey, Input, Result, Unused, digest};
use fedclock_data::{Dataset, Features, Owners, Samples, Shape};
use fedclock_protocol::{MAX_CLIENTS, MAX_TEST_SAMPLES};
use fedclock_python::{Hook, source_input};
use ndarray::Array2;
use std::path::Path;

/// Samples in one answer to [`Request::Gather`].
const GATHER_BATCH: usize = 1024;
/// The most values, and the largest label, that a built-in model gets from Python.
const MAX_VALUES: usize = 1 << 32;
const MAX_LABEL: i64 = 1_000_000;

/// What the learner knows of data that stays in the workers. Clients are in id order.
pub(super) struct OwnData {
    pub(super) ids: Vec<String>,
    pub(super) sizes: Vec<u32>,
    /// Where the user's function listed each client.
    pub(super) places: Vec<u32>,
    pub(super) test_samples: usize,
    pub(super) test_clients: Vec<u32>,
    /// The settings that the function did not ask for.
    pub(super) unused: Unused,
}

impl OwnData {
    pub(super) fn load(crew: &mut Crew, settings: &Settings, hook: &Hook, inputs: &mut Vec<Input>) -> Result<Self> {
        let config = &settings.data;
        inputs.push(hook.input()?);
        if let Some(file) = config.path.as_ref().filter(|path| path.is_file()) {
            inputs.push(fedclock_base::read_input(file, 16 << 10)?.1);
        }
        let seed = config.seed(settings.seed);
        let path = config.path.as_deref();
        let loaded: Loaded = crew.ask_all(hook, &Request::Load { hook, seed, clients: config.clients, path })?;
        record_files(&loaded.files, inputs)?;
        Self::sorted(loaded).map_err(|problem| Error::Input(format!("{hook} gave {problem}")))
    }

    fn sorted(Loaded { ids, sizes, test_samples, test_sizes, taken, .. }: Loaded) -> Result<Self, String> {
        if !(1..=MAX_CLIENTS).contains(&ids.len()) {
            return Err(format!("{} clients, and must give 1 to {MAX_CLIENTS}", ids.len()));
        } else if !(1..=MAX_TEST_SAMPLES).contains(&test_samples) {
            return Err(format!("{test_samples} test samples, and must give 1 to {MAX_TEST_SAMPLES}"));
        }
        let mut keys: Vec<(IdKey, u32)> = ids.iter().map(|id| IdKey::new(id)).zip(0..).collect();
        keys.sort();
        if let Some([(_, a), (_, b)]) = keys.array_windows().find(|[a, b]| a.0 == b.0) {
            return Err(format!("the clients {:?} and {:?}, which are one id", ids[*a as usize], ids[*b as usize]));
        }
        let mut by_place = vec![0; keys.len()];
        (0..).zip(&keys).for_each(|(client, (_, place))| by_place[*place as usize] = client);
        let runs = by_place.iter().zip(test_sizes.iter());
        let mut unused = Unused::default();
        for name in ["clients", "path"].into_iter().filter(|name| !taken.iter().any(|other| other == name)) {
            let reason = format!("the function in data.python has no parameter `{name}`, or gets it from data.args");
            unused.add(&[&format!("data.{name}")], reason);
        }
        Ok(Self {
            unused,
            ids: keys.iter().map(|(key, _)| key.to_string()).collect(),
            sizes: keys.iter().map(|(_, place)| sizes[*place as usize]).collect(),
            places: keys.iter().map(|(_, place)| *place).collect(),
            test_clients: runs.flat_map(|(&client, &size)| std::iter::repeat_n(client, size as usize)).collect(),
            test_samples,
        })
    }
}

/// Adds the user's source files to the inputs, each once.
pub(super) fn record_files(files: &[String], inputs: &mut Vec<Input>) -> Result<()> {
    for file in files {
        inputs.push(source_input(file.as_ref())?);
    }
    let mut seen = std::collections::BTreeSet::new();
    inputs.retain(|input| seen.insert(input.path.clone()));
    Ok(())
}

/// `data.path`, if it is a folder. The run records it with a digest of the data that the user's function returned.
pub(super) fn folder(settings: &Settings) -> Option<&Path> {
    settings.data.path.as_deref().filter(|path| path.is_dir())
}

/// Covers every sample, and who holds it.
fn digest_of(owners: &Owners, splits: [&Samples; 2]) -> String {
    let mut digests = vec![digest(owners.ids.join("\0").as_bytes())];
    for numbers in [&owners.train, &owners.test, &splits[0].labels, &splits[1].labels] {
        digests.push(digest(bytemuck::cast_slice(numbers)));
    }
    for split in splits {
        if let Features::Floats(table) = &split.features {
            digests.extend(table.as_slice().map(|values| digest(bytemuck::cast_slice(values))));
        }
    }
    digest(digests.concat().as_bytes())
}

/// Fetches all of the user's samples, once, for a built-in model.
pub(crate) fn gather(settings: &Settings, hook: &Hook, inputs: &mut Vec<Input>) -> Result<Dataset> {
    let mut crew = Crew::start(&settings.python, 1)?;
    let own = OwnData::load(&mut crew, settings, hook, inputs)?;
    let refuse = |problem: String| Error::Input(format!("{hook} gave {problem}; for other data, set model.python"));
    let first: Gathered = crew.ask_one(&Request::Gather { samples: Batches::own(None, vec![0], 1) })?;
    let Some(shape) = Shape::of_extents(&first.shape).filter(|shape| shape.len() > 0) else {
        return Err(refuse(format!("samples of shape {:?}, which are no vectors or images", first.shape)));
    };
    let count = own.sizes.iter().map(|&size| size as usize).sum::<usize>() + own.test_samples;
    if count.saturating_mul(shape.len()) > MAX_VALUES {
        return Err(refuse(format!("{count} samples of {shape}, which is over the limit of {MAX_VALUES} values")));
    }
    let mut fetch = |parts: Vec<(Option<u32>, u32)>| {
        let mut features = Vec::new();
        let mut labels = Vec::new();
        for (client, size) in parts {
            for rows in (0..size).collect::<Vec<_>>().chunks(GATHER_BATCH) {
                let samples = Batches::own(client, rows.to_vec(), GATHER_BATCH);
                let part: Gathered = crew.ask_one(&Request::Gather { samples })?;
                if part.shape != first.shape {
                    return Err(refuse(format!("samples of the shapes {:?} and {:?}", first.shape, part.shape)));
                } else if let Some(label) = part.labels.iter().find(|label| !(0..=MAX_LABEL).contains(label)) {
                    return Err(refuse(format!("the label {label}, which is not from 0 to {MAX_LABEL}")));
                } else if !part.features.iter().all(|value| value.is_finite()) {
                    return Err(refuse("a sample that holds NaN or infinity".into()));
                }
                features.extend_from_slice(&part.features);
                labels.extend(part.labels.iter().map(|&label| label as u32));
            }
        }
        let table = Array2::from_shape_vec((labels.len(), shape.len()), features);
        let table = table.map_err(|_| refuse("inputs and labels that differ in number".into()))?;
        Ok(Samples { features: Features::Floats(table), labels })
    };
    let train = fetch(own.places.iter().copied().map(Some).zip(own.sizes.iter().copied()).collect())?;
    let test = fetch(vec![(None, own.test_samples as u32)])?;
    let holders = (0..).zip(&own.sizes).flat_map(|(client, &size)| std::iter::repeat_n(client, size as usize));
    let owners = Owners { train: holders.collect(), ids: own.ids, test: own.test_clients };
    if let Some(folder) = folder(settings) {
        inputs.push(Input::new(folder, digest_of(&owners, [&train, &test])));
    }
    let mut dataset = Dataset::of_clients(&settings.data, settings.seed, shape, train, test, owners)?;
    dataset.unused = own.unused;
    Ok(dataset)
}

#[cfg(test)]
mod tests {
    use super::*;
    use fedclock_protocol::Packed;

    fn sorted(ids: [&str; 3]) -> Result<OwnData, String> {
        let (sizes, test_sizes) = (Packed(vec![5, 6, 7]), Packed(vec![2, 0, 1]));
        OwnData::sorted(Loaded {
            ids: ids.map(Into::into).into(),
            sizes,
            test_samples: 3,
            test_sizes,
            files: vec![],
            taken: vec![],
        })
    }

    #[test]
    fn clients_go_into_id_order_with_their_test_samples() {
        let data = sorted(["ann", "10", "9"]).unwrap();
        assert_eq!(data.ids, ["9", "10", "ann"]);
        assert_eq!([data.sizes, data.places, data.test_clients], [[7, 6, 5], [2, 1, 0], [2, 2, 0]]);
        assert_eq!(sorted(["7", "ann", "007"]).err().unwrap(), "the clients \"7\" and \"007\", which are one id");
    }
}
