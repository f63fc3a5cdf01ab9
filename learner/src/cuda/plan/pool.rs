//! The launches of pools, for `pool.cu`.

use super::conv::axes;
use super::launch::{Blocks, Operand, Region, Size, operands, width_for};
use super::{Call, Planner};
use crate::cuda::source::Parameter;
use fedclock_graph::{Extent, Pool, Reduction, Stage, Window};

/// A pool with its extents.
#[derive(Clone, Copy)]
pub(super) struct Pooling {
    pool: Pool,
    input: Extent,
    output: Extent,
}

impl Pooling {
    fn of(call: &Call, &pool: &Pool) -> Self {
        Self { pool, input: call.stage.node.input, output: call.stage.node.output }
    }

    /// The pool that follows a stage's convolution, if it has one.
    pub(super) fn fused_into(stage: &Stage) -> Option<Self> {
        let fused = stage.pool?;
        let pool = Pool { reduction: Reduction::Max, window: Some(fused.window) };
        Some(Self { pool, input: stage.node.output, output: fused.output })
    }

    /// `Pool` in `pool.cu`.
    fn shape(self) -> Vec<usize> {
        let window = self.pool.window.unwrap_or(Window::square(0, 1, 0));
        let reduction = match self.pool.reduction {
            Reduction::Max => 0,
            Reduction::Average => 1,
            Reduction::AverageWithoutPadding => 2,
        };
        [axes(self.input, self.output, window), vec![self.input.channels, reduction]].concat()
    }
}

impl Planner<'_> {
    pub(super) fn pool_forward(&mut self, call: &Call, pool: &Pool) {
        self.pool(call, Pooling::of(call, pool), call.reads[0], call.output());
    }

    pub(super) fn pool_backward(&mut self, call: &Call, pool: &Pool) {
        if let Some(dx) = call.writes[0] {
            self.unpool(call, Pooling::of(call, pool), call.reads[0], dx);
        }
    }

    /// Where a max pool notes which pixel had each maximum.
    fn winners(&mut self, call: &Call, pooling: Pooling) -> Option<Region> {
        let size = Size::per_sample(pooling.output.len());
        (pooling.pool.reduction == Reduction::Max).then(|| Region { kind: Parameter::Ints, ..self.kept(call, 0, size) })
    }

    pub(super) fn pool(&mut self, call: &Call, pooling: Pooling, x: Region, y: Region) {
        let winners = self.winners(call, pooling).map_or(Operand::Absent(Parameter::Ints), Region::output);
        let packs = Size::per_sample(pooling.output.len() / width_for(pooling.output.channels));
        self.launch("pool", &pooling.shape(), Blocks::over_items(packs), operands![x, y.output(), winners]);
    }

    pub(super) fn unpool(&mut self, call: &Call, pooling: Pooling, dy: Region, dx: Region) {
        let winners = self.winners(call, pooling).map_or(Operand::Absent(Parameter::Ints), Operand::from);
        self.launch(
            "pool_gradient",
            &pooling.shape(),
            Blocks::over_floats(dx.size),
            operands![dy, winners, dx.output()],
        );
    }
}
