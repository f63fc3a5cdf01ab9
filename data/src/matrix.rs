//! The values of a table of samples, which may be in memory or in a mapped file.

use bytemuck::Pod;
use bytes::Bytes;
use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

/// About how many bytes [`Matrix::blocks`] copies at a time.
const BLOCK_BYTES: usize = 4 << 20;

/// Rows of numbers that all have one width. A matrix never changes, and its clones share its values.
#[derive(Clone)]
pub struct Matrix<T> {
    /// The stored rows, one after another and aligned for `T`.
    stored: Bytes,
    width: usize,
    rows: Rows,
    value_type: PhantomData<T>,
}

/// Which of the stored rows a matrix has.
#[derive(Clone)]
enum Rows {
    All { count: usize },
    Chosen(Arc<[u32]>),
}

/// Lets [`Bytes`] own a vector of any type of number.
struct Owned<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for Owned<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl<T: Pod + Send> Matrix<T> {
    /// There must be `width` values for each of the `rows`.
    pub(crate) fn new(values: Vec<T>, rows: usize, width: usize) -> Self {
        Self::of_aligned(Bytes::from_owner(Owned(values)), rows, width)
    }

    /// The same for values that are given as they lie in memory.
    pub(crate) fn of_bytes(bytes: Bytes, rows: usize, width: usize) -> Self {
        // A mapped file is aligned, but a vector of bytes need not be.
        if bytes.as_ptr().cast::<T>().is_aligned() {
            Self::of_aligned(bytes, rows, width)
        } else {
            Self::new(bytemuck::pod_collect_to_vec(&bytes), rows, width)
        }
    }

    fn of_aligned(stored: Bytes, rows: usize, width: usize) -> Self {
        assert_eq!(stored.len(), rows * width * size_of::<T>(), "each sample has every value");
        Self { stored, width, rows: Rows::All { count: rows }, value_type: PhantomData }
    }

    pub(crate) fn row_count(&self) -> usize {
        match &self.rows {
            Rows::All { count } => *count,
            Rows::Chosen(chosen) => chosen.len(),
        }
    }

    pub(crate) fn width(&self) -> usize {
        self.width
    }

    /// The number of values in all the rows.
    pub fn value_count(&self) -> usize {
        self.row_count() * self.width
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[T] {
        let stored: &[T] = bytemuck::cast_slice(&self.stored);
        &stored[self.stored_row(row) * self.width..][..self.width]
    }

    #[inline]
    fn stored_row(&self, row: usize) -> usize {
        match &self.rows {
            Rows::All { .. } => row,
            Rows::Chosen(chosen) => chosen[row] as usize,
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = &[T]> {
        (0..self.row_count()).map(|row| self.row(row))
    }

    /// All the values, row after row. For a subset of another matrix, that takes a copy.
    pub fn values(&self) -> Cow<'_, [T]> {
        match self.rows {
            Rows::All { .. } => Cow::Borrowed(bytemuck::cast_slice(&self.stored)),
            Rows::Chosen(_) => Cow::Owned(self.values_of(0..self.row_count())),
        }
    }

    /// As [`Self::values`], in pieces, so that a large subset is never copied whole.
    pub fn blocks(&self) -> impl Iterator<Item = Cow<'_, [T]>> {
        let count = self.row_count();
        let rows_in_block = BLOCK_BYTES.div_ceil((self.width * size_of::<T>()).max(1));
        (0..count).step_by(rows_in_block).map(move |first| {
            let end = count.min(first + rows_in_block);
            match self.rows {
                Rows::All { .. } => {
                    let stored: &[T] = bytemuck::cast_slice(&self.stored);
                    Cow::Borrowed(&stored[first * self.width..end * self.width])
                }
                Rows::Chosen(_) => Cow::Owned(self.values_of(first..end)),
            }
        })
    }

    /// A copy of the values of these rows, in this order.
    pub(crate) fn values_of(&self, rows: impl ExactSizeIterator<Item = usize>) -> Vec<T> {
        let mut values = Vec::with_capacity(rows.len() * self.width);
        for row in rows {
            values.extend_from_slice(self.row(row));
        }
        values
    }

    /// These rows, in this order. No value is copied.
    pub(crate) fn subset(&self, rows: &[u32]) -> Self {
        let chosen = rows.iter().map(|&row| self.stored_row(row as usize) as u32).collect();
        Self { rows: Rows::Chosen(chosen), ..self.clone() }
    }
}

impl<T: Pod + Send + PartialEq> PartialEq for Matrix<T> {
    fn eq(&self, other: &Self) -> bool {
        self.width == other.width && self.rows().eq(other.rows())
    }
}

impl<T: Pod + Send + fmt::Debug> fmt::Debug for Matrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.rows()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subset_of_a_subset_has_the_right_rows_and_shares_their_values() {
        let all = Matrix::new(vec![0u8, 1, 10, 11, 20, 21, 30, 31], 4, 2);
        let some = all.subset(&[3, 0, 2]).subset(&[2, 0]);
        assert_eq!(*some.values(), [20, 21, 30, 31]);
        assert!(std::ptr::eq(some.row(1), all.row(3)));
    }

    #[test]
    fn the_blocks_have_every_value_in_order() {
        let width = BLOCK_BYTES / 2;
        let all = Matrix::new([1u8, 2, 3].map(|value| vec![value; width]).concat(), 3, width);
        for matrix in [all.subset(&[2, 0, 1]), all] {
            let blocks: Vec<_> = matrix.blocks().collect();
            assert_eq!(blocks.len(), 2);
            assert!(blocks.concat() == *matrix.values());
        }
    }

    #[test]
    fn floats_are_read_from_bytes_at_any_address() {
        for offset in 0..4 {
            let bytes = Bytes::from([&[0; 4][..offset], &1.5f32.to_ne_bytes()].concat());
            assert_eq!(Matrix::<f32>::of_bytes(bytes.slice(offset..), 1, 1).row(0), [1.5]);
        }
    }
}
