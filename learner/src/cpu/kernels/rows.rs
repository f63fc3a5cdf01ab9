//! The sparse product of linear layers: sums of scaled rows, with the zero scales left out.

use super::sparse::{Masked, set_bits};
use super::vectors::{has_many_registers, read, vectorized};
use pulp::Simd;

/// The most vectors of a row whose sums are in registers together.
const WIDEST: usize = 14;

/// Row l of `target` += `factor` × Σᵢ entry i of list l × row i of `source`. Rows have `len` floats, in whole vectors.
pub(in crate::cpu) fn add_rows<S: Simd>(
    simd: S,
    lists: &Masked,
    factor: f32,
    source: &[f32],
    target: &mut [f32],
    len: usize,
) {
    let entries = u64::BITS - lists.masks.iter().fold(0, |any, mask| any | mask).leading_zeros();
    let last_entry = (lists.masks.len() - 1) * lists.list_step + (entries.max(1) as usize - 1) * lists.entry_step;
    assert!(len.is_multiple_of(S::F32_LANES) && last_entry < lists.values.len());
    assert!(entries as usize * len <= source.len() && lists.masks.len() * len <= target.len());
    let vectors = len / S::F32_LANES;
    let mut done = 0;
    for passes_left in (1..=vectors.div_ceil(WIDEST)).rev() {
        let width = (vectors - done).div_ceil(passes_left);
        let start = done * S::F32_LANES;
        macro_rules! dispatch {
            ($($n:literal)*) => {
                match width {
                    // SAFETY: the assertions cover every entry and every row, and the pass ends within `len`.
                    $($n => vectorized!(simd, unsafe {
                        let source = source.as_ptr().wrapping_add(start);
                        let target = target.as_mut_ptr().add(start);
                        // Two lists share each load of a source row, for which a few zeros are worth multiplying.
                        match const { has_many_registers::<S>() } {
                            true => pass::<S, 2, $n>(simd, lists, factor, source, target, len),
                            false => pass::<S, 1, $n>(simd, lists, factor, source, target, len),
                        }
                    }),)*
                    _ => unreachable!("a pass has 1 to {WIDEST} vectors"),
                }
            };
        }
        dispatch!(1 2 3 4 5 6 7 8 9 10 11 12 13 14);
        done += width;
    }
}

/// [`add_rows`] for `N` vectors of each row, and `LISTS` lists at a time.
///
/// # Safety
/// Each list must have every entry that any list's mask has. `N` vectors must be readable in the source row of each of
/// those entries, and writable in the target row of each list.
#[inline(always)]
unsafe fn pass<S: Simd, const LISTS: usize, const N: usize>(
    simd: S,
    lists: &Masked,
    factor: f32,
    source: *const f32,
    target: *mut f32,
    len: usize,
) {
    let factor = simd.splat_f32s(factor);
    let count = lists.masks.len();
    for first in (0..count).step_by(LISTS) {
        let mut mask = 0;
        let mut scales = [lists.values.as_ptr(); LISTS];
        for l in 0..LISTS {
            // Past the end the last list is repeated, and its extra sums are dropped.
            let list = (first + l).min(count - 1);
            mask |= lists.masks[list];
            scales[l] = scales[l].wrapping_add(list * lists.list_step);
        }
        if mask == 0 {
            continue;
        }
        let mut sums = [[simd.splat_f32s(0.0); N]; LISTS];
        for entry in set_bits(mask) {
            let mut scale = [factor; LISTS];
            for l in 0..LISTS {
                // SAFETY: the caller vouches for the entry.
                scale[l] = simd.splat_f32s(unsafe { *scales[l].add(entry * lists.entry_step) });
            }
            for n in 0..N {
                // SAFETY: the caller vouches for the source row.
                let values = unsafe { read::<S>(source.add(entry * len + n * S::F32_LANES)) };
                for l in 0..LISTS {
                    sums[l][n] = simd.mul_add_e_f32s(scale[l], values, sums[l][n]);
                }
            }
        }
        for l in 0..LISTS {
            if first + l < count {
                for n in 0..N {
                    // SAFETY: the caller vouches for the target row.
                    unsafe {
                        let address = target.add((first + l) * len + n * S::F32_LANES);
                        let sum = simd.mul_add_e_f32s(factor, sums[l][n], read::<S>(address));
                        address.cast::<S::f32s>().write_unaligned(sum);
                    }
                }
            }
        }
    }
}
