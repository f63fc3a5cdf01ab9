//! The small matrix products of Winograd's method.
//!
//! A matrix is cut into *strips* of one vector's width, each of which has all the rows. So every address in the inner
//! loops is a constant distance from one pointer.

use super::lookahead::Lookahead;
use super::vectors::read;
use pulp::Simd;

/// The rows that [`multiply_tiles`] takes together.
pub(in crate::cpu) const TILES_AT_ONCE: usize = 10;
/// The cache lines that it fetches ahead for each square of the right matrix.
const LINES_FOR_SQUARE: usize = 6;

/// One strip of the product of `left` and the strip `right`. It has as many rows as `left`, which must be a multiple of
/// [`TILES_AT_ONCE`].
#[inline(always)]
pub(in crate::cpu) fn multiply_tiles<S: Simd>(
    simd: S,
    left: &[f32],
    right: &[f32],
    product: &mut [f32],
    ahead: &mut Lookahead,
) {
    let lanes = S::F32_LANES;
    let (strip_len, strips) = (product.len(), right.len() / (lanes * lanes));
    assert!(strip_len.is_multiple_of(TILES_AT_ONCE * lanes) && left.len() >= strips * strip_len);
    for top in (0..strip_len).step_by(TILES_AT_ONCE * lanes) {
        let mut sums = [simd.splat_f32s(0.0); TILES_AT_ONCE];
        let mut cursor = ahead.take(strips * LINES_FOR_SQUARE, right.as_ptr());
        for strip in 0..strips {
            cursor.fetch(LINES_FOR_SQUARE);
            // SAFETY: the assertion leaves `TILES_AT_ONCE` rows in each strip of `left` from `top` on, and `right` has
            // `lanes` rows for each of those strips.
            unsafe {
                let left = left.as_ptr().add(strip * strip_len + top);
                let right = right.as_ptr().add(strip * lanes * lanes);
                for k in 0..lanes {
                    let factor = read::<S>(right.add(k * lanes));
                    for r in 0..TILES_AT_ONCE {
                        sums[r] = simd.mul_add_e_f32s(simd.splat_f32s(*left.add(r * lanes + k)), factor, sums[r]);
                    }
                }
            }
        }
        product[top..top + TILES_AT_ONCE * lanes].copy_from_slice(bytemuck::cast_slice(&sums));
    }
}

/// `sums` is a square of one vector's width. It gets the transpose of the strip `left` times the strip `right`, on top
/// of what it holds unless it starts `anew`.
#[inline(always)]
pub(in crate::cpu) fn add_outer_products<S: Simd>(
    simd: S,
    left: &[f32],
    right: &[f32],
    sums: &mut [f32],
    anew: bool,
    ahead: &mut Lookahead,
) {
    const WIDEST: usize = 16;
    let lanes = S::F32_LANES;
    assert!(lanes <= WIDEST && sums.len() == lanes * lanes && left.len() == right.len());
    let mut rows = [simd.splat_f32s(0.0); WIDEST];
    let mut cursor = ahead.take(left.len() / lanes, left.as_ptr());
    for (left, right) in left.chunks_exact(lanes).zip(right.chunks_exact(lanes)) {
        cursor.fetch(1);
        // SAFETY: the chunk is one vector long.
        let factor = unsafe { read::<S>(right.as_ptr()) };
        for r in 0..lanes {
            rows[r] = simd.mul_add_e_f32s(simd.splat_f32s(left[r]), factor, rows[r]);
        }
    }
    for r in 0..lanes {
        // SAFETY: the assertion leaves a vector for each row.
        unsafe {
            let address = sums.as_mut_ptr().add(r * lanes);
            let sum = if anew { rows[r] } else { simd.add_f32s(rows[r], read::<S>(address)) };
            address.cast::<S::f32s>().write_unaligned(sum);
        }
    }
}
