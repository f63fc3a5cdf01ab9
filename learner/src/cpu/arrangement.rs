//! Moves a model between PyTorch's flat order and the networks' own layout.

use fedclock_protocol::TensorInfo;
use std::ops::Range;

/// So many rows of a matrix are transposed side by side.
const BAND: usize = 4;

pub(super) struct Arrangement {
    /// Each tensor's place in the flat model, and how it lies in the networks' layout.
    tensors: Vec<(Range<usize>, Stored)>,
}

enum Stored {
    /// A matrix whose columns lie one after another from `start`, `stride` apart.
    Transposed { rows: usize, columns: usize, start: usize, stride: usize },
    /// Any other tensor, with the position of each value.
    Listed(Vec<u32>),
}

impl Stored {
    fn of(tensor: &TensorInfo, positions: &[u32]) -> Self {
        if let [rows, columns] = tensor.shape[..]
            && columns > 1
        {
            let start = positions[0] as usize;
            let stride = positions[1].saturating_sub(positions[0]) as usize;
            let if_transposed = (0..rows).flat_map(|row| (0..columns).map(move |column| start + column * stride + row));
            if if_transposed.eq(positions.iter().map(|&at| at as usize)) {
                return Self::Transposed { rows, columns, start, stride };
            }
        }
        Self::Listed(positions.to_vec())
    }
}

impl Arrangement {
    /// `positions` says where each value of the flat model lies in the networks' layout.
    pub(super) fn new(tensors: &[TensorInfo], positions: &[u32]) -> Self {
        let mut end = 0;
        let place = |tensor: &TensorInfo| {
            let range = end..end + tensor.elements();
            end = range.end;
            (range.clone(), Stored::of(tensor, &positions[range]))
        };
        Self { tensors: tensors.iter().map(place).collect() }
    }

    /// It leaves the padding of `arranged` as it is.
    pub(super) fn arrange(&self, flat: &[f32], arranged: &mut [f32]) {
        for (range, stored) in &self.tensors {
            let values = &flat[range.clone()];
            match *stored {
                Stored::Transposed { rows, columns, start, stride } => {
                    transpose([rows, columns], values, columns, &mut arranged[start..], stride);
                }
                Stored::Listed(ref positions) => {
                    positions.iter().zip(values).for_each(|(&at, &value)| arranged[at as usize] = value);
                }
            }
        }
    }

    pub(super) fn flatten(&self, arranged: &[f32]) -> Vec<f32> {
        let mut flat = Vec::with_capacity(self.tensors.last().map_or(0, |(range, _)| range.end));
        for (range, stored) in &self.tensors {
            match *stored {
                Stored::Transposed { rows, columns, start, stride } => {
                    flat.resize(range.end, 0.0);
                    transpose([columns, rows], &arranged[start..], stride, &mut flat[range.clone()], columns);
                }
                Stored::Listed(ref positions) => flat.extend(positions.iter().map(|&at| arranged[at as usize])),
            }
        }
        flat
    }
}

/// Writes the rows of `from` as the columns of `to`. A stride is the distance from one row to the next.
fn transpose([rows, columns]: [usize; 2], from: &[f32], from_stride: usize, to: &mut [f32], to_stride: usize) {
    let row = |number: usize| &from[number * from_stride..][..columns];
    let banded_rows = rows - rows % BAND;
    for top in (0..banded_rows).step_by(BAND) {
        let band: [&[f32]; BAND] = std::array::from_fn(|offset| row(top + offset));
        for (column, target) in (0..columns).zip(to[top..].chunks_mut(to_stride)) {
            target[..BAND].copy_from_slice(&band.map(|row| row[column]));
        }
    }
    for number in banded_rows..rows {
        to[number..].iter_mut().step_by(to_stride).zip(row(number)).for_each(|(target, &value)| *target = value);
    }
}
