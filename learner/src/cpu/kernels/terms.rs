//! The backward pass's one product: sums of scaled slices, with the zero scales left out.
//!
//! Relu zeroes about half of a gradient and 2×2 max pooling three quarters of the rest, so skipping zeros beats a dense
//! product even though each multiply needs its own load.

use super::{read, vectorized};
use pulp::Simd;

#[derive(Clone, Copy, Default)]
struct Term {
    scale: f32,
    /// Where the slice starts in the source.
    origin: u32,
}

/// Lists of terms, each with room for the same number.
#[derive(Default)]
pub(in crate::cpu) struct Lists {
    terms: Vec<Term>,
    lens: Vec<u32>,
    room: usize,
}

impl Lists {
    /// Starts again with `count` empty lists.
    pub(in crate::cpu) fn reset(&mut self, count: usize, room: usize) {
        // An odd size keeps the lists' first terms out of each other's cache sets.
        self.room = room | 1;
        self.lens.clear();
        self.lens.resize(count, 0);
        self.terms.resize(self.terms.len().max(count * self.room), Term::default());
    }

    /// Appends a term unless its scale is zero. There is no branch, since the zeros fall unpredictably.
    #[inline(always)]
    pub(in crate::cpu) fn push(&mut self, list: usize, scale: f32, origin: u32) {
        let len = &mut self.lens[list];
        self.terms[list * self.room + *len as usize] = Term { scale, origin };
        *len += u32::from(scale.to_bits() << 1 != 0);
    }

    /// Sets a whole list from (scale, origin) pairs, leaving out the zero scales.
    #[inline(always)]
    pub(in crate::cpu) fn fill(&mut self, list: usize, terms: impl Iterator<Item = (f32, u32)>) {
        let slots = &mut self.terms[list * self.room..][..self.room];
        let mut len = 0;
        for (scale, origin) in terms {
            slots[len] = Term { scale, origin };
            len += usize::from(scale.to_bits() << 1 != 0);
        }
        self.lens[list] = len as u32;
    }
}

/// The vectors that make up a slice, relative to its origin.
#[derive(Clone, Copy)]
pub(in crate::cpu) enum Taps<'a> {
    /// This many, one after another.
    Run(usize),
    /// One at each of these offsets, such as the rows of a patch.
    At(&'a [u32]),
}

impl Taps<'_> {
    fn len(self) -> usize {
        match self {
            Self::Run(count) => count,
            Self::At(offsets) => offsets.len(),
        }
    }

    #[inline(always)]
    fn offsets<S: Simd, const N: usize>(self, first: usize) -> [usize; N] {
        std::array::from_fn(|n| match self {
            Self::Run(_) => (first + n) * S::F32_LANES,
            Self::At(offsets) => offsets[first + n] as usize,
        })
    }
}

/// For each list `l`: the target slice at `target_origin(l)` += Σ scale × the source slice at the term's origin.
pub(in crate::cpu) fn add_terms<S: Simd>(
    simd: S,
    lists: &Lists,
    (source, source_taps): (&[f32], Taps),
    (target, target_taps): (&mut [f32], Taps),
    target_origins: &[u32],
) {
    let count = source_taps.len();
    assert!(count == target_taps.len() && lists.lens.len() <= target_origins.len());
    // Scattered taps need a general register each.
    let widest = if matches!(source_taps, Taps::Run(_)) { 12 } else { 10 };
    let mut first = 0;
    for passes_left in (1..=count.div_ceil(widest)).rev() {
        let width = (count - first).div_ceil(passes_left);
        macro_rules! dispatch {
            ($run:literal: $($n:literal)*) => {
                match width {
                    $($n => vectorized!(simd, pass::<S, $n, $run>(
                        simd,
                        lists,
                        (source, source_taps.offsets::<S, $n>(first)),
                        (target, target_taps.offsets::<S, $n>(first)),
                        target_origins,
                    )),)*
                    _ => unreachable!("a pass has 1 to {widest} taps"),
                }
            };
        }
        match source_taps {
            Taps::Run(_) => dispatch!(true: 1 2 3 4 5 6 7 8 9 10 11 12),
            Taps::At(_) => dispatch!(false: 1 2 3 4 5 6 7 8 9 10),
        }
        first += width;
    }
}

/// [`add_terms`] for `N` taps, whose sums stay in registers. With `RUN` the source's taps are adjacent.
#[inline(always)]
fn pass<S: Simd, const N: usize, const RUN: bool>(
    simd: S,
    lists: &Lists,
    (source, source_taps): (&[f32], [usize; N]),
    (target, target_taps): (&mut [f32], [usize; N]),
    target_origins: &[u32],
) {
    let last_origin = |len: usize, taps: [usize; N]| {
        let reach = taps.into_iter().max().unwrap_or(0) + S::F32_LANES;
        len.checked_sub(reach).expect("the taps fit in the buffer")
    };
    let (last_source, last_target) = (last_origin(source.len(), source_taps), last_origin(target.len(), target_taps));
    let mut starts = [source.as_ptr(); N];
    for n in 0..N {
        starts[n] = starts[n].wrapping_add(if RUN { source_taps[0] + n * S::F32_LANES } else { source_taps[n] });
    }
    for (list, (&len, &target_origin)) in lists.lens.iter().zip(target_origins).enumerate() {
        if len == 0 {
            continue;
        }
        let mut sums = [simd.splat_f32s(0.0); N];
        for term in &lists.terms[list * lists.room..][..len as usize] {
            assert!(term.origin as usize <= last_source);
            let scale = simd.splat_f32s(term.scale);
            for n in 0..N {
                // SAFETY: up to `last_source`, an origin leaves a whole vector at every tap.
                let value = unsafe { read::<S>(starts[n].add(term.origin as usize)) };
                sums[n] = simd.mul_add_e_f32s(scale, value, sums[n]);
            }
        }
        assert!(target_origin as usize <= last_target);
        for n in 0..N {
            // SAFETY: likewise for `last_target`. Taps may overlap, so each is read and written in its turn.
            unsafe {
                let address = target.as_mut_ptr().add(target_origin as usize + target_taps[n]);
                address.cast::<S::f32s>().write_unaligned(simd.add_f32s(read::<S>(address), sums[n]));
            }
        }
    }
}
