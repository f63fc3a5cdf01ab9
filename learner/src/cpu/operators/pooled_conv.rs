//! A convolution with the max pool, and the clamp, that are fused into it.
//!
//! Only the winners of the pool have a gradient, and relu takes about half of those away. So the backward pass visits
//! the gradient's nonzero entries one by one.

use super::frame::Frame;
use crate::cpu::arrangement::Layout;
use crate::cpu::buffer::Buffer;
use crate::cpu::elementwise::clamp_in_place;
use crate::cpu::kernels::{
    Block, Left, Lists, Outcome, Run, Target, add_terms, load, multiply, padded, store, transpose, vectorized,
};
use crate::cpu::operator::{Operator, Pass, Scratch};
use crate::cpu::panels::{Panels, multiples};
use fedclock_graph::{Clamp, Conv, Extent, FusedPool, Stage, TensorId};
use pulp::Simd;

/// It takes one sample at a time, so that the full-size result never leaves the cache. An output channel's weights are
/// one padded row for each row of the window, laid out like the input under it.
pub(super) struct PooledConv<S> {
    simd: S,
    conv: Conv,
    clamp: Option<Clamp>,
    frame: Frame,
    /// After the pool.
    output: Extent,
    /// The weights in one row of the window, and the floats that they take.
    row: usize,
    row_len: usize,
    /// The corner in the frame of each convolved pixel that competes in the pool. Those of one output pixel are together.
    corners: Vec<u32>,
    pool_len: usize,
    /// Where each of those pixels starts among the convolved values.
    pixels: Vec<u32>,
    /// How far a patch's floats lie from its corner, and the same for the whole vectors that cover it.
    patch: Vec<u32>,
    patch_vectors: Vec<u32>,
    /// Where each output channel's weights start.
    filters: Vec<u32>,
    /// For each sample, output pixel and padded channel, the winner's place in `corners`, as the bits of a `u32`.
    winners: Buffer,
    lists: Lists,
    masks: Vec<u64>,
    bias_gradient: Vec<f32>,
}

impl<S: Simd> PooledConv<S> {
    pub(super) fn new(simd: S, stage: &Stage, conv: Conv, FusedPool { window: pool, output }: FusedPool) -> Self {
        let (input, convolved, window) = (stage.node.input, stage.node.output, conv.window);
        let frame = Frame::for_window(input, window, convolved);
        let row = window.size[1] * input.channels;
        let row_len = padded::<S>(row);
        let corner = |number: usize| {
            let (pixel, tap) = (number / pool.taps(), number % pool.taps());
            let y = pixel / output.width * pool.stride[0] + tap / pool.size[1];
            let x = pixel % output.width * pool.stride[1] + tap % pool.size[1];
            frame.at(y * window.stride[0], x * window.stride[1]) as u32
        };
        let competing = output.pixels() * pool.taps();
        let vectors_of_row = |y: usize| (0..row).step_by(S::F32_LANES).map(move |x| (frame.at(y, 0) + x) as u32);
        Self {
            corners: (0..competing).map(corner).collect(),
            pool_len: pool.taps(),
            pixels: multiples(competing, padded::<S>(output.channels)),
            patch: frame.patch(window, input.channels),
            patch_vectors: (0..window.size[0]).flat_map(vectors_of_row).collect(),
            filters: multiples(output.channels, window.size[0] * row_len),
            winners: Buffer::default(),
            lists: Lists::default(),
            masks: vec![0; output.channels],
            bias_gradient: vec![0.0; output.channels],
            clamp: stage.clamp,
            simd,
            conv,
            frame,
            output,
            row,
            row_len,
        }
    }

    fn filter_len(&self) -> usize {
        self.conv.window.size[0] * self.row_len
    }

    /// The winners of one sample take so many floats.
    fn winners_len(&self) -> usize {
        self.output.pixels() * padded::<S>(self.output.channels)
    }

    /// Writes the weights as the forward product wants them.
    fn arrange_panels(&self, weights: &[f32], shape: Panels, panels: &mut [f32]) {
        panels.fill(0.0);
        for first in (0..self.output.channels).step_by(shape.width) {
            let size = [shape.width.min(self.output.channels - first), self.row];
            for y in 0..self.conv.window.size[0] {
                let from = &weights[first * self.filter_len() + y * self.row_len..];
                let to = &mut panels[shape.column_start(first) + y * self.row * shape.width..];
                transpose(self.simd, size, (from, self.filter_len()), (to, shape.width));
            }
        }
    }

    /// Pools the `convolved` values of `sample`, whose channels are padded, and notes its winners.
    fn pool(&mut self, sample: usize, convolved: &[f32], pooled: &mut [f32]) {
        let (simd, channels, stride) = (self.simd, self.output.channels, padded::<S>(self.output.channels));
        let start = sample * self.winners_len();
        let winners = &mut self.winners[start..];
        vectorized!(simd, {
            let number = |place: usize| simd.splat_f32s(f32::from_bits(place as u32));
            for pixel in 0..self.output.pixels() {
                let first = pixel * self.pool_len;
                for channel in (0..channels).step_by(S::F32_LANES) {
                    let mut best = load::<S>(convolved, first * stride + channel);
                    let mut winner = number(first);
                    for contender in first + 1..first + self.pool_len {
                        let value = load::<S>(convolved, contender * stride + channel);
                        let is_better = simd.greater_than_f32s(value, best);
                        best = simd.select_f32s(is_better, value, best);
                        winner = simd.select_f32s(is_better, number(contender), winner);
                    }
                    // The spare lanes spill into the next pixel, which then overwrites them.
                    store::<S>(pooled, pixel * channels + channel, best);
                    store::<S>(winners, pixel * stride + channel, winner);
                }
            }
        })
    }

    /// One sample's incoming gradient as pixels × channels.
    fn block<'a>(&self, incoming: &'a [f32]) -> Block<'a> {
        let channels = self.output.channels;
        Block { values: incoming, stride: channels, rows: self.output.pixels(), columns: channels }
    }

    fn add_weight_gradient(&mut self, sample: usize, incoming: &[f32], framed: &[f32], sums: &mut [f32]) {
        let (simd, block, stride) = (self.simd, self.block(incoming), padded::<S>(self.output.channels));
        let winners = &self.winners[sample * self.winners_len()..];
        let corners = &self.corners[..];
        let corner = |pixel: usize, channel: usize| corners[winners[pixel * stride + channel].to_bits() as usize];
        vectorized!(simd, self.lists.gather(simd, block, &mut self.masks, corner));
        let target = (sums, Run(self.patch_vectors.len()));
        add_terms(simd, &self.lists, 1.0, (framed, &self.patch_vectors[..]), target, &self.filters);
    }

    fn spread_gradient(&mut self, sample: usize, incoming: &[f32], weights: &[f32], framed: &mut [f32]) {
        let (block, stride) = (self.block(incoming), padded::<S>(self.output.channels));
        let winners = &self.winners[sample * self.winners_len()..];
        let filters = &self.filters[..];
        self.lists.reset(self.corners.len(), block.columns);
        let place =
            |pixel: usize, channel: usize| (winners[pixel * stride + channel].to_bits() as usize, filters[channel]);
        vectorized!(self.simd, self.lists.scatter(block, place));
        framed.fill(0.0);
        // The rows' padding is zero, so whole vectors add nothing beyond the patch.
        let source = (weights, Run(self.patch_vectors.len()));
        add_terms(self.simd, &self.lists, 1.0, source, (framed, &self.patch_vectors[..]), &self.corners);
    }
}

impl<S: Simd> Operator for PooledConv<S> {
    fn layouts(&self) -> Vec<(TensorId, Layout)> {
        let ([_, width], taps, channels) = (self.conv.window.size, self.conv.window.taps(), self.frame.inner.channels);
        let stored = |at: usize| at % taps / width * self.row_len + at % width * channels + at / taps;
        let columns = (0..channels * taps).map(|at| stored(at) as u32).collect();
        let len = self.output.channels * self.filter_len();
        vec![(self.conv.weight, Layout { rows: self.filters.clone(), columns, len })]
    }

    fn samples_at_once(&self) -> Option<usize> {
        Some(1)
    }

    fn forward(&mut self, pass: &mut Pass, inputs: &[&[f32]], output: &mut [f32]) {
        let begins = pass.begins_batch();
        let Scratch { input: framed, weights: panels, result: convolved, spare: pooled, .. } = pass.scratch;
        let shape = Panels::new::<S>(self.patch.len(), padded::<S>(self.output.channels));
        let panels = panels.room_for(shape.len());
        if begins {
            self.arrange_panels(pass.weights.get(self.conv.weight), shape, panels);
            self.winners.room_for(pass.batch * self.winners_len());
        }
        let left = Left { values: self.frame.fill(inputs[0], framed, begins), rows: &self.corners, depth: &self.patch };
        let convolved = convolved.room_for(self.corners.len() * shape.columns);
        let outcome = self.conv.bias.map_or(Outcome::Set, |bias| Outcome::SetWithBias(pass.weights.get(bias)));
        multiply(self.simd, left, shape.right(panels), Target::plain::<S>(convolved, &self.pixels), outcome);
        let pooled = pooled.room_for(output.len() + S::F32_LANES);
        self.pool(pass.samples.start, convolved, pooled);
        output.copy_from_slice(&pooled[..output.len()]);
        clamp_in_place(self.simd, self.clamp, output);
    }

    fn backward(&mut self, pass: &mut Pass, incoming: &[f32], saved: &[&[f32]], outgoing: &mut [Option<&mut [f32]>]) {
        let (sample, begins, ends) = (pass.samples.start, pass.begins_batch(), pass.ends_batch());
        let Scratch { input: framed, result: spread, gradient: sums, .. } = pass.scratch;
        // The input's gradient comes first, since it needs the weights from before the step.
        if let [Some(outgoing)] = outgoing {
            let spread = spread.room_for(self.frame.len(1));
            self.spread_gradient(sample, incoming, pass.weights.get(self.conv.weight), spread);
            self.frame.cut_out(spread, outgoing);
        }
        if let Some(destination) = pass.weights.destination(self.conv.weight) {
            let sums = sums.room_for(self.output.channels * self.filter_len());
            if begins {
                sums.fill(0.0);
            }
            self.add_weight_gradient(sample, incoming, self.frame.fill(saved[0], framed, begins), sums);
            if ends {
                // The rows' padding has collected the pixels beside each patch, which must not reach the weights.
                sums.chunks_exact_mut(self.row_len).for_each(|row| row[self.row..].fill(0.0));
                vectorized!(self.simd, destination.add(sums));
            }
        }
        vectorized!(self.simd, pass.add_row_sums(self.conv.bias, incoming, &mut self.bias_gradient));
    }
}
