//! The functions that apply to each element by itself, and their slopes.
//!
//! A new activation is added here, in the CUDA back end's `activations.cu`, and in the tracer's table of activations.
//! The formulas have no branches and call no library, so loops over them vectorise and round alike everywhere.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Activation {
    /// Relu, relu6 and hardtanh.
    Clamp(Clamp),
    /// factor × x + shift.
    Affine {
        factor: f32,
        shift: f32,
    },
    LeakyRelu {
        slope: f32,
    },
    Elu {
        alpha: f32,
    },
    Sigmoid,
    Tanh,
    Silu,
    Gelu,
    /// GELU's approximation by tanh.
    GeluTanh,
    Hardsigmoid,
    Hardswish,
    /// 1 / x, by which a model divides.
    Reciprocal,
}

/// Keeps values between two limits, which may be infinite. NaN stays NaN, as in PyTorch.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Clamp {
    pub min: f32,
    pub max: f32,
}

impl Clamp {
    pub const NONE: Self = Self { min: f32::NEG_INFINITY, max: f32::INFINITY };
    pub const RELU: Self = Self { min: 0.0, max: f32::INFINITY };
    pub const RELU6: Self = Self { min: 0.0, max: 6.0 };

    #[inline(always)]
    pub fn apply(self, x: f32) -> f32 {
        let raised = if x < self.min { self.min } else { x };
        if raised > self.max { self.max } else { raised }
    }

    /// Whether the slope is 0. The answer is the same for an input and for its output.
    #[inline(always)]
    pub fn is_flat_at(self, x: f32) -> bool {
        (x <= self.min) | (x >= self.max)
    }
}

/// A loop that is compiled once for each activation, with the formulas inlined.
pub trait UsesFormulas {
    fn run(self, value: impl Fn(f32) -> f32 + Copy, slope: impl Fn(f32) -> f32 + Copy);
}

impl Activation {
    /// For kernels in another language: the variant's name, and its fields in order with zeros after them.
    pub fn name_and_fields(self) -> (&'static str, [f32; 2]) {
        match self {
            Self::Clamp(Clamp { min, max }) => ("Clamp", [min, max]),
            Self::Affine { factor, shift } => ("Affine", [factor, shift]),
            Self::LeakyRelu { slope } => ("LeakyRelu", [slope, 0.0]),
            Self::Elu { alpha } => ("Elu", [alpha, 0.0]),
            Self::Sigmoid => ("Sigmoid", [0.0; 2]),
            Self::Tanh => ("Tanh", [0.0; 2]),
            Self::Silu => ("Silu", [0.0; 2]),
            Self::Gelu => ("Gelu", [0.0; 2]),
            Self::GeluTanh => ("GeluTanh", [0.0; 2]),
            Self::Hardsigmoid => ("Hardsigmoid", [0.0; 2]),
            Self::Hardswish => ("Hardswish", [0.0; 2]),
            Self::Reciprocal => ("Reciprocal", [0.0; 2]),
        }
    }

    #[inline(always)]
    pub fn lend_formulas(self, user: impl UsesFormulas) {
        match self {
            Self::Clamp(clamp) => {
                user.run(move |x| clamp.apply(x), move |x| if clamp.is_flat_at(x) { 0.0 } else { 1.0 })
            }
            Self::Affine { factor, shift } => user.run(move |x| factor * x + shift, move |_| factor),
            Self::LeakyRelu { slope } => {
                user.run(move |x| if x > 0.0 { x } else { slope * x }, move |x| if x > 0.0 { 1.0 } else { slope })
            }
            Self::Elu { alpha } => user.run(
                move |x| if x > 0.0 { x } else { alpha * exp_minus_one(x) },
                move |x| if x > 0.0 { 1.0 } else { alpha * exp(x) },
            ),
            Self::Reciprocal => user.run(|x| 1.0 / x, |x| -1.0 / (x * x)),
            Self::Sigmoid => user.run(sigmoid, |x| sigmoid(x) * sigmoid(-x)),
            Self::Tanh => user.run(tanh, |x| 1.0 - tanh(x) * tanh(x)),
            Self::Silu => user.run(|x| x * sigmoid(x), |x| sigmoid(x) * (1.0 + x * sigmoid(-x))),
            Self::Gelu => user.run(|x| x * normal_cdf(x), |x| normal_cdf(x) + x * normal_density(x)),
            Self::GeluTanh => {
                // (1 + tanh(u)) / 2 is sigmoid(2u), where u = √(2 / π) × (x + 0.044715 x³).
                let inner = |x: f32| 1.595_769 * (x + 0.044_715 * x * x * x);
                let inner_slope = |x: f32| 1.595_769 * (1.0 + 3.0 * 0.044_715 * x * x);
                user.run(
                    |x| x * sigmoid(inner(x)),
                    |x| sigmoid(inner(x)) * (1.0 + x * sigmoid(-inner(x)) * inner_slope(x)),
                )
            }
            Self::Hardsigmoid => user.run(hardsigmoid, |x| if x.abs() < 3.0 { 1.0 / 6.0 } else { 0.0 }),
            Self::Hardswish => {
                user.run(|x| x * hardsigmoid(x), |x| if x.abs() < 3.0 { x / 3.0 + 0.5 } else { hardsigmoid(x) })
            }
        }
    }
}

/// eˣ as a power of two, and the rest less 1: eˣ = power × (1 + rest).
///
/// x is kept within ±40. Beyond that no activation changes in float32, and smaller results would give denormal
/// products, which some processors work out slowly.
#[inline(always)]
fn exp_parts(x: f32) -> (f32, f32) {
    // Adding this rounds to a whole number, and leaves that number in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // ln 2 in two parts, of which the first has so few bits that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let x = Clamp { min: -40.0, max: 40.0 }.apply(x);
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let exponent = shifted - ROUNDER;
    let r = exponent.mul_add(-LN_2[1], exponent.mul_add(-LN_2[0], x));
    // Taylor's series from its second power on, for |r| ≤ ln 2 / 2.
    let mut series = 1.0f32 / 5040.0;
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0] {
        series = series.mul_add(r, 1.0 / factorial);
    }
    let rest = (r * r).mul_add(series, r);
    (f32::from_bits(shifted.to_bits().wrapping_add(127) << 23), rest)
}

#[inline(always)]
fn exp(x: f32) -> f32 {
    let (power, rest) = exp_parts(x);
    power.mul_add(rest, power)
}

/// It is accurate near 0 too.
#[inline(always)]
fn exp_minus_one(x: f32) -> f32 {
    let (power, rest) = exp_parts(x);
    power.mul_add(rest, power - 1.0)
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let grown = exp_minus_one(2.0 * x);
    grown / (grown + 2.0)
}

#[inline(always)]
fn hardsigmoid(x: f32) -> f32 {
    Clamp::RELU6.apply(x + 3.0) / 6.0
}

#[inline(always)]
fn normal_density(x: f32) -> f32 {
    0.398_942_3 * exp(-0.5 * x * x)
}

/// Formula 26.2.17 of Abramowitz and Stegun, whose error is below 7.5e-8.
#[inline(always)]
fn normal_cdf(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.231_641_9 * x.abs());
    let series = t * (0.319_381_53 + t * (-0.356_563_78 + t * (1.781_477_9 + t * (-1.821_255_9 + t * 1.330_274_5))));
    let tail = normal_density(x) * series;
    if x < 0.0 { tail } else { 1.0 - tail }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exponential_and_tanh_are_those_of_the_standard_library() {
        for x in (-4000..=4000).flat_map(|step| [step as f32 / 100.0, step as f32 * 1e-7]) {
            let is_close = |actual: f32, exact: f64| (f64::from(actual) - exact).abs() <= 3e-7 * exact.abs();
            assert!(is_close(exp(x), f64::from(x).exp()) && is_close(tanh(x), f64::from(x).tanh()), "at {x}");
        }
        assert_eq!([tanh(f32::INFINITY), tanh(-1e30), sigmoid(1e30)], [1.0, -1.0, 1.0]);
        assert!(tanh(f32::NAN).is_nan() && sigmoid(f32::NAN).is_nan());
    }
}
