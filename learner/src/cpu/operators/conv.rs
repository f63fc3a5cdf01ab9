//! A convolution whose gradients are dense. Each of its three sums is a matrix product for each group.

use super::frame::Frame;
use super::row_sums::RowSums;
use super::spread::Spread;
use super::winograd::Winograd;
use crate::cpu::arrangement::Layout;
use crate::cpu::elementwise::clamp_in_place;
use crate::cpu::kernels::{
    Left, Lookahead, Outcome, Right, Target, multiply, multiply_lanes, panel_width, reads_only_columns, vectorized,
};
use crate::cpu::operator::{Operator, Pass, Scratch};
use crate::cpu::panels::{Panels, multiples};
use crate::cpu::weights::Destination;
use fedclock_graph::{Clamp, Conv, Extent, Stage, TensorId};
use pulp::Simd;

/// So many output pixels at a time make it worth while to fetch the weights, and still fit in the cache.
const PIXELS_AT_ONCE: usize = 190;
/// Fewer samples are taken at a time if their frames would have more floats than this.
const LARGEST_FRAMES: usize = 1 << 20;
/// A gradient with more channels than this is copied into panels, since its rows would be too far apart.
const WIDEST_UNPACKED: usize = 192;

/// How a convolution divides into matrix products. A depthwise one is a single product, with a group in each lane.
#[derive(Clone, Copy)]
pub(super) struct Blocks {
    pub(super) count: usize,
    /// The input channels that one output channel reads.
    pub(super) inputs: usize,
    /// The output channels of a block.
    pub(super) outputs: usize,
    pub(super) is_depthwise: bool,
    /// A block's weights, with a row for each tap and input channel, and a column for each output channel.
    pub(super) weights: Panels,
}

impl Blocks {
    fn new<S: Simd>(conv: Conv, input: Extent, output: Extent) -> Self {
        let is_depthwise = conv.groups > 1 && conv.groups == input.channels && conv.groups == output.channels;
        let count = if is_depthwise { 1 } else { conv.groups };
        let inputs = input.channels / conv.groups;
        let outputs = output.channels / count;
        Self { count, inputs, outputs, is_depthwise, weights: Panels::new::<S>(conv.window.taps() * inputs, outputs) }
    }

    pub(super) fn multiply<S: Simd>(
        self,
        simd: S,
        left: Left,
        right: Right,
        target: Target,
        outcome: Outcome,
        ahead: &mut Lookahead,
    ) {
        match self.is_depthwise {
            true => multiply_lanes(simd, left, right, target, outcome, ahead),
            false => multiply(simd, left, right, target, outcome, ahead),
        }
    }
}

/// How the backward pass is worked out.
enum Gradients {
    Direct(Spread),
    Winograd(Winograd),
}

pub(super) struct DenseConv<S> {
    simd: S,
    conv: Conv,
    clamp: Option<Clamp>,
    output: Extent,
    blocks: Blocks,
    at_once: usize,
    frame: Frame,
    /// For each output pixel of `at_once` samples, its corner in the frame and its start in the output.
    corners: Vec<u32>,
    pixels: Vec<u32>,
    /// For each row of a block's weights, the distance of its input from the corner, and its start in a panel.
    patch: Vec<u32>,
    weight_rows: Vec<u32>,
    gradients: Gradients,
    bias_gradient: RowSums,
}

impl<S: Simd> DenseConv<S> {
    pub(super) fn new(simd: S, stage: &Stage, conv: Conv) -> Self {
        let (input, output) = (stage.node.input, stage.node.output);
        let blocks = Blocks::new::<S>(conv, input, output);
        let mut frame = Frame::for_window(input, conv.window, output);
        frame.is_read_by_lanes = blocks.is_depthwise;
        let winograd = Winograd::if_quicker(conv, input, output, blocks.weights);
        let at_once = winograd.map_or(PIXELS_AT_ONCE.div_ceil(output.pixels()), Winograd::samples_at_once);
        let at_once = at_once.min(LARGEST_FRAMES.div_ceil(frame.outer.len()));
        let direct = || Gradients::Direct(Spread::new::<S>(conv.window, input, output, blocks, at_once));
        Self {
            corners: frame.corners(conv.window, output, at_once),
            pixels: multiples(at_once * output.pixels(), output.channels),
            patch: frame.patch(conv.window, blocks.inputs),
            weight_rows: blocks.weights.row_starts(),
            gradients: winograd.map_or_else(direct, Gradients::Winograd),
            bias_gradient: RowSums::new(conv.bias, output.channels),
            clamp: stage.clamp,
            simd,
            conv,
            output,
            blocks,
            at_once,
            frame,
        }
    }

    fn add_weight_gradient(&self, pass: &mut Pass, incoming: &[f32], input: &[f32]) {
        let (simd, blocks, channels) = (self.simd, self.blocks, self.output.channels);
        let (begins, ends) = (pass.begins_batch(), pass.ends_batch());
        let Some(Destination { values, scale }) = pass.weights.destination(self.conv.weight) else { return };
        let Scratch { input: framed, gradient, spare, .. } = pass.scratch;
        let framed = self.frame.fill_if_needed(input, framed, begins);
        let corners = &self.corners[..incoming.len() / channels];
        let mut add_to = |sums: &mut [f32], scale: f32| {
            for (block, sums) in sums.chunks_exact_mut(blocks.weights.len()).take(blocks.count).enumerate() {
                let own = &incoming[block * blocks.outputs..];
                let right = if reads_only_columns::<S>(blocks.outputs) && channels <= WIDEST_UNPACKED {
                    Right {
                        values: own,
                        columns: blocks.outputs,
                        row_stride: channels,
                        panel_stride: panel_width::<S>(),
                    }
                } else {
                    let panels = Panels::new::<S>(corners.len(), blocks.outputs);
                    let packed = spare.room_for(panels.len());
                    panels.pack(simd, own.chunks(channels).map(|pixel| &pixel[..blocks.outputs]), packed);
                    panels.right(packed)
                };
                let left = Left { values: &framed[block * blocks.inputs..], rows: &self.patch, depth: corners };
                blocks.multiply(
                    simd,
                    left,
                    right,
                    blocks.weights.target(sums, &self.weight_rows),
                    Outcome::Add(scale),
                    &mut pass.ahead,
                );
            }
        };
        if begins && ends {
            return add_to(values, scale);
        }
        // The batch's gradient is summed first. Adding each part to the weights would round more of it away.
        let sums = gradient.room_for(values.len());
        if begins {
            sums.fill(0.0);
        }
        add_to(sums, 1.0);
        if ends {
            vectorized!(simd, Destination { values, scale }.add(sums));
        }
    }
}

impl<S: Simd> Operator for DenseConv<S> {
    fn layouts(&self) -> Vec<(TensorId, Layout)> {
        let Blocks { count, inputs, outputs, weights, .. } = self.blocks;
        let taps = self.conv.window.taps();
        let filter = |channel: usize| channel / outputs * weights.len() + weights.column_start(channel % outputs);
        let rows = (0..self.output.channels).map(|channel| filter(channel) as u32).collect();
        let columns = (0..inputs * taps).map(|at| self.weight_rows[at % taps * inputs + at / taps]).collect();
        vec![(self.conv.weight, Layout { rows, columns, len: count * weights.len() })]
    }

    fn samples_at_once(&self) -> Option<usize> {
        Some(self.at_once)
    }

    fn forward(&mut self, pass: &mut Pass, inputs: &[&[f32]], output: &mut [f32]) {
        let blocks = self.blocks;
        let begins = pass.begins_batch();
        let framed = self.frame.fill_if_needed(inputs[0], &mut pass.scratch.input, begins);
        let pixels = output.len() / self.output.channels;
        let bias = self.conv.bias.map(|bias| pass.weights.get(bias));
        for block in 0..blocks.count {
            let left =
                Left { values: &framed[block * blocks.inputs..], rows: &self.corners[..pixels], depth: &self.patch };
            let right = blocks.weights.right(&pass.weights.get(self.conv.weight)[block * blocks.weights.len()..]);
            let target = Target::plain::<S>(&mut output[block * blocks.outputs..], &self.pixels[..pixels]);
            let outcome = bias.map_or(Outcome::Set, |bias| Outcome::SetWithBias(&bias[block * blocks.outputs..]));
            blocks.multiply(self.simd, left, right, target, outcome, &mut pass.ahead);
        }
        clamp_in_place(self.simd, self.clamp, output);
    }

    fn backward(&mut self, pass: &mut Pass, incoming: &[f32], saved: &[&[f32]], outgoing: &mut [Option<&mut [f32]>]) {
        let outgoing = outgoing[0].as_deref_mut();
        match &self.gradients {
            Gradients::Winograd(winograd) => winograd.backward(self.simd, pass, incoming, saved[0], outgoing),
            Gradients::Direct(spread) => {
                // The input's gradient comes first, since it needs the weights from before the step.
                if let Some(outgoing) = outgoing {
                    spread.run(self.simd, pass, self.conv.weight, incoming, outgoing);
                }
                self.add_weight_gradient(pass, incoming, saved[0]);
            }
        }
        vectorized!(self.simd, self.bias_gradient.add(pass, incoming));
    }
}
