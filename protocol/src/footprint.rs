//! What a learner tells the aggregator about its memory, so that a run can work out what it needs before it trains.

use fedclock_base::Room;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    /// As it is with the data loaded, and before any model has come.
    pub room: Room,
    pub trainer: TrainerFootprint,
}

/// What a learner's back end takes of the machine's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrainerFootprint {
    /// The native engine on the CPU. The figures are for each thread, in bytes.
    Threads { optimizer: u64, activations: u64 },
    /// Python processes, one for each client that is trained at a time. Their activations are not known.
    Workers,
    /// A GPU, which plans its own memory.
    #[default]
    Gpu,
}
