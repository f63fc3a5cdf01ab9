//! The forward pass of a convolution, with the output channels in the lanes of a vector.

use super::vectors::{load, read, store, vectorized};
use pulp::Simd;

/// Where a convolution reads: element `k` of the patch under output pixel `p` is `input[origins[p] + offsets[k]]`.
pub(in crate::cpu) struct Patches {
    origins: Vec<u32>,
    offsets: Vec<u32>,
    /// The largest index that is read.
    reach: usize,
}

impl Patches {
    pub(in crate::cpu) fn new(origins: Vec<u32>, offsets: Vec<u32>) -> Self {
        let largest = |values: &[u32]| *values.iter().max().expect("a convolution has pixels and weights") as usize;
        Self { reach: largest(&origins) + largest(&offsets), origins, offsets }
    }

    pub(in crate::cpu) fn origins(&self) -> &[u32] {
        &self.origins
    }
}

/// Where [`convolve`] wants the first weight of `channel`, and how far apart its `patch` weights are. Weights lie in
/// panels two vectors wide, or one at the end, so that a tile reads them in sequence.
pub(in crate::cpu) fn panel_position<S: Simd>(channel: usize, channels: usize, patch: usize) -> (usize, usize) {
    let first = channel - channel % (2 * S::F32_LANES);
    (first * patch + channel - first, (channels - first).min(2 * S::F32_LANES))
}

/// `output[p][c] = bias[c] + Σₖ patch(p)[k] × weight(c, k)`, with the channels, whole vectors of them, in the lanes.
pub(in crate::cpu) fn convolve<S: Simd>(
    simd: S,
    input: &[f32],
    patches: &Patches,
    panels: &[f32],
    bias: &[f32],
    output: &mut [f32],
) {
    let channels = bias.len();
    for first in (0..channels).step_by(2 * S::F32_LANES) {
        let (start, width) = panel_position::<S>(first, channels, patches.offsets.len());
        let (weights, bias, output) = (&panels[start..], &bias[first..], &mut output[first..]);
        // A pointer for each pixel must fit in the general registers, which caps the narrow tile.
        if width == S::F32_LANES {
            vectorized!(simd, panel::<S, 10, 1>(simd, input, patches, weights, bias, output, channels));
        } else {
            vectorized!(simd, panel::<S, 6, 2>(simd, input, patches, weights, bias, output, channels));
        }
    }
}

#[inline(always)]
fn panel<S: Simd, const PIXELS: usize, const VECTORS: usize>(
    simd: S,
    input: &[f32],
    patches: &Patches,
    weights: &[f32],
    bias: &[f32],
    output: &mut [f32],
    stride: usize,
) {
    let lanes = S::F32_LANES;
    assert!(patches.reach < input.len() && patches.offsets.len() * VECTORS * lanes <= weights.len());
    let pixels = patches.origins.len();
    let mut start = [simd.splat_f32s(0.0); VECTORS];
    for v in 0..VECTORS {
        start[v] = load::<S>(bias, v * lanes);
    }
    for first in (0..pixels).step_by(PIXELS) {
        // A tile past the edge repeats the last pixel.
        let mut corners = [input.as_ptr(); PIXELS];
        for p in 0..PIXELS {
            corners[p] = corners[p].wrapping_add(patches.origins[(first + p).min(pixels - 1)] as usize);
        }
        let mut sums = [start; PIXELS];
        let mut next = weights.as_ptr();
        for &offset in &patches.offsets {
            let mut weight = start;
            for v in 0..VECTORS {
                // SAFETY: the assertion leaves room for `VECTORS` vectors for each offset.
                weight[v] = unsafe { read::<S>(next.add(v * lanes)) };
            }
            next = next.wrapping_add(VECTORS * lanes);
            for p in 0..PIXELS {
                // SAFETY: no origin plus offset is beyond `reach`, which is inside `input`.
                let value = simd.splat_f32s(unsafe { *corners[p].add(offset as usize) });
                for v in 0..VECTORS {
                    sums[p][v] = simd.mul_add_e_f32s(value, weight[v], sums[p][v]);
                }
            }
        }
        for p in 0..PIXELS {
            for v in 0..VECTORS {
                store::<S>(output, (first + p).min(pixels - 1) * stride + v * lanes, sums[p][v]);
            }
        }
    }
}
