//! The layers without weights, where no linear or conv layer has absorbed them.

use super::kernels::{padded, vectorized};
use super::stage::{Backward, Stage, Step, relu, relu_backward};
use crate::local::DropoutMask;
use crate::model::{Layer, Window};
use fedclock_data::Shape;
use pulp::Simd;

pub(super) struct Relu<S>(pub(super) S);

impl<S: Simd> Stage for Relu<S> {
    fn forward(&mut self, _: &[f32], input: &[f32], output: &mut [f32], _: Option<Step>) {
        output.copy_from_slice(input);
        relu(self.0, output);
    }

    fn backward(&mut self, Backward { output, incoming, outgoing, .. }: Backward) {
        let Some(outgoing) = outgoing else { return };
        outgoing.copy_from_slice(incoming);
        relu_backward(self.0, output, outgoing);
    }
}

pub(super) struct Dropout<S> {
    simd: S,
    shape: Shape,
    layer: usize,
    p: f64,
    factors: Vec<f32>,
}

impl<S: Simd> Dropout<S> {
    pub(super) fn new(simd: S, shape: Shape, layer: usize, p: f64, batch: usize) -> Self {
        Self { simd, shape, layer, p, factors: vec![0.0; batch * padded::<S>(shape.len())] }
    }

    fn apply(&self, from: &[f32], to: &mut [f32]) {
        vectorized!(
            self.simd,
            to.iter_mut().zip(from).zip(&self.factors).for_each(|((to, x), factor)| *to = x * factor)
        )
    }
}

impl<S: Simd> Stage for Dropout<S> {
    fn forward(&mut self, _: &[f32], input: &[f32], output: &mut [f32], step: Option<Step>) {
        let Some(step) = step else { return output.copy_from_slice(input) };
        let mask = DropoutMask::new(step.dropout_key, step.index, self.layer, self.p);
        let (len, pixels) = (self.shape.len(), self.shape.pixels());
        vectorized!(self.simd, {
            for (sample, row) in self.factors[..input.len()].chunks_exact_mut(padded::<S>(len)).enumerate() {
                for (pixel, factors) in row[..len].chunks_exact_mut(self.shape.channels).enumerate() {
                    for (channel, factor) in factors.iter_mut().enumerate() {
                        *factor = mask.factor(sample * len + channel * pixels + pixel);
                    }
                }
            }
        });
        self.apply(input, output);
    }

    fn backward(&mut self, Backward { incoming, outgoing, .. }: Backward) {
        if let Some(outgoing) = outgoing {
            self.apply(incoming, outgoing);
        }
    }
}

pub(super) struct Pool<S> {
    simd: S,
    input: Shape,
    output: Shape,
    /// For each output pixel, where the input pixels under it start.
    covers: Vec<Vec<u32>>,
    /// What each pixel counts in an average, where the padding counts as zeros; `None` for a maximum.
    share: Option<f32>,
    /// For a maximum, where each output came from within its sample.
    winners: Vec<u32>,
}

impl<S: Simd> Pool<S> {
    pub(super) fn new(
        simd: S,
        &Layer { input, output, .. }: &Layer,
        window: Window,
        average: bool,
        batch: usize,
    ) -> Self {
        let cover =
            |pixel| window.cover(input, output.width, pixel).map(|(at, _)| (at * input.channels) as u32).collect();
        Self {
            covers: (0..output.pixels()).map(cover).collect(),
            share: average.then(|| 1.0 / (window.size * window.size) as f32),
            winners: vec![0; if average { 0 } else { batch * output.len() }],
            simd,
            input,
            output,
        }
    }
}

impl<S: Simd> Stage for Pool<S> {
    fn forward(&mut self, _: &[f32], input: &[f32], output: &mut [f32], _: Option<Step>) {
        let (channels, len) = (self.output.channels, self.output.len());
        let rows = input.chunks_exact(padded::<S>(self.input.len())).zip(output.chunks_exact_mut(padded::<S>(len)));
        vectorized!(self.simd, {
            for (sample, (input, output)) in rows.enumerate() {
                for (pixel, (cover, output)) in self.covers.iter().zip(output.chunks_exact_mut(channels)).enumerate() {
                    if let Some(share) = self.share {
                        output.fill(0.0);
                        for &start in cover {
                            output.iter_mut().zip(&input[start as usize..]).for_each(|(sum, x)| *sum += share * x);
                        }
                        continue;
                    }
                    let winners = &mut self.winners[sample * len + pixel * channels..][..channels];
                    output.copy_from_slice(&input[cover[0] as usize..][..channels]);
                    winners.fill(cover[0]);
                    for &start in &cover[1..] {
                        for ((best, winner), &x) in output.iter_mut().zip(&mut *winners).zip(&input[start as usize..]) {
                            (*best, *winner) = if x > *best { (x, start) } else { (*best, *winner) };
                        }
                    }
                }
            }
        })
    }

    fn backward(&mut self, Backward { incoming, outgoing, .. }: Backward) {
        let Some(outgoing) = outgoing else { return };
        let (channels, len) = (self.output.channels, self.output.len());
        let rows =
            outgoing.chunks_exact_mut(padded::<S>(self.input.len())).zip(incoming.chunks_exact(padded::<S>(len)));
        vectorized!(self.simd, {
            for (sample, (outgoing, incoming)) in rows.enumerate() {
                for (pixel, (cover, incoming)) in self.covers.iter().zip(incoming.chunks_exact(channels)).enumerate() {
                    if let Some(share) = self.share {
                        for &start in cover {
                            outgoing[start as usize..].iter_mut().zip(incoming).for_each(|(sum, g)| *sum += share * g);
                        }
                        continue;
                    }
                    let winners = &self.winners[sample * len + pixel * channels..];
                    for (channel, (&winner, gradient)) in winners.iter().zip(incoming).enumerate() {
                        outgoing[winner as usize + channel] += gradient;
                    }
                }
            }
        })
    }
}
