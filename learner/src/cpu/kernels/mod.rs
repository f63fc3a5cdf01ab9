//! The inner loops, for any vector width. Each is a safe function that checks its shapes once and then reads without
//! bounds checks. The order of every sum depends on the shapes and the vector width alone.
#![allow(unsafe_code)]
// Tiles are arrays of registers, and index loops over them are what the compiler unrolls reliably.
#![allow(clippy::needless_range_loop)]

mod convolve;
mod dot;
mod sparse;
mod terms;

pub(super) use convolve::{Patches, convolve, panel_position};
pub(super) use dot::dot_rows;
pub(super) use sparse::{Block, Lists, MASK_BITS};
pub(super) use terms::{Run, add_terms};

use pulp::Simd;

/// Runs a block with the instructions of `$simd` enabled, so that its vector operations and plain loops inline.
macro_rules! vectorized {
    ($simd:expr, $body:expr) => {
        $crate::cpu::kernels::enter(
            $simd,
            #[inline(always)]
            || $body,
        )
    };
}
pub(super) use vectorized;

/// The bound makes the closure a true `FnOnce`. Otherwise it is called through a shim that is not inlined, and every
/// vector operation in it becomes a function call.
#[inline(always)]
pub(super) fn enter<S: Simd, R>(simd: S, body: impl FnOnce() -> R) -> R {
    simd.vectorize(body)
}

/// `len` rounded up to whole vectors.
pub(super) fn padded<S: Simd>(len: usize) -> usize {
    len.next_multiple_of(S::F32_LANES)
}

/// The vector that starts at `values[at]`.
#[inline(always)]
pub(super) fn load<S: Simd>(values: &[f32], at: usize) -> S::f32s {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[at..at + S::F32_LANES]))
}

#[inline(always)]
pub(super) fn store<S: Simd>(values: &mut [f32], at: usize, vector: S::f32s) {
    values[at..at + S::F32_LANES].copy_from_slice(bytemuck::cast_slice(&[vector]));
}

/// # Safety
/// A whole vector must be readable at `address`.
#[inline(always)]
unsafe fn read<S: Simd>(address: *const f32) -> S::f32s {
    // SAFETY: the caller vouches for the range, any bits are a valid vector, and the read needs no alignment.
    unsafe { address.cast::<S::f32s>().read_unaligned() }
}
