//! The stage of a linear layer, with the relu that can be fused into it.

use super::kernels::{Block, MASK_BITS, Run, add_terms, dot_rows, padded, vectorized};
use super::stage::{Backward, Stage, Step, relu, relu_backward};
use fedclock_data::Shape;
use pulp::Simd;

/// A linear layer with an optional relu. Its weights are a matrix of padded rows, then the bias.
///
/// The products skip a row wherever its factor is zero. So a row is normally a unit, whose gradient relu often zeroes.
pub(super) struct Linear<S> {
    simd: S,
    /// The input before any flatten. The weights are permuted to its layout, so flattening moves nothing.
    input: Shape,
    units: usize,
    relu: bool,
    /// A row is an input instead, which lets the forward pass skip zeros too. Only a first layer can have this.
    by_input: bool,
    masks: Vec<u64>,
    /// Multiples of the row length.
    starts: Vec<u32>,
}

impl<S: Simd> Linear<S> {
    /// `sparse_data` says that this is the first layer and that many of its inputs are zero.
    pub(super) fn new(simd: S, input: Shape, units: usize, relu: bool, sparse_data: bool, batch: usize) -> Self {
        // A shorter row has too few sums under way to keep the processor busy.
        let by_input = sparse_data && units >= 8 * S::F32_LANES;
        let (count, len) = (batch.max(MASK_BITS), padded::<S>(if by_input { units } else { input.len() }));
        Self {
            simd,
            input,
            units,
            relu,
            by_input,
            masks: vec![0; count],
            starts: (0..count).map(|i| (i * len) as u32).collect(),
        }
    }

    /// The number of rows, and the floats in one.
    fn matrix(&self) -> (usize, usize) {
        match self.by_input {
            true => (self.input.len(), padded::<S>(self.units)),
            false => (self.units, padded::<S>(self.input.len())),
        }
    }

    /// `sums[s]` += Σ `factors[s][r]` × row r, for each sample s, over at most [`MASK_BITS`] rows from `first` on.
    fn combine_rows(&mut self, factors: &[f32], first: usize, weights: &[f32], sums: &mut [f32]) {
        let (rows, len) = self.matrix();
        let block = Block {
            values: &factors[first..],
            stride: padded::<S>(rows),
            rows: sums.len() / len,
            columns: MASK_BITS.min(rows - first),
        };
        let (terms, taps) = (block.by_row(self.simd, &mut self.masks, len), Run(len / S::F32_LANES));
        add_terms(self.simd, &terms, 1.0, (&weights[first * len..], taps), (sums, taps), &self.starts);
    }

    /// Row r += `scale` × Σ `factors[s][r]` × `samples[s]`, for the same rows.
    fn update_rows(&mut self, factors: &[f32], first: usize, samples: &[f32], scale: f32, weights: &mut [f32]) {
        let (rows, len) = self.matrix();
        let (stride, taps) = (padded::<S>(rows), Run(len / S::F32_LANES));
        for (factors, samples) in factors.chunks(MASK_BITS * stride).zip(samples.chunks(MASK_BITS * len)) {
            let block = Block {
                values: &factors[first..],
                stride,
                rows: samples.len() / len,
                columns: MASK_BITS.min(rows - first),
            };
            let terms = block.by_column(self.simd, &mut self.masks, len);
            add_terms(self.simd, &terms, scale, (samples, taps), (&mut weights[first * len..], taps), &self.starts);
        }
    }
}

impl<S: Simd> Stage for Linear<S> {
    fn weights_len(&self) -> usize {
        let (rows, len) = self.matrix();
        rows * len + padded::<S>(self.units)
    }

    fn positions(&self) -> Vec<usize> {
        let ((rows, len), channels, pixels) = (self.matrix(), self.input.channels, self.input.pixels());
        let (unit_step, input_step) = if self.by_input { (1, len) } else { (len, 1) };
        let stored = (0..self.input.len()).map(|i| (i % pixels * channels + i / pixels) * input_step);
        let weights = (0..self.units).flat_map(|unit| stored.clone().map(move |at| unit * unit_step + at));
        weights.chain((rows * len..).take(self.units)).collect()
    }

    fn forward(&mut self, weights: &[f32], input: &[f32], output: &mut [f32], _: Option<Step>) {
        let (rows, len) = self.matrix();
        let (matrix, bias) = weights.split_at(rows * len);
        if self.by_input {
            // The output's padding is written here, so it is set afresh from the bias's.
            output.chunks_exact_mut(len).for_each(|output| output.copy_from_slice(bias));
            (0..rows).step_by(MASK_BITS).for_each(|first| self.combine_rows(input, first, matrix, output));
        } else {
            dot_rows(self.simd, input, matrix, &bias[..self.units], len, output);
        }
        if self.relu {
            relu(self.simd, output);
        }
    }

    fn backward(&mut self, Backward { input, output, incoming, mut outgoing, weights, mut gradient, scale }: Backward) {
        let (rows, len) = self.matrix();
        if self.relu {
            relu_backward(self.simd, output, incoming);
        }
        let (factors, samples) = if self.by_input { (input, &*incoming) } else { (&*incoming, input) };
        // Both products take the same block of rows, which the second then finds in the cache.
        for first in (0..rows).step_by(MASK_BITS) {
            // The input's gradient comes first, since it needs the weights from before the step.
            if let Some(outgoing) = outgoing.as_deref_mut() {
                self.combine_rows(factors, first, weights, outgoing);
            }
            self.update_rows(factors, first, samples, scale, gradient.as_deref_mut().unwrap_or(weights));
        }
        let bias = &mut gradient.unwrap_or(weights)[rows * len..][..self.units];
        vectorized!(self.simd, {
            let (total, rest) = incoming.split_at_mut(padded::<S>(self.units));
            for row in rest.chunks_exact(total.len()) {
                total.iter_mut().zip(row).for_each(|(total, g)| *total += g);
            }
            bias.iter_mut().zip(total).for_each(|(bias, total)| *bias += scale * *total);
        })
    }
}
