//! The sparse product of pooled convolutions: sums of scaled slices, with the zero scales left out.
//!
//! Relu zeroes about half of a gradient, 2×2 max pooling three quarters of the rest, so
//! skipping zeros beats a dense product even though each multiply needs its own load.

use super::vectors::{read, vectorized};
use pulp::Simd;

/// The most taps in one pass. Those of a patch each need a general register.
const WIDEST: usize = 10;

/// Lists of terms. A term is a scale and the origin of a slice in the source.
pub(in crate::cpu) trait Terms {
    fn lists(&self) -> usize;
    /// `None` if it is empty.
    fn list(&self, list: usize) -> Option<impl Iterator<Item = (f32, usize)>>;
}

/// The vectors that make up a slice, relative to its origin.
pub(in crate::cpu) trait Taps: Copy {
    fn count(self) -> usize;
    /// Where `N` taps from `first` on lie: a common start, and each one's distance from it.
    fn window<S: Simd, const N: usize>(self, first: usize) -> (usize, [usize; N]);
}

/// This many vectors, one after another.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Run(pub(in crate::cpu) usize);

impl Taps for Run {
    fn count(self) -> usize {
        self.0
    }

    #[inline(always)]
    fn window<S: Simd, const N: usize>(self, first: usize) -> (usize, [usize; N]) {
        // Constant distances need no registers.
        (first * S::F32_LANES, std::array::from_fn(|n| n * S::F32_LANES))
    }
}

/// One vector at each of these offsets, such as the rows of a patch.
impl Taps for &[u32] {
    fn count(self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn window<S: Simd, const N: usize>(self, first: usize) -> (usize, [usize; N]) {
        (0, std::array::from_fn(|n| self[first + n] as usize))
    }
}

/// For each list `l`: the target slice at `target_origins[l]` += Σ scale × the term's source slice.
pub(in crate::cpu) fn add_terms<S: Simd, A: Taps, B: Taps>(
    simd: S,
    terms: &impl Terms,
    source: (&[f32], A),
    (target, target_taps): (&mut [f32], B),
    target_origins: &[u32],
) {
    let (count, target_origins) = (source.1.count(), &target_origins[..terms.lists()]);
    assert_eq!(count, target_taps.count());
    let mut first = 0;
    for passes_left in (1..=count.div_ceil(WIDEST)).rev() {
        let width = (count - first).div_ceil(passes_left);
        macro_rules! dispatch {
            ($($n:literal)*) => {
                match width {
                    $($n => vectorized!(
                        simd,
                        pass::<S, A, B, $n>(simd, terms, source, (target, target_taps), target_origins, first)
                    ),)*
                    _ => unreachable!("a pass has 1 to {WIDEST} taps"),
                }
            };
        }
        dispatch!(1 2 3 4 5 6 7 8 9 10);
        first += width;
    }
}

/// [`add_terms`] for `N` taps from `first` on, whose sums stay in registers.
#[inline(always)]
fn pass<S: Simd, A: Taps, B: Taps, const N: usize>(
    simd: S,
    terms: &impl Terms,
    (source, source_taps): (&[f32], A),
    (target, target_taps): (&mut [f32], B),
    target_origins: &[u32],
    first: usize,
) {
    let ((source_start, from), (target_start, to)) =
        (source_taps.window::<S, N>(first), target_taps.window::<S, N>(first));
    let (source, target) = (&source[source_start..], &mut target[target_start..]);
    let last_origin = |len: usize, taps: [usize; N]| {
        let reach = taps.into_iter().max().unwrap_or(0) + S::F32_LANES;
        len.checked_sub(reach).expect("the taps fit in the buffer")
    };
    let (last_source, last_target) = (last_origin(source.len(), from), last_origin(target.len(), to));
    for (list, &target_origin) in target_origins.iter().enumerate() {
        let Some(list) = terms.list(list) else { continue };
        let mut sums = [simd.splat_f32s(0.0); N];
        for (scale, origin) in list {
            assert!(origin <= last_source);
            let scale = simd.splat_f32s(scale);
            for n in 0..N {
                // SAFETY: up to `last_source`, an origin leaves a whole vector at every tap.
                sums[n] =
                    simd.mul_add_e_f32s(scale, unsafe { read::<S>(source.as_ptr().add(origin).add(from[n])) }, sums[n]);
            }
        }
        assert!(target_origin as usize <= last_target);
        for n in 0..N {
            // SAFETY: likewise for `last_target`. Taps may overlap, so each is read and written in its turn.
            unsafe {
                let address = target.as_mut_ptr().add(target_origin as usize).add(to[n]);
                let sum = simd.add_f32s(sums[n], read::<S>(address));
                address.cast::<S::f32s>().write_unaligned(sum);
            }
        }
    }
}
