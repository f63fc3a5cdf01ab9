//! The dense matrix product behind convolutions and LSTMs, forwards and backwards.
//!
//! It keeps a tile of a few rows and two vectors of columns in registers. So the right matrix and the target are cut
//! into *panels* of two vectors' width, and the left one may lie anywhere: two tables say where its elements are.

use super::lookahead::{Cursor, Lookahead};
use super::vectors::{has_many_registers, load_some, prefetch, read, vectorized};
use crate::cpu::buffer::LINE;
use pulp::Simd;

/// A right matrix with no more floats than this stays in the first-level cache.
const SMALL_MATRIX: usize = 8 << 10;
/// One with more than this may not stay in the second-level cache.
const LARGE_MATRIX: usize = 64 << 10;

/// The ways to read the left matrix. They are numbers because a constant parameter cannot be an enum.
type Reading = u8;
const ONE_BY_ONE: Reading = 0;
/// The depth is made of runs of [`RUN`] neighbouring floats, so one entry of its table serves for so many steps.
const IN_RUNS: Reading = 1;
/// As [`multiply_lanes`] does.
const BY_LANES: Reading = 2;
const RUN: usize = 8;
/// The cache lines that a tile of one or of two vectors fetches in [`RUN`] steps, which is about all that memory can give.
const LINES_FOR_RUN: [usize; 2] = [2, 6];

/// The columns in a panel.
pub(in crate::cpu) const fn panel_width<S: Simd>() -> usize {
    2 * S::F32_LANES
}

/// Whether a product reads no floats beyond so many columns. It does if the last panel has less than one vector.
pub(in crate::cpu) fn reads_only_columns<S: Simd>(columns: usize) -> bool {
    floats_read::<S>(columns) == columns
}

fn floats_read<S: Simd>(columns: usize) -> usize {
    let last_panel = (columns - 1) / panel_width::<S>();
    columns.max(last_panel * panel_width::<S>() + S::F32_LANES)
}

/// Element (r, k) is `values[rows[r] + depth[k]]`.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Left<'a> {
    pub(in crate::cpu) values: &'a [f32],
    pub(in crate::cpu) rows: &'a [u32],
    pub(in crate::cpu) depth: &'a [u32],
}

/// Row k of panel p starts at `values[p × panel_stride + k × row_stride]`. A whole vector of it must be readable.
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
pub(in crate::cpu) fn multiply<S: Simd>(
    simd: S,
    left: Left,
    right: Right,
    target: Target,
    outcome: Outcome,
    ahead: &mut Lookahead,
) {
    let product = Product::checked(simd, left, right, target, outcome, 1);
    let is_run =
        |offsets: &[u32]| offsets.len() == RUN && (offsets[0]..).zip(offsets).all(|(next, &offset)| next == offset);
    match left.depth.chunks(RUN).all(is_run) {
        true => product.run::<S, IN_RUNS>(simd, ahead),
        false => product.run::<S, ONE_BY_ONE>(simd, ahead),
    }
}

/// The same, except that column c takes its left elements from c floats further on. That is a depthwise convolution,
/// in which each channel meets only itself.
pub(in crate::cpu) fn multiply_lanes<S: Simd>(
    simd: S,
    left: Left,
    right: Right,
    target: Target,
    outcome: Outcome,
    ahead: &mut Lookahead,
) {
    let whole_columns = floats_read::<S>(right.columns);
    Product::checked(simd, left, right, target, outcome, whole_columns).run::<S, BY_LANES>(simd, ahead);
}

/// Operands whose every access has been checked to be in bounds.
struct Product<'a> {
    left: Left<'a>,
    right: Right<'a>,
    target: Target<'a>,
    outcome: Outcome<'a>,
}

impl<'a> Product<'a> {
    /// `left_width` floats are read at each element of the left matrix.
    fn checked<S: Simd>(
        simd: S,
        left: Left<'a>,
        right: Right<'a>,
        target: Target<'a>,
        outcome: Outcome<'a>,
        left_width: usize,
    ) -> Self {
        let largest =
            |table: &[u32]| vectorized!(simd, table.iter().fold(0, |largest, &entry| entry.max(largest))) as usize;
        let whole_columns = floats_read::<S>(right.columns);
        let last_panel = (right.columns - 1) / panel_width::<S>();
        let before_last = last_panel * panel_width::<S>();
        assert!(left.rows.len() == target.rows.len());
        assert!(last_panel == 0 || target.panel_stride >= panel_width::<S>());
        let target_end = last_panel * target.panel_stride + largest(target.rows) + right.columns - before_last;
        assert!(target_end <= target.values.len() || target.rows.is_empty());
        if let Some(last_row) = left.depth.len().checked_sub(1) {
            let left_end = largest(left.rows) + largest(left.depth) + left_width;
            let right_end = last_panel * right.panel_stride + last_row * right.row_stride + whole_columns - before_last;
            assert!(left_end <= left.values.len() && right_end <= right.values.len());
            assert!(last_panel == 0 || right.panel_stride >= panel_width::<S>());
        }
        Self { left, right, target, outcome }
    }

    fn run<S: Simd, const READING: Reading>(mut self, simd: S, ahead: &mut Lookahead) {
        let rows = self.left.rows.len();
        let wastes_less = |height: usize, other: usize| rows.next_multiple_of(height) < rows.next_multiple_of(other);
        // A tile needs a general register for each row, and a vector register for each sum.
        if const { has_many_registers::<S>() } {
            if wastes_less(8, 10) {
                self.with_tiles::<S, READING, 8, 8>(simd, ahead)
            } else {
                self.with_tiles::<S, READING, 10, 10>(simd, ahead)
            }
        } else if wastes_less(5, 6) && rows < 60 {
            self.with_tiles::<S, READING, 5, 10>(simd, ahead)
        } else {
            self.with_tiles::<S, READING, 6, 10>(simd, ahead)
        }
    }

    /// A tile has `ROWS` rows, or `NARROW_ROWS` in a last panel of only one vector.
    fn with_tiles<S: Simd, const READING: Reading, const ROWS: usize, const NARROW_ROWS: usize>(
        &mut self,
        simd: S,
        ahead: &mut Lookahead,
    ) {
        let (rows, columns) = (self.left.rows.len(), self.right.columns);
        // With a small right matrix, the other two are gone through just once. A large one is itself read just once.
        let is_small = self.left.depth.len() * columns <= SMALL_MATRIX && columns > panel_width::<S>();
        let block = if is_small { ROWS * NARROW_ROWS / 2 } else { rows.max(1) };
        for first in (0..rows).step_by(block) {
            let end = rows.min(first + block);
            for (panel, column) in (0..columns).step_by(panel_width::<S>()).enumerate() {
                if columns - column > S::F32_LANES {
                    vectorized!(simd, self.tiles::<S, READING, ROWS, 2>(simd, first, end, panel, ahead));
                } else {
                    vectorized!(simd, self.tiles::<S, READING, NARROW_ROWS, 1>(simd, first, end, panel, ahead));
                }
            }
        }
    }

    /// The rows from `first` to `end` of one panel.
    #[inline(always)]
    fn tiles<S: Simd, const READING: Reading, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        first: usize,
        end: usize,
        panel: usize,
        ahead: &mut Lookahead,
    ) {
        let lanes = S::F32_LANES;
        let column = panel * panel_width::<S>();
        let width = (self.right.columns - column).min(VECTORS * lanes);
        let left = self.left.values.as_ptr().wrapping_add(if READING == BY_LANES { column } else { 0 });
        let right = self.right.values.as_ptr().wrapping_add(panel * self.right.panel_stride);
        let target = self.target.values.as_mut_ptr().wrapping_add(panel * self.target.panel_stride);
        // Where each vector starts. A second one that the columns do not fill overlaps the first.
        let mut starts = [0; VECTORS];
        starts[VECTORS - 1] = width.saturating_sub(lanes);
        let mut initial = [simd.splat_f32s(0.0); VECTORS];
        if let Outcome::SetWithBias(bias) = self.outcome {
            for v in 0..VECTORS {
                initial[v] = load_some(simd, &bias[column + starts[v]..column + width]);
            }
        }
        let added = if let Outcome::Add(scale) = self.outcome { Some(simd.splat_f32s(scale)) } else { None };
        // A large right matrix is not in the cache, so the first tiles of each panel fetch the next panel.
        let depth = self.left.depth.len();
        let lines_for_tile = depth * LINES_FOR_RUN[VECTORS - 1] / RUN;
        let is_large = depth * self.right.columns > LARGE_MATRIX && column + width < self.right.columns;
        let mut of_next_panel = 0..if is_large { self.right.panel_stride } else { 0 };
        for top in (first..end).step_by(ROWS) {
            let cursor = match of_next_panel.is_empty() {
                true => ahead.take(lines_for_tile, right),
                false => Cursor::at(right.wrapping_add(self.right.panel_stride + of_next_panel.start)),
            };
            of_next_panel.start += lines_for_tile * LINE;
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
            let mut sums =
                unsafe { self.sums::<S, READING, ROWS, VECTORS>(simd, rows, right, starts, initial, cursor) };
            for r in 0..ROWS {
                if r >= places.len() {
                    continue;
                }
                // SAFETY: `checked` saw that `width` floats of each row are within the target, which is borrowed.
                let row = unsafe { std::slice::from_raw_parts_mut(target.add(places[r] as usize), width) };
                if VECTORS == 1 && width < lanes {
                    let sum = sums[r][0];
                    let value = if let Some(scale) = added {
                        simd.mul_add_e_f32s(scale, sum, load_some(simd, row))
                    } else {
                        sum
                    };
                    simd.partial_store_f32s(row, value);
                    continue;
                }
                // The vectors may overlap, so all are read before any is written.
                if let Some(scale) = added {
                    for v in 0..VECTORS {
                        // SAFETY: each vector ends within `width`.
                        sums[r][v] =
                            simd.mul_add_e_f32s(scale, sums[r][v], unsafe { read::<S>(row.as_ptr().add(starts[v])) });
                    }
                }
                for v in 0..VECTORS {
                    // SAFETY: as above.
                    unsafe { row.as_mut_ptr().add(starts[v]).cast::<S::f32s>().write_unaligned(sums[r][v]) };
                }
            }
        }
    }

    /// # Safety
    /// Each of `rows` must be readable at every offset of the depth, and `right` for as many rows of `VECTORS` vectors.
    #[inline(always)]
    unsafe fn sums<S: Simd, const READING: Reading, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        mut rows: [*const f32; ROWS],
        mut right: *const f32,
        starts: [usize; VECTORS],
        initial: [S::f32s; VECTORS],
        mut cursor: Cursor,
    ) -> [[S::f32s; VECTORS]; ROWS] {
        let stride = self.right.row_stride;
        let mut sums = [initial; ROWS];
        if READING != IN_RUNS {
            for offsets in self.left.depth.chunks(RUN) {
                cursor.fetch(LINES_FOR_RUN[VECTORS - 1]);
                for &offset in offsets {
                    // SAFETY: the caller vouches for it.
                    unsafe {
                        add_step::<S, READING, ROWS, VECTORS>(simd, &rows, offset as usize, right, starts, &mut sums)
                    };
                    right = right.wrapping_add(stride);
                }
            }
            return sums;
        }
        // The rows' pointers move from run to run. An address with a constant offset takes the processor less work.
        let mut reached = 0;
        for run in self.left.depth.as_chunks::<RUN>().0 {
            cursor.fetch(LINES_FOR_RUN[VECTORS - 1]);
            let distance = run[0] as isize - reached;
            reached = run[0] as isize;
            for r in 0..ROWS {
                rows[r] = rows[r].wrapping_offset(distance);
            }
            for offset in 0..RUN {
                // SAFETY: the caller vouches for it.
                unsafe { add_step::<S, READING, ROWS, VECTORS>(simd, &rows, offset, right, starts, &mut sums) };
                right = right.wrapping_add(stride);
            }
        }
        sums
    }
}

/// Adds one step of the depth to a tile.
///
/// # Safety
/// Each of `rows` must be readable at `offset`, and `right` for `VECTORS` vectors. By lanes, each row must have as many.
#[inline(always)]
unsafe fn add_step<S: Simd, const READING: Reading, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    rows: &[*const f32; ROWS],
    offset: usize,
    right: *const f32,
    starts: [usize; VECTORS],
    sums: &mut [[S::f32s; VECTORS]; ROWS],
) {
    let mut factors = sums[0];
    for v in 0..VECTORS {
        // SAFETY: the caller vouches for it.
        factors[v] = unsafe { read::<S>(right.add(starts[v])) };
    }
    for r in 0..ROWS {
        for v in 0..VECTORS {
            // SAFETY: the caller vouches for it.
            let value = unsafe {
                let address = rows[r].add(offset);
                if READING == BY_LANES { read::<S>(address.add(starts[v])) } else { simd.splat_f32s(*address) }
            };
            sums[r][v] = simd.mul_add_e_f32s(value, factors[v], sums[r][v]);
        }
    }
}
