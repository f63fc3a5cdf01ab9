//! A convolution with the max pool, and the clamp, that are fused into it.
//!
//! Only the winners of the pool have a gradient, and relu takes about half of those away. So the backward pass visits
//! the gradient's nonzero entries one by one.

use super::frame::Frame;
use super::row_sums::RowSums;
use crate::cpu::arrangement::Layout;
use crate::cpu::buffer::Buffer;
use crate::cpu::elementwise::clamp_in_place;
use crate::cpu::kernels::{
    Block, Columns, Left, Lists, Outcome, Run, Target, add_terms, load, multiply, padded, panel_width, store,
    transpose, vectorized,
};
use crate::cpu::operator::{Operator, Pass, Scratch};
use crate::cpu::panels::{Panels, multiples};
use crate::cpu::weights::Weights;
use fedclock_graph::{Clamp, Conv, Extent, FusedPool, Stage, TensorId, Window};
use pulp::Simd;

/// For a patch of no more vectors than this, multiplying by a zero is quicker than leaving it out.
const SMALL_PATCH: usize = 5;

/// The forward product. If the channels are so few that those of all a pool's contenders fit in one panel, then it
/// works these out together, under one window that covers all of theirs.
struct Forward {
    /// How far the window of each contender of a row lies from that row's corner, down and across.
    shifts: Vec<[usize; 2]>,
    window: Window,
    corners: Vec<u32>,
    patch: Vec<u32>,
    /// The floats from one contender to the next among the convolved values, and where each row starts there.
    stride: usize,
    rows: Vec<u32>,
    weights: Panels,
}

impl Forward {
    /// `corners` are those of all the contenders.
    fn new<S: Simd>(frame: Frame, window: Window, pool: Window, channels: usize, corners: &[u32]) -> Self {
        let shift = |tap: usize| [tap / pool.size[1] * window.stride[0], tap % pool.size[1] * window.stride[1]];
        let covering = [0, 1].map(|axis| window.size[axis] + shift(pool.taps() - 1)[axis]);
        let covering = Window { size: covering, ..window };
        let saves_work = 2 * covering.taps() < pool.taps() * window.taps();
        let is_together = saves_work && pool.taps() * channels <= panel_width::<S>();
        let (together, window, stride) =
            if is_together { (pool.taps(), covering, channels) } else { (1, window, padded::<S>(channels)) };
        let patch = frame.patch(window, frame.inner.channels);
        Self {
            shifts: (0..together).map(shift).collect(),
            corners: corners.iter().copied().step_by(together).collect(),
            rows: multiples(corners.len() / together, together * stride),
            weights: Panels::new::<S>(patch.len(), together * stride),
            window,
            patch,
            stride,
        }
    }
}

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
    forward: Forward,
    /// The bias of each column of the forward product.
    biases: Vec<f32>,
    /// How far the whole vectors that cover a patch lie from its corner.
    patch_vectors: Vec<u32>,
    /// Where each output channel's weights start.
    filters: Vec<u32>,
    /// For each sample, output pixel and channel, the winner's place in `corners`, as the bits of a `u32`.
    winners: Buffer,
    lists: Lists,
    masks: Vec<u64>,
    bias_gradient: RowSums,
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
        let corners: Vec<u32> = (0..output.pixels() * pool.taps()).map(corner).collect();
        let forward = Forward::new::<S>(frame, window, pool, output.channels, &corners);
        let vectors_of_row = |y: usize| (0..row).step_by(S::F32_LANES).map(move |x| (frame.at(y, 0) + x) as u32);
        Self {
            corners,
            pool_len: pool.taps(),
            biases: vec![0.0; forward.weights.columns],
            forward,
            patch_vectors: (0..window.size[0]).flat_map(vectors_of_row).collect(),
            filters: multiples(output.channels, window.size[0] * row_len),
            winners: Buffer::default(),
            lists: Lists::default(),
            masks: vec![0; output.channels],
            bias_gradient: RowSums::new(conv.bias, output.channels),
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

    /// Writes the weights and the biases as the forward product wants them.
    fn arrange_for_forward(&mut self, weights: &Weights, panels: &mut [f32]) {
        let Forward { shifts, window, stride, weights: shape, .. } = &self.forward;
        let (channels, inputs, filter_len) = (self.output.channels, self.frame.inner.channels, self.filter_len());
        let filters = weights.get(self.conv.weight);
        panels.fill(0.0);
        for (contender, [down, across]) in shifts.iter().enumerate() {
            for first in (0..channels).step_by(shape.width) {
                let size = [shape.width.min(channels - first), self.row];
                for y in 0..self.conv.window.size[0] {
                    let from = &filters[first * filter_len + y * self.row_len..];
                    let row = ((y + down) * window.size[1] + across) * inputs;
                    let to = &mut panels[shape.column_start(contender * stride + first) + row * shape.width..];
                    transpose(self.simd, size, (from, filter_len), (to, shape.width));
                }
            }
            if let Some(bias) = self.conv.bias {
                self.biases[contender * stride..][..channels].copy_from_slice(&weights.get(bias)[..channels]);
            }
        }
    }

    /// Pools the `convolved` values of `sample`, and notes its winners. `pool_len` is the operator's own.
    #[inline(always)]
    fn pool(&mut self, sample: usize, pool_len: usize, convolved: &[f32], pooled: &mut [f32]) {
        let (simd, channels, stride) = (self.simd, self.output.channels, self.forward.stride);
        let start = sample * self.output.len();
        let winners = &mut self.winners[start..];
        let number = |place: usize| simd.splat_f32s(f32::from_bits(place as u32));
        for pixel in 0..self.output.pixels() {
            let first = pixel * pool_len;
            let mut channel = 0;
            while channel < channels {
                let mut best = load::<S>(convolved, first * stride + channel);
                let mut winner = number(first);
                for later in 1..pool_len {
                    let value = load::<S>(convolved, (first + later) * stride + channel);
                    let is_better = simd.greater_than_f32s(value, best);
                    best = simd.select_f32s(is_better, value, best);
                    winner = simd.select_f32s(is_better, number(first + later), winner);
                }
                // The spare lanes spill into the next pixel, which then overwrites them.
                store::<S>(pooled, pixel * channels + channel, best);
                store::<S>(winners, pixel * channels + channel, winner);
                channel += S::F32_LANES;
            }
        }
    }

    /// One sample's incoming gradient as pixels × channels.
    fn block<'a>(&self, incoming: &'a [f32]) -> Block<'a> {
        let channels = self.output.channels;
        Block { values: incoming, stride: channels, rows: self.output.pixels(), columns: channels }
    }

    fn add_weight_gradient(&mut self, sample: usize, incoming: &[f32], framed: &[f32], sums: &mut [f32]) {
        let (simd, block, stride) = (self.simd, self.block(incoming), self.output.channels);
        let winners = &self.winners[sample * self.output.len()..];
        let corners = &self.corners[..];
        let corner = |pixel: usize, channel: usize| corners[winners[pixel * stride + channel].to_bits() as usize];
        let source = (framed, &self.patch_vectors[..]);
        let target = (sums, Run(self.patch_vectors.len()));
        if self.patch_vectors.len() <= SMALL_PATCH {
            return add_terms(simd, &Columns { block, origin: corner }, source, target, &self.filters);
        }
        vectorized!(simd, self.lists.gather(simd, block, &mut self.masks, corner));
        add_terms(simd, &self.lists, source, target, &self.filters);
    }

    fn spread_gradient(&mut self, sample: usize, incoming: &[f32], weights: &[f32], framed: &mut [f32]) {
        let (block, stride) = (self.block(incoming), self.output.channels);
        let winners = &self.winners[sample * self.output.len()..];
        let filters = &self.filters[..];
        self.lists.reset(self.corners.len(), block.columns);
        let place =
            |pixel: usize, channel: usize| (winners[pixel * stride + channel].to_bits() as usize, filters[channel]);
        vectorized!(self.simd, self.lists.scatter(block, place));
        framed.fill(0.0);
        // The rows' padding is zero, so whole vectors add nothing beyond the patch.
        let source = (weights, Run(self.patch_vectors.len()));
        add_terms(self.simd, &self.lists, source, (framed, &self.patch_vectors[..]), &self.corners);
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
        let panels = panels.room_for(self.forward.weights.len());
        if begins {
            self.arrange_for_forward(&pass.weights, panels);
            self.winners.room_for(pass.batch * self.output.len() + S::F32_LANES);
        }
        let Forward { corners, patch, stride, rows, weights, .. } = &self.forward;
        let left = Left { values: self.frame.fill(inputs[0], framed, begins), rows: corners, depth: patch };
        let convolved = convolved.room_for(self.corners.len() * stride + S::F32_LANES);
        let target = Target::plain::<S>(convolved, rows);
        multiply(self.simd, left, weights.right(panels), target, Outcome::SetWithBias(&self.biases), &mut pass.ahead);
        let pooled = pooled.room_for(output.len() + S::F32_LANES);
        // The usual pool is compiled by itself, with its loop unrolled.
        match self.pool_len {
            4 => vectorized!(self.simd, self.pool(pass.samples.start, 4, convolved, pooled)),
            other => vectorized!(self.simd, self.pool(pass.samples.start, other, convolved, pooled)),
        }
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
        vectorized!(self.simd, self.bias_gradient.add(pass, incoming));
    }
}
