//! Writes the instructions of the forward pass, and derives those of the backward pass.

use crate::activation::Activation;
use crate::fusion::Stage;
use crate::graph::{Graph, Role, ValueId};
use crate::op::{Op, Scope};
use crate::program::{Action, BufferId, Instruction};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Training,
    Evaluation,
}

pub(crate) struct Passes {
    pub(crate) forward: Vec<Instruction>,
    pub(crate) backward: Vec<Instruction>,
    pub(crate) input: BufferId,
    pub(crate) scores: BufferId,
    pub(crate) score_gradient: BufferId,
    /// The length of each buffer.
    pub(crate) lens: Vec<usize>,
}

/// What is known of one value of the graph.
#[derive(Clone, Copy, Default)]
struct Value {
    buffer: BufferId,
    /// The stage that makes it, if that is a norm.
    norm: Option<usize>,
    depends_on_parameters: bool,
    /// The sum of the gradients from those of its readers that the backward pass has reached.
    gradient: Option<BufferId>,
}

struct Writer<'a> {
    graph: &'a Graph,
    stages: &'a [Stage],
    values: Vec<Value>,
    lens: Vec<usize>,
    instructions: Vec<Instruction>,
}

impl Passes {
    pub(crate) fn write(graph: &Graph, stages: &[Stage], mode: Mode) -> Self {
        let values = vec![Value::default(); graph.nodes.len() + 1];
        let mut writer = Writer { graph, stages, values, lens: Vec::new(), instructions: Vec::new() };
        let input = writer.new_buffer(graph.input.len());
        writer.values[0].buffer = input;
        (0..stages.len()).for_each(|stage| writer.forward(stage, mode));
        let forward = std::mem::take(&mut writer.instructions);

        let last = graph.nodes.len();
        let scores = writer.values[last].buffer;
        let score_gradient = writer.new_buffer(graph.classes());
        if mode == Mode::Training {
            writer.add_gradient(last, |_| score_gradient);
            (0..stages.len()).rev().for_each(|stage| writer.backward(stage));
        }
        Self { forward, backward: writer.instructions, input, scores, score_gradient, lens: writer.lens }
    }
}

impl Writer<'_> {
    fn new_buffer(&mut self, len: usize) -> BufferId {
        self.lens.push(len);
        self.lens.len() - 1
    }

    /// Adds an instruction that writes one new buffer of `len` floats.
    fn compute(&mut self, action: Action, reads: &[BufferId], len: usize) -> BufferId {
        let buffer = self.new_buffer(len);
        self.instructions.push(Instruction { action, reads: reads.to_vec(), writes: vec![Some(buffer)] });
        buffer
    }

    /// The same for an instruction whose result is as long as what it reads.
    fn map(&mut self, action: Action, reads: &[BufferId]) -> BufferId {
        self.compute(action, reads, self.lens[reads[0]])
    }

    fn measure(&mut self, action: Action, reads: &[BufferId]) {
        self.instructions.push(Instruction { action, reads: reads.to_vec(), writes: Vec::new() });
    }

    fn forward(&mut self, number: usize, mode: Mode) {
        let stage = &self.stages[number];
        let node = &stage.node;
        let inputs: Vec<BufferId> = node.inputs.iter().map(|&value| self.values[value].buffer).collect();
        if let Op::Norm(norm) = node.op {
            match norm.scope {
                Scope::Stored { .. } => {}
                Scope::Batch { .. } if mode == Mode::Evaluation => {}
                _ => self.measure(Action::Measure(number), &inputs),
            }
        }
        let buffer = match node.op {
            Op::Add => self.map(Action::Add, &inputs),
            Op::Multiply => self.map(Action::Multiply, &inputs),
            Op::Activate { activation } => self.map(Action::Activate(activation), &inputs),
            Op::Dropout { .. } if mode == Mode::Evaluation => inputs[0],
            _ => self.compute(Action::Forward(number), &inputs, stage.output().len()),
        };
        let has_parameters = node.tensors().any(|tensor| self.graph.tensors[tensor].role == Role::Parameter);
        self.values[stage.value] = Value {
            buffer,
            norm: matches!(node.op, Op::Norm(_)).then_some(number),
            depends_on_parameters: has_parameters || node.inputs.iter().any(|&input| self.needs_gradient(input)),
            gradient: None,
        };
    }

    fn needs_gradient(&self, value: ValueId) -> bool {
        self.values[value].depends_on_parameters
    }

    /// If `value` needs a gradient, adds the one that `make` writes.
    fn add_gradient(&mut self, value: ValueId, make: impl FnOnce(&mut Self) -> BufferId) {
        if !self.needs_gradient(value) {
            return;
        }
        let mut gradient = make(self);
        if let Some(earlier) = self.values[value].gradient {
            gradient = self.map(Action::Add, &[earlier, gradient]);
        }
        self.values[value].gradient = Some(gradient);
    }

    /// A value of the forward pass. A norm keeps its input anyway, and making its output again from that is quicker than
    /// fetching it from memory.
    fn recall(&mut self, value: ValueId) -> BufferId {
        match self.values[value].norm {
            Some(norm) => self.map(Action::Forward(norm), &[self.values[self.stages[norm].node.inputs[0]].buffer]),
            None => self.values[value].buffer,
        }
    }

    fn backward(&mut self, number: usize) {
        let stage = &self.stages[number];
        let Value { buffer: output, gradient: Some(incoming), .. } = self.values[stage.value] else { return };
        let inputs = &stage.node.inputs[..];
        match stage.node.op {
            Op::Add => inputs.iter().for_each(|&input| self.add_gradient(input, |_| incoming)),
            Op::Multiply => {
                for (own, other) in [(inputs[0], inputs[1]), (inputs[1], inputs[0])] {
                    self.add_gradient(own, |this| {
                        let factor = this.recall(other);
                        this.map(Action::Multiply, &[incoming, factor])
                    });
                }
            }
            Op::Activate { activation } => self.add_gradient(inputs[0], |this| {
                // A clamp's slope shows in its output too, which the next stage usually keeps anyway.
                let at = if matches!(activation, Activation::Clamp(_)) { output } else { this.recall(inputs[0]) };
                this.map(Action::Slope(activation), &[incoming, at])
            }),
            Op::Dropout { .. } => self.add_gradient(inputs[0], |this| this.map(Action::Forward(number), &[incoming])),
            Op::Conv(_) => {
                let slope = stage.clamp.map(|clamp| Action::Slope(Activation::Clamp(clamp)));
                let incoming = slope.map_or(incoming, |slope| self.map(slope, &[incoming, output]));
                let input = self.recall(inputs[0]);
                self.run_backward(number, vec![incoming, input]);
            }
            Op::Norm(_) => {
                let reads = vec![incoming, self.values[inputs[0]].buffer];
                self.measure(Action::MeasureGradient(number), &reads);
                self.run_backward(number, reads);
            }
            Op::Lstm(_) => {
                let input = self.recall(inputs[0]);
                self.run_backward(number, vec![incoming, input, output]);
            }
            Op::Embedding { .. } => self.run_backward(number, vec![incoming, self.values[inputs[0]].buffer]),
            Op::Pool(_) | Op::Gather { .. } | Op::Tensor { .. } => self.run_backward(number, vec![incoming]),
        }
    }

    fn run_backward(&mut self, number: usize, reads: Vec<BufferId>) {
        let node = &self.stages[number].node;
        // The numbers of an embedding's rows have no gradient.
        let passes_gradient = !matches!(node.op, Op::Embedding { .. });
        let mut writes = Vec::new();
        for &input in &node.inputs {
            let is_needed = passes_gradient && self.needs_gradient(input);
            writes.push(is_needed.then(|| self.new_buffer(self.graph.extent(input).len())));
        }
        self.instructions.push(Instruction { action: Action::Backward(number), reads, writes: writes.clone() });
        for (&input, gradient) in node.inputs.iter().zip(writes) {
            if let Some(gradient) = gradient {
                self.add_gradient(input, |_| gradient);
            }
        }
    }
}
