//! What the processes of a run say to each other, how they prove who they are, and the order in which they add up deltas.
//!
//! A frame is a 4-byte big-endian length and a msgpack map. `docs/protocol.md` describes the conversation.

mod footprint;
mod link;
mod messages;
mod packed;
mod parcel;
mod sharding;
mod staged;
mod token;
mod tree;
mod wire;
mod work;

pub use messages::{
    Constant, Description, Findings, Hello, Job, Load, Measured, Order, Questions, Report, Summary, TensorInfo,
    TestSet, ToAggregator, ToLearner,
};
pub use packed::Packed;
pub use token::{Side, TOKEN_VARIABLE, Token, nonce};
pub use tree::{Added, SumTree};
pub use wire::{Frame, HANDSHAKE_FRAME_BYTES, LARGEST_FRAME_BYTES, Receiver, Sender, encode, split};
pub use work::{MAX_WORK, Work, WorkRule};

// These are public only for fedclock's other crates.
#[doc(hidden)]
pub use {
    footprint::{Footprint, TrainerFootprint},
    link::{Door, Guest, Link, Parting, Role, Stream, every_address_like, join, keep_serving},
    parcel::{Message, Parcel, Tensor},
    sharding::{Block, Route, ShardAddress, SingleUpdate, SliceReply, SliceRequest, slice_of},
    staged::{Broadcast, ClientState, Delivered, Delivery, StagedOrder, keep_freed_memory},
};

use std::time::Duration;

/// Raised whenever a message changes. Both ends must have the same one.
pub const VERSION: u32 = 7;
/// How often a learner says that it is alive, busy or not.
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// A process that sends nothing for this long is taken for dead.
#[doc(hidden)]
pub const SILENCE: Duration = Duration::from_secs(30);
/// The environment variable that tells a learner which of the aggregator's own it is, for [`Hello::slot`].
pub const SLOT_VARIABLE: &str = "FEDCLOCK_SLOT";

pub const MAX_CLIENTS: usize = 10_000_000;
pub const MAX_PARAMETERS: usize = 250_000_000;
pub const MAX_TEST_SAMPLES: usize = 10_000_000;
pub const MAX_CONSTANT_BYTES: usize = 1 << 30;
pub const MAX_METRICS: usize = 16;
/// In place of the rank of a test sample that has only padding. Such a sample is left out of the loss and the accuracies.
pub const UNLABELLED: u8 = 254;
/// Test samples are asked for in runs that start at a multiple of this, so a learner can keep to fixed batches.
pub const EVALUATION_BATCH: usize = 128;
