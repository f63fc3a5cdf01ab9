//! What a model computes for one sample.

use crate::op::{Op, Scope, ZERO};
use crate::window::Extent;
use serde::Deserialize;
use std::ops::Range;

/// Value 0 is the sample, and value `n` + 1 is the output of node `n`.
pub type ValueId = usize;
/// A position in [`Graph::tensors`].
pub type TensorId = usize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Graph {
    pub input: Extent,
    /// A tensor is used by one node at most, so a step of plain SGD can change it during the backward pass.
    pub tensors: Vec<Tensor>,
    /// A node reads only earlier values. The last one's output has a score for each class.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<ValueId>,
    /// How the node reads its first input. That may differ from the extent with which it was written, as long as the
    /// length is the same, so a reshape that moves nothing needs no node.
    pub input: Extent,
    pub output: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Tensor {
    pub role: Role,
    /// Where it starts in the flat model or, for a constant, among the model's constants.
    pub offset: usize,
    pub len: usize,
}

/// The flat model has all the parameters, and then all the buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The local optimiser steps it.
    Parameter,
    /// It has no gradient, and is averaged over the clients.
    Buffer,
    /// It never changes, as a frozen parameter does not.
    Constant,
}

impl Tensor {
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.len
    }
}

impl Node {
    pub fn tensors(&self) -> impl Iterator<Item = TensorId> + use<> {
        self.op.tensors(self.input, self.output).into_iter().map(|(tensor, _)| tensor)
    }

    /// The floats that it produces for one sample. An LSTM also keeps four gates and a cell for each output.
    pub fn activations(&self) -> usize {
        self.output.len().saturating_mul(if matches!(self.op, Op::Lstm(_)) { 6 } else { 1 })
    }
}

impl Graph {
    /// The extent with which a value was written.
    pub fn extent(&self, value: ValueId) -> Extent {
        value.checked_sub(1).map_or(self.input, |node| self.nodes[node].output)
    }

    /// The number of scores for one sample.
    pub fn classes(&self) -> usize {
        self.extent(self.nodes.len()).len()
    }

    /// The floats in all tensors of this role.
    pub fn len_of(&self, role: Role) -> usize {
        self.tensors.iter().filter(|tensor| tensor.role == role).map(|tensor| tensor.len).sum()
    }

    /// The floats that one sample produces, its own included.
    pub fn activations(&self) -> usize {
        self.nodes.iter().map(Node::activations).fold(self.input.len(), usize::saturating_add)
    }

    /// The floating-point operations in the forward pass of one sample. Each multiply-add of a matrix product or a
    /// convolution counts as two, and nothing else counts.
    pub fn forward_flops(&self) -> u64 {
        let multiply_adds = |node: &Node| match node.op {
            Op::Conv(conv) => node.output.len() * (node.input.channels / conv.groups) * conv.window.taps(),
            Op::Lstm(_) => node.output.len() * 4 * (node.input.channels + node.output.channels),
            _ => 0,
        };
        self.nodes.iter().map(|node| 2 * multiply_adds(node) as u64).sum()
    }

    /// Whether a batch of one sample leaves some batch norm a single value for each channel, which has no variance.
    pub fn needs_two_samples(&self) -> bool {
        let is_batch_norm = |op: &Op| matches!(op, Op::Norm(norm) if matches!(norm.scope, Scope::Batch { .. }));
        self.nodes.iter().any(|node| is_batch_norm(&node.op) && node.input.pixels() == 1)
    }

    /// Checks the rules that back ends rely on, for a graph that came from another process.
    pub fn check(&self) -> Result<(), String> {
        let mut is_used = vec![false; self.tensors.len()];
        for (number, node) in self.nodes.iter().enumerate() {
            if node.inputs.iter().any(|&value| value > number) || !self.fits_its_inputs(node) {
                return Err(format!("node {number} does not fit its inputs"));
            }
            for (id, len) in node.op.tensors(node.input, node.output) {
                let fits = self.tensors.get(id).is_some_and(|tensor| len.is_none_or(|len| len == tensor.len));
                if !fits || std::mem::replace(&mut is_used[id], true) {
                    return Err(format!("node {number} cannot use tensor {id}"));
                }
            }
        }
        if self.nodes.is_empty() { Err("it has no node".into()) } else { Ok(()) }
    }

    fn fits_its_inputs(&self, node: &Node) -> bool {
        let Node { input, output, .. } = *node;
        let lens: Vec<usize> = node.inputs.iter().map(|&value| self.extent(value).len()).collect();
        let reads = |count: usize| lens == vec![input.len(); count];
        let divides = |groups: usize, channels: usize| groups > 0 && channels.is_multiple_of(groups);
        let fits = match &node.op {
            Op::Conv(conv) => reads(1) && divides(conv.groups, input.channels) && divides(conv.groups, output.channels),
            Op::Norm(norm) => {
                let groups = if let Scope::Groups { groups } = norm.scope { groups } else { 1 };
                reads(1) && input == output && divides(groups, input.channels)
            }
            Op::Pool(_) => reads(1) && input.channels == output.channels,
            Op::Lstm(_) => reads(1) && input.pixels() == output.pixels(),
            Op::Activate { .. } | Op::Dropout { .. } => reads(1) && input == output,
            Op::Add | Op::Multiply => reads(2) && input == output,
            Op::Gather { sources } => {
                let total: usize = lens.iter().sum();
                sources.len() == output.len() && sources.iter().all(|&at| at == ZERO || (at as usize) < total)
            }
            Op::Embedding { .. } => reads(1) && input.len() == output.pixels(),
            Op::Tensor { .. } => reads(0),
        };
        fits && output.len() > 0
    }
}
