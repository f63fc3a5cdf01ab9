//! The live versions of the global model: making the next one, and moving them to and from a checkpoint.

use super::Pool;
use super::store::Store;
use crate::shard::{Closing, Duties, Pushed};
use crate::slice::{Held, Step, Verdict};
use fedclock_base::{Error, Result};
use fedclock_protocol::{Broadcast, Packed};
use fedclock_stages::Layout;
use std::sync::Arc;

/// The versions of a model, and perhaps the optimiser's moments after them, as a run begins with them.
pub(crate) trait Floats {
    fn left(&self) -> usize;

    fn read(&mut self, count: usize) -> Result<Vec<f32>>;
}

impl Floats for std::vec::IntoIter<f32> {
    fn left(&self) -> usize {
        self.len()
    }

    fn read(&mut self, count: usize) -> Result<Vec<f32>> {
        Ok(self.by_ref().take(count).collect())
    }
}

impl Floats for fedclock_rundir::CheckpointFloats {
    fn left(&self) -> usize {
        self.left()
    }

    fn read(&mut self, count: usize) -> Result<Vec<f32>> {
        self.read(count)
    }
}

impl Pool {
    /// Makes `floats` the model's live `versions`, oldest first, and forgets all that the learners have been sent.
    pub(crate) async fn load(&mut self, duties: Duties, versions: &[u32], mut floats: Box<dyn Floats>) -> Result<()> {
        let len = self.parameters();
        let has_moments = floats.left() == (versions.len() + 2) * len;
        if versions.is_empty() || !has_moments && floats.left() != versions.len() * len {
            return Err(Error::Input(format!("the checkpoint is not of a model with {len} values, as this one has")));
        }
        self.versions = versions.iter().copied().collect();
        self.broadcasts.clear();
        self.members.ready.values_mut().for_each(|member| member.versions.clear());
        self.store.begin(len, duties).await?;
        let moments = has_moments.then_some(Held::Moments);
        for held in versions.iter().copied().map(Held::Version).chain(moments) {
            self.store.put(held, len, |count| floats.read(count)).await?;
        }
        Ok(())
    }

    /// Passes to `sink` the floats that [`Self::load`] takes.
    pub(crate) async fn save(&mut self, mut sink: impl FnMut(&[f32]) -> Result<()>) -> Result<()> {
        for held in self.versions.iter().copied().map(Held::Version).chain([Held::Moments]) {
            self.store.get(held, &mut sink).await?;
        }
        Ok(())
    }

    /// Oldest first.
    pub(crate) fn live_versions(&self) -> Vec<u32> {
        self.versions.iter().copied().collect()
    }

    /// The model version that work launched in `round` starts from. A round with no update makes no version.
    pub(crate) fn version_for(&self, round: u32) -> u32 {
        *self.versions.range(..round).next_back().expect("a version lives as long as work that started from it")
    }

    pub(crate) async fn latest_weights(&mut self) -> Result<Arc<Packed<f32>>> {
        self.store.weights(self.version_for(u32::MAX)).await
    }

    /// The latest weights, unless they are on shards.
    pub(crate) fn weights_at_hand(&self) -> Option<&[f32]> {
        match &self.store {
            Store::Here { slice, .. } => Some(slice.latest()),
            Store::Sharded { .. } => None,
        }
    }

    /// Has `broadcast` go along with its version of the model.
    pub(crate) fn attach(&mut self, broadcast: Broadcast) {
        self.broadcasts.insert(broadcast.version, broadcast);
    }

    /// Those of the live versions.
    pub(crate) fn broadcasts(&self) -> Vec<Broadcast> {
        self.broadcasts.values().cloned().collect()
    }

    /// Makes the model's next version. The round's updates are added up in `sum`, or else the shards have them, and
    /// `updates` tells their rule about them. [`Self::verdict`] must follow.
    pub(crate) fn step(&mut self, step: Step, sum: Vec<f32>, updates: Vec<Pushed>, layout: &Layout) {
        let Step { version, oldest, .. } = step;
        self.versions.retain(|&kept| kept >= oldest);
        self.versions.insert(version);
        self.broadcasts.retain(|&kept, _| kept >= oldest);
        self.members.ready.values_mut().for_each(|member| member.versions.retain(|&kept| kept >= oldest));
        self.store.close(Closing { last_tree: self.scatters, step: Some(step), updates }, sum, layout);
    }

    /// Closes a round that leaves the model alone. [`Self::verdict`] must follow.
    pub(crate) fn skip_step(&mut self, layout: &Layout) {
        self.store.close(Closing { last_tree: self.scatters, step: None, updates: Vec::new() }, Vec::new(), layout);
    }

    /// Waits until the round has closed everywhere. Nothing is lost if the future is dropped.
    pub(crate) async fn verdict(&mut self) -> Result<Verdict> {
        self.store.verdict().await
    }
}
