//! The pass that ends a client's training. It turns the weights into their weighted delta, and measures the delta.

use super::kernels::vectorized;
use pulp::Simd;

/// How many sums are under way side by side, which lets the compiler keep them in vectors.
const LANES: usize = 16;

/// Replaces `weights` by `factor` × (`weights` − `start`), and returns the Euclidean norm of that difference. There is
/// no norm if any of the new values is not finite. Padding is zero in both, so it adds nothing.
pub(super) fn form_delta<S: Simd>(simd: S, weights: &mut [f32], start: &[f32], factor: f32) -> Option<f64> {
    let (whole, rest) = weights.as_chunks_mut::<LANES>();
    let (whole_start, rest_start) = start.as_chunks::<LANES>();
    let mut sums = vectorized!(simd, {
        let mut sums = Sums::default();
        for (weights, start) in whole.iter_mut().zip(whole_start) {
            // Copies cannot overlap, so the compiler need not keep the loads and stores in order.
            let mut values = *weights;
            sums.add(&mut values, &{ *start }, factor);
            *weights = values;
        }
        sums
    });
    sums.add(rest, rest_start, factor);
    let is_finite = sums.zeros.iter().all(|&zero| zero == 0.0);
    is_finite.then(|| sums.squares.iter().sum::<f64>().sqrt())
}

#[derive(Default)]
struct Sums {
    /// The square of any `f32` fits in an `f64`, so these neither overflow nor underflow.
    squares: [f64; LANES],
    /// Sums of 0 × value, which turn NaN once a value is not finite.
    zeros: [f32; LANES],
}

impl Sums {
    /// Does the work of [`form_delta`] for at most [`LANES`] weights.
    #[inline(always)]
    fn add(&mut self, weights: &mut [f32], start: &[f32], factor: f32) {
        for (lane, (weight, start)) in weights.iter_mut().zip(start).enumerate() {
            let delta = *weight - start;
            *weight = delta * factor;
            self.squares[lane] += f64::from(delta) * f64::from(delta);
            self.zeros[lane] += 0.0 * *weight;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A delta of 3 × `unit` among the whole chunks and of 4 × `unit` after them.
    fn norm(unit: f32, factor: f32) -> Option<f64> {
        let mut weights = [0.0; LANES + 3];
        weights[5] = 3.0 * unit;
        weights[LANES + 2] = -4.0 * unit;
        form_delta(pulp::Scalar, &mut weights, &[0.0; LANES + 3], factor)
    }

    #[test]
    fn the_norm_is_unweighted_and_exists_whenever_the_update_is_finite() {
        for unit in [1.0, 2f32.powi(125), 2f32.powi(-120)] {
            assert_eq!(norm(unit, 0.5), Some(5.0 * f64::from(unit)));
        }
        assert_eq!(norm(2f32.powi(125), 2.0), None);
        assert_eq!(norm(f32::INFINITY, 0.0), None);
    }
}
