//! The pools that no convolution has absorbed.

use crate::cpu::kernels::vectorized;
use crate::cpu::operator::{Operator, Pass};
use fedclock_graph::{Extent, Node, Pool, Reduction};
use pulp::Simd;

/// The input under one output pixel.
struct Cover {
    /// Where each of its pixels starts within a sample.
    starts: Vec<u32>,
    /// What each counts in an average.
    share: f32,
}

pub(super) struct Pooler<S> {
    simd: S,
    input: Extent,
    output: Extent,
    is_max: bool,
    covers: Vec<Cover>,
    /// For each element of the batch's maxima, the start of the pixel that it came from.
    winners: Vec<u32>,
}

impl<S: Simd> Pooler<S> {
    pub(super) fn new(simd: S, &Node { input, output, .. }: &Node, pool: Pool) -> Self {
        let cover = |pixel: usize| {
            let down = pool.span(input, output, 0, pixel / output.width);
            let across = pool.span(input, output, 1, pixel % output.width);
            let row =
                |y: usize| (across.start..across.end).map(move |x| ((y * input.width + x) * input.channels) as u32);
            Cover {
                starts: (down.start..down.end).flat_map(row).collect(),
                share: 1.0 / (down.divisor * across.divisor) as f32,
            }
        };
        let covers = (0..output.pixels()).map(cover).collect();
        Self { simd, input, output, is_max: pool.reduction == Reduction::Max, covers, winners: Vec::new() }
    }
}

impl Cover {
    #[inline(always)]
    fn average(&self, input: &[f32], output: &mut [f32]) {
        output.fill(0.0);
        for &start in &self.starts {
            output.iter_mut().zip(&input[start as usize..]).for_each(|(sum, x)| *sum += self.share * x);
        }
    }

    #[inline(always)]
    fn maximum(&self, input: &[f32], output: &mut [f32], winners: &mut [u32]) {
        output.copy_from_slice(&input[self.starts[0] as usize..][..output.len()]);
        winners.fill(self.starts[0]);
        for &start in &self.starts[1..] {
            for ((best, winner), &x) in output.iter_mut().zip(&mut *winners).zip(&input[start as usize..]) {
                *winner = if x > *best { start } else { *winner };
                *best = if x > *best { x } else { *best };
            }
        }
    }
}

impl<S: Simd> Operator for Pooler<S> {
    fn forward(&mut self, pass: &mut Pass, inputs: &[&[f32]], output: &mut [f32]) {
        let (channels, len) = (self.output.channels, self.output.len());
        if self.is_max {
            self.winners.resize(pass.batch * len, 0);
        }
        let samples = inputs[0].chunks_exact(self.input.len()).zip(output.chunks_exact_mut(len));
        vectorized!(self.simd, {
            for (sample, (input, output)) in pass.samples.clone().zip(samples) {
                for (pixel, (cover, output)) in self.covers.iter().zip(output.chunks_exact_mut(channels)).enumerate() {
                    match self.is_max {
                        true => cover.maximum(
                            input,
                            output,
                            &mut self.winners[sample * len + pixel * channels..][..channels],
                        ),
                        false => cover.average(input, output),
                    }
                }
            }
        })
    }

    fn backward(&mut self, pass: &mut Pass, incoming: &[f32], _: &[&[f32]], outgoing: &mut [Option<&mut [f32]>]) {
        let [Some(outgoing)] = outgoing else { return };
        let (channels, len) = (self.output.channels, self.output.len());
        outgoing.fill(0.0);
        let samples = outgoing.chunks_exact_mut(self.input.len()).zip(incoming.chunks_exact(len));
        vectorized!(self.simd, {
            for (sample, (outgoing, incoming)) in pass.samples.clone().zip(samples) {
                for (pixel, (cover, incoming)) in self.covers.iter().zip(incoming.chunks_exact(channels)).enumerate() {
                    if self.is_max {
                        let winners = &self.winners[sample * len + pixel * channels..];
                        for (channel, (&winner, gradient)) in winners.iter().zip(incoming).enumerate() {
                            outgoing[winner as usize + channel] += gradient;
                        }
                        continue;
                    }
                    for &start in &cover.starts {
                        let pixel = outgoing[start as usize..].iter_mut();
                        pixel.zip(incoming).for_each(|(sum, gradient)| *sum += cover.share * gradient);
                    }
                }
            }
        })
    }
}
