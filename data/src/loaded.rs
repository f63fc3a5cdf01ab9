//! What a reader returns, and the rules that all readers share.

use crate::limits::MAX_CLASSES;
use crate::samples::{Samples, Shape};
use fedclock_base::{IdKey, Invalid, Purpose, Result, stream};
use fedclock_protocol::MAX_CLIENTS;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};
use std::iter::repeat_n;

const MAX_ID_BYTES: usize = 128;

#[derive(Debug, PartialEq)]
pub struct Loaded {
    pub shape: Shape,
    pub classes: Classes,
    pub train: Samples,
    /// Empty if the data has no test split.
    pub test: Samples,
    pub owners: Option<Owners>,
}

/// What the labels stand for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Classes {
    /// Themselves: the classes run from 0 to the largest label.
    Numbered,
    Named(Vec<String>),
    /// Positions in this alphabet, as the features are.
    Characters(String),
}

impl Classes {
    pub(crate) fn names(self) -> Option<Vec<String>> {
        match self {
            Self::Numbered => None,
            Self::Named(names) => Some(names),
            Self::Characters(alphabet) => Some(alphabet.chars().map(String::from).collect()),
        }
    }
}

/// The clients that the data itself names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owners {
    /// In id order.
    pub ids: Vec<String>,
    /// Each sample's position in `ids`. `test` may be empty.
    pub train: Vec<u32>,
    pub test: Vec<u32>,
}

impl Owners {
    /// From runs of samples: the client that each belongs to, and its length.
    pub(crate) fn new(train: &[(IdKey, usize)], test: &[(IdKey, usize)]) -> Result<Self, String> {
        let mut keys: Vec<&IdKey> = train.iter().chain(test).map(|(id, _)| id).collect();
        keys.sort_unstable();
        keys.dedup();
        let ids: Vec<String> = keys.iter().map(|id| id.to_string()).collect();
        if ids.len() > MAX_CLIENTS || ids.iter().any(|id| id.len() > MAX_ID_BYTES) {
            return Err(format!("the clients are over the limit of {MAX_CLIENTS} ids of {MAX_ID_BYTES} bytes each"));
        }
        let positions = |runs: &[(IdKey, usize)]| {
            runs.iter().flat_map(|(id, len)| repeat_n(keys.partition_point(|&other| other < id) as u32, *len)).collect()
        };
        Ok(Self { train: positions(train), test: positions(test), ids })
    }
}

impl Loaded {
    /// Gives each sample's values another shape, in the order that they have.
    pub(crate) fn reshape(&mut self, shape: Shape) -> Result<()> {
        if shape.len() != self.shape.len() {
            let problem = format!("makes {} values a sample, but the data has {}", shape.len(), self.shape);
            return Err(Invalid::new("data.shape", problem).into());
        }
        self.shape = shape;
        Ok(())
    }

    /// Moves `share` of the training samples to the test set: of each client if they are named, or else of each class.
    pub(crate) fn hold_out(&mut self, share: f64, seed: u64) -> Result<()> {
        let mut rows: Vec<u32> = (0..self.train.len() as u32).collect();
        rows.shuffle(&mut stream(seed, Purpose::HoldOut, [0, 0]));
        let groups = self.owners.as_ref().map_or(&self.train.labels, |owners| &owners.train);
        rows.sort_by_key(|&row| groups[row as usize]);
        // Taking evenly spaced rows gives every group its share to within one sample.
        let due = |rows: usize| (share * rows as f64).round();
        let (mut kept, mut held) = (Vec::new(), Vec::new());
        for (place, row) in rows.into_iter().enumerate() {
            if due(place + 1) > due(place) { held.push(row) } else { kept.push(row) }
        }
        if held.is_empty() || kept.is_empty() {
            let (count, side) = (self.train.len(), if held.is_empty() { "test" } else { "train" });
            let problem =
                format!("{share} of {count} samples leaves none to {side} on, and the data has no test split");
            return Err(Invalid::new("data.holdout", problem).into());
        }
        kept.sort_unstable();
        held.sort_unstable();
        (self.train, self.test) = (self.train.select(&kept), self.train.select(&held));
        if let Some(owners) = &mut self.owners {
            let of = |rows: &[u32]| rows.iter().map(|&row| owners.train[row as usize]).collect();
            (owners.train, owners.test) = (of(&kept), of(&held));
        }
        Ok(())
    }
}

/// A number as a label, if it can be one.
pub(crate) fn whole_label(number: f64) -> Option<u32> {
    (number.fract() == 0.0 && (0.0..MAX_CLASSES.into()).contains(&number)).then_some(number as u32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::Features;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// The rows in the training and the test set, when client `c` has `sizes[c]` samples.
    fn split(sizes: &[usize], share: f64, seed: u64) -> [Vec<(u32, usize)>; 2] {
        let runs: Vec<_> = (0..).map(IdKey::Integer).zip(sizes.iter().copied()).collect();
        let count = sizes.iter().sum();
        let train = Samples::floats((0..count).map(|row| row as f32).collect(), 1, vec![0; count]);
        let owners = Owners::new(&runs, &[]).ok();
        let mut loaded =
            Loaded { shape: Shape::flat(1), classes: Classes::Numbered, test: train.select(&[]), train, owners };
        loaded.hold_out(share, seed).unwrap();
        let owners = loaded.owners.unwrap();
        [(owners.train, loaded.train), (owners.test, loaded.test)].map(|(owners, samples)| {
            let Features::Floats(rows) = samples.features else { panic!() };
            owners.into_iter().zip(rows.iter().map(|&row| row as usize)).collect()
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
