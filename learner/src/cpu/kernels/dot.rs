//! The forward pass of a linear layer, as dot products of rows.

use super::vectors::{read, vectorized};
use pulp::Simd;

// 12 sums, 3 rows of weights and 1 of input fill the 16 registers of AVX2.
const SAMPLES: usize = 4;
const UNITS: usize = 3;
/// Rows of weights that stay in the second-level cache while every sample passes them.
const BLOCK: usize = 24;

/// `output[s][u] = input[s] · weights[u]`, for rows of `len` floats, a whole number of vectors.
pub(in crate::cpu) fn dot_rows<S: Simd>(simd: S, input: &[f32], weights: &[f32], len: usize, output: &mut [f32]) {
    let (samples, units) = (input.len() / len, weights.len() / len);
    assert!(len.is_multiple_of(S::F32_LANES) && output.len() == samples * units);
    vectorized!(simd, {
        for block in (0..units).step_by(BLOCK) {
            for sample in (0..samples).step_by(SAMPLES) {
                for unit in (block..units.min(block + BLOCK)).step_by(UNITS) {
                    // A tile past the edge repeats the last row, and its extra results are dropped.
                    let x = std::array::from_fn(|s| &input[(sample + s).min(samples - 1) * len..][..len]);
                    let w = std::array::from_fn(|u| &weights[(unit + u).min(units - 1) * len..][..len]);
                    let sums = tile(simd, x, w, len);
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
    })
}

#[inline(always)]
fn tile<S: Simd>(simd: S, x: [&[f32]; SAMPLES], w: [&[f32]; UNITS], len: usize) -> [[S::f32s; UNITS]; SAMPLES] {
    let mut sums = [[simd.splat_f32s(0.0); UNITS]; SAMPLES];
    let mut at = 0;
    while at < len {
        let mut weights = [simd.splat_f32s(0.0); UNITS];
        for u in 0..UNITS {
            // SAFETY: `dot_rows` cut every row to `len`, a whole number of vectors.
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
