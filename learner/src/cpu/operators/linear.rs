//! A linear layer, with the clamp that can be fused into it.

use super::row_sums::RowSums;
use crate::cpu::arrangement::Layout;
use crate::cpu::buffer::Buffer;
use crate::cpu::elementwise::clamp_in_place;
use crate::cpu::kernels::{Block, MASK_BITS, add_rows, dot_rows, padded, vectorized};
use crate::cpu::operator::{Operator, Pass, Scratch};
use crate::cpu::panels::multiples;
use crate::cpu::weights::Destination;
use fedclock_graph::{Clamp, Conv, Extent, Stage, TensorId};
use pulp::Simd;

/// What a row of the weights belongs to. The products skip a row wherever its factor is zero.
#[derive(Clone, Copy, PartialEq)]
enum Rows {
    /// Relu often zeroes a unit's gradient.
    Units,
    /// This lets the forward pass skip zeros too. Only a layer whose input needs no gradient can have it.
    Inputs,
}

pub(super) struct Linear<S> {
    simd: S,
    conv: Conv,
    clamp: Option<Clamp>,
    /// The input before any flatten. The weights are permuted to its layout, so flattening moves nothing.
    input: Extent,
    units: usize,
    kind: Rows,
    /// The number of rows, and the floats in one, which are whole vectors.
    rows: usize,
    row_len: usize,
    masks: Vec<u64>,
    bias_gradient: RowSums,
}

/// `values` with each row of `len` floats padded with zeros to `padded_len`.
fn with_padding<'a>(values: &'a [f32], len: usize, padded_len: usize, scratch: &'a mut Buffer) -> &'a [f32] {
    if len == padded_len {
        return values;
    }
    let rows = scratch.room_for(values.len() / len * padded_len);
    for (row, values) in rows.chunks_exact_mut(padded_len).zip(values.chunks_exact(len)) {
        row[..len].copy_from_slice(values);
        row[len..].fill(0.0);
    }
    rows
}

fn drop_padding(rows: &[f32], padded_len: usize, values: &mut [f32]) {
    let len = values.len() / (rows.len() / padded_len);
    for (values, row) in values.chunks_exact_mut(len).zip(rows.chunks_exact(padded_len)) {
        values.copy_from_slice(&row[..len]);
    }
}

impl<S: Simd> Linear<S> {
    /// `has_sparse_input` says that the layer reads the samples themselves, and that many of their values are zero.
    pub(super) fn new(simd: S, stage: &Stage, conv: Conv, has_sparse_input: bool) -> Self {
        let (input, units) = (stage.node.input, stage.node.output.channels);
        // A shorter row has too few sums under way to keep the processor busy.
        let kind = if has_sparse_input && units >= 8 * S::F32_LANES { Rows::Inputs } else { Rows::Units };
        let [rows, columns] = if kind == Rows::Inputs { [input.len(), units] } else { [units, input.len()] };
        Self {
            simd,
            conv,
            clamp: stage.clamp,
            input,
            units,
            kind,
            rows,
            row_len: padded::<S>(columns),
            masks: Vec::new(),
            bias_gradient: RowSums::new(conv.bias, units),
        }
    }

    /// `sums[s]` += Σ `factors[s][r]` × row r, for each sample s, over at most [`MASK_BITS`] rows from `first` on.
    fn combine_rows(&mut self, factors: &[f32], first: usize, weights: &[f32], sums: &mut [f32]) {
        let len = self.row_len;
        let columns = MASK_BITS.min(self.rows - first);
        let block = Block { values: &factors[first..], stride: self.rows, rows: sums.len() / len, columns };
        let terms = block.by_row(self.simd, &mut self.masks);
        add_rows(self.simd, &terms, 1.0, &weights[first * len..], sums, len);
    }

    /// Adds Σ `factors[s][r]` × `samples[s]` to the gradient of row r, for the same rows.
    fn update_rows(&mut self, factors: &[f32], first: usize, samples: &[f32], destination: Destination) {
        let len = self.row_len;
        let columns = MASK_BITS.min(self.rows - first);
        for (factors, samples) in factors.chunks(MASK_BITS * self.rows).zip(samples.chunks(MASK_BITS * len)) {
            let block = Block { values: &factors[first..], stride: self.rows, rows: samples.len() / len, columns };
            let terms = block.by_column(self.simd, &mut self.masks);
            add_rows(self.simd, &terms, destination.scale, samples, &mut destination.values[first * len..], len);
        }
    }
}

impl<S: Simd> Operator for Linear<S> {
    fn layouts(&self) -> Vec<(TensorId, Layout)> {
        let (channels, pixels) = (self.input.channels, self.input.pixels());
        let [unit_step, input_step] = if self.kind == Rows::Inputs { [1, self.row_len] } else { [self.row_len, 1] };
        let stored = |input: usize| input % pixels * channels + input / pixels;
        let columns = (0..self.input.len()).map(|input| (stored(input) * input_step) as u32).collect();
        vec![(
            self.conv.weight,
            Layout { rows: multiples(self.units, unit_step), columns, len: self.rows * self.row_len },
        )]
    }

    fn samples_at_once(&self) -> Option<usize> {
        Some(usize::MAX)
    }

    fn forward(&mut self, pass: &mut Pass, inputs: &[&[f32]], output: &mut [f32]) {
        self.masks.resize(pass.batch.max(MASK_BITS), 0);
        let len = self.row_len;
        let weights = &pass.weights.get(self.conv.weight)[..self.rows * len];
        match self.kind {
            Rows::Inputs => {
                let sums = pass.scratch.result.room_for(pass.batch * len);
                sums.fill(0.0);
                (0..self.rows).step_by(MASK_BITS).for_each(|first| self.combine_rows(inputs[0], first, weights, sums));
                drop_padding(sums, len, output);
            }
            Rows::Units => {
                let input = with_padding(inputs[0], self.input.len(), len, &mut pass.scratch.input);
                dot_rows(self.simd, input, weights, len, output);
            }
        }
        if let Some(bias) = self.conv.bias.map(|bias| pass.weights.get(bias)) {
            vectorized!(self.simd, {
                for sample in output.chunks_exact_mut(self.units) {
                    sample.iter_mut().zip(bias).for_each(|(sum, bias)| *sum += bias);
                }
            });
        }
        clamp_in_place(self.simd, self.clamp, output);
    }

    fn backward(&mut self, pass: &mut Pass, incoming: &[f32], saved: &[&[f32]], outgoing: &mut [Option<&mut [f32]>]) {
        let len = self.row_len;
        let Scratch { input: with_zeros, result, .. } = pass.scratch;
        let (factors, samples) = match self.kind {
            Rows::Inputs => (saved[0], with_padding(incoming, self.units, len, with_zeros)),
            Rows::Units => (incoming, with_padding(saved[0], self.input.len(), len, with_zeros)),
        };
        let sums = result.room_for(if outgoing[0].is_some() { pass.batch * len } else { 0 });
        sums.fill(0.0);
        // Both products take the same block of rows, which the second then finds in the cache.
        for first in (0..self.rows).step_by(MASK_BITS) {
            // The input's gradient comes first, since it needs the weights from before the step.
            if outgoing[0].is_some() {
                self.combine_rows(factors, first, pass.weights.get(self.conv.weight), sums);
            }
            if let Some(destination) = pass.weights.destination(self.conv.weight) {
                self.update_rows(factors, first, samples, destination);
            }
        }
        if let [Some(outgoing)] = outgoing {
            drop_padding(sums, len, outgoing);
        }
        vectorized!(self.simd, self.bias_gradient.add(pass, incoming));
    }
}
