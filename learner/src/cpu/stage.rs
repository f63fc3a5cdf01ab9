//! The unit of CPU work: one layer, or a few fused ones.
//!
//! Activations and their gradients are rows of whole vectors, one row a sample. Images lie pixel by pixel with the
//! channels together. A row's padding is zero and stays so, and so does the padding of weights.

use super::kernels::vectorized;
use pulp::Simd;

/// What a forward pass in training needs beyond its input.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub(super) dropout_key: u64,
    pub(super) index: usize,
}

/// One batch on its way back through a stage.
pub(super) struct Backward<'a> {
    pub(super) input: &'a [f32],
    pub(super) output: &'a [f32],
    /// The gradient of the output, which the stage may overwrite.
    pub(super) incoming: &'a mut [f32],
    /// The gradient of the input, zero on entry. It is not wanted where no weights lie further back.
    pub(super) outgoing: Option<&'a mut [f32]>,
    pub(super) weights: &'a mut [f32],
    /// The stage adds `scale` × its weights' gradient to this or, if there is none, to the weights themselves.
    pub(super) gradient: Option<&'a mut [f32]>,
    pub(super) scale: f32,
}

/// A stage owns its scratch memory, so each thread has its own stages.
pub(super) trait Stage: Send + Sync {
    /// The floats that its weights take, a whole number of vectors.
    fn weights_len(&self) -> usize {
        0
    }

    /// Where each of its parameters lies among those, in PyTorch's order.
    fn positions(&self) -> Vec<usize> {
        Vec::new()
    }

    /// `step` is `None` in evaluation.
    fn forward(&mut self, weights: &[f32], input: &[f32], output: &mut [f32], step: Option<Step>);

    fn backward(&mut self, pass: Backward);
}

/// Sets negative values to zero. NaN stays, as in PyTorch.
pub(super) fn relu<S: Simd>(simd: S, values: &mut [f32]) {
    vectorized!(simd, values.iter_mut().for_each(|value| *value = if *value < 0.0 { 0.0 } else { *value }))
}

pub(super) fn relu_backward<S: Simd>(simd: S, output: &[f32], gradient: &mut [f32]) {
    vectorized!(simd, gradient.iter_mut().zip(output).for_each(|(g, &y)| *g = if y <= 0.0 { 0.0 } else { *g }))
}
