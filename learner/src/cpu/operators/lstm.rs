//! One layer of an LSTM.
//!
//! Inside, every sequence is a matrix of [`Panels`] with a row for each step and sample, step by step. So each product
//! finds its operands packed, and one step of one panel of units is a single run of floats. Each gate is padded to whole
//! panels. The padded units have zero weights, so their states and their gradients stay zero.

use crate::cpu::arrangement::Layout;
use crate::cpu::buffer::Buffer;
use crate::cpu::kernels::{Left, Outcome, multiply, panel_width, vectorized};
use crate::cpu::operator::{Operator, Pass, Scratch};
use crate::cpu::panels::Panels;
use crate::cpu::weights::Destination;
use fedclock_graph::{Lstm, Node, TensorId, sigmoid, tanh};
use pulp::Simd;
use std::ops::Range;

const GATES: usize = 4;
/// A gradient below this is taken for zero.
const FADED: f32 = 1e-25;

pub(super) struct Recurrence<S> {
    simd: S,
    lstm: Lstm,
    steps: usize,
    features: usize,
    units: usize,
    /// The units, rounded up to whole panels.
    padded_units: usize,
    /// These four are kept for the backward pass, which replaces the gates by their gradients.
    inputs: Buffer,
    gates: Buffer,
    cells: Buffer,
    states: Buffer,
}

/// The shapes of the sequences of one batch, and the tables that products need for them.
struct Shapes {
    batch: usize,
    inputs: Panels,
    gates: Panels,
    /// Of the cells and of the hidden states.
    states: Panels,
    /// The start of each row in a panel of the gates or the states.
    rows: Vec<u32>,
}

impl Shapes {
    fn rows_of(&self, steps: Range<usize>) -> &[u32] {
        &self.rows[steps.start * self.batch..steps.end * self.batch]
    }

    /// Where one step of one panel lies in the states, or in one gate.
    fn run(&self, panel: usize, step: usize) -> Range<usize> {
        let len = self.batch * self.states.width;
        let start = panel * self.states.panel_len() + step * len;
        start..start + len
    }

    fn panels(&self) -> Range<usize> {
        0..self.states.len() / self.states.panel_len()
    }

    /// The same run of each gate.
    #[inline(always)]
    fn gate_runs<'a>(&self, gates: &'a mut [f32], run: Range<usize>) -> [&'a mut [f32]; GATES] {
        let mut each = gates.chunks_exact_mut(self.states.len());
        std::array::from_fn(|_| &mut each.next().expect("there are four gates")[run.clone()])
    }
}

/// The pixels of a value that has one sample after another, step by step.
fn by_step(values: &[f32], steps: usize, channels: usize) -> impl Iterator<Item = &[f32]> {
    (0..steps).flat_map(move |step| values.chunks_exact(channels).skip(step).step_by(steps))
}

/// The reverse, out of `packed`.
#[inline(always)]
fn unpack<S: Simd>(shape: Panels, packed: &[f32], steps: usize, channels: usize, values: &mut [f32]) {
    let batch = shape.rows / steps;
    for (sample, pixels) in values.chunks_exact_mut(steps * channels).enumerate() {
        for (step, pixel) in pixels.chunks_exact_mut(channels).enumerate() {
            shape.unpack_row::<S>(packed, step * batch + sample, pixel);
        }
    }
}

/// Turns one run of the gates' sums into the gates, and works out the new cells and hidden states.
#[inline(always)]
fn advance([input, forget, candidate, output]: [&mut [f32]; GATES], cells: &mut [f32], states: &mut [f32]) {
    for gate in [&mut *input, &mut *forget, &mut *output] {
        gate.iter_mut().for_each(|sum| *sum = sigmoid(*sum));
    }
    candidate.iter_mut().for_each(|sum| *sum = tanh(*sum));
    for (cell, ((input, forget), candidate)) in cells.iter_mut().zip(input.iter().zip(&*forget).zip(&*candidate)) {
        *cell = forget * *cell + input * candidate;
    }
    for (state, (output, &cell)) in states.iter_mut().zip(output.iter().zip(&*cells)) {
        *state = output * tanh(cell);
    }
}

/// Replaces one run of the gates by the gradients of their sums. `carried` has the gradient of the cells that comes from
/// the next step, and gets the one for the step before.
#[inline(always)]
fn retreat(gates: [&mut [f32]; GATES], [earlier_cells, cells]: [&[f32]; 2], incoming: &[f32], carried: &mut [f32]) {
    let [input, forget, candidate, output] = gates;
    for ((output, carried), (&cell, incoming)) in output.iter_mut().zip(&mut *carried).zip(cells.iter().zip(incoming)) {
        let squashed = tanh(cell);
        *carried += incoming * *output * (1.0 - squashed * squashed);
        *output = incoming * squashed * *output * (1.0 - *output);
    }
    for ((input, candidate), carried) in input.iter_mut().zip(candidate).zip(&*carried) {
        let (gate, value) = (*input, *candidate);
        *input = carried * value * gate * (1.0 - gate);
        *candidate = carried * gate * (1.0 - value * value);
    }
    for ((forget, carried), earlier) in forget.iter_mut().zip(carried).zip(earlier_cells) {
        let kept = *carried * *forget;
        *forget = kept * earlier * (1.0 - *forget);
        // A gradient that fades over many steps would end as denormal numbers, which some processors multiply slowly.
        *carried = if kept.abs() < FADED { 0.0 } else { kept };
    }
}

impl<S: Simd> Recurrence<S> {
    pub(super) fn new(simd: S, node: &Node, lstm: Lstm) -> Self {
        let units = node.output.channels;
        Self {
            simd,
            lstm,
            steps: node.input.pixels(),
            features: node.input.channels,
            units,
            padded_units: units.next_multiple_of(panel_width::<S>()),
            inputs: Buffer::default(),
            gates: Buffer::default(),
            cells: Buffer::default(),
            states: Buffer::default(),
        }
    }

    /// Of a matrix with a column for each unit of each gate.
    fn gate_columns(&self, rows: usize) -> Panels {
        Panels::new::<S>(rows, GATES * self.padded_units)
    }

    fn shapes(&self, batch: usize) -> Shapes {
        let rows = self.steps * batch;
        let gates = self.gate_columns(rows);
        let states = Panels { columns: self.units, ..gates };
        Shapes { batch, inputs: Panels::new::<S>(rows, self.features), gates, states, rows: gates.row_starts() }
    }

    /// Takes the gradient back through the steps, which leaves the gradients of the gates' sums in the gates.
    fn run_back(&mut self, pass: &mut Pass, shapes: &Shapes, incoming: &[f32]) {
        let simd = self.simd;
        let Scratch { incoming: of_states, weights: turned, spare: carried, .. } = pass.scratch;
        let of_states = of_states.room_for(shapes.states.len());
        shapes.states.pack(simd, by_step(incoming, self.steps, self.units), of_states);
        let turned_shape = Panels::new::<S>(shapes.gates.columns, self.units);
        let turned = turned.room_for(turned_shape.len());
        let weights = pass.weights.get(self.lstm.hidden_weight);
        self.gate_columns(self.units).transpose_into(simd, weights, 0, (turned_shape, turned), 0);

        let run_len = shapes.run(0, 0).len();
        let carried = carried.room_for((shapes.panels().len() + 1) * run_len);
        carried.fill(0.0);
        let (zeros, carried) = carried.split_at_mut(run_len);
        let gate_starts = shapes.gates.column_starts();
        for step in (0..self.steps).rev() {
            vectorized!(simd, {
                for (panel, carried) in carried.chunks_exact_mut(run_len).enumerate() {
                    let run = shapes.run(panel, step);
                    let earlier = if step == 0 { &*zeros } else { &self.cells[shapes.run(panel, step - 1)] };
                    let gates = shapes.gate_runs(&mut self.gates, run.clone());
                    retreat(gates, [earlier, &self.cells[run.clone()]], &of_states[run], carried);
                }
            });
            if step > 0 {
                let left = Left { values: &self.gates, rows: shapes.rows_of(step..step + 1), depth: &gate_starts };
                let target = shapes.states.target(of_states, shapes.rows_of(step - 1..step));
                multiply(simd, left, turned_shape.right(turned), target, Outcome::Add(1.0), &mut pass.ahead);
            }
        }
    }

    fn write_input_gradient(&self, pass: &mut Pass, shapes: &Shapes, outgoing: &mut [f32]) {
        let Scratch { weights: turned, result, .. } = pass.scratch;
        let turned_shape = Panels::new::<S>(shapes.gates.columns, self.features);
        let turned = turned.room_for(turned_shape.len());
        let weights = pass.weights.get(self.lstm.input_weight);
        self.gate_columns(self.features).transpose_into(self.simd, weights, 0, (turned_shape, turned), 0);
        let result = result.room_for(shapes.inputs.len());
        let left = Left { values: &self.gates, rows: &shapes.rows, depth: &shapes.gates.column_starts() };
        let rows = shapes.inputs.row_starts();
        multiply(
            self.simd,
            left,
            turned_shape.right(turned),
            shapes.inputs.target(result, &rows),
            Outcome::Set,
            &mut pass.ahead,
        );
        vectorized!(self.simd, unpack::<S>(shapes.inputs, result, self.steps, self.features, outgoing));
    }

    /// Adds the gradient of the weights that take the sequence `values` to the gates `delay` steps later.
    fn add_weight_gradient(
        &self,
        pass: &mut Pass,
        shapes: &Shapes,
        weight: TensorId,
        (shape, values): (Panels, &[f32]),
        delay: usize,
    ) {
        let Some(Destination { values: sums, scale }) = pass.weights.destination(weight) else { return };
        let skipped = delay * shapes.batch;
        let left = Left { values, rows: &shape.column_starts(), depth: &shape.row_starts()[..shape.rows - skipped] };
        let right = shapes.gates.right(&self.gates[skipped * shapes.gates.width..]);
        let weights = self.gate_columns(shape.columns);
        multiply(
            self.simd,
            left,
            right,
            weights.target(sums, &weights.row_starts()),
            Outcome::Add(scale),
            &mut pass.ahead,
        );
    }

    fn add_bias_gradients(&self, pass: &mut Pass, shapes: &Shapes) {
        let Some(biases) = self.lstm.biases else { return };
        let sums = pass.scratch.gradient.room_for(shapes.gates.columns);
        vectorized!(self.simd, {
            for (sums, panel) in
                sums.chunks_exact_mut(panel_width::<S>()).zip(self.gates.chunks(shapes.gates.panel_len()))
            {
                let mut total = [self.simd.splat_f32s(0.0); 2];
                for row in S::as_simd_f32s(panel).0.as_chunks::<2>().0 {
                    total = [self.simd.add_f32s(total[0], row[0]), self.simd.add_f32s(total[1], row[1])];
                }
                sums.copy_from_slice(bytemuck::cast_slice(&total));
            }
        });
        for bias in biases {
            if let Some(destination) = pass.weights.destination(bias) {
                destination.add(sums);
            }
        }
    }
}

impl<S: Simd> Operator for Recurrence<S> {
    fn layouts(&self) -> Vec<(TensorId, Layout)> {
        let column = |row: usize| row / self.units * self.padded_units + row % self.units;
        let of_matrix = |shape: Panels| Layout {
            rows: (0..GATES * self.units).map(|row| shape.column_start(column(row)) as u32).collect(),
            columns: shape.row_starts(),
            len: shape.len(),
        };
        let matrices = [(self.lstm.input_weight, self.features), (self.lstm.hidden_weight, self.units)];
        let biases = self.lstm.biases.into_iter().flatten().map(|bias| (bias, 1));
        matrices.into_iter().chain(biases).map(|(tensor, rows)| (tensor, of_matrix(self.gate_columns(rows)))).collect()
    }

    fn samples_at_once(&self) -> Option<usize> {
        Some(usize::MAX)
    }

    fn forward(&mut self, pass: &mut Pass, inputs: &[&[f32]], output: &mut [f32]) {
        let (simd, shapes) = (self.simd, self.shapes(pass.batch));
        let input_weights = self.gate_columns(self.features).right(pass.weights.get(self.lstm.input_weight));
        let hidden_weights = self.gate_columns(self.units).right(pass.weights.get(self.lstm.hidden_weight));
        let packed = self.inputs.room_for(shapes.inputs.len());
        let gates = self.gates.room_for(shapes.gates.len());
        let cells = self.cells.room_for(shapes.states.len());
        let states = self.states.room_for(shapes.states.len());

        shapes.inputs.pack(simd, by_step(inputs[0], self.steps, self.features), packed);
        let sum_of = |[first, second]: [TensorId; 2]| -> Vec<f32> {
            pass.weights.get(first).iter().zip(pass.weights.get(second)).map(|(a, b)| a + b).collect()
        };
        let bias = self.lstm.biases.map(sum_of);
        let left = Left { values: packed, rows: &shapes.inputs.row_starts(), depth: &shapes.inputs.column_starts() };
        let outcome = bias.as_deref().map_or(Outcome::Set, Outcome::SetWithBias);
        multiply(simd, left, input_weights, shapes.gates.target(gates, &shapes.rows), outcome, &mut pass.ahead);

        let unit_starts = shapes.states.column_starts();
        for step in 0..self.steps {
            if step > 0 {
                let left = Left { values: states, rows: shapes.rows_of(step - 1..step), depth: &unit_starts };
                let target = shapes.gates.target(gates, shapes.rows_of(step..step + 1));
                multiply(simd, left, hidden_weights, target, Outcome::Add(1.0), &mut pass.ahead);
            }
            vectorized!(simd, {
                for panel in shapes.panels() {
                    let run = shapes.run(panel, step);
                    match step {
                        0 => cells[run.clone()].fill(0.0),
                        _ => cells.copy_within(shapes.run(panel, step - 1), run.start),
                    }
                    advance(shapes.gate_runs(gates, run.clone()), &mut cells[run.clone()], &mut states[run]);
                }
            });
        }
        vectorized!(simd, unpack::<S>(shapes.states, states, self.steps, self.units, output));
    }

    fn backward(&mut self, pass: &mut Pass, incoming: &[f32], _: &[&[f32]], outgoing: &mut [Option<&mut [f32]>]) {
        let shapes = self.shapes(pass.batch);
        self.run_back(pass, &shapes, incoming);
        // The input's gradient comes first, since it needs the weights from before the step.
        if let [Some(outgoing)] = outgoing {
            self.write_input_gradient(pass, &shapes, outgoing);
        }
        self.add_weight_gradient(pass, &shapes, self.lstm.input_weight, (shapes.inputs, &self.inputs), 0);
        self.add_weight_gradient(pass, &shapes, self.lstm.hidden_weight, (shapes.states, &self.states), 1);
        self.add_bias_gradients(pass, &shapes);
    }
}
