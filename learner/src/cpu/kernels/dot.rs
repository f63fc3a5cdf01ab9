//! The forward pass of a linear layer, as dot products of rows.

use super::vectors::{has_many_registers, prefetch, read, vectorized};
use pulp::Simd;

/// `output[s][u] = input[s] · weights[u]`, for rows of `len` floats, a whole number of vectors.
pub(in crate::cpu) fn dot_rows<S: Simd>(simd: S, input: &[f32], weights: &[f32], len: usize, output: &mut [f32]) {
    // The sums, a vector of each row of weights and one of the input fill the registers.
    if const { has_many_registers::<S>() } {
        vectorized!(simd, with_tiles::<S, 5, 5>(simd, input, weights, len, output))
    } else {
        vectorized!(simd, with_tiles::<S, 4, 3>(simd, input, weights, len, output))
    }
}

#[inline(always)]
fn with_tiles<S: Simd, const SAMPLES: usize, const UNITS: usize>(
    simd: S,
    input: &[f32],
    weights: &[f32],
    len: usize,
    output: &mut [f32],
) {
    let (samples, units) = (input.len() / len, weights.len() / len);
    assert!(len.is_multiple_of(S::F32_LANES) && output.len() == samples * units);
    for unit in (0..units).step_by(UNITS) {
        // A tile past the edge repeats the last row, and its extra results are dropped.
        let w = std::array::from_fn(|u| &weights[(unit + u).min(units - 1) * len..][..len]);
        for (turn, sample) in (0..samples).step_by(SAMPLES).enumerate() {
            let x = std::array::from_fn(|s| &input[(sample + s).min(samples - 1) * len..][..len]);
            // Each tile fetches one of the next tiles' rows of weights from memory meanwhile.
            let coming = weights.as_ptr().wrapping_add((unit + UNITS + turn % UNITS) * len);
            let sums = tile::<S, SAMPLES, UNITS>(simd, x, w, len, coming);
            for s in 0..SAMPLES {
                for u in 0..UNITS {
                    if sample + s < samples && unit + u < units {
                        output[(sample + s) * units + unit + u] = simd.reduce_sum_f32s(sums[s][u]);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn tile<S: Simd, const SAMPLES: usize, const UNITS: usize>(
    simd: S,
    x: [&[f32]; SAMPLES],
    w: [&[f32]; UNITS],
    len: usize,
    coming: *const f32,
) -> [[S::f32s; UNITS]; SAMPLES] {
    let mut sums = [[simd.splat_f32s(0.0); UNITS]; SAMPLES];
    let mut at = 0;
    while at < len {
        prefetch(coming.wrapping_add(at));
        let mut weights = [simd.splat_f32s(0.0); UNITS];
        for u in 0..UNITS {
            // SAFETY: `with_tiles` cut every row to `len`, a whole number of vectors.
            weights[u] = unsafe { read::<S>(w[u].as_ptr().add(at)) };
        }
        for s in 0..SAMPLES {
            // SAFETY: as above.
            let input = unsafe { read::<S>(x[s].as_ptr().add(at)) };
            for u in 0..UNITS {
                sums[s][u] = simd.mul_add_e_f32s(input, weights[u], sums[s][u]);
            }
        }
        at += S::F32_LANES;
    }
    sums
}
