//! The seam between the code that runs a program and the code of each kind of stage.

use super::arrangement::Layout;
use super::buffer::Buffer;
use super::kernels::Lookahead;
use super::weights::Weights;
use fedclock_graph::TensorId;
use std::ops::Range;

/// Which step of which launch a batch is.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub(super) dropout_key: u64,
    pub(super) index: usize,
}

/// Memory that all of a thread's convolutions and LSTMs share, which keeps it in the cache. A phase has only one of
/// them, so what that leaves here is still there for its next samples.
#[derive(Default)]
pub(super) struct Scratch {
    pub(super) input: Buffer,
    pub(super) incoming: Buffer,
    pub(super) result: Buffer,
    pub(super) weights: Buffer,
    pub(super) gradient: Buffer,
    pub(super) spare: Buffer,
}

/// A few samples on their way through a phase. The slices that an operator gets hold just these.
pub(super) struct Pass<'a> {
    /// Their places in the batch.
    pub(super) samples: Range<usize>,
    /// The number of samples in the whole batch.
    pub(super) batch: usize,
    /// It is `None` in evaluation.
    pub(super) step: Option<Step>,
    pub(super) weights: Weights<'a>,
    pub(super) scratch: &'a mut Scratch,
    /// The memory of the samples that come after these.
    pub(super) ahead: Lookahead,
}

impl Pass<'_> {
    pub(super) fn begins_batch(&self) -> bool {
        self.samples.start == 0
    }

    pub(super) fn ends_batch(&self) -> bool {
        self.samples.end == self.batch
    }
}

/// Carries out one stage's [`fedclock_graph::Action`]s. It keeps what its backward pass needs beyond the program's
/// buffers, so each thread has its own operators.
pub(super) trait Operator: Send + Sync {
    /// The tensors that it does not want in PyTorch's order.
    fn layouts(&self) -> Vec<(TensorId, Layout)> {
        Vec::new()
    }

    /// How many samples it must get at a time, if that matters to it. Only the last few of a batch may be fewer.
    fn samples_at_once(&self) -> Option<usize> {
        None
    }

    fn measure(&mut self, _: &mut Pass, _input: &[f32]) {
        unreachable!("only a norm measures");
    }

    fn forward(&mut self, pass: &mut Pass, inputs: &[&[f32]], output: &mut [f32]);

    fn measure_gradient(&mut self, _: &mut Pass, _incoming: &[f32], _input: &[f32]) {
        unreachable!("only a norm measures");
    }

    /// `saved` is what the action reads after the incoming gradient, and `outgoing` has an entry for each input.
    fn backward(&mut self, pass: &mut Pass, incoming: &[f32], saved: &[&[f32]], outgoing: &mut [Option<&mut [f32]>]);
}
