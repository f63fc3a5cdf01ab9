//! What a checkpoint holds. No field may change its name or its shape, and one that format 1 lacks needs a default.
//!
//! The fields are followed by floats: the weights of each live version, and then the server optimiser's moments.

use crate::engine::{EngineState, SamplerState, Step};
use crate::method::MethodState;
use crate::pool::Floats;
use crate::progress::{Tally, Timing};
use fedclock_base::{Error, Result, VirtualTime};
use fedclock_protocol::{Broadcast, Packed};
use fedclock_rundir::{CheckpointFloats, Checkpoints, Marks, Point};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// A run at a moment when it is between two rounds, or waits for its learners in the middle of one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// The text of the run's `config.toml`.
    pub(crate) config: String,
    /// The experiment's decisive settings, as TOML. Older checkpoints lack them.
    #[serde(default)]
    pub(crate) settings: Option<String>,
    /// A copy of the manifest, in case that file is lost. Older checkpoints lack it.
    #[serde(default)]
    pub(crate) manifest: Option<String>,
    /// How many rounds have closed.
    pub(crate) round: u32,
    pub(crate) clocks: Clocks,
    pub(crate) tally: Tally,
    /// The last round's timing, if its row has yet to be written.
    pub(crate) timing: Option<Timing>,
    pub(crate) engine: EngineState,
    /// What the engine waits for, if it is in the middle of the round after `round`.
    pub(crate) pending: Option<Step>,
    /// The model versions that work in flight may still start from, the latest last.
    #[serde(default)]
    pub(crate) live_versions: Vec<u32>,
    /// Formats 1 and 2 have those versions here, each with its weights.
    #[serde(default, skip_serializing)]
    pub(crate) versions: Vec<(u32, Packed<f32>)>,
    /// Formats 1 and 2 have the moments here.
    #[serde(default, skip_serializing)]
    pub(crate) moments: Packed<f32>,
    /// What goes to the clients with those versions.
    #[serde(default)]
    pub(crate) broadcasts: Vec<Broadcast>,
    #[serde(default)]
    pub(crate) method: MethodState,
    pub(crate) history: Vec<Point>,
    pub(crate) marks: Marks,
}

/// The virtual clock at the close of the last two rounds. On disk they are a list, the later one last.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "[VirtualTime; 2]", into = "[VirtualTime; 2]")]
pub(crate) struct Clocks {
    pub(crate) before_last: VirtualTime,
    pub(crate) last: VirtualTime,
}

impl From<[VirtualTime; 2]> for Clocks {
    fn from([before_last, last]: [VirtualTime; 2]) -> Self {
        Self { before_last, last }
    }
}

impl From<Clocks> for [VirtualTime; 2] {
    fn from(clocks: Clocks) -> Self {
        [clocks.before_last, clocks.last]
    }
}

impl Checkpoint {
    /// The floats of a checkpoint of any format, given those that follow its fields in the file.
    pub(crate) fn take_floats(&mut self, following: CheckpointFloats) -> Box<dyn Floats> {
        if self.versions.is_empty() {
            return Box::new(following);
        }
        let mut floats = Vec::new();
        for (version, weights) in std::mem::take(&mut self.versions) {
            self.live_versions.push(version);
            floats.extend(weights.0);
        }
        floats.extend(std::mem::take(&mut self.moments).0);
        Box::new(floats.into_iter())
    }

    /// The number of the latest round that has begun.
    pub(crate) fn latest_round(&self) -> u32 {
        if self.pending.is_some() { self.round + 1 } else { self.round }
    }

    /// The virtual clock when that round began.
    pub(crate) fn start_of_latest_round(&self) -> VirtualTime {
        if self.pending.is_some() { self.clocks.last } else { self.clocks.before_last }
    }
}

/// The sampler's state in the newest checkpoint of the run in the folder `run`.
pub(crate) fn sampler_state(run: &Path) -> Result<SamplerState> {
    match Checkpoints::of(run).read::<Checkpoint>(|_| Ok(()))? {
        Some((checkpoint, _)) => Ok(checkpoint.engine.sampler),
        None => Err(Error::Input("it has no checkpoint".into())),
    }
}
