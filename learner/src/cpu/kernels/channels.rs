//! Loops over pixels in which each channel has its own coefficients, for any number of channels.
//!
//! The coefficients are repeated to a *period* that is whole pixels and whole vectors. So the loops take vector after
//! vector, without regard to where a pixel ends.

use super::vectors::read;
use pulp::Simd;

/// A period for this many channels. It has enough vectors for their sums not to wait for each other.
pub(in crate::cpu) fn period<S: Simd>(channels: usize) -> usize {
    let whole_pixels = (1..).map(|pixels| pixels * channels);
    let mut fitting = whole_pixels.filter(|len| len.is_multiple_of(S::F32_LANES) && *len >= 8 * S::F32_LANES);
    fitting.next().expect("the multiples have no end")
}

/// The vector at `at` of each slice.
///
/// # Safety
/// Each slice must have a whole vector there.
#[inline(always)]
unsafe fn vectors<S: Simd, const N: usize>(simd: S, slices: &[&[f32]; N], at: usize) -> [S::f32s; N] {
    let mut vectors = [simd.splat_f32s(0.0); N];
    for n in 0..N {
        // SAFETY: the caller vouches for it.
        vectors[n] = unsafe { read::<S>(slices[n].as_ptr().add(at)) };
    }
    vectors
}

/// The same for what is left of each slice, with zeros after it.
#[inline(always)]
fn last_vectors<S: Simd, const N: usize>(simd: S, slices: &[&[f32]; N], at: usize) -> [S::f32s; N] {
    let mut vectors = [simd.splat_f32s(0.0); N];
    for n in 0..N {
        vectors[n] = simd.partial_load_f32s(&slices[n][at..]);
    }
    vectors
}

/// Checks the shapes, and returns the period and the floats that make whole vectors.
#[inline(always)]
fn measure<S: Simd>(inputs: &[&[f32]], coefficients: &[&[f32]]) -> (usize, usize) {
    let (len, period) = (inputs[0].len(), coefficients[0].len());
    assert!(inputs.iter().all(|input| input.len() == len) && coefficients.iter().all(|each| each.len() == period));
    assert!(period.is_multiple_of(S::F32_LANES));
    (period, len - len % S::F32_LANES)
}

/// output = `formula`(inputs, coefficients), element by element.
#[inline(always)]
pub(in crate::cpu) fn map_channels<S: Simd, const I: usize, const K: usize>(
    simd: S,
    inputs: [&[f32]; I],
    coefficients: [&[f32]; K],
    output: &mut [f32],
    formula: impl Fn([S::f32s; I], [S::f32s; K]) -> S::f32s,
) {
    let (period, whole) = measure::<S>(&inputs, &coefficients);
    assert_eq!(output.len(), inputs[0].len());
    let mut phase = 0;
    for at in (0..whole).step_by(S::F32_LANES) {
        // SAFETY: `at` is below `whole` and `phase` below `period`, and all four are whole vectors.
        unsafe {
            let value = formula(vectors(simd, &inputs, at), vectors(simd, &coefficients, phase));
            output.as_mut_ptr().add(at).cast::<S::f32s>().write_unaligned(value);
        }
        phase = if phase + S::F32_LANES == period { 0 } else { phase + S::F32_LANES };
    }
    if whole < output.len() {
        let value = formula(last_vectors(simd, &inputs, whole), last_vectors(simd, &coefficients, phase));
        simd.partial_store_f32s(&mut output[whole..], value);
    }
}

/// Adds the two results of `formula`(inputs, coefficients) to the two `sums`, which are a period long each.
#[inline(always)]
pub(in crate::cpu) fn sum_channels<S: Simd, const I: usize, const K: usize>(
    simd: S,
    inputs: [&[f32]; I],
    coefficients: [&[f32]; K],
    sums: [&mut [f32]; 2],
    formula: impl Fn([S::f32s; I], [S::f32s; K]) -> [S::f32s; 2],
) {
    let (period, whole) = measure::<S>(&inputs, &coefficients);
    assert!(sums.iter().all(|sums| sums.len() == period));
    let mut phase = 0;
    for at in (0..whole).step_by(S::F32_LANES) {
        // SAFETY: `at` is below `whole` and `phase` below `period`, and all four are whole vectors.
        unsafe {
            let terms = formula(vectors(simd, &inputs, at), vectors(simd, &coefficients, phase));
            for n in 0..2 {
                let address = sums[n].as_mut_ptr().add(phase);
                address.cast::<S::f32s>().write_unaligned(simd.add_f32s(read::<S>(address), terms[n]));
            }
        }
        phase = if phase + S::F32_LANES == period { 0 } else { phase + S::F32_LANES };
    }
    let rest = inputs[0].len() - whole;
    if rest > 0 {
        let terms = formula(last_vectors(simd, &inputs, whole), last_vectors(simd, &coefficients, phase));
        for n in 0..2 {
            let sums = &mut sums[n][phase..phase + rest];
            simd.partial_store_f32s(sums, simd.add_f32s(simd.partial_load_f32s(sums), terms[n]));
        }
    }
}
