//! The gradient of a tensor that is added to each row of a value, as a bias is.

use crate::cpu::buffer::LINE;
use crate::cpu::operator::Pass;
use fedclock_graph::TensorId;

pub(super) struct RowSums {
    /// Without a tensor there is nothing to do.
    tensor: Option<TensorId>,
    row_len: usize,
    /// The sums of the batch so far. Short rows are summed several abreast, which fills the vectors.
    sums: Vec<f32>,
}

impl RowSums {
    pub(super) fn new(tensor: Option<TensorId>, row_len: usize) -> Self {
        let abreast = if row_len < 8 * LINE { LINE } else { 1 };
        Self { tensor, row_len, sums: vec![0.0; abreast * row_len] }
    }

    /// Adds these rows, and at the end of the batch hands the gradient over.
    #[inline(always)]
    pub(super) fn add(&mut self, pass: &mut Pass, incoming: &[f32]) {
        let Some(tensor) = self.tensor else { return };
        for rows in incoming.chunks(self.sums.len()) {
            self.sums.iter_mut().zip(rows).for_each(|(sum, part)| *sum += part);
        }
        if !pass.ends_batch() {
            return;
        }
        let (total, others) = self.sums.split_at_mut(self.row_len);
        for row in others.chunks_exact(self.row_len) {
            total.iter_mut().zip(row).for_each(|(sum, part)| *sum += part);
        }
        if let Some(destination) = pass.weights.destination(tensor) {
            destination.add(total);
        }
        self.sums.fill(0.0);
    }
}
