//! Moves a model between PyTorch's flat order and the layouts that the operators want.

use super::buffer::{Buffer, LINE};
use crate::model::Model;
use fedclock_graph::{Role, Tensor, TensorId};
use std::ops::Range;

/// So many rows of a matrix are transposed side by side.
const BAND: usize = 4;

/// How a tensor is stored. Seen as a matrix in PyTorch's order, its element (r, c) lies at `rows[r] + columns[c]`.
pub(super) struct Layout {
    pub(super) rows: Vec<u32>,
    pub(super) columns: Vec<u32>,
    /// The floats that it takes. Those that hold no element are padding, which is zero and stays so.
    pub(super) len: usize,
}

struct Placed {
    tensor: Tensor,
    /// Without one, the tensor keeps PyTorch's order.
    layout: Option<Layout>,
    /// Its place in the arranged model or, for a constant, in [`Arrangement::constants`]. It is whole cache lines.
    range: Range<usize>,
}

pub(super) struct Arrangement {
    tensors: Vec<Placed>,
    /// An arranged model has its parameters in so many floats, and its buffers after them.
    pub(super) trained_len: usize,
    pub(super) len: usize,
    pub(super) constants: Buffer,
    flat_len: usize,
}

impl Arrangement {
    pub(super) fn new(model: &Model, layouts: Vec<(TensorId, Layout)>) -> Self {
        let unplaced = |&tensor: &Tensor| Placed { tensor, layout: None, range: 0..0 };
        let mut tensors: Vec<Placed> = model.graph.tensors.iter().map(unplaced).collect();
        for (id, layout) in layouts {
            tensors[id].layout = Some(layout);
        }
        let trained_len = place(&mut tensors, Role::Parameter, 0);
        let len = place(&mut tensors, Role::Buffer, trained_len);
        let mut constants = Buffer::zeros(place(&mut tensors, Role::Constant, 0));
        for placed in tensors.iter().filter(|placed| placed.tensor.role == Role::Constant) {
            placed.arrange(&model.frozen, &mut constants);
        }
        Self { tensors, trained_len, len, constants, flat_len: model.parameters }
    }

    #[inline]
    pub(super) fn place_of(&self, tensor: TensorId) -> (Role, Range<usize>) {
        let placed = &self.tensors[tensor];
        (placed.tensor.role, placed.range.clone())
    }

    fn of_flat_model(&self) -> impl Iterator<Item = &Placed> {
        self.tensors.iter().filter(|placed| placed.tensor.role != Role::Constant)
    }

    /// `flat` may end before the buffers. This leaves the rest of `arranged` as it is, padding included.
    pub(super) fn arrange(&self, flat: &[f32], arranged: &mut [f32]) {
        for placed in self.of_flat_model().filter(|placed| placed.tensor.offset < flat.len()) {
            placed.arrange(flat, arranged);
        }
    }

    pub(super) fn flatten(&self, arranged: &[f32]) -> Vec<f32> {
        let mut flat = vec![0.0; self.flat_len];
        self.of_flat_model().for_each(|placed| placed.flatten(arranged, &mut flat));
        flat
    }
}

/// Puts the tensors of one role one after another from `start` on, and returns where they end.
fn place(tensors: &mut [Placed], role: Role, start: usize) -> usize {
    let mut end = start;
    for placed in tensors.iter_mut().filter(|placed| placed.tensor.role == role) {
        let len = placed.layout.as_ref().map_or(placed.tensor.len, |layout| layout.len);
        placed.range = end..end + len.next_multiple_of(LINE);
        end = placed.range.end;
    }
    end
}

/// Whether these are [`BAND`] rows that are stored side by side, so that a column of them moves as one piece.
fn is_band(rows: &[u32]) -> bool {
    rows.len() == BAND && rows.array_windows().all(|[row, next]| row + 1 == *next)
}

impl Placed {
    fn arrange(&self, flat: &[f32], arranged: &mut [f32]) {
        let values = &flat[self.tensor.range()];
        let stored = &mut arranged[self.range.clone()];
        let Some(Layout { rows, columns, .. }) = &self.layout else {
            return stored[..values.len()].copy_from_slice(values);
        };
        let width = columns.len();
        for (rows, values) in rows.chunks(BAND).zip(values.chunks(BAND * width)) {
            if is_band(rows) {
                let band: [&[f32]; BAND] = std::array::from_fn(|row| &values[row * width..][..width]);
                for (column, &at) in columns.iter().enumerate() {
                    stored[(rows[0] + at) as usize..][..BAND].copy_from_slice(&band.map(|row| row[column]));
                }
                continue;
            }
            for (&row, values) in rows.iter().zip(values.chunks(width)) {
                columns.iter().zip(values).for_each(|(&at, &value)| stored[(row + at) as usize] = value);
            }
        }
    }

    fn flatten(&self, arranged: &[f32], flat: &mut [f32]) {
        let values = &mut flat[self.tensor.range()];
        let stored = &arranged[self.range.clone()];
        let Some(Layout { rows, columns, .. }) = &self.layout else {
            return values.copy_from_slice(&stored[..values.len()]);
        };
        let width = columns.len();
        for (rows, values) in rows.chunks(BAND).zip(values.chunks_mut(BAND * width)) {
            if is_band(rows) {
                for (column, &at) in columns.iter().enumerate() {
                    let piece = &stored[(rows[0] + at) as usize..][..BAND];
                    (0..BAND).for_each(|row| values[row * width + column] = piece[row]);
                }
                continue;
            }
            for (&row, values) in rows.iter().zip(values.chunks_mut(width)) {
                columns.iter().zip(values).for_each(|(&at, value)| *value = stored[(row + at) as usize]);
            }
        }
    }
}
