use super::kernels::{Lists, Taps, add_terms, dot_rows, padded, vectorized};
use super::stage::{Backward, Stage, Step, relu, relu_backward};
use crate::data::Shape;
use pulp::Simd;

/// Rows of weights that the backward pass takes at a time, so that both of its products find them in the cache.
const BLOCK: usize = 32;

/// A linear layer with an optional relu. Its weights are one padded row a unit, then the bias.
pub(super) struct Linear<S> {
    simd: S,
    /// The input before any flatten. The columns are permuted to its layout, so flattening moves nothing.
    input: Shape,
    units: usize,
    relu: bool,
    lists: Lists,
    /// Where each row of the input, or of a block of weights, starts.
    rows: Vec<u32>,
}

impl<S: Simd> Linear<S> {
    pub(super) fn new(simd: S, input: Shape, units: usize, relu: bool, batch: usize) -> Self {
        let rows = (0..batch.max(BLOCK)).map(|row| (row * padded::<S>(input.len())) as u32).collect();
        Self { simd, input, units, relu, lists: Lists::default(), rows }
    }

    fn row_len(&self) -> usize {
        padded::<S>(self.input.len())
    }
}

impl<S: Simd> Stage for Linear<S> {
    fn weights_len(&self) -> usize {
        self.units * self.row_len() + padded::<S>(self.units)
    }

    fn positions(&self) -> Vec<usize> {
        let (channels, pixels, len) = (self.input.channels, self.input.pixels(), self.row_len());
        let row = |unit: usize| (0..self.input.len()).map(move |i| unit * len + i % pixels * channels + i / pixels);
        (0..self.units).flat_map(row).chain((0..self.units).map(|unit| self.units * len + unit)).collect()
    }

    fn forward(&mut self, weights: &[f32], input: &[f32], output: &mut [f32], _: Option<Step>) {
        let (matrix, bias) = weights.split_at(self.units * self.row_len());
        dot_rows(self.simd, input, matrix, &bias[..self.units], self.row_len(), output);
        if self.relu {
            relu(self.simd, output);
        }
    }

    fn backward(&mut self, Backward { input, output, incoming, mut outgoing, weights, mut gradient, scale }: Backward) {
        let (simd, len, stride) = (self.simd, self.row_len(), padded::<S>(self.units));
        let (samples, taps) = (input.len() / len, Taps::Run(len / S::F32_LANES));
        if self.relu {
            relu_backward(simd, output, incoming);
        }
        for first in (0..self.units).step_by(BLOCK) {
            let units = BLOCK.min(self.units - first);
            // The input's gradient comes first, since it needs the weights from before the step.
            if let Some(outgoing) = outgoing.as_deref_mut() {
                self.lists.reset(samples, units);
                for (sample, row) in incoming.chunks_exact(stride).enumerate() {
                    self.lists.fill(sample, row[first..first + units].iter().copied().zip(self.rows.iter().copied()));
                }
                add_terms(simd, &self.lists, (&weights[first * len..], taps), (outgoing, taps), &self.rows);
            }
            self.lists.reset(units, samples);
            for unit in 0..units {
                let column = self.rows[..samples].iter().enumerate();
                self.lists.fill(unit, column.map(|(s, &row)| (scale * incoming[s * stride + first + unit], row)));
            }
            let target = gradient.as_deref_mut().unwrap_or(weights);
            add_terms(simd, &self.lists, (input, taps), (&mut target[first * len..], taps), &self.rows);
        }
        let bias = &mut gradient.unwrap_or(weights)[self.units * len..][..self.units];
        vectorized!(simd, {
            let (total, rest) = incoming.split_at_mut(stride);
            for row in rest.chunks_exact(stride) {
                total.iter_mut().zip(row).for_each(|(total, g)| *total += g);
            }
            bias.iter_mut().zip(total).for_each(|(bias, total)| *bias += scale * *total);
        })
    }
}
