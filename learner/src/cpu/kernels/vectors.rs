//! What all kernels are made of: switching vector instructions on, and moving whole vectors to and from memory.

use pulp::Simd;

/// Runs a block with the instructions of `$simd` enabled, so that its vector operations and plain loops inline.
macro_rules! vectorized {
    ($simd:expr, $body:expr) => {
        $crate::cpu::kernels::vectors::enter(
            $simd,
            #[inline(always)]
            || $body,
        )
    };
}
pub(in crate::cpu) use vectorized;

/// The bound makes the closure a true `FnOnce`. Otherwise it is called through a shim that is not inlined, and every
/// vector operation in it becomes a function call.
#[inline(always)]
pub(in crate::cpu) fn enter<S: Simd, R>(simd: S, body: impl FnOnce() -> R) -> R {
    simd.vectorize(body)
}

/// `len` rounded up to whole vectors.
pub(in crate::cpu) fn padded<S: Simd>(len: usize) -> usize {
    len.next_multiple_of(S::F32_LANES)
}

/// The vector that starts at `values[at]`.
#[inline(always)]
pub(in crate::cpu) fn load<S: Simd>(values: &[f32], at: usize) -> S::f32s {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[at..at + S::F32_LANES]))
}

/// The first vector of `values`, with zeros where they are too few.
#[inline(always)]
pub(in crate::cpu) fn load_some<S: Simd>(simd: S, values: &[f32]) -> S::f32s {
    // A partial load is much the slower, even when it takes every lane.
    if values.len() >= S::F32_LANES { load::<S>(values, 0) } else { simd.partial_load_f32s(values) }
}

#[inline(always)]
pub(in crate::cpu) fn store<S: Simd>(values: &mut [f32], at: usize, vector: S::f32s) {
    values[at..at + S::F32_LANES].copy_from_slice(bytemuck::cast_slice(&[vector]));
}

/// # Safety
/// A whole vector must be readable at `address`.
#[inline(always)]
pub(super) unsafe fn read<S: Simd>(address: *const f32) -> S::f32s {
    // SAFETY: the caller vouches for the range, any bits are a valid vector, and the read needs no alignment.
    unsafe { address.cast::<S::f32s>().read_unaligned() }
}

/// Whether there are 32 vector registers, and not 16.
pub(super) const fn has_many_registers<S: Simd>() -> bool {
    S::REGISTER_COUNT >= 32
}

/// Asks for the cache line at `address`, which need not be valid, to be brought into the first-level cache.
#[inline(always)]
pub(super) fn prefetch(address: *const f32) {
    hint::<false>(address);
}

/// The same for the second-level cache.
#[inline(always)]
pub(super) fn prefetch_far(address: *const f32) {
    hint::<true>(address);
}

#[inline(always)]
fn hint<const IS_FAR: bool>(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing that the program can see, and never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if IS_FAR { _mm_prefetch::<_MM_HINT_T1>(address.cast()) } else { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
