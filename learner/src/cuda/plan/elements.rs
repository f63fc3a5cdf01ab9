//! The launches of the kernels in `activations.cu` and `elements.cu`.

use super::launch::{Blocks, Operand, Region, Size, operands, width_for};
use super::{Call, Planner};
use crate::local::DropoutMask;
use fedclock_graph::{Action, Activation, TensorId, ZERO};
use std::ops::Range;

/// An activation as `activations.cu` takes it: a number for its name, and its two fields or zeros.
fn describe(activation: Activation) -> (usize, [f32; 2]) {
    let (name, fields) = activation.name_and_fields();
    (number_of(name), fields)
}

/// `named` in `activations.cu`.
fn number_of(name: &str) -> usize {
    name.bytes().rev().fold(0, |rest, letter| (usize::from(letter) + 131 * rest) % 1_000_003)
}

/// One element that a gather copies.
#[derive(Clone, Copy)]
struct Move {
    /// Its place in the input that it comes from.
    source: usize,
    target: usize,
}

/// The moves from the input that has this range among all inputs, in the order of their targets.
fn moves_from(sources: &[u32], input: Range<usize>) -> Vec<Move> {
    let numbered = sources.iter().map(|&source| source as usize).enumerate();
    let own = numbered.filter(|(_, source)| input.contains(source));
    own.map(|(target, source)| Move { source: source - input.start, target }).collect()
}

impl Planner<'_> {
    /// An action that belongs to no stage.
    pub(super) fn map_elements(&mut self, action: Action, reads: &[Region], result: Region) {
        let len = result.sample_len();
        let width = width_for(len);
        let with_activation = |function, activation| {
            let (number, [a, b]) = describe(activation);
            (function, vec![number, width], operands![len, a, b])
        };
        let (function, shape, mut operands) = match action {
            Action::Add => ("add_values", vec![width], operands![len]),
            Action::Multiply => ("multiply_values", vec![width], operands![len]),
            Action::Activate(activation) => with_activation("activate", activation),
            Action::Slope(activation) => with_activation("slope", activation),
            _ => unreachable!("{action:?} belongs to a stage"),
        };
        operands.extend(reads.iter().copied().map(Operand::from));
        operands.push(result.output());
        self.launch(function, &shape, Blocks::over_floats(result.size), operands);
    }

    pub(super) fn dropout(&mut self, call: &Call, p: f64, key: usize, whole_channels: bool) {
        let extent = call.stage.node.input;
        let (threshold, scale) = DropoutMask::threshold_and_scale(p);
        let shape = [extent.pixels(), extent.channels, usize::from(whole_channels)];
        let operands = operands![key, threshold as usize, scale, call.reads[0], call.output().output()];
        self.launch("dropout", &shape, Blocks::over_floats(call.output().size), operands);
    }

    fn table(&mut self, entries: impl Iterator<Item = usize>) -> Operand {
        let start = self.tables.len();
        self.tables.extend(entries.map(|entry| entry as i32));
        Operand::Table(start..self.tables.len())
    }

    /// The range of each input of a gather, when they are laid end to end.
    fn input_ranges(&self, call: &Call) -> Vec<Range<usize>> {
        let mut end = 0;
        let range = |&value: &usize| {
            let start = end;
            end += self.graph.extent(value).len();
            start..end
        };
        call.stage.node.inputs.iter().map(range).collect()
    }

    /// There is a launch for each input, and one for the zeros.
    pub(super) fn gather_forward(&mut self, call: &Call, sources: &[u32]) {
        let y = call.output();
        let inputs = call.reads.iter().copied().map(Operand::from).zip(self.input_ranges(call));
        let zeros = (Operand::NO_FLOATS, ZERO as usize..ZERO as usize + 1);
        // Only the first launch may take the output as empty.
        let mut to = y.output();
        for (from, range) in inputs.chain([zeros]) {
            let moves = moves_from(sources, range.clone());
            if moves.is_empty() {
                continue;
            }
            let sources = self.table(moves.iter().map(|each| each.source));
            let targets = self.table(moves.iter().map(|each| each.target));
            let operands = operands![moves.len(), sources, targets, from, range.len(), to, y.sample_len()];
            self.launch("gather", &[], Blocks::over_floats(Size::per_sample(moves.len())), operands);
            to = y.into();
        }
    }

    pub(super) fn gather_backward(&mut self, call: &Call, sources: &[u32]) {
        let dy = call.reads[0];
        for (dx, range) in call.writes.iter().zip(self.input_ranges(call)) {
            let Some(dx) = dx else { continue };
            let mut moves = moves_from(sources, range.clone());
            moves.sort_by_key(|each| each.source);
            let starts = self.table((0..=range.len()).map(|source| moves.partition_point(|each| each.source < source)));
            let targets = self.table(moves.iter().map(|each| each.target));
            let operands = operands![starts, targets, dy, dy.sample_len(), dx.output(), range.len()];
            self.launch("gather_gradient", &[], Blocks::over_floats(dx.size), operands);
        }
    }

    /// `Embedding` in `elements.cu`.
    fn embedding_shape(&self, call: &Call, table: TensorId) -> [usize; 3] {
        let output = call.stage.node.output;
        [output.pixels(), self.layout.tensor(table).len / output.channels, output.channels]
    }

    pub(super) fn embedding_forward(&mut self, call: &Call, table: TensorId) {
        let y = call.output();
        let operands = operands![call.reads[0], self.tensor(table), y.output()];
        self.launch("embed", &self.embedding_shape(call, table), Blocks::over_floats(y.size), operands);
    }

    pub(super) fn embedding_backward(&mut self, call: &Call, table: TensorId, padding_row: Option<usize>) {
        let shape @ [_, rows, _] = self.embedding_shape(call, table);
        let operands = operands![padding_row.unwrap_or(rows), call.reads[1], call.reads[0], self.gradient(table)];
        self.launch("embedding_gradient", &shape, Blocks::exactly(rows), operands);
    }

    pub(super) fn tensor_forward(&mut self, call: &Call, tensor: TensorId) {
        let y = call.output();
        let operands = operands![y.sample_len(), self.tensor(tensor), y.output()];
        self.launch("repeat_tensor", &[], Blocks::over_floats(y.size), operands);
    }

    pub(super) fn tensor_backward(&mut self, call: &Call, tensor: TensorId) {
        let dy = call.reads[0];
        let operands = operands![dy.sample_len(), dy, self.gradient(tensor)];
        self.launch("tensor_gradient", &[], Blocks::over_items(Size::fixed(dy.sample_len())), operands);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fedclock_graph::Clamp;

    #[test]
    fn an_activation_is_described_by_its_name_and_its_exact_fields() {
        let affine = Activation::Affine { factor: -1.234_567_9e-12, shift: 0.1 };
        assert_eq!(describe(affine), (number_of("Affine"), [-1.234_567_9e-12, 0.1]));
        assert_eq!(describe(Activation::Clamp(Clamp::NONE)), (number_of("Clamp"), [f32::NEG_INFINITY, f32::INFINITY]));
        assert_eq!(describe(Activation::Elu { alpha: 2.0 }), (number_of("Elu"), [2.0, 0.0]));
        assert_eq!(describe(Activation::Tanh), (number_of("Tanh"), [0.0, 0.0]));
    }
}
