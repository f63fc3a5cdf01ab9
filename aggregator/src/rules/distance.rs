//! The distance between two deltas, each with its discount.

use pulp::{Arch, Simd, WithSimd};

/// How many sums are under way side by side. It is the same for every processor, so all round alike.
const LANES: usize = 16;

/// A delta, and what it is multiplied by.
pub(super) type Scaled<'a> = (f64, &'a [f32]);

/// It is worked out in double precision, in which no square of a float overflows.
pub(super) fn squared_distance(first: Scaled, second: Scaled) -> f64 {
    Arch::new().dispatch(Pair(first, second))
}

struct Pair<'a>(Scaled<'a>, Scaled<'a>);

impl WithSimd for Pair<'_> {
    type Output = f64;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> f64 {
        let Self((first_factor, first), (second_factor, second)) = self;
        let (first, first_rest) = first.as_chunks::<LANES>();
        let (second, second_rest) = second.as_chunks::<LANES>();
        let square = |a: f32, b: f32| {
            let gap = first_factor * f64::from(a) - second_factor * f64::from(b);
            gap * gap
        };
        let mut sums = [0.0; LANES];
        for (a, b) in first.iter().zip(second) {
            for lane in 0..LANES {
                sums[lane] += square(a[lane], b[lane]);
            }
        }
        let of_rest: f64 = first_rest.iter().zip(second_rest).map(|(&a, &b)| square(a, b)).sum();
        sums.iter().sum::<f64>() + of_rest
    }
}
