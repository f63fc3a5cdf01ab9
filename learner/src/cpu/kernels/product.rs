//! The dense matrix product behind convolutions and LSTMs, forwards and backwards.
//!
//! It keeps a tile of a few rows and two vectors of columns in registers. So the right matrix and the target are cut
//! into *panels* of two vectors' width, and the left one may lie anywhere: two tables say where its elements are.

use super::vectors::{prefetch, read, vectorized};
use pulp::Simd;

/// A right matrix with no more floats than this stays in the first-level cache.
const SMALL_MATRIX: usize = 8 << 10;

/// The columns in a panel.
pub(in crate::cpu) const fn panel_width<S: Simd>() -> usize {
    2 * S::F32_LANES
}

/// Element (r, k) is `values[rows[r] + depth[k]]`.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Left<'a> {
    pub(in crate::cpu) values: &'a [f32],
    pub(in crate::cpu) rows: &'a [u32],
    pub(in crate::cpu) depth: &'a [u32],
}

/// Row k of panel p starts at `values[p × panel_stride + k × row_stride]`. Whole vectors of it must be readable.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Right<'a> {
    pub(in crate::cpu) values: &'a [f32],
    pub(in crate::cpu) columns: usize,
    pub(in crate::cpu) row_stride: usize,
    pub(in crate::cpu) panel_stride: usize,
}

/// Row r of panel p starts at `values[p × panel_stride + rows[r]]`. Nothing beyond the columns is written.
pub(in crate::cpu) struct Target<'a> {
    pub(in crate::cpu) values: &'a mut [f32],
    pub(in crate::cpu) rows: &'a [u32],
    pub(in crate::cpu) panel_stride: usize,
}

impl<'a> Target<'a> {
    /// One whose rows each lie in one piece.
    pub(in crate::cpu) fn plain<S: Simd>(values: &'a mut [f32], rows: &'a [u32]) -> Self {
        Self { values, rows, panel_stride: panel_width::<S>() }
    }
}

/// What becomes of the product.
#[derive(Clone, Copy)]
pub(in crate::cpu) enum Outcome<'a> {
    Set,
    /// The target is set to it plus a bias for each column.
    SetWithBias(&'a [f32]),
    /// This multiple of it is added to the target.
    Add(f32),
}

/// target(r, c) = Σₖ left(r, k) × right(k, c). Each sum runs in the order of k.
pub(in crate::cpu) fn multiply<S: Simd>(simd: S, left: Left, right: Right, target: Target, outcome: Outcome) {
    Product::<false>::checked::<S>(left, right, target, outcome).run(simd);
}

/// The same, except that column c takes its left elements from c floats further on. That is a depthwise convolution,
/// in which each channel meets only itself.
pub(in crate::cpu) fn multiply_lanes<S: Simd>(simd: S, left: Left, right: Right, target: Target, outcome: Outcome) {
    Product::<true>::checked::<S>(left, right, target, outcome).run(simd);
}

/// Operands whose every access has been checked to be in bounds.
struct Product<'a, const BY_LANES: bool> {
    left: Left<'a>,
    right: Right<'a>,
    target: Target<'a>,
    outcome: Outcome<'a>,
}

impl<'a, const BY_LANES: bool> Product<'a, BY_LANES> {
    fn checked<S: Simd>(left: Left<'a>, right: Right<'a>, target: Target<'a>, outcome: Outcome<'a>) -> Self {
        let largest = |table: &[u32]| table.iter().fold(0, |largest, &entry| entry.max(largest)) as usize;
        let whole_columns = right.columns.next_multiple_of(S::F32_LANES);
        let last_panel = (right.columns - 1) / panel_width::<S>();
        let before_last = last_panel * panel_width::<S>();
        assert!(left.rows.len() == target.rows.len());
        assert!(last_panel == 0 || target.panel_stride >= panel_width::<S>());
        let target_end = last_panel * target.panel_stride + largest(target.rows) + right.columns - before_last;
        assert!(target_end <= target.values.len() || target.rows.is_empty());
        if let Some(last_row) = left.depth.len().checked_sub(1) {
            let left_end = largest(left.rows) + largest(left.depth) + if BY_LANES { whole_columns } else { 1 };
            let right_end = last_panel * right.panel_stride + last_row * right.row_stride + whole_columns - before_last;
            assert!(left_end <= left.values.len() && right_end <= right.values.len());
            assert!(last_panel == 0 || right.panel_stride >= panel_width::<S>());
        }
        Self { left, right, target, outcome }
    }

    fn run<S: Simd>(mut self, simd: S) {
        let rows = self.left.rows.len();
        let wastes_less = |height: usize, other: usize| rows.next_multiple_of(height) < rows.next_multiple_of(other);
        // A tile needs a general register for each row, and a vector register for each sum.
        if const { S::F32_LANES >= 16 } {
            if wastes_less(8, 10) { self.with_tiles::<S, 8, 8>(simd) } else { self.with_tiles::<S, 10, 10>(simd) }
        } else if wastes_less(4, 6) && rows < 40 {
            self.with_tiles::<S, 4, 8>(simd)
        } else {
            self.with_tiles::<S, 6, 10>(simd)
        }
    }

    /// A tile has `ROWS` rows, or `NARROW_ROWS` in a last panel of only one vector.
    fn with_tiles<S: Simd, const ROWS: usize, const NARROW_ROWS: usize>(&mut self, simd: S) {
        let (rows, columns) = (self.left.rows.len(), self.right.columns);
        // With a small right matrix, the other two are gone through just once. A large one is itself read just once.
        let is_small = self.left.depth.len() * columns <= SMALL_MATRIX && columns > panel_width::<S>();
        let block = if is_small { ROWS * NARROW_ROWS / 2 } else { rows.max(1) };
        for first in (0..rows).step_by(block) {
            let end = rows.min(first + block);
            for (panel, column) in (0..columns).step_by(panel_width::<S>()).enumerate() {
                if columns - column > S::F32_LANES {
                    vectorized!(simd, self.tiles::<S, ROWS, 2>(simd, first, end, panel));
                } else {
                    vectorized!(simd, self.tiles::<S, NARROW_ROWS, 1>(simd, first, end, panel));
                }
            }
        }
    }

    /// The rows from `first` to `end` of one panel.
    #[inline(always)]
    fn tiles<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        first: usize,
        end: usize,
        panel: usize,
    ) {
        let lanes = S::F32_LANES;
        let column = panel * panel_width::<S>();
        let width = (self.right.columns - column).min(VECTORS * lanes);
        let left = self.left.values.as_ptr().wrapping_add(if BY_LANES { column } else { 0 });
        let right = self.right.values.as_ptr().wrapping_add(panel * self.right.panel_stride);
        let target = self.target.values.as_mut_ptr().wrapping_add(panel * self.target.panel_stride);
        let mut start = [simd.splat_f32s(0.0); VECTORS];
        if let Outcome::SetWithBias(bias) = self.outcome {
            for v in 0..VECTORS {
                start[v] = simd.partial_load_f32s(&bias[column + v * lanes..column + width]);
            }
        }
        let added = if let Outcome::Add(scale) = self.outcome { Some(simd.splat_f32s(scale)) } else { None };
        for top in (first..end).step_by(ROWS) {
            let places = &self.target.rows[top..end.min(top + ROWS)];
            let origins = &self.left.rows[top..][..places.len()];
            // A tile past the edge repeats its first row, and its extra results are dropped.
            let mut rows = [left.wrapping_add(origins[0] as usize); ROWS];
            for r in 0..ROWS {
                if r < places.len() {
                    rows[r] = left.wrapping_add(origins[r] as usize);
                    for v in 0..VECTORS {
                        prefetch(target.wrapping_add(places[r] as usize + v * lanes));
                    }
                }
            }
            // SAFETY: `checked` saw that each row plus each offset is within the left values, and that the panel's
            // rows have whole vectors.
            let sums = unsafe { self.sums::<S, ROWS, VECTORS>(simd, rows, right, start) };
            if width == VECTORS * lanes {
                for r in 0..ROWS {
                    if r < places.len() {
                        for v in 0..VECTORS {
                            // SAFETY: `checked` saw that `width` floats of each row are within the target.
                            unsafe {
                                let address = target.add(places[r] as usize + v * lanes);
                                let value = match added {
                                    Some(scale) => simd.mul_add_e_f32s(scale, sums[r][v], read::<S>(address)),
                                    None => sums[r][v],
                                };
                                address.cast::<S::f32s>().write_unaligned(value);
                            }
                        }
                    }
                }
                continue;
            }
            for r in 0..ROWS {
                if r < places.len() {
                    for v in 0..VECTORS {
                        let len = (width - v * lanes).min(lanes);
                        // SAFETY: as above, and no other reference to the target is in use.
                        let part =
                            unsafe { std::slice::from_raw_parts_mut(target.add(places[r] as usize + v * lanes), len) };
                        let value = match added {
                            Some(scale) => simd.mul_add_e_f32s(scale, sums[r][v], simd.partial_load_f32s(part)),
                            None => sums[r][v],
                        };
                        simd.partial_store_f32s(part, value);
                    }
                }
            }
        }
    }

    /// # Safety
    /// Each of `rows` must be readable at every offset of the depth, and `right` for as many rows of `VECTORS` vectors.
    #[inline(always)]
    unsafe fn sums<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        rows: [*const f32; ROWS],
        mut right: *const f32,
        start: [S::f32s; VECTORS],
    ) -> [[S::f32s; VECTORS]; ROWS] {
        let lanes = S::F32_LANES;
        let stride = self.right.row_stride;
        let mut sums = [start; ROWS];
        for &offset in self.left.depth {
            let mut factors = start;
            for v in 0..VECTORS {
                // SAFETY: the caller vouches for it.
                factors[v] = unsafe { read::<S>(right.add(v * lanes)) };
            }
            right = right.wrapping_add(stride);
            for r in 0..ROWS {
                for v in 0..VECTORS {
                    // SAFETY: the caller vouches for it.
                    let value = unsafe {
                        let address = rows[r].add(offset as usize);
                        if BY_LANES { read::<S>(address.add(v * lanes)) } else { simd.splat_f32s(*address) }
                    };
                    sums[r][v] = simd.mul_add_e_f32s(value, factors[v], sums[r][v]);
                }
            }
        }
        sums
    }
}
