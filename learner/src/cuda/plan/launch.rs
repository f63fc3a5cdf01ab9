//! A launch of a shaped kernel, described without a device or a cohort.

use crate::cuda::device::THREADS;
use crate::cuda::source::{Kernel, Parameter};
use fedclock_graph::Tensor;
use std::ops::Range;

/// A count that grows with the batch.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::cuda) struct Size {
    pub(in crate::cuda) fixed: usize,
    pub(in crate::cuda) per_sample: usize,
}

impl Size {
    pub(super) fn fixed(fixed: usize) -> Self {
        Self { fixed, per_sample: 0 }
    }

    pub(super) fn per_sample(per_sample: usize) -> Self {
        Self { fixed: 0, per_sample }
    }

    pub(in crate::cuda) fn of_batch(self, batch: usize) -> usize {
        self.fixed + batch * self.per_sample
    }
}

/// One allocation of a cohort, in which each client has a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::cuda) enum Area {
    /// A slot of the program's memory plan. These are numbered from the largest down, so that an evaluation's slots fit
    /// well into those of training.
    Slot(usize),
    /// What a stage keeps from its forward pass for its backward pass.
    Kept { stage: usize, number: usize },
    /// For what is needed only within one stage's pass, and so shared by all stages.
    Scratch(usize),
}

/// Some values for each client, in an area.
#[derive(Clone, Copy, Debug)]
pub(in crate::cuda) struct Region {
    pub(in crate::cuda) area: Area,
    pub(in crate::cuda) size: Size,
    /// Whether they are ints or floats.
    pub(in crate::cuda) kind: Parameter,
}

impl Region {
    /// As an operand of a kernel that needs nothing that was in the area before.
    pub(super) fn output(self) -> Operand {
        Operand::Output(self)
    }

    /// The floats of one sample.
    pub(in crate::cuda) fn sample_len(self) -> usize {
        self.size.per_sample
    }
}

#[derive(Clone, Debug)]
pub(in crate::cuda) enum Operand {
    Int(usize),
    Float(f32),
    Region(Region),
    Output(Region),
    /// Its offset is that on the device.
    Tensor(Tensor),
    /// Where the gradient of this parameter goes.
    Gradient(Tensor),
    /// A part of [`super::Plan::tables`].
    Table(Range<usize>),
    /// A null buffer of this type.
    Absent(Parameter),
}

impl Operand {
    pub(super) const NO_FLOATS: Self = Self::Absent(Parameter::Floats);

    fn parameter(&self) -> Parameter {
        match *self {
            Self::Int(_) => Parameter::Int,
            Self::Float(_) => Parameter::Float,
            Self::Region(region) | Self::Output(region) => region.kind,
            Self::Tensor(_) | Self::Gradient(_) => Parameter::Floats,
            Self::Table(_) => Parameter::Ints,
            Self::Absent(kind) => kind,
        }
    }
}

impl From<usize> for Operand {
    fn from(value: usize) -> Self {
        Self::Int(value)
    }
}

impl From<f32> for Operand {
    fn from(value: f32) -> Self {
        Self::Float(value)
    }
}

impl From<Region> for Operand {
    fn from(region: Region) -> Self {
        Self::Region(region)
    }
}

/// A kernel's operands, from regions, `usize`s, `f32`s and `Operand`s.
macro_rules! operands {
    ($($value:expr),* $(,)?) => { vec![$($crate::cuda::plan::Operand::from($value.clone())),*] };
}
pub(super) use operands;

/// The blocks that each client gets: `copies` of them for each `share` of the `work`.
#[derive(Clone, Copy, Debug)]
pub(in crate::cuda) struct Blocks {
    pub(super) work: Size,
    pub(super) share: usize,
    pub(super) copies: usize,
}

impl Blocks {
    pub(super) fn exactly(copies: usize) -> Self {
        Self { work: Size::fixed(1), share: 1, copies }
    }

    /// For a kernel that loops over these floats, of which a thread takes about eight.
    pub(super) fn over_floats(work: Size) -> Self {
        Self { work, share: 8 * THREADS, copies: 1 }
    }

    /// For a kernel that has much to do for each of these items, so that a thread takes just one.
    pub(super) fn over_items(work: Size) -> Self {
        Self { work, share: THREADS, copies: 1 }
    }

    pub(in crate::cuda) fn of_batch(self, batch: usize) -> usize {
        self.work.of_batch(batch).div_ceil(self.share) * self.copies
    }
}

pub(in crate::cuda) struct Launch {
    pub(in crate::cuda) kernel: Kernel,
    pub(in crate::cuda) blocks: Blocks,
    pub(in crate::cuda) operands: Vec<Operand>,
}

impl Launch {
    pub(super) fn new(function: &str, shape: &[usize], blocks: Blocks, operands: Vec<Operand>) -> Self {
        let kernel = Kernel::new(function, shape, operands.iter().map(Operand::parameter).collect());
        Self { kernel, blocks, operands }
    }
}

/// The floats in a pack of these channels, as `width_for` in `shaped.cu` has it.
pub(super) fn width_for(channels: usize) -> usize {
    if channels.is_multiple_of(4) { 4 } else { 1 }
}

/// How many of the packs in these channels a block takes, when it sums them over `pixels`. Eight packs fill a line of
/// the cache, and more are taken if the pixels would leave threads idle.
pub(super) fn lanes_for(channels: usize, pixels: usize) -> usize {
    let packs = channels / width_for(channels);
    let most = (THREADS / pixels).max(8);
    packs.div_ceil(packs.div_ceil(most))
}
