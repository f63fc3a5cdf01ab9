//! The gradient of a dense convolution's input, which is a convolution of the incoming gradient.
//!
//! Under a stride, each input pixel meets only some of the window's taps. Pixels that meet the same ones form a
//! *lattice*, and each lattice is a product of its own, so that none multiplies by zeros.

use super::conv::Blocks;
use super::frame::Frame;
use crate::cpu::kernels::{Left, Outcome, Target};
use crate::cpu::operator::{Pass, Scratch};
use crate::cpu::panels::Panels;
use fedclock_graph::{Extent, TensorId, Window};
use pulp::Simd;

struct Lattice {
    taps: Vec<usize>,
    /// Its taps' weights, with a row for each tap and output channel, and a column for each input channel.
    weights: Panels,
    /// For each of its pixels, sample by sample, the corner in the framed gradient and the start in the result.
    corners: Vec<u32>,
    pixels: Vec<u32>,
    pixels_in_sample: usize,
    /// For each row of its weights, the distance of the gradient from the corner.
    patch: Vec<u32>,
}

pub(super) struct Spread {
    blocks: Blocks,
    frame: Frame,
    lattices: Vec<Lattice>,
}

impl Spread {
    /// It has tables for `samples` at a time.
    pub(super) fn new<S: Simd>(window: Window, input: Extent, output: Extent, blocks: Blocks, samples: usize) -> Self {
        let Window { size, stride, padding, dilation } = window;
        // Along an axis, input pixel i meets tap t at output pixel (i + padding − t × dilation) / stride, if that is
        // whole. With this much of a border before the gradient, the last tap has the offset 0.
        let lead = [0, 1].map(|axis| (window.reach(axis) - 1) / stride[axis]);
        let corner = |axis: usize, pixel: usize| (pixel + padding[axis]) / stride[axis];
        let offset = |axis: usize, tap: usize| lead[axis] - tap * dilation[axis] / stride[axis];
        let sides = [0, 1].map(|axis| corner(axis, input.sides()[axis] - 1) + lead[axis] + 1);
        let mut frame = Frame::new(output, lead, sides);
        frame.is_read_by_lanes = blocks.is_depthwise;
        let (rows_for_tap, columns) =
            if blocks.is_depthwise { (1, blocks.outputs) } else { (blocks.outputs, blocks.inputs) };

        let lattice = |first: [usize; 2]| {
            let meets = |axis: usize, tap: usize| {
                (first[axis] + padding[axis]) % stride[axis] == tap * dilation[axis] % stride[axis]
            };
            let taps: Vec<usize> =
                (0..window.taps()).filter(|tap| meets(0, tap / size[1]) && meets(1, tap % size[1])).collect();
            let distance = |tap: &usize| frame.at(offset(0, tap / size[1]), offset(1, tap % size[1]));
            let patch = taps.iter().flat_map(|tap| (distance(tap)..).take(rows_for_tap)).map(|at| at as u32).collect();
            let mut corners = Vec::new();
            let mut pixels = Vec::new();
            for sample in 0..samples {
                for y in (first[0]..input.height).step_by(stride[0]) {
                    for x in (first[1]..input.width).step_by(stride[1]) {
                        corners.push((sample * frame.outer.len() + frame.at(corner(0, y), corner(1, x))) as u32);
                        pixels.push((sample * input.len() + (y * input.width + x) * input.channels) as u32);
                    }
                }
            }
            let weights = Panels::new::<S>(taps.len() * rows_for_tap, columns);
            Lattice { taps, weights, pixels_in_sample: pixels.len() / samples, corners, pixels, patch }
        };
        let firsts_in_row = |y: usize| (0..stride[1].min(input.width)).map(move |x| [y, x]);
        let lattices = (0..stride[0].min(input.height)).flat_map(firsts_in_row).map(lattice).collect();
        Self { blocks, frame, lattices }
    }

    /// Writes the weights of each block's lattices one after another.
    fn turn_weights<S: Simd>(&self, simd: S, weights: &[f32], mut turned: &mut [f32]) {
        let Blocks { count, inputs, outputs, is_depthwise, weights: panels } = self.blocks;
        for weights in weights.chunks(panels.len()).take(count) {
            for lattice in &self.lattices {
                let own = turned.split_off_mut(..lattice.weights.len()).expect("there is room for all");
                for (place, &tap) in lattice.taps.iter().enumerate() {
                    if !is_depthwise {
                        panels.transpose_into(simd, weights, tap * inputs, (lattice.weights, own), place * outputs);
                        continue;
                    }
                    let pairs = weights.chunks(panels.panel_len()).zip(own.chunks_mut(lattice.weights.panel_len()));
                    for (from, to) in pairs {
                        to[place * panels.width..][..panels.width]
                            .copy_from_slice(&from[tap * panels.width..][..panels.width]);
                    }
                }
            }
        }
    }

    pub(super) fn run<S: Simd>(
        &self,
        simd: S,
        pass: &mut Pass,
        weight: TensorId,
        incoming: &[f32],
        outgoing: &mut [f32],
    ) {
        let (blocks, begins, samples) = (self.blocks, pass.begins_batch(), pass.samples.len());
        let Scratch { incoming: framed, weights: turned, .. } = pass.scratch;
        let turned =
            turned.room_for(blocks.count * self.lattices.iter().map(|lattice| lattice.weights.len()).sum::<usize>());
        if begins {
            self.turn_weights(simd, pass.weights.get(weight), turned);
        }
        let framed = self.frame.fill_if_needed(incoming, framed, begins);
        let mut turned = &turned[..];
        for block in 0..blocks.count {
            for lattice in &self.lattices {
                let weights = turned.split_off(..lattice.weights.len()).expect("there is room for all");
                let pixels = samples * lattice.pixels_in_sample;
                let left = Left {
                    values: &framed[block * blocks.outputs..],
                    rows: &lattice.corners[..pixels],
                    depth: &lattice.patch,
                };
                let target = Target::plain::<S>(&mut outgoing[block * blocks.inputs..], &lattice.pixels[..pixels]);
                blocks.multiply(simd, left, lattice.weights.right(weights), target, Outcome::Set, &mut pass.ahead);
            }
        }
    }
}
