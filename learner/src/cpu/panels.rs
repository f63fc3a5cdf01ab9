//! Matrices that are stored panel by panel, as the dense product reads them fastest.

use super::kernels::{Right, Target, load_some, padded, panel_width, transpose, vectorized};
use pulp::Simd;

/// The shape of such a matrix. Each panel has all the rows of `width` columns, and the last one may have padding.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) width: usize,
}

/// The multiples of `step`, `count` of them.
pub(super) fn multiples(count: usize, step: usize) -> Vec<u32> {
    (0..count).map(|place| (place * step) as u32).collect()
}

impl Panels {
    pub(super) fn new<S: Simd>(rows: usize, columns: usize) -> Self {
        Self { rows, columns, width: panel_width::<S>().min(padded::<S>(columns)) }
    }

    pub(super) fn panel_len(self) -> usize {
        self.rows * self.width
    }

    pub(super) fn len(self) -> usize {
        self.columns.div_ceil(self.width) * self.panel_len()
    }

    /// Where a column's first element lies.
    #[inline]
    pub(super) fn column_start(self, column: usize) -> usize {
        column / self.width * self.panel_len() + column % self.width
    }

    pub(super) fn column_starts(self) -> Vec<u32> {
        (0..self.columns).map(|column| self.column_start(column) as u32).collect()
    }

    /// Where each row begins within a panel.
    pub(super) fn row_starts(self) -> Vec<u32> {
        multiples(self.rows, self.width)
    }

    pub(super) fn right(self, values: &[f32]) -> Right<'_> {
        Right { values, columns: self.columns, row_stride: self.width, panel_stride: self.panel_len() }
    }

    /// `rows` are some of the [`Self::row_starts`].
    pub(super) fn target<'a>(self, values: &'a mut [f32], rows: &'a [u32]) -> Target<'a> {
        Target { values, rows, panel_stride: self.panel_len() }
    }

    /// Fills the matrix from rows that each lie in one piece. Its padding becomes zero.
    pub(super) fn pack<'a, S: Simd>(self, simd: S, rows: impl Iterator<Item = &'a [f32]>, packed: &mut [f32]) {
        vectorized!(simd, {
            for (row, values) in rows.enumerate() {
                for (panel, values) in values.chunks(self.width).enumerate() {
                    let place = &mut packed[panel * self.panel_len() + row * self.width..][..self.width];
                    for (vector, place) in S::as_mut_simd_f32s(place).0.iter_mut().enumerate() {
                        *place = load_some(simd, values.get(vector * S::F32_LANES..).unwrap_or_default());
                    }
                }
            }
        })
    }

    /// Copies the first columns of one row out.
    #[inline(always)]
    pub(super) fn unpack_row<S: Simd>(self, packed: &[f32], row: usize, values: &mut [f32]) {
        for (panel, values) in values.chunks_mut(self.width).enumerate() {
            let piece = &packed[panel * self.panel_len() + row * self.width..];
            // A copy of a constant length is a few instructions, and any other is a call.
            match values.len() == panel_width::<S>() {
                true => values.copy_from_slice(&piece[..panel_width::<S>()]),
                false => values.copy_from_slice(&piece[..values.len()]),
            }
        }
    }

    /// Writes `turned.columns` rows from `first_row` on as the columns of `turned`, from its row `to_row` on.
    pub(super) fn transpose_into<S: Simd>(
        self,
        simd: S,
        values: &[f32],
        first_row: usize,
        (turned, turned_values): (Self, &mut [f32]),
        to_row: usize,
    ) {
        for column in (0..self.columns).step_by(self.width) {
            for row in (0..turned.columns).step_by(turned.width) {
                let size = [turned.width.min(turned.columns - row), self.width.min(self.columns - column)];
                let from = &values[self.column_start(column) + (first_row + row) * self.width..];
                let to = &mut turned_values[turned.column_start(row) + (to_row + column) * turned.width..];
                transpose(simd, size, (from, self.width), (to, turned.width));
            }
        }
    }
}
