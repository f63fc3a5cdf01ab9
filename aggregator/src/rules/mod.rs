//! Aggregation rules, which make a round's one update out of its clients' updates.
//!
//! The weighted mean is not among them. Learners add it up in parts, so its updates never come here one by one.

mod config;
mod coordinatewise;
mod distance;
mod fednova;
mod geometric_median;
mod krum;
mod python;

pub(crate) use config::{Choice, KrumConfig, RuleConfig, Setting, TrimmedMeanConfig};

use fedclock_base::{ClientId, Input, Result};
use fedclock_protocol::TensorInfo;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

/// An aggregation rule.
pub trait Rule {
    /// The update that the server optimiser steps with. It is as long as each delta.
    fn aggregate(&mut self, round: &Aggregation) -> Result<Vec<f32>>;

    /// A round with fewer updates than this leaves the model alone, and [`Self::aggregate`] is not called.
    fn fewest_updates(&self) -> usize {
        1
    }

    /// Everything that it has learnt, for a checkpoint. A rule that keeps nothing between rounds has no need of this.
    fn save(&mut self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// Takes back what [`Self::save`] gave.
    fn restore(&mut self, _state: &[u8]) -> Result<()> {
        Ok(())
    }

    /// What the clients' Python hook gets with the next model, as `python/fedclock/_values.py` packs it.
    #[doc(hidden)]
    fn message(&mut self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// The files that it is made of, for the run's record of its inputs.
    #[doc(hidden)]
    fn inputs(&self) -> &[Input] {
        &[]
    }
}

/// What a [`Rule`] is given in one round.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Aggregation<'a> {
    /// The round's number, from 1.
    pub number: u32,
    /// In order of launch round, then client. Under `async` a client can have more than one.
    pub updates: &'a [ClientUpdate<'a>],
    /// The current values of the parameters that the deltas belong to.
    pub weights: &'a [f32],
    /// The tensors that lie one after another in `weights` and in each delta.
    pub tensors: &'a [TensorInfo],
}

/// One client's update.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ClientUpdate<'a> {
    pub client: ClientId,
    /// What it would count in the mean, with its discount.
    pub weight: f64,
    /// The part of `weight` that is due to its staleness. It is 1 for a fresh update.
    pub discount: f64,
    pub staleness: u32,
    /// The local steps that it took.
    pub steps: u32,
    /// Its mean training loss.
    pub loss: f64,
    /// The change in the trained parameters, as the server received it.
    pub delta: &'a [f32],
    /// From the clients' Python hook.
    pub(crate) reply: &'a [u8],
}

type BuildRule = dyn Fn() -> Box<dyn Rule> + Send + Sync;

/// An aggregation rule that a Rust program brings.
#[derive(Clone)]
pub struct OwnRule {
    name: String,
    pub(crate) build: Arc<BuildRule>,
}

impl OwnRule {
    /// `name` is what the run records as `server.aggregate`. `build` makes the rule for each run.
    pub fn new(name: &str, build: impl Fn() -> Box<dyn Rule> + Send + Sync + 'static) -> Self {
        Self { name: name.to_owned(), build: Arc::new(build) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether a config can choose a rule of this name with no help from a Rust program.
    #[doc(hidden)]
    pub fn is_built_in(name: &str) -> bool {
        toml::Value::from(name).try_into::<Choice>().is_ok()
    }
}

impl std::fmt::Debug for OwnRule {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("OwnRule").field(&self.name).finish()
    }
}

// Programs may pass an experiment to `catch_unwind`, and a closure would take these two traits from it.
impl UnwindSafe for OwnRule {}
impl RefUnwindSafe for OwnRule {}

/// Σ factor × delta, added in double precision and in the order given.
fn weighted_sum<'a>(terms: impl IntoIterator<Item = (f64, &'a [f32])>) -> Vec<f32> {
    let mut sum = Vec::new();
    for (factor, delta) in terms {
        sum.resize(delta.len(), 0.0);
        sum.iter_mut().zip(delta).for_each(|(sum, &value)| *sum += factor * f64::from(value));
    }
    sum.into_iter().map(|sum: f64| sum as f32).collect()
}

/// Cuts `items` into a run for each core, and calls `work` on each with the place of its first item.
fn in_parallel<T: Send>(items: &mut [T], work: impl Fn(usize, &mut [T]) + Sync) {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let length = items.len().div_ceil(threads).max(1);
    std::thread::scope(|scope| {
        for (number, run) in items.chunks_mut(length).enumerate() {
            let work = &work;
            scope.spawn(move || work(number * length, run));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A fresh update of one step.
    pub(super) fn update(delta: &[f32]) -> ClientUpdate<'_> {
        ClientUpdate {
            client: ClientId(0),
            weight: 1.0,
            discount: 1.0,
            staleness: 0,
            steps: 1,
            loss: 0.0,
            delta,
            reply: &[],
        }
    }

    pub(super) fn aggregate(mut rule: impl Rule, updates: &[ClientUpdate]) -> Vec<f32> {
        rule.aggregate(&Aggregation { number: 1, updates, weights: updates[0].delta, tensors: &[] }).unwrap()
    }
}
