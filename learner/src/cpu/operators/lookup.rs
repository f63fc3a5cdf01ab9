//! The stages whose output comes straight out of a tensor.

use super::row_sums::RowSums;
use crate::cpu::operator::{Operator, Pass};
use crate::cpu::weights::Destination;
use fedclock_graph::TensorId;
use std::collections::BTreeMap;

pub(super) struct Embedding {
    table: TensorId,
    rows: usize,
    padding_row: Option<usize>,
    channels: usize,
    /// The gradient of each row that the batch has used so far.
    gradients: BTreeMap<usize, Vec<f32>>,
}

impl Embedding {
    pub(super) fn new(table: TensorId, rows: usize, padding_row: Option<usize>, channels: usize) -> Self {
        Self { table, rows, padding_row, channels, gradients: BTreeMap::new() }
    }

    fn row_of(&self, number: f32) -> Option<usize> {
        (0.0..self.rows as f32).contains(&number).then_some(number as usize)
    }
}

impl Operator for Embedding {
    fn forward(&mut self, pass: &mut Pass, inputs: &[&[f32]], output: &mut [f32]) {
        let table = pass.weights.get(self.table);
        for (&number, pixel) in inputs[0].iter().zip(output.chunks_exact_mut(self.channels)) {
            match self.row_of(number) {
                Some(row) => pixel.copy_from_slice(&table[row * self.channels..][..self.channels]),
                None => pixel.fill(f32::NAN),
            }
        }
    }

    fn backward(&mut self, pass: &mut Pass, incoming: &[f32], saved: &[&[f32]], _: &mut [Option<&mut [f32]>]) {
        // The rows' gradients are summed first. Adding each small term to a weight would round most of it away.
        let used = saved[0].iter().zip(incoming.chunks_exact(self.channels));
        for (&number, pixel) in used {
            if let Some(row) = self.row_of(number).filter(|&row| Some(row) != self.padding_row) {
                let sums = self.gradients.entry(row).or_insert_with(|| vec![0.0; self.channels]);
                sums.iter_mut().zip(pixel).for_each(|(sum, part)| *sum += part);
            }
        }
        if !pass.ends_batch() {
            return;
        }
        for (row, gradient) in std::mem::take(&mut self.gradients) {
            if let Some(Destination { values, scale }) = pass.weights.destination(self.table) {
                Destination { values: &mut values[row * self.channels..], scale }.add(&gradient);
            }
        }
    }
}

/// A tensor that is a value of each sample.
pub(super) struct WholeTensor {
    tensor: TensorId,
    len: usize,
    gradient: RowSums,
}

impl WholeTensor {
    pub(super) fn new(tensor: TensorId, len: usize) -> Self {
        Self { tensor, len, gradient: RowSums::new(Some(tensor), len) }
    }
}

impl Operator for WholeTensor {
    fn forward(&mut self, pass: &mut Pass, _: &[&[f32]], output: &mut [f32]) {
        let values = &pass.weights.get(self.tensor)[..self.len];
        output.chunks_exact_mut(values.len()).for_each(|sample| sample.copy_from_slice(values));
    }

    fn backward(&mut self, pass: &mut Pass, incoming: &[f32], _: &[&[f32]], _: &mut [Option<&mut [f32]>]) {
        self.gradient.add(pass, incoming);
    }
}
