//! What learners say to shards. A shard is a process that owns one slice of the flat model.

use crate::{Message, Packed, Tensor};
use serde::{Deserialize, Serialize};
use std::net::{AddrParseError, SocketAddr};
use std::ops::Range;
use std::sync::Arc;

/// The part of a flat model of `len` values that shard number `shard` of `shards` owns.
pub fn slice_of(len: usize, shard: usize, shards: usize) -> Range<usize> {
    let boundary = |shard: usize| (len as u64 * shard as u64 / shards as u64) as usize;
    boundary(shard)..boundary(shard + 1)
}

/// Where a shard listens. An unspecified host stands for the aggregator's.
///
/// It travels as text, because serde cannot read its own compact form of an address back from a tagged message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ShardAddress(pub SocketAddr);

impl From<ShardAddress> for String {
    fn from(address: ShardAddress) -> Self {
        address.0.to_string()
    }
}

impl TryFrom<String> for ShardAddress {
    type Error = AddrParseError;

    fn try_from(text: String) -> Result<Self, AddrParseError> {
        text.parse().map(Self)
    }
}

/// How learners reach the shards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// A random number that is drawn whenever the shards are given their slices. A shard ignores requests with any
    /// other, so a learner that was frozen for a while cannot disturb it.
    pub epoch: u64,
    /// In the order of the slices.
    pub addresses: Vec<ShardAddress>,
}

/// One aligned block of the orders whose updates are added up in one [`crate::SumTree`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    /// The number of that tree. Later trees have higher numbers.
    pub tree: u64,
    /// How many orders the tree has.
    pub len: usize,
    pub orders: Range<usize>,
}

/// A slice of one client's update.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SingleUpdate {
    pub client: u32,
    pub launch: u32,
    pub values: Packed<f32>,
}

/// A learner's request to a shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum SliceRequest {
    Pull { epoch: u64, version: u32 },
    PushSum { epoch: u64, block: Block, sum: Packed<f32> },
    PushEach { epoch: u64, block: Block, updates: Vec<SingleUpdate> },
}

/// A shard's reply to a learner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum SliceReply {
    Weights {
        weights: Arc<Packed<f32>>,
    },
    Taken,
    /// The run has gone on without this request, which another learner has carried out.
    TooLate,
}

impl Message for SliceRequest {
    fn tensors(&mut self) -> Vec<Tensor<'_>> {
        match self {
            Self::Pull { .. } => Vec::new(),
            Self::PushSum { sum, .. } => vec![Tensor::Own(sum)],
            Self::PushEach { updates, .. } => {
                updates.iter_mut().map(|update| Tensor::Own(&mut update.values)).collect()
            }
        }
    }
}

impl Message for SliceReply {
    fn tensors(&mut self) -> Vec<Tensor<'_>> {
        match self {
            Self::Weights { weights } => vec![Tensor::Shared(weights)],
            Self::Taken | Self::TooLate => Vec::new(),
        }
    }
}
