//! What a reader returns: the samples as the files give them, before they are divided among clients.

use crate::key_column::KeyColumn;
use crate::samples::{Samples, Shape};
use fedclock_base::{IdKey, Invalid, Purpose, Result, stream};
use fedclock_protocol::MAX_CLIENTS;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};
use std::iter::repeat_n;

const MAX_ID_BYTES: usize = 128;

#[derive(Debug, PartialEq)]
pub(crate) struct Loaded {
    pub(crate) shape: Shape,
    pub(crate) classes: Classes,
    pub(crate) train: Samples,
    /// This is empty if the data has no test split.
    pub(crate) test: Samples,
    /// This is `None` if the data does not say which client holds each sample.
    pub(crate) owners: Option<Owners>,
}

/// What the labels stand for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Classes {
    /// The labels are only numbers, and the classes run from 0 to the largest of them.
    Numbered,
    /// A label is a position in this list of names.
    Named(Vec<String>),
    /// The data is text. Labels and features are both positions in this alphabet.
    Characters(String),
}

impl Classes {
    pub(crate) fn into_names(self) -> Option<Vec<String>> {
        match self {
            Self::Numbered => None,
            Self::Named(names) => Some(names),
            Self::Characters(alphabet) => Some(alphabet.chars().map(String::from).collect()),
        }
    }
}

/// The clients that the data itself names, and which of them holds each sample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owners {
    /// The clients' ids, in the order of [`IdKey`].
    pub ids: Vec<String>,
    /// For each training sample, the position of its client in `ids`.
    pub train: Vec<u32>,
    /// The same for each test sample. This is empty if the test split names no clients.
    pub test: Vec<u32>,
}

/// Consecutive samples of a split that one client holds.
#[derive(Clone)]
pub(crate) struct ClientRun {
    pub(crate) client: IdKey,
    pub(crate) samples: usize,
}

impl ClientRun {
    pub(crate) fn single(client: IdKey) -> Self {
        Self { client, samples: 1 }
    }
}

impl Owners {
    /// Numbers the clients of both splits. A client may have any number of runs.
    pub(crate) fn new(train: &[ClientRun], test: &[ClientRun]) -> Result<Self, String> {
        let mut clients: Vec<&IdKey> = train.iter().chain(test).map(|run| &run.client).collect();
        clients.sort_unstable();
        clients.dedup();
        let ids: Vec<String> = clients.iter().map(|client| client.to_string()).collect();
        if ids.len() > MAX_CLIENTS || ids.iter().any(|id| id.len() > MAX_ID_BYTES) {
            return Err(format!("the clients are over the limit of {MAX_CLIENTS} ids of {MAX_ID_BYTES} bytes each"));
        }
        let owner_of_each_sample = |runs: &[ClientRun]| {
            let mut owners = Vec::new();
            for run in runs {
                let position = clients.partition_point(|&other| *other < run.client);
                owners.extend(repeat_n(position as u32, run.samples));
            }
            owners
        };
        Ok(Self { ids, train: owner_of_each_sample(train), test: owner_of_each_sample(test) })
    }

    /// The same for a column of clients in each split.
    pub(crate) fn of_columns(train: &KeyColumn, test: &KeyColumn) -> Result<Self, String> {
        let once_each = |column: &KeyColumn| Vec::from_iter(column.distinct.iter().cloned().map(ClientRun::single));
        let of_distinct = Self::new(&once_each(train), &once_each(test))?;
        let of_rows = |column: &KeyColumn, owners: &[u32]| {
            column.of_rows.iter().map(|&position| owners[position as usize]).collect()
        };
        let train = of_rows(train, &of_distinct.train);
        let test = of_rows(test, &of_distinct.test);
        Ok(Self { ids: of_distinct.ids, train, test })
    }

    /// The client of each of these training samples.
    pub(crate) fn of_training_rows(&self, rows: &[u32]) -> Vec<u32> {
        rows.iter().map(|&row| self.train[row as usize]).collect()
    }
}

impl Loaded {
    /// Gives the samples another shape with as many values. The values keep their order.
    pub(crate) fn reshape(&mut self, shape: Shape) -> Result<()> {
        if shape.len() != self.shape.len() {
            let problem = format!("makes {} values a sample, but the data has {}", shape.len(), self.shape);
            return Err(Invalid::new("data.shape", problem).into());
        }
        self.shape = shape;
        Ok(())
    }

    /// Moves `share` of the training samples to the test set. Each client gives that share if the data names its
    /// clients, and otherwise each class does.
    pub(crate) fn hold_out(&mut self, share: f64, seed: u64) -> Result<()> {
        let group_of_row = match &self.owners {
            Some(owners) => &owners.train,
            None => &self.train.labels,
        };
        let mut rows: Vec<u32> = (0..self.train.len() as u32).collect();
        rows.shuffle(&mut stream(seed, Purpose::HoldOut, [0, 0]));
        rows.sort_by_key(|&row| group_of_row[row as usize]);

        // The rows of a group are now together, so evenly spaced rows give each group its share to within one sample.
        let due_from_first = |count: usize| (share * count as f64).round();
        let mut kept = Vec::new();
        let mut held = Vec::new();
        for (place, row) in rows.into_iter().enumerate() {
            if due_from_first(place + 1) > due_from_first(place) {
                held.push(row);
            } else {
                kept.push(row);
            }
        }
        if held.is_empty() || kept.is_empty() {
            let count = self.train.len();
            let side = if held.is_empty() { "test" } else { "train" };
            let problem =
                format!("{share} of {count} samples leaves none to {side} on, and the data has no test split");
            return Err(Invalid::new("data.holdout", problem).into());
        }

        kept.sort_unstable();
        held.sort_unstable();
        self.test = self.train.select(&held);
        self.train = self.train.select(&kept);
        if let Some(owners) = &mut self.owners {
            owners.test = owners.of_training_rows(&held);
            owners.train = owners.of_training_rows(&kept);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::Features;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// The rows in the training and the test set, when client `c` has `sizes[c]` samples.
    fn split(sizes: &[usize], share: f64, seed: u64) -> [Vec<(u32, usize)>; 2] {
        let runs: Vec<_> =
            (0..).zip(sizes).map(|(id, &samples)| ClientRun { client: IdKey::Integer(id), samples }).collect();
        let count = sizes.iter().sum();
        let train = Samples::floats((0..count).map(|row| row as f32).collect(), 1, vec![0; count]);
        let owners = Owners::new(&runs, &[]).ok();
        let mut loaded =
            Loaded { shape: Shape::flat(1), classes: Classes::Numbered, test: train.select(&[]), train, owners };
        loaded.hold_out(share, seed).unwrap();
        let owners = loaded.owners.unwrap();
        [(owners.train, loaded.train), (owners.test, loaded.test)].map(|(owners, samples)| {
            let Features::Floats(rows) = samples.features else { panic!() };
            owners.into_iter().zip(rows.values().iter().map(|&row| row as usize)).collect()
        })
    }

    #[test]
    fn the_seed_decides_the_hold_out() {
        assert_eq!(split(&[50, 50], 0.2, 1), split(&[50, 50], 0.2, 1));
        assert_ne!(split(&[50, 50], 0.2, 1), split(&[50, 50], 0.2, 2));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn a_hold_out_takes_each_clients_share_and_loses_nothing(
            sizes in prop::collection::vec(2..40usize, 5..20),
            share in 0.1..0.9,
        ) {
            let [train, test] = split(&sizes, share, 1);
            for (client, &size) in (0..).zip(&sizes) {
                let held = test.iter().filter(|(owner, _)| *owner == client).count();
                prop_assert!((held as f64 - share * size as f64).abs() <= 1.0);
            }
            let mut all = [train, test].concat();
            all.sort_unstable();
            let owners = (0..).zip(&sizes).flat_map(|(client, &size)| repeat_n(client, size));
            prop_assert!(all.into_iter().eq(owners.zip(0..)));
        }
    }
}
