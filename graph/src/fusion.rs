//! Joins a node with the clamp and the pool that follow it, so that what lies between them is never stored.

use crate::activation::{Activation, Clamp};
use crate::graph::{Graph, Node, ValueId};
use crate::op::{Op, Pool, Reduction};
use crate::window::{Extent, Window};

/// A node, with what has been fused into it.
#[derive(Clone, Debug, PartialEq)]
pub struct Stage {
    pub node: Node,
    /// Only a convolution or a norm has one.
    pub clamp: Option<Clamp>,
    /// Only a convolution without groups or dilation has one. A maximum and a clamp commute, so either may be first.
    pub pool: Option<FusedPool>,
    /// The value of the graph that the stage as a whole produces.
    pub value: ValueId,
}

/// A max pool whose windows lie wholly inside the image and do not overlap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FusedPool {
    pub window: Window,
    pub output: Extent,
}

impl Stage {
    pub fn output(&self) -> Extent {
        self.pool.map_or(self.node.output, |pool| pool.output)
    }

    /// Takes in the only node that reads its output, if a pattern allows that.
    fn absorb(&mut self, next: &Node) -> bool {
        match (&self.node.op, &next.op) {
            (Op::Conv(_) | Op::Norm(_), &Op::Activate { activation: Activation::Clamp(clamp) })
                if self.clamp.is_none() =>
            {
                self.clamp = Some(clamp);
                true
            }
            (Op::Conv(conv), &Op::Pool(Pool { reduction: Reduction::Max, window: Some(window) })) => {
                let is_plain = conv.groups == 1 && conv.window.dilation == [1, 1];
                let is_linear = conv.is_linear(self.node.input, self.node.output);
                let fuses = is_plain && !is_linear && self.pool.is_none() && next.input == self.node.output;
                if fuses && has_whole_separate_windows(window, next) {
                    self.pool = Some(FusedPool { window, output: next.output });
                    return true;
                }
                false
            }
            _ => false,
        }
    }
}

fn has_whole_separate_windows(window: Window, pool: &Node) -> bool {
    let are_apart = (0..2).all(|axis| window.stride[axis] >= window.size[axis]);
    are_apart && window.padding == [0, 0] && window.output(pool.input, pool.input.channels) == Some(pool.output)
}

/// The stages, in an order in which each comes after those that it reads.
pub(crate) fn fuse(graph: &Graph) -> Vec<Stage> {
    let mut readers = vec![0; graph.nodes.len() + 1];
    for &value in graph.nodes.iter().flat_map(|node| &node.inputs) {
        readers[value] += 1;
    }
    let mut stages: Vec<Stage> = Vec::new();
    for (value, node) in (1..).zip(&graph.nodes) {
        let is_only_reader = |stage: &&mut Stage| node.inputs == [stage.value] && readers[stage.value] == 1;
        if let Some(producer) = stages.iter_mut().rfind(is_only_reader)
            && producer.absorb(node)
        {
            producer.value = value;
        } else {
            stages.push(Stage { node: node.clone(), clamp: None, pool: None, value });
        }
    }
    stages
}
