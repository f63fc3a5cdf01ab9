//! What a back end runs: instructions on buffers, grouped into phases.

use crate::activation::Activation;
use crate::fusion::{Stage, fuse};
use crate::graph::Graph;
use crate::memory::{self, Slot};
use crate::op::Op;
use crate::passes::{Mode, Passes};

/// A position in [`Schedule::buffers`]. One instruction writes a buffer, and nothing changes it afterwards.
pub type BufferId = usize;

#[derive(Clone, Debug)]
pub struct Program {
    pub stages: Vec<Stage>,
    pub training: Schedule,
    /// It has no backward pass and no dropout, and its batch norms measure nothing.
    pub evaluation: Schedule,
}

/// The work on one batch. A back end fills `input` and runs `forward`. It then turns `scores` into the loss and into
/// `score_gradient`, and runs `backward`.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub forward: Vec<Phase>,
    pub backward: Vec<Phase>,
    pub input: BufferId,
    pub scores: BufferId,
    pub score_gradient: BufferId,
    pub buffers: Vec<Buffer>,
    /// The memory that the buffers share.
    pub slots: Vec<Slot>,
}

/// A value or a gradient for each sample of the batch, one sample after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// The floats of one sample.
    pub len: usize,
    /// Its position in [`Schedule::slots`]. No instruction writes to a slot that it reads.
    pub slot: usize,
}

/// Instructions in which no sample depends on another. So a back end may take a few samples through the whole phase,
/// while they are in its cache, and then the next few. A phase has one convolution or LSTM at most.
pub type Phase = Vec<Instruction>;

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub action: Action,
    pub reads: Vec<BufferId>,
    /// It sets every element of these. An entry is `None` for a gradient that nothing needs.
    pub writes: Vec<Option<BufferId>>,
}

/// A `usize` is a position in [`Program::stages`]. The *incoming* gradient is that of a stage's output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Reads two buffers, and writes their sum.
    Add,
    /// Reads two buffers, and writes their product.
    Multiply,
    /// Reads a buffer, and writes its activation.
    Activate(Activation),
    /// Reads an incoming gradient and a value, and writes the gradient times the activation's slope at that value.
    Slope(Activation),
    /// Reads the input of a norm, and keeps its means and variances. A batch norm also moves its buffers.
    Measure(usize),
    /// Reads the inputs of a stage, and writes its output. It may run again in the backward pass: a norm's to bring its
    /// output back, and a dropout's on the incoming gradient.
    Forward(usize),
    /// Reads the incoming gradient and the input of a norm, and keeps the sums that its `Backward` needs.
    MeasureGradient(usize),
    /// Reads the incoming gradient, and writes the gradient of each input. It also works out the gradient of the stage's
    /// parameters, which no later instruction of the step reads.
    ///
    /// A convolution, a norm, an embedding and an LSTM read their input second, and an LSTM reads its output third. A
    /// convolution's incoming gradient has passed its clamp already. A norm's has not.
    Backward(usize),
}

impl Action {
    pub fn stage(self) -> Option<usize> {
        match self {
            Self::Measure(stage) | Self::Forward(stage) | Self::MeasureGradient(stage) | Self::Backward(stage) => {
                Some(stage)
            }
            Self::Add | Self::Multiply | Self::Activate(_) | Self::Slope(_) => None,
        }
    }
}

impl Program {
    pub fn new(graph: &Graph) -> Self {
        let stages = fuse(graph);
        let training = Schedule::new(graph, &stages, Mode::Training);
        let evaluation = Schedule::new(graph, &stages, Mode::Evaluation);
        Self { stages, training, evaluation }
    }
}

impl Schedule {
    fn new(graph: &Graph, stages: &[Stage], mode: Mode) -> Self {
        let passes = Passes::write(graph, stages, mode);
        let mut schedule = Self {
            forward: into_phases(passes.forward, stages),
            backward: into_phases(passes.backward, stages),
            input: passes.input,
            scores: passes.scores,
            score_gradient: passes.score_gradient,
            buffers: passes.lens.into_iter().map(|len| Buffer { len, slot: 0 }).collect(),
            slots: Vec::new(),
        };
        memory::plan(&mut schedule);
        schedule
    }

    pub fn phases(&self) -> impl Iterator<Item = &Phase> {
        self.forward.iter().chain(&self.backward)
    }
}

fn into_phases(instructions: Vec<Instruction>, stages: &[Stage]) -> Vec<Phase> {
    let has_products = |instruction: &Instruction| {
        instruction.action.stage().is_some_and(|stage| matches!(stages[stage].node.op, Op::Conv(_) | Op::Lstm(_)))
    };
    let mut phases = Vec::new();
    let mut open = Phase::new();
    for instruction in instructions {
        if has_products(&instruction) && open.iter().any(has_products) {
            phases.push(std::mem::take(&mut open));
        }
        // What follows a measurement may need it for the whole batch.
        let ends_phase = matches!(instruction.action, Action::Measure(_) | Action::MeasureGradient(_));
        open.push(instruction);
        if ends_phase {
            phases.push(std::mem::take(&mut open));
        }
    }
    phases.extend((!open.is_empty()).then_some(open));
    phases
}
