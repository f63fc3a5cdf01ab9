//! Fetches all the samples of the user's function, once, for a model that trains without Python.

use super::crew::Crew;
use super::messages::{Batches, Gathered, Request};
use super::own_data::{OwnData, folder};
use crate::settings::Settings;
use fedclock_base::{Error, Input, Result, digest};
use fedclock_data::{DataConfig, Dataset, Features, Owners, Samples, Shape};
use fedclock_python::Hook;
use std::iter::repeat_n;

/// Samples in one answer to [`Request::Gather`].
const GATHER_BATCH: usize = 1024;
const MAX_LABEL: i64 = 1_000_000;

/// The kind of model that the samples are for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Taker {
    BuiltIn,
    /// The user's own, on the native engine. It must see what it would see in PyTorch.
    Traced,
}

impl Taker {
    /// A traced model has the lower limit, since PyTorch can train it without holding the data in memory.
    fn max_values(self) -> usize {
        match self {
            Self::BuiltIn => 1 << 32,
            Self::Traced => 1 << 30,
        }
    }

    fn refusal(self, hook: &Hook, problem: String) -> Error {
        let advice = if self == Self::BuiltIn { "; for other data, set model.python" } else { "" };
        Error::Input(format!("{hook} gave {problem}{advice}"))
    }

    fn ask(self, crew: &mut Crew, samples: Batches) -> Result<Gathered> {
        crew.ask_one(&match self {
            Self::BuiltIn => Request::Gather { samples },
            Self::Traced => Request::GatherFixed { samples },
        })
    }
}

/// Data whose first sample has been seen, and whose size is within the limit.
pub(super) struct Gathering<'a> {
    own: &'a OwnData,
    hook: Hook,
    taker: Taker,
    /// The shape of a sample as PyTorch has it.
    extents: Vec<usize>,
    pub(super) shape: Shape,
}

impl<'a> Gathering<'a> {
    pub(super) fn begin(crew: &mut Crew, own: &'a OwnData, hook: Hook, taker: Taker) -> Result<Self> {
        let extents = taker.ask(crew, Batches::own(None, vec![0], 1))?.shape;
        // The tracer reads a sample of any other shape from its values in their flat order.
        let flat = (taker == Taker::Traced).then(|| Shape::flat(extents.iter().product()));
        let Some(shape) = Shape::of_extents(&extents).or(flat).filter(|shape| shape.len() > 0) else {
            return Err(taker.refusal(&hook, format!("samples of shape {extents:?}, which are no vectors or images")));
        };
        let count = own.sizes.iter().map(|&size| size as usize).sum::<usize>() + own.test_samples;
        let limit = taker.max_values();
        if count.saturating_mul(shape.len()) > limit {
            let problem = format!("{count} samples of {shape}, which is over the limit of {limit} values");
            return Err(taker.refusal(&hook, problem));
        }
        Ok(Self { own, hook, taker, extents, shape })
    }

    /// The data as the workers hold it, which is with every setting of `[data]` applied already.
    pub(super) fn as_divided(&self, crew: &mut Crew) -> Result<Dataset> {
        let [train, test] = self.splits(crew)?;
        let mut dataset = Dataset::of_clients(&DataConfig::default(), 0, self.shape, train, test, self.owners())?;
        if let Some(division) = &self.own.division {
            dataset.client_ids.clone_from(&division.stand_in.client_ids);
            dataset.flipped.clone_from(&division.stand_in.flipped);
        }
        dataset.unused = self.own.unused.clone();
        Ok(dataset)
    }

    fn owners(&self) -> Owners {
        let holders = (0..).zip(&self.own.sizes).flat_map(|(client, &size)| repeat_n(client, size as usize));
        Owners { train: holders.collect(), ids: self.own.ids.clone(), test: self.own.test_clients.clone() }
    }

    /// The samples of all the clients in id order, and the test set.
    fn splits(&self, crew: &mut Crew) -> Result<[Samples; 2]> {
        let clients: Vec<_> = self.own.places.iter().copied().map(Some).zip(self.own.sizes.iter().copied()).collect();
        Ok([self.fetch(crew, &clients)?, self.fetch(crew, &[(None, self.own.test_samples as u32)])?])
    }

    /// A part is a client's place in the user's list, or `None` for the test set, with its size.
    fn fetch(&self, crew: &mut Crew, parts: &[(Option<u32>, u32)]) -> Result<Samples> {
        let count: usize = parts.iter().map(|&(_, size)| size as usize).sum();
        let mut features = Vec::with_capacity(count * self.shape.len());
        let mut labels = Vec::with_capacity(count);
        for &(client, size) in parts {
            for rows in (0..size).collect::<Vec<_>>().chunks(GATHER_BATCH) {
                let part = self.taker.ask(crew, Batches::own(client, rows.to_vec(), GATHER_BATCH))?;
                self.check(&part).map_err(|problem| self.taker.refusal(&self.hook, problem))?;
                features.extend_from_slice(&part.features);
                labels.extend(part.labels.iter().map(|&label| label as u32));
            }
        }
        Ok(Samples::floats(features, self.shape.len(), labels))
    }

    fn check(&self, part: &Gathered) -> Result<(), String> {
        if part.shape != self.extents {
            Err(format!("samples of the shapes {:?} and {:?}", self.extents, part.shape))
        } else if let Some(label) = part.labels.iter().find(|label| !(0..=MAX_LABEL).contains(label)) {
            Err(format!("the label {label}, which is not from 0 to {MAX_LABEL}"))
        } else if !part.features.iter().all(|value| value.is_finite()) {
            Err("a sample that holds NaN or infinity".into())
        } else if part.features.len() != part.labels.len() * self.shape.len() {
            Err("inputs and labels that differ in number".into())
        } else {
            Ok(())
        }
    }
}

/// The user's data, for a built-in model.
pub(crate) fn gather(settings: &Settings, hook: &Hook, inputs: &mut Vec<Input>) -> Result<Dataset> {
    let mut crew = Crew::start(&settings.python, 1)?;
    let own = OwnData::load(&mut crew, settings, hook, inputs)?;
    let gathering = Gathering::begin(&mut crew, &own, hook.clone(), Taker::BuiltIn)?;
    let [train, test] = gathering.splits(&mut crew)?;
    let owners = gathering.owners();
    if let Some(folder) = folder(settings) {
        inputs.push(Input::new(folder, digest_of(&owners, [&train, &test])));
    }
    let mut dataset = match own.is_pool {
        true => Dataset::of_pool(&settings.data, settings.seed, gathering.shape, train, test)?,
        false => Dataset::of_clients(&settings.data, settings.seed, gathering.shape, train, test, owners)?,
    };
    dataset.unused = own.unused;
    Ok(dataset)
}

/// Covers every sample, and who holds it.
fn digest_of(owners: &Owners, splits: [&Samples; 2]) -> String {
    let mut digests = vec![digest(owners.ids.join("\0").as_bytes())];
    for numbers in [&owners.train, &owners.test, &splits[0].labels, &splits[1].labels] {
        digests.push(digest(bytemuck::cast_slice(numbers)));
    }
    for split in splits {
        if let Features::Floats(table) = &split.features {
            digests.push(digest(bytemuck::cast_slice(&table.values())));
        }
    }
    digest(digests.concat().as_bytes())
}
