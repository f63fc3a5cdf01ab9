//! The launches of convolutions and linear layers, for `conv.cu` and `depthwise.cu`.

use super::launch::{Blocks, Operand, Region, Size, lanes_for, operands, width_for};
use super::pool::Pooling;
use super::tile::{Along, Product, Reading};
use super::{Call, Planner};
use crate::cuda::device::THREADS;
use fedclock_graph::{Clamp, Conv, Extent, Node, TensorId, Window};

/// The scratch for a convolution's output before its fused pool, or for the gradient of that.
const UNPOOLED: usize = 0;
/// The scratch for the parts of a weight gradient.
const PARTS: usize = 1;
/// The fewest pixels that a thread adds up in a depthwise weight gradient, which pays for its block's final sums.
const DEPTHWISE_PIXELS_A_THREAD: usize = 24;

/// Both `Axis` structs of a window, as `shaped.cu` has them.
pub(super) fn axes(input: Extent, output: Extent, window: Window) -> Vec<usize> {
    let Window { size, stride, padding, dilation } = window;
    let axis = |i: usize| [input.sides()[i], output.sides()[i], size[i], stride[i], padding[i], dilation[i]];
    [axis(0), axis(1)].concat()
}

/// A convolution with its tensors.
#[derive(Clone, Copy)]
pub(super) struct Convolution {
    pub(super) input: Extent,
    pub(super) output: Extent,
    pub(super) window: Window,
    pub(super) groups: usize,
    pub(super) weight: TensorId,
    pub(super) bias: Option<TensorId>,
}

impl Convolution {
    fn of(node: &Node, conv: &Conv) -> Self {
        let Conv { window, groups, weight, bias } = *conv;
        let convolution = Self { input: node.input, output: node.output, window, groups, weight, bias };
        if !conv.is_linear(node.input, node.output) {
            return convolution;
        }
        // The weights' rows are in the order of the flattened image, so that image can count as one pixel.
        Self { input: Extent::vector(node.input.len()), window: Window::square(1, 1, 0), ..convolution }
    }

    /// `Conv` in `conv.cu`, and then `more`.
    fn shape(&self, more: &[usize]) -> Vec<usize> {
        let channels = [self.input.channels, self.output.channels, self.groups];
        [&axes(self.input, self.output, self.window)[..], &channels, more].concat()
    }

    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.groups == self.input.channels && self.groups == self.output.channels
    }

    /// The input channels of a group.
    fn inputs(&self) -> usize {
        self.input.channels / self.groups
    }

    /// The output channels of a group.
    fn outputs(&self) -> usize {
        self.output.channels / self.groups
    }

    fn weight_rows(&self) -> usize {
        self.window.taps() * self.inputs()
    }

    fn forward(&self) -> Product {
        Product {
            rows: Size::per_sample(self.output.pixels()),
            columns: self.outputs(),
            depth: Size::fixed(self.weight_rows()),
            copies: self.groups,
            a: Reading { along: Along::Depth, width: width_for(self.inputs()) },
            b: Reading { along: Along::Side, width: width_for(self.outputs()) },
        }
    }

    /// There is a copy for each group and each phase: see `phases_of` in `conv.cu`.
    fn input_gradient(&self) -> Product {
        let phases = [0, 1].map(|axis| if self.window.dilation[axis] == 1 { self.window.stride[axis] } else { 1 });
        let in_a_phase = |sides: [usize; 2]| sides[0].div_ceil(phases[0]) * sides[1].div_ceil(phases[1]);
        let reading = Reading { along: Along::Depth, width: width_for(self.outputs()) };
        Product {
            rows: Size::per_sample(in_a_phase(self.input.sides())),
            columns: self.inputs(),
            depth: Size::fixed(in_a_phase(self.window.size) * self.outputs()),
            copies: self.groups * phases[0] * phases[1],
            a: reading,
            b: reading,
        }
    }

    fn weight_gradient(&self) -> Product {
        Product {
            rows: Size::fixed(self.weight_rows() + usize::from(self.bias.is_some())),
            columns: self.outputs(),
            depth: Size::per_sample(self.output.pixels()),
            copies: self.groups,
            a: Reading { along: Along::Side, width: width_for(self.inputs()) },
            b: Reading { along: Along::Side, width: width_for(self.outputs()) },
        }
    }

    /// `WeightGradient` in `conv.cu`.
    fn gradient_shape(&self, parts: usize) -> [usize; 4] {
        [self.weight_rows(), usize::from(self.bias.is_some()), self.output.channels, parts]
    }

    /// The floats in the gradient of the weights and the bias.
    fn gradient_len(&self) -> usize {
        self.weight_gradient().rows.fixed * self.output.channels
    }
}

/// Enough blocks for a thread to take one pack of these channels.
fn over_packs(extent: Extent) -> Blocks {
    Blocks::over_items(Size::per_sample(extent.len() / width_for(extent.channels)))
}

impl Planner<'_> {
    pub(super) fn conv_forward(&mut self, call: &Call, conv: &Conv) {
        let convolution = Convolution::of(&call.stage.node, conv);
        let clamp = call.stage.clamp.unwrap_or(Clamp::NONE);
        let Some(pooling) = Pooling::fused_into(call.stage) else {
            return self.convolve(&convolution, clamp, call.reads[0], call.output());
        };
        let unpooled = self.scratch(UNPOOLED, Size::per_sample(convolution.output.len()));
        self.convolve(&convolution, clamp, call.reads[0], unpooled);
        self.pool(call, pooling, unpooled, call.output());
    }

    pub(super) fn conv_backward(&mut self, call: &Call, conv: &Conv) {
        let convolution = Convolution::of(&call.stage.node, conv);
        let mut dy = call.reads[0];
        if let Some(pooling) = Pooling::fused_into(call.stage) {
            dy = self.scratch(UNPOOLED, Size::per_sample(convolution.output.len()));
            self.unpool(call, pooling, call.reads[0], dy);
        }
        // The input's gradient comes first, since it needs the weights from before the step.
        if let Some(dx) = call.writes[0] {
            self.input_gradient(&convolution, dy, dx);
        }
        self.weight_gradient(&convolution, call.reads[1], dy);
    }

    pub(super) fn convolve(&mut self, conv: &Convolution, clamp: Clamp, x: Region, y: Region) {
        let operands = operands![x, self.tensor(conv.weight), self.tensor(conv.bias), clamp.min, clamp.max, y.output()];
        if conv.is_depthwise() {
            return self.launch("depthwise_forward", &conv.shape(&[]), over_packs(conv.output), operands);
        }
        let product = conv.forward();
        let tile = product.tile(self.usual_batch);
        self.launch("conv_forward", &conv.shape(&tile.shape()), product.blocks(tile), operands);
    }

    pub(super) fn input_gradient(&mut self, conv: &Convolution, dy: Region, dx: Region) {
        let operands = operands![dy, self.tensor(conv.weight), dx.output()];
        if conv.is_depthwise() {
            return self.launch("depthwise_input_gradient", &conv.shape(&[]), over_packs(conv.input), operands);
        }
        let product = conv.input_gradient();
        let tile = product.tile(self.usual_batch);
        self.launch("conv_input_gradient", &conv.shape(&tile.shape()), product.blocks(tile), operands);
    }

    pub(super) fn weight_gradient(&mut self, conv: &Convolution, x: Region, dy: Region) {
        if !self.is_trained(conv.weight) && !self.is_trained(conv.bias) {
            return;
        }
        if conv.is_depthwise() {
            return self.depthwise_weight_gradient(conv, x, dy);
        }
        let product = conv.weight_gradient();
        let tile = product.tile(self.usual_batch);
        let parts = (tile.parts > 1).then(|| self.scratch(PARTS, Size::fixed(tile.parts * conv.gradient_len())));
        let shape = conv.shape(&[&conv.gradient_shape(tile.parts)[..], &tile.shape()].concat());
        let parts_operand = parts.map_or(Operand::NO_FLOATS, Region::output);
        let operands = operands![x, dy, parts_operand, self.gradient(conv.weight), self.gradient(conv.bias)];
        self.launch("conv_weight_gradient", &shape, product.blocks(tile), operands);
        if let Some(parts) = parts {
            self.sum_parts(conv, tile.parts, parts);
        }
    }

    fn depthwise_weight_gradient(&mut self, conv: &Convolution, x: Region, dy: Region) {
        let channels = conv.output.channels;
        let pixels = self.usual_batch * conv.output.pixels();
        let lanes = lanes_for(channels, pixels);
        let count = (pixels / (THREADS / lanes * DEPTHWISE_PIXELS_A_THREAD)).clamp(1, 64);
        let parts = self.scratch(PARTS, Size::fixed(count * conv.gradient_len()));
        let shape = conv.shape(&[&conv.gradient_shape(count)[..], &[lanes]].concat());
        let blocks = Blocks::exactly(count * (channels / width_for(channels)).div_ceil(lanes));
        self.launch("depthwise_weight_gradient", &shape, blocks, operands![x, dy, parts.output()]);
        self.sum_parts(conv, count, parts);
    }

    fn sum_parts(&mut self, conv: &Convolution, count: usize, parts: Region) {
        let packs = Size::fixed(conv.gradient_len() / width_for(conv.output.channels));
        let operands = operands![parts, self.gradient(conv.weight), self.gradient(conv.bias)];
        self.launch("sum_parts", &conv.gradient_shape(count), Blocks::over_items(packs), operands);
    }
}
