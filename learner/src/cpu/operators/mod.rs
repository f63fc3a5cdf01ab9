//! The code of each kind of stage.

mod conv;
mod dropout;
mod frame;
mod gather;
mod linear;
mod lookup;
mod lstm;
mod norm;
mod pool;
mod pooled_conv;
mod row_sums;
mod spread;
mod winograd;

use super::operator::Operator;
use fedclock_graph::{Graph, Op, Stage};
use pulp::Simd;

/// There is none for a stage that the program turns into elementwise actions. `has_sparse_data` says that many values
/// of the samples are zero.
pub(super) fn for_stage<S: Simd>(
    simd: S,
    graph: &Graph,
    stage: &Stage,
    has_sparse_data: bool,
) -> Option<Box<dyn Operator>> {
    let node = &stage.node;
    Some(match node.op {
        Op::Conv(conv) if conv.is_linear(node.input, node.output) => {
            Box::new(linear::Linear::new(simd, stage, conv, has_sparse_data && node.inputs == [0]))
        }
        Op::Conv(conv) => match stage.pool {
            Some(pool) => Box::new(pooled_conv::PooledConv::new(simd, stage, conv, pool)),
            None => Box::new(conv::DenseConv::new(simd, stage, conv)),
        },
        Op::Norm(norm) => Box::new(norm::Normalizer::new(simd, stage, norm)),
        Op::Pool(pool) => Box::new(pool::Pooler::new(simd, node, pool)),
        Op::Lstm(lstm) => Box::new(lstm::Recurrence::new(simd, node, lstm)),
        Op::Gather { ref sources } => {
            let lens: Vec<usize> = node.inputs.iter().map(|&input| graph.extent(input).len()).collect();
            Box::new(gather::Gather::new(sources, &lens))
        }
        Op::Dropout { p, key, whole_channels } => {
            Box::new(dropout::Dropout { simd, extent: node.output, p, key, whole_channels })
        }
        Op::Embedding { table, padding_row } => {
            let channels = node.output.channels;
            Box::new(lookup::Embedding::new(table, graph.tensors[table].len / channels, padding_row, channels))
        }
        Op::Tensor { tensor } => Box::new(lookup::WholeTensor::new(tensor, node.output.len())),
        Op::Activate { .. } | Op::Add | Op::Multiply => return None,
    })
}
