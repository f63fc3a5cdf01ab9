//! Batch, group and layer norm, with the clamp that can be fused into them.
//!
//! A *unit* is a run of pixels in which each channel is treated alike: the batch, a sample or a pixel. Within a unit, a
//! *group* of channels shares a mean and a variance. Each action is then one pass with coefficients for each channel.

use crate::cpu::kernels::{map_channels, period, sum_channels, vectorized};
use crate::cpu::operator::{Operator, Pass};
use crate::cpu::weights::Weights;
use fedclock_graph::{Clamp, Norm, Scope, Stage};
use pulp::Simd;

#[derive(Clone, Copy, Default)]
struct Group {
    mean: f32,
    /// 1 / √(variance + epsilon).
    scale: f32,
    /// An element's gradient gets `tilt` × x + `lift` from its part in the group's mean and variance.
    tilt: f32,
    lift: f32,
}

/// Numbers for each channel of one unit, repeated to a period. The output before its clamp is `factor` × x + `shift`.
struct Coefficients {
    /// What is taken from x before it is summed, so that the sums lose no digits to a large mean.
    centre: Vec<f32>,
    factor: Vec<f32>,
    shift: Vec<f32>,
    tilt: Vec<f32>,
    lift: Vec<f32>,
}

pub(super) struct Normalizer<S> {
    simd: S,
    norm: Norm,
    clamp: Clamp,
    channels: usize,
    sample_len: usize,
    /// The floats in a unit, unless that is the batch.
    unit_len: Option<usize>,
    /// The channels in a group.
    group_width: usize,
    /// The groups of each unit of the batch.
    groups: Vec<Group>,
    coefficients: Coefficients,
    /// Two sums for each place in a period, and the same for each channel over the unit so far.
    sums: [Vec<f32>; 2],
    totals: [Vec<f64>; 2],
    bias_gradient: Vec<f32>,
    weight_gradient: Vec<f32>,
}

/// The part of a unit that a pass has.
struct Piece {
    unit: usize,
    floats: std::ops::Range<usize>,
    begins_unit: bool,
    ends_unit: bool,
}

/// Repeats the first `channels` values to the end.
#[inline(always)]
fn repeat(values: &mut [f32], channels: usize) {
    let mut filled = channels;
    while filled < values.len() {
        let count = filled.min(values.len() - filled);
        values.copy_within(..count, filled);
        filled += count;
    }
}

/// The incoming gradient, or zero where the clamp is flat at `output`.
#[inline(always)]
fn through_clamp<S: Simd>(simd: S, [min, max]: [S::f32s; 2], output: S::f32s, incoming: S::f32s) -> S::f32s {
    // Vector minima and maxima are no faster here, and this way NaN passes, as it does in PyTorch.
    let zero = simd.splat_f32s(0.0);
    let above = simd.select_f32s(simd.less_than_or_equal_f32s(output, min), zero, incoming);
    simd.select_f32s(simd.less_than_or_equal_f32s(max, output), zero, above)
}

impl<S: Simd> Normalizer<S> {
    pub(super) fn new(simd: S, stage: &Stage, norm: Norm) -> Self {
        let extent = stage.node.input;
        let channels = extent.channels;
        let (unit_len, group_width) = match norm.scope {
            Scope::Batch { .. } | Scope::Stored { .. } => (None, 1),
            Scope::Groups { groups } => (Some(extent.len()), channels / groups),
            Scope::Pixel => (Some(channels), channels),
        };
        let longest_useful = unit_len.map_or(usize::MAX, |len| len.next_multiple_of(S::F32_LANES));
        let row = || vec![0.0; period::<S>(channels).min(longest_useful)];
        Self {
            coefficients: Coefficients { centre: row(), factor: row(), shift: row(), tilt: row(), lift: row() },
            sums: [row(), row()],
            totals: [vec![0.0; channels], vec![0.0; channels]],
            bias_gradient: vec![0.0; channels],
            weight_gradient: vec![0.0; channels],
            groups: Vec::new(),
            clamp: stage.clamp.unwrap_or(Clamp::NONE),
            sample_len: extent.len(),
            simd,
            norm,
            channels,
            unit_len,
            group_width,
        }
    }

    /// The units of this pass. It also makes room for their groups.
    fn pieces(&mut self, pass: &Pass) -> impl Iterator<Item = Piece> + use<S> {
        let len = pass.samples.len() * self.sample_len;
        let units_in = |samples: usize| self.unit_len.map(|unit_len| samples * self.sample_len / unit_len);
        let first = units_in(pass.samples.start).unwrap_or(0);
        let groups = units_in(pass.batch).unwrap_or(1) * self.channels / self.group_width;
        self.groups.resize(groups, Group::default());
        let begins_unit = self.unit_len.is_some() || pass.begins_batch();
        let ends_unit = self.unit_len.is_some() || pass.ends_batch();
        let step = self.unit_len.unwrap_or(len);
        let piece = move |place: usize| Piece {
            unit: first + place,
            floats: place * step..(place + 1) * step,
            begins_unit,
            ends_unit,
        };
        (0..len / step).map(piece)
    }

    /// The pixels in a unit.
    fn unit_pixels(&self, pass: &Pass) -> f64 {
        (self.unit_len.unwrap_or(pass.batch * self.sample_len) / self.channels) as f64
    }

    fn groups_of(&self, unit: usize) -> std::ops::Range<usize> {
        let count = self.channels / self.group_width;
        unit * count..(unit + 1) * count
    }

    /// Moves the sums of a piece into the totals of its unit.
    #[inline(always)]
    fn collect_sums(&mut self, piece: &Piece) {
        for (totals, sums) in self.totals.iter_mut().zip(&mut self.sums) {
            if piece.begins_unit {
                totals.fill(0.0);
            }
            for pixel in sums.chunks(self.channels) {
                totals.iter_mut().zip(pixel).for_each(|(total, &sum)| *total += f64::from(sum));
            }
            sums.fill(0.0);
        }
    }

    /// Works out a unit's means and variances from its totals of x − centre, and of that squared.
    fn conclude_measuring(&mut self, pass: &mut Pass, unit: usize) {
        let pixels = self.unit_pixels(pass);
        let count = pixels * self.group_width as f64;
        let [sums, squares] = &self.totals;
        let centre = |channel: usize| f64::from(self.coefficients.centre[channel]);
        for (number, place) in self.groups_of(unit).enumerate() {
            let channels = number * self.group_width..(number + 1) * self.group_width;
            let mean = channels.clone().map(|channel| sums[channel] + pixels * centre(channel)).sum::<f64>() / count;
            let squares_about_mean = |channel: usize| {
                let gap = centre(channel) - mean;
                squares[channel] + gap * (2.0 * sums[channel] + pixels * gap)
            };
            let variance = channels.map(squares_about_mean).sum::<f64>() / count;
            // Rounding can leave it just below zero.
            let variance = if variance < 0.0 { 0.0 } else { variance };
            let scale = 1.0 / (variance + f64::from(self.norm.epsilon)).sqrt();
            self.groups[place] = Group { mean: mean as f32, scale: scale as f32, tilt: 0.0, lift: 0.0 };
            if let Scope::Batch { mean: means, variance: variances, momentum } = self.norm.scope {
                for (buffer, measured) in [(means, mean), (variances, variance * count / (count - 1.0))] {
                    if let Some(running) = pass.weights.buffer_mut(buffer) {
                        running[number] = (1.0 - momentum) * running[number] + momentum * measured as f32;
                    }
                }
            }
        }
    }

    /// Takes the means and variances from the buffers, where this pass has measured none.
    fn use_stored_statistics(&mut self, pass: &Pass) {
        let (means, variances) = match self.norm.scope {
            Scope::Stored { mean, variance } => (mean, variance),
            Scope::Batch { mean, variance, .. } if pass.step.is_none() => (mean, variance),
            _ => return,
        };
        let stored = pass.weights.get(means).iter().zip(pass.weights.get(variances));
        for (group, (&mean, variance)) in self.groups.iter_mut().zip(stored) {
            *group = Group { mean, scale: 1.0 / (variance + self.norm.epsilon).sqrt(), tilt: 0.0, lift: 0.0 };
        }
    }

    #[inline(always)]
    fn set_coefficients(&mut self, weights: &Weights, unit: usize) {
        let groups = &self.groups[self.groups_of(unit)];
        let Coefficients { centre, factor, shift, tilt, lift } = &mut self.coefficients;
        let [weight, bias] = [self.norm.weight, self.norm.bias].map(|tensor| tensor.map(|tensor| weights.get(tensor)));
        for (number, group) in groups.iter().enumerate() {
            for channel in number * self.group_width..(number + 1) * self.group_width {
                centre[channel] = group.mean;
                factor[channel] = group.scale * weight.map_or(1.0, |weight| weight[channel]);
                shift[channel] = bias.map_or(0.0, |bias| bias[channel]) - factor[channel] * group.mean;
                tilt[channel] = group.tilt;
                lift[channel] = group.lift;
            }
        }
        for values in [centre, factor, shift, tilt, lift] {
            repeat(values, self.channels);
        }
    }

    /// Works out what follows from a unit's totals of the gradient, and of the gradient × (x − mean).
    fn conclude_gradient(&mut self, pass: &Pass, unit: usize) {
        let count = self.unit_pixels(pass) * self.group_width as f64;
        let weight = self.norm.weight.map(|weight| pass.weights.get(weight));
        for (number, place) in self.groups_of(unit).enumerate() {
            let group = &mut self.groups[place];
            let scale = f64::from(group.scale);
            let mut weighted = [0.0; 2];
            for channel in number * self.group_width..(number + 1) * self.group_width {
                let [sum, moment] = [self.totals[0][channel], self.totals[1][channel]];
                self.bias_gradient[channel] += sum as f32;
                self.weight_gradient[channel] += (moment * scale) as f32;
                let weight = f64::from(weight.map_or(1.0, |weight| weight[channel]));
                weighted[0] += weight * sum;
                weighted[1] += weight * moment;
            }
            if !matches!(self.norm.scope, Scope::Stored { .. }) {
                let tilt = -scale * scale * scale * weighted[1] / count;
                group.tilt = tilt as f32;
                group.lift = (-scale * weighted[0] / count - tilt * f64::from(group.mean)) as f32;
            }
        }
    }

    #[inline(always)]
    fn limits(&self) -> [S::f32s; 2] {
        [self.simd.splat_f32s(self.clamp.min), self.simd.splat_f32s(self.clamp.max)]
    }
}

impl<S: Simd> Operator for Normalizer<S> {
    fn measure(&mut self, pass: &mut Pass, input: &[f32]) {
        let simd = self.simd;
        vectorized!(simd, {
            for piece in self.pieces(pass) {
                let input = &input[piece.floats.clone()];
                let centre = &mut self.coefficients.centre;
                if piece.begins_unit {
                    // A pixel in the middle is more typical than one at the border.
                    let middle = input.len() / self.channels / 2;
                    centre[..self.channels].copy_from_slice(&input[middle * self.channels..][..self.channels]);
                    repeat(centre, self.channels);
                }
                let [sums, squares] = &mut self.sums;
                sum_channels(
                    simd,
                    [input],
                    [centre],
                    [sums, squares],
                    #[inline(always)]
                    |[x], [centre]| {
                        let centred = simd.sub_f32s(x, centre);
                        [centred, simd.mul_f32s(centred, centred)]
                    },
                );
                self.collect_sums(&piece);
                if piece.ends_unit {
                    self.conclude_measuring(pass, piece.unit);
                }
            }
        })
    }

    fn forward(&mut self, pass: &mut Pass, inputs: &[&[f32]], output: &mut [f32]) {
        let simd = self.simd;
        vectorized!(simd, {
            let [min, max] = self.limits();
            for Piece { unit, floats, begins_unit, .. } in self.pieces(pass) {
                if begins_unit {
                    self.use_stored_statistics(pass);
                    self.set_coefficients(&pass.weights, unit);
                }
                let Coefficients { factor, shift, .. } = &self.coefficients;
                let input = &inputs[0][floats.clone()];
                map_channels(
                    simd,
                    [input],
                    [factor, shift],
                    &mut output[floats],
                    #[inline(always)]
                    |[x], [factor, shift]| {
                        let y = simd.mul_add_e_f32s(factor, x, shift);
                        let raised = simd.select_f32s(simd.less_than_f32s(y, min), min, y);
                        simd.select_f32s(simd.less_than_f32s(max, raised), max, raised)
                    },
                );
            }
        })
    }

    fn measure_gradient(&mut self, pass: &mut Pass, incoming: &[f32], input: &[f32]) {
        if pass.begins_batch() {
            self.bias_gradient.fill(0.0);
            self.weight_gradient.fill(0.0);
        }
        let simd = self.simd;
        vectorized!(simd, {
            let limits = self.limits();
            for piece in self.pieces(pass) {
                if piece.begins_unit {
                    self.set_coefficients(&pass.weights, piece.unit);
                }
                let Coefficients { centre, factor, shift, .. } = &self.coefficients;
                let operands = [&incoming[piece.floats.clone()], &input[piece.floats.clone()]];
                let [sums, moments] = &mut self.sums;
                sum_channels(
                    simd,
                    operands,
                    [centre, factor, shift],
                    [sums, moments],
                    #[inline(always)]
                    |[incoming, x], [mean, factor, shift]| {
                        let gradient = through_clamp(simd, limits, simd.mul_add_e_f32s(factor, x, shift), incoming);
                        [gradient, simd.mul_f32s(gradient, simd.sub_f32s(x, mean))]
                    },
                );
                self.collect_sums(&piece);
                if piece.ends_unit {
                    self.conclude_gradient(pass, piece.unit);
                }
            }
        })
    }

    fn backward(&mut self, pass: &mut Pass, incoming: &[f32], saved: &[&[f32]], outgoing: &mut [Option<&mut [f32]>]) {
        let simd = self.simd;
        if let [Some(outgoing)] = outgoing {
            vectorized!(simd, {
                let limits = self.limits();
                for Piece { unit, floats, begins_unit, .. } in self.pieces(pass) {
                    if begins_unit {
                        self.set_coefficients(&pass.weights, unit);
                    }
                    let Coefficients { factor, shift, tilt, lift, .. } = &self.coefficients;
                    let operands = [&incoming[floats.clone()], &saved[0][floats.clone()]];
                    map_channels(
                        simd,
                        operands,
                        [factor, shift, tilt, lift],
                        &mut outgoing[floats],
                        #[inline(always)]
                        |[incoming, x], [factor, shift, tilt, lift]| {
                            let gradient = through_clamp(simd, limits, simd.mul_add_e_f32s(factor, x, shift), incoming);
                            simd.mul_add_e_f32s(factor, gradient, simd.mul_add_e_f32s(tilt, x, lift))
                        },
                    );
                }
            })
        }
        if pass.ends_batch() {
            for (tensor, gradient) in [(self.norm.weight, &self.weight_gradient), (self.norm.bias, &self.bias_gradient)]
            {
                if let Some(destination) = tensor.and_then(|tensor| pass.weights.destination(tensor)) {
                    destination.add(gradient);
                }
            }
        }
    }
}
