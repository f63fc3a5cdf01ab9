//! Where the global model is kept: in this process, or on shards. The rest of the aggregator need not know which.

use super::shards::Shards;
use crate::shard::{Closing, Duties, FromShard, ToShard};
use crate::slice::{Held, Slice, Verdict};
use fedclock_base::{Error, Result};
use fedclock_protocol::{Packed, ToLearner};
use fedclock_stages::Layout;
use std::sync::Arc;

/// `verdict` is the worst that any slice has given since the model was loaded.
pub(super) enum Store {
    Here { slice: Box<Slice>, verdict: Verdict },
    Sharded { shards: Box<Shards>, verdict: Verdict },
}

impl Store {
    pub(super) fn shards(&mut self) -> Option<&mut Shards> {
        match self {
            Self::Here { .. } => None,
            Self::Sharded { shards, .. } => Some(shards),
        }
    }

    /// Gets ready for a flat model of `model_len` values.
    pub(super) async fn begin(&mut self, model_len: usize, duties: Duties) -> Result<()> {
        let Self::Sharded { shards, verdict } = self else { return Ok(()) };
        *verdict = Verdict::Sound;
        shards.assign(model_len, duties).await
    }

    /// Fills `held` from `source`, which gives the next so many floats. Only one slice is asked for at a time.
    pub(super) async fn put(
        &mut self,
        held: Held,
        model_len: usize,
        mut source: impl FnMut(usize) -> Result<Vec<f32>>,
    ) -> Result<()> {
        let mut values_for = |weights: usize| Ok::<_, Error>(Packed(source(weights * held.floats_for_each_weight())?));
        match self {
            Self::Here { slice, .. } => slice.put(held, values_for(model_len)?.into()),
            Self::Sharded { shards, .. } => {
                for (shard, range) in shards.slices().into_iter().enumerate() {
                    shards.ask(shard, ToShard::Put { held, values: values_for(range.len())?.into() }).await?;
                }
            }
        }
        Ok(())
    }

    /// Passes `held` to `sink`, one slice after another.
    pub(super) async fn get(&mut self, held: Held, mut sink: impl FnMut(&[f32]) -> Result<()>) -> Result<()> {
        match self {
            Self::Here { slice, .. } => sink(slice.get(held).expect("only live versions are asked for")),
            Self::Sharded { shards, .. } => {
                for shard in 0..shards.slices().len() {
                    let FromShard::Values { values } = shards.ask(shard, ToShard::Get { held }).await? else {
                        return Err(unfitting_reply());
                    };
                    sink(&values)?;
                }
                Ok(())
            }
        }
    }

    /// The whole of the `latest` version.
    pub(super) async fn weights(&mut self, latest: u32) -> Result<Arc<Packed<f32>>> {
        let len = match self {
            Self::Here { slice, .. } => return Ok(slice.latest().clone()),
            Self::Sharded { verdict: Verdict::RuleNotFinite, .. } => {
                return Err(Error::Run("not every shard has taken the last step".into()));
            }
            Self::Sharded { shards, .. } => shards.slices().last().map_or(0, |slice| slice.end),
        };
        let mut weights = Vec::with_capacity(len);
        let append = |slice: &[f32]| {
            weights.extend_from_slice(slice);
            Ok(())
        };
        self.get(Held::Version(latest), append).await?;
        Ok(Packed(weights).into())
    }

    /// The message that brings `version` to a learner.
    pub(super) fn delivery_of(&self, version: u32, oldest: u32) -> Result<ToLearner> {
        Ok(match self {
            Self::Here { slice, .. } => {
                let weights = slice.get(Held::Version(version)).expect("work starts from a live version").clone();
                ToLearner::Model { version, oldest, weights }
            }
            Self::Sharded { shards, .. } => ToLearner::Pull { route: shards.route()?, version, oldest },
        })
    }

    /// Closes a round. Its updates are added up in `sum`, unless the shards have them. [`Self::verdict`] must follow.
    pub(super) fn close(&mut self, closing: Closing, sum: Vec<f32>, layout: &Layout) {
        match self {
            Self::Here { slice, verdict } => {
                if let Some(step) = &closing.step {
                    *verdict = slice.step(step, sum, layout);
                }
            }
            Self::Sharded { shards, .. } => shards.tell_all(|_| ToShard::Close(closing.clone())),
        }
    }

    /// Waits until the round has closed everywhere. Nothing is lost if the future is dropped.
    pub(super) async fn verdict(&mut self) -> Result<Verdict> {
        match self {
            Self::Here { verdict, .. } => Ok(*verdict),
            Self::Sharded { shards, verdict: worst } => {
                while let Some(reply) = shards.next_answer().await? {
                    let FromShard::Closed { verdict } = reply else { return Err(unfitting_reply()) };
                    *worst = verdict.max(*worst);
                }
                Ok(*worst)
            }
        }
    }

    /// Waits until a shard is lost, which without shards is for ever.
    pub(super) async fn loss(&mut self) -> Error {
        match self.shards() {
            Some(shards) => shards.loss().await,
            None => std::future::pending().await,
        }
    }

    /// Fails unless every shard still answers.
    pub(super) async fn check(&mut self) -> Result<()> {
        let Some(shards) = self.shards() else { return Ok(()) };
        shards.tell_all(|_| ToShard::Ping);
        shards.all_answers().await
    }
}

fn unfitting_reply() -> Error {
    Error::Run("a shard's reply did not fit the request".into())
}
