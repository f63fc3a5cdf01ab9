//! The actions that treat each element by itself.

use super::kernels::vectorized;
use fedclock_graph::{Activation, Clamp, UsesFormulas};
use pulp::Simd;

#[inline(always)]
fn combine(a: &[f32], b: &[f32], result: &mut [f32], formula: impl Fn(f32, f32) -> f32) {
    result.iter_mut().zip(a).zip(b).for_each(|((result, &a), &b)| *result = formula(a, b));
}

pub(super) fn add<S: Simd>(simd: S, a: &[f32], b: &[f32], sum: &mut [f32]) {
    vectorized!(simd, combine(a, b, sum, |a, b| a + b))
}

pub(super) fn multiply<S: Simd>(simd: S, a: &[f32], b: &[f32], product: &mut [f32]) {
    vectorized!(simd, combine(a, b, product, |a, b| a * b))
}

pub(super) fn clamp_in_place<S: Simd>(simd: S, clamp: Option<Clamp>, values: &mut [f32]) {
    if let Some(clamp) = clamp {
        vectorized!(simd, values.iter_mut().for_each(move |value| *value = clamp.apply(*value)))
    }
}

pub(super) fn activate<S: Simd>(simd: S, activation: Activation, input: &[f32], output: &mut [f32]) {
    struct Values<'a, S>(S, &'a [f32], &'a mut [f32]);
    impl<S: Simd> UsesFormulas for Values<'_, S> {
        fn run(self, value: impl Fn(f32) -> f32 + Copy, _: impl Fn(f32) -> f32 + Copy) {
            let Self(simd, input, output) = self;
            vectorized!(simd, output.iter_mut().zip(input).for_each(move |(y, &x)| *y = value(x)))
        }
    }
    activation.lend_formulas(Values(simd, input, output));
}

pub(super) fn apply_slope<S: Simd>(
    simd: S,
    activation: Activation,
    incoming: &[f32],
    at: &[f32],
    outgoing: &mut [f32],
) {
    struct Slopes<'a, S>(S, [&'a [f32]; 2], &'a mut [f32]);
    impl<S: Simd> UsesFormulas for Slopes<'_, S> {
        fn run(self, _: impl Fn(f32) -> f32 + Copy, slope: impl Fn(f32) -> f32 + Copy) {
            let Self(simd, [incoming, at], outgoing) = self;
            vectorized!(simd, combine(incoming, at, outgoing, move |gradient, x| gradient * slope(x)))
        }
    }
    activation.lend_formulas(Slopes(simd, [incoming, at], outgoing));
}
