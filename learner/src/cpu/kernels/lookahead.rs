//! Fetches the memory that will be needed next while the products compute, when the memory bus would be idle.
//!
//! These are only hints to the cache, so they change no result.

use super::vectors::prefetch_far;
use crate::cpu::buffer::LINE;

const LINE_BYTES: usize = LINE * size_of::<f32>();

/// The addresses that are still to be fetched. The last piece comes first.
#[derive(Default)]
pub(in crate::cpu) struct Lookahead {
    pieces: Vec<std::ops::Range<usize>>,
}

/// The next cache line to fetch, in a run of them.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Cursor(*const f32);

impl Lookahead {
    /// Forgets what has not been fetched, and expects these slices, of which the last is needed first.
    pub(in crate::cpu) fn expect<'a>(&mut self, slices: impl Iterator<Item = &'a [f32]>) {
        self.pieces.clear();
        for slice in slices {
            let addresses = slice.as_ptr().addr()..slice.as_ptr_range().end.addr();
            if !self.pieces.contains(&addresses) {
                self.pieces.push(addresses);
            }
        }
    }

    /// A cursor for a loop that will fetch so many `lines`. If nothing is left, it runs over `cached` to no effect.
    #[inline(always)]
    pub(in crate::cpu) fn take(&mut self, lines: usize, cached: *const f32) -> Cursor {
        let Some(piece) = self.pieces.last_mut() else { return Cursor(cached) };
        let cursor = Cursor(std::ptr::without_provenance(piece.start));
        piece.start += lines * LINE_BYTES;
        if piece.start >= piece.end {
            self.pieces.pop();
        }
        cursor
    }
}

impl Cursor {
    #[inline(always)]
    pub(super) fn at(address: *const f32) -> Self {
        Self(address)
    }

    #[inline(always)]
    pub(in crate::cpu) fn fetch(&mut self, lines: usize) {
        for line in 0..lines {
            prefetch_far(self.0.wrapping_add(line * LINE));
        }
        self.0 = self.0.wrapping_add(lines * LINE);
    }
}
