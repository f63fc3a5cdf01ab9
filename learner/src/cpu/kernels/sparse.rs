//! Ways to list the nonzero entries of a matrix for [`super::add_terms`] and [`super::add_rows`].

use super::terms::Terms;
use super::vectors::vectorized;
use pulp::Simd;

/// How many entries one mask covers.
pub(in crate::cpu) const MASK_BITS: usize = u64::BITS as usize;

/// The places of a mask's set bits, rising.
#[inline(always)]
pub(super) fn set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        (mask != 0).then(|| {
            let place = mask.trailing_zeros() as usize;
            mask &= mask - 1;
            place
        })
    })
}

/// Which of at most [`MASK_BITS`] values are not zero.
#[inline(always)]
fn mask_of(values: &[f32]) -> u64 {
    let half = |values: &[f32]| values.iter().enumerate().fold(0, |mask, (i, &x)| mask | u32::from(x != 0.0) << i);
    let (low, high) = values.split_at(values.len().min(32));
    u64::from(half(low)) | u64::from(half(high)) << 32
}

/// The rows or the columns of a block of a dense matrix, each as a list whose i-th entry scales source row i.
pub(in crate::cpu) struct Masked<'a> {
    pub(super) values: &'a [f32],
    /// For each list, which entries are not zero.
    pub(super) masks: &'a [u64],
    /// The distances in `values` from list to list, and from entry to entry.
    pub(super) list_step: usize,
    pub(super) entry_step: usize,
}

/// Part of a matrix whose rows are `stride` apart.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Block<'a> {
    pub(in crate::cpu) values: &'a [f32],
    pub(in crate::cpu) stride: usize,
    pub(in crate::cpu) rows: usize,
    pub(in crate::cpu) columns: usize,
}

impl<'a> Block<'a> {
    /// A list for each row. The block has at most [`MASK_BITS`] columns.
    pub(in crate::cpu) fn by_row<S: Simd>(self, simd: S, masks: &'a mut [u64]) -> Masked<'a> {
        let masks = &mut masks[..self.rows];
        vectorized!(simd, {
            for (mask, row) in masks.iter_mut().zip(self.values.chunks(self.stride)) {
                *mask = mask_of(&row[..self.columns]);
            }
        });
        Masked { values: self.values, masks, list_step: self.stride, entry_step: 1 }
    }

    /// A list for each column. The block has at most [`MASK_BITS`] rows.
    pub(in crate::cpu) fn by_column<S: Simd>(self, simd: S, masks: &'a mut [u64]) -> Masked<'a> {
        let masks = &mut masks[..self.columns];
        masks.fill(0);
        vectorized!(simd, {
            for (place, row) in self.values.chunks(self.stride).take(self.rows).enumerate() {
                masks.iter_mut().zip(row).for_each(|(mask, &x)| *mask |= u64::from(x != 0.0) << place);
            }
        });
        Masked { values: self.values, masks, list_step: 1, entry_step: self.stride }
    }
}

/// Every entry of each column, zero or not, with the origin that `origin(row, column)` gives it.
pub(in crate::cpu) struct Columns<'a, F> {
    pub(in crate::cpu) block: Block<'a>,
    pub(in crate::cpu) origin: F,
}

impl<F: Fn(usize, usize) -> u32> Terms for Columns<'_, F> {
    fn lists(&self) -> usize {
        self.block.columns
    }

    #[inline(always)]
    fn list(&self, column: usize) -> Option<impl Iterator<Item = (f32, usize)>> {
        let Block { values, stride, rows, .. } = self.block;
        Some((0..rows).map(move |row| (values[row * stride + column], (self.origin)(row, column) as usize)))
    }
}

/// Lists of (scale, origin) pairs, each with room for the same number.
#[derive(Default)]
pub(in crate::cpu) struct Lists {
    terms: Vec<(f32, u32)>,
    lens: Vec<u32>,
    room: usize,
}

impl Lists {
    /// Starts again with `count` empty lists.
    pub(in crate::cpu) fn reset(&mut self, count: usize, room: usize) {
        // An odd size keeps the lists' first terms out of each other's cache sets.
        self.room = room | 1;
        self.lens.clear();
        self.lens.resize(count, 0);
        self.terms.resize(self.terms.len().max(count * self.room), (0.0, 0));
    }

    /// For each value of `block` that is not zero, appends it to a list: `place(row, column)` gives that and its origin.
    #[inline(always)]
    pub(in crate::cpu) fn scatter(&mut self, block: Block, place: impl Fn(usize, usize) -> (usize, u32)) {
        let (terms, lens) = (&mut self.terms[..], &mut self.lens[..]);
        for (row, values) in block.values.chunks(block.stride).take(block.rows).enumerate() {
            for (chunk, values) in values[..block.columns].chunks(MASK_BITS).enumerate() {
                for i in set_bits(mask_of(values)) {
                    let (list, origin) = place(row, chunk * MASK_BITS + i);
                    terms[list * self.room + lens[list] as usize] = (values[i], origin);
                    lens[list] += 1;
                }
            }
        }
    }

    /// Makes each column of `block` a list of its values that are not zero, where `origin(row, column)` says.
    #[inline(always)]
    pub(in crate::cpu) fn gather<S: Simd>(
        &mut self,
        simd: S,
        block: Block,
        masks: &mut [u64],
        origin: impl Fn(usize, usize) -> u32,
    ) {
        self.reset(block.columns, block.rows);
        for first in (0..block.rows).step_by(MASK_BITS) {
            let part = Block {
                values: &block.values[first * block.stride..],
                rows: MASK_BITS.min(block.rows - first),
                ..block
            };
            let masks = part.by_column(simd, masks).masks;
            for (column, ((slots, len), &mask)) in
                self.terms.chunks_mut(self.room).zip(&mut self.lens).zip(masks).enumerate()
            {
                for (slot, row) in slots[*len as usize..].iter_mut().zip(set_bits(mask)) {
                    *slot = (part.values[row * block.stride + column], origin(first + row, column));
                }
                *len += mask.count_ones();
            }
        }
    }
}

impl Terms for Lists {
    fn lists(&self) -> usize {
        self.lens.len()
    }

    #[inline(always)]
    fn list(&self, list: usize) -> Option<impl Iterator<Item = (f32, usize)>> {
        let len = self.lens[list] as usize;
        (len > 0).then(|| self.terms[list * self.room..][..len].iter().map(|&(scale, origin)| (scale, origin as usize)))
    }
}
