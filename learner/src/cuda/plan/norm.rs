//! The launches of norms, for `norm.cu`, which explains sets, planes and runs.

use super::launch::{Blocks, Operand, Region, Size, lanes_for, operands, width_for};
use super::{Call, Mode, Planner};
use crate::cuda::device::THREADS;
use fedclock_graph::{Clamp, Norm, Scope};

/// A norm's sizes.
struct Sets {
    pixels: usize,
    channels: usize,
    /// `BY_CHANNEL`, `BY_GROUP` or `BY_PIXEL` in `norm.cu`.
    scope_number: usize,
    /// The channels in a set.
    run: usize,
    count: Size,
}

impl Sets {
    fn of(call: &Call, norm: &Norm) -> Self {
        let (pixels, channels) = (call.stage.node.input.pixels(), call.stage.node.input.channels);
        let (scope_number, run, count) = match norm.scope {
            Scope::Batch { .. } | Scope::Stored { .. } => (0, 1, Size::fixed(channels)),
            Scope::Groups { groups } => (1, channels / groups, Size::per_sample(groups)),
            Scope::Pixel => (2, channels, Size::per_sample(pixels)),
        };
        Self { pixels, channels, scope_number, run, count }
    }

    fn lanes(&self) -> usize {
        lanes_for(self.channels, self.pixels)
    }

    fn run_threads(&self) -> usize {
        self.run.next_power_of_two().min(32)
    }

    /// `Norm` in `norm.cu`.
    fn shape(&self) -> [usize; 6] {
        [self.pixels, self.channels, self.scope_number, self.run, self.lanes(), self.run_threads()]
    }

    fn over_planes(&self) -> Blocks {
        let copies = (self.channels / width_for(self.channels)).div_ceil(self.lanes());
        Blocks { work: Size::per_sample(1), share: 1, copies }
    }

    fn over_runs(&self) -> Blocks {
        Blocks { work: self.count, share: THREADS / self.run_threads(), copies: 1 }
    }

    fn over_channels(&self) -> Blocks {
        Blocks::over_items(Size::fixed(self.channels))
    }
}

impl Planner<'_> {
    /// The mean and the scale of each set.
    fn statistics(&mut self, call: &Call, sets: &Sets) -> [Region; 2] {
        [0, 1].map(|number| self.kept(call, number, sets.count))
    }

    /// Two sums for each plane.
    fn plane_sums(&mut self, sets: &Sets) -> [Region; 2] {
        [0, 1].map(|number| self.scratch(number, Size::per_sample(sets.channels)))
    }

    /// The shift and the tilt of each set. They and the planes' sums last from `MeasureGradient` to `Backward`, which
    /// a program has one after the other.
    fn set_sums(&mut self, sets: &Sets) -> [Region; 2] {
        [2, 3].map(|number| self.scratch(number, sets.count))
    }

    /// `NORM_PARAMETERS` in `norm.cu`, and then `more`.
    fn norm_operands(&mut self, call: &Call, norm: &Norm, x: Region, more: Vec<Operand>) -> Vec<Operand> {
        let [means, scales] = self.statistics(call, &Sets::of(call, norm));
        let Clamp { min, max } = call.stage.clamp.unwrap_or(Clamp::NONE);
        [operands![x, means, scales, self.tensor(norm.weight), self.tensor(norm.bias), min, max], more].concat()
    }

    pub(super) fn measure(&mut self, call: &Call, norm: &Norm) {
        let sets = Sets::of(call, norm);
        let x = call.reads[0];
        let [means, scales] = self.statistics(call, &sets).map(Region::output);
        if norm.scope == Scope::Pixel {
            let operands = operands![norm.epsilon, x, Operand::NO_FLOATS, means, scales];
            return self.launch("measure_runs", &sets.shape(), sets.over_runs(), operands);
        }
        let [plane_means, spreads] = self.plane_sums(&sets);
        let operands = operands![x, plane_means.output(), spreads.output()];
        self.launch("measure_planes", &sets.shape(), sets.over_planes(), operands);
        if let Scope::Batch { mean, variance, momentum } = norm.scope {
            let mut operands = operands![sets.pixels, sets.channels, norm.epsilon, momentum, plane_means, spreads];
            operands.extend([means, scales, self.tensor(mean), self.tensor(variance)]);
            self.launch("measure_channels", &[], sets.over_channels(), operands);
        } else {
            let operands = operands![norm.epsilon, plane_means, spreads, means, scales];
            self.launch("measure_runs", &sets.shape(), sets.over_runs(), operands);
        }
    }

    pub(super) fn norm_forward(&mut self, call: &Call, norm: &Norm) {
        let sets = Sets::of(call, norm);
        let stored = match norm.scope {
            Scope::Batch { mean, variance, .. } if self.mode == Mode::Evaluation => Some([mean, variance]),
            Scope::Stored { mean, variance } => Some([mean, variance]),
            _ => None,
        };
        if let Some([mean, variance]) = stored {
            let [means, scales] = self.statistics(call, &sets).map(Region::output);
            let operands =
                operands![sets.channels, norm.epsilon, self.tensor(mean), self.tensor(variance), means, scales];
            self.launch("recall_channels", &[], sets.over_channels(), operands);
        }
        let y = call.output();
        let operands = self.norm_operands(call, norm, call.reads[0], operands![y.output()]);
        self.launch("norm_forward", &sets.shape(), Blocks::over_floats(y.size), operands);
    }

    pub(super) fn measure_gradient(&mut self, call: &Call, norm: &Norm) {
        let sets = Sets::of(call, norm);
        let (dy, x) = (call.reads[0], call.reads[1]);
        let [for_bias, for_weight] = self.plane_sums(&sets);
        let operands = self.norm_operands(call, norm, x, operands![dy, for_bias.output(), for_weight.output()]);
        self.launch("sum_plane_gradients", &sets.shape(), sets.over_planes(), operands);

        let [shifts, tilts] = self.set_sums(&sets).map(Region::output);
        match norm.scope {
            Scope::Stored { .. } => {}
            Scope::Batch { .. } => {
                let weight = self.tensor(norm.weight);
                let operands = operands![sets.pixels, sets.channels, weight, for_bias, for_weight, shifts, tilts];
                self.launch("sum_channel_gradients", &[], sets.over_channels(), operands);
            }
            Scope::Groups { .. } | Scope::Pixel => {
                let operands = self.norm_operands(call, norm, x, operands![dy, for_bias, for_weight, shifts, tilts]);
                self.launch("sum_run_gradients", &sets.shape(), sets.over_runs(), operands);
            }
        }
    }

    pub(super) fn norm_backward(&mut self, call: &Call, norm: &Norm) {
        let sets = Sets::of(call, norm);
        // The input's gradient comes first, since it needs the weights from before the step.
        if let Some(dx) = call.writes[0] {
            let [shifts, tilts] = match norm.scope {
                Scope::Stored { .. } => [Operand::NO_FLOATS; 2],
                _ => self.set_sums(&sets).map(Operand::from),
            };
            let more = operands![call.reads[0], shifts, tilts, dx.output()];
            let operands = self.norm_operands(call, norm, call.reads[1], more);
            self.launch("norm_input_gradient", &sets.shape(), Blocks::over_floats(dx.size), operands);
        }
        if self.is_trained(norm.weight) || self.is_trained(norm.bias) {
            let [for_bias, for_weight] = self.plane_sums(&sets);
            let [d_weight, d_bias] = [norm.weight, norm.bias].map(|id| self.gradient(id));
            let operands = operands![sets.channels, for_bias, for_weight, d_weight, d_bias];
            self.launch("norm_weight_gradient", &[], sets.over_channels(), operands);
        }
    }
}
