//! The two ends of a pass: samples go in as floats, and scores come out as losses and ranks.

use super::kernels::vectorized;
use bytemuck::Pod;
use fedclock_data::{Dataset, Features, Matrix, Samples};
use pulp::Simd;

/// Scales these rows of `samples` into `input`, with the channels last.
pub(super) fn load<S: Simd>(simd: S, data: &Dataset, samples: &Samples, rows: &[u32], input: &mut [f32]) {
    match &samples.features {
        Features::Bytes(table) => load_from(simd, data, table, rows, input),
        Features::Floats(table) => load_from(simd, data, table, rows, input),
    }
}

fn load_from<S: Simd, T: Pod + Send + Into<f32>>(
    simd: S,
    data: &Dataset,
    table: &Matrix<T>,
    rows: &[u32],
    input: &mut [f32],
) {
    let (shape, scaling) = (data.shape, &data.scaling[..]);
    let sample = |row: u32| table.row(row as usize);
    // The rows are scattered over main memory. Touching them all first lets their cache misses overlap.
    let lines = rows.iter().flat_map(|&row| sample(row).iter().step_by(64 / size_of::<T>()));
    lines.for_each(|&value| _ = std::hint::black_box(value));
    vectorized!(simd, {
        for (&row, target) in rows.iter().zip(input.chunks_exact_mut(shape.len())) {
            let sample = sample(row);
            if let [[a, b]] = *scaling {
                target.iter_mut().zip(sample).for_each(|(to, &x)| *to = a * x.into() + b);
            } else if shape.pixels() == 1 {
                target.iter_mut().zip(sample).zip(scaling).for_each(|((to, &x), [a, b])| *to = a * x.into() + b);
            } else {
                for (channel, (plane, [a, b])) in sample.chunks_exact(shape.pixels()).zip(scaling).enumerate() {
                    for (pixel, &x) in plane.iter().enumerate() {
                        target[pixel * shape.channels + channel] = a * x.into() + b;
                    }
                }
            }
        }
    })
}

/// The cross-entropy of one sample's `scores`. It sets their `gradient` for a mean over `batch` samples.
pub(super) fn loss(scores: &[f32], label: usize, batch: usize, gradient: &mut [f32]) -> f32 {
    let largest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let mut sum = 0.0;
    for (share, score) in gradient.iter_mut().zip(scores) {
        // Smaller terms change no sum, and their products would be denormal, which some processors do slowly.
        *share = if score - largest < -50.0 { 0.0 } else { libm::expf(score - largest) };
        sum += *share;
    }
    for (class, share) in gradient.iter_mut().enumerate() {
        *share = (*share / sum - f32::from(class == label)) / batch as f32;
    }
    libm::logf(sum) + (largest - scores[label])
}

/// How many classes rank ahead of `label`, up to 255. Ties go to the lower class.
pub(super) fn rank(scores: &[f32], label: usize) -> u8 {
    let own = scores[label];
    let ahead = scores.iter().enumerate().filter(|&(class, &score)| score > own || score == own && class < label);
    if own.is_nan() { u8::MAX } else { ahead.count().min(255) as u8 }
}
