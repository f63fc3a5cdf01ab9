//! Dropout. Its mask follows from each element's position, so nothing is kept for the backward pass.

use crate::cpu::kernels::vectorized;
use crate::cpu::operator::{Operator, Pass};
use crate::local::DropoutMask;
use fedclock_graph::Extent;
use pulp::Simd;

pub(super) struct Dropout<S> {
    pub(super) simd: S,
    pub(super) extent: Extent,
    pub(super) p: f64,
    pub(super) key: usize,
    pub(super) whole_channels: bool,
}

impl<S: Simd> Operator for Dropout<S> {
    fn forward(&mut self, pass: &mut Pass, inputs: &[&[f32]], output: &mut [f32]) {
        let step = pass.step.expect("an evaluation has no dropout");
        let mask = DropoutMask::new(step.dropout_key, step.index, self.key, self.p);
        let (channels, pixels) = (self.extent.channels, self.extent.pixels());
        // The mask counts in PyTorch's order, with so many draws for each channel.
        let draws = if self.whole_channels { 1 } else { pixels };
        let rows = inputs[0].chunks_exact(channels).zip(output.chunks_exact_mut(channels));
        vectorized!(self.simd, {
            for (row, (input, output)) in rows.enumerate() {
                let sample = pass.samples.start + row / pixels;
                let first = sample * channels * draws + row % draws;
                for (channel, (y, x)) in output.iter_mut().zip(input).enumerate() {
                    *y = x * mask.factor(first + channel * draws);
                }
            }
        })
    }

    fn backward(&mut self, _: &mut Pass, _: &[f32], _: &[&[f32]], _: &mut [Option<&mut [f32]>]) {
        unreachable!("the program runs a dropout forwards on the gradient");
    }
}
