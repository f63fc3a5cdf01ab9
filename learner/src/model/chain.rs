//! The chain of layers that the CUDA back end still reads.
#![allow(dead_code)]
use super::config::{LayerConfig, PoolConfig};
use fedclock_data::Shape;
/// A square window that slides over an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub(crate) size: usize,
    pub(crate) stride: usize,
    pub(crate) padding: usize,
}

impl Window {
    /// The (pixel, position in the window) pairs under output pixel `output`, row by row, leaving out the padding.
    #[inline(always)]
    pub(crate) fn cover(self, input: Shape, width: usize, output: usize) -> impl Iterator<Item = (usize, usize)> {
        let span = move |at: usize, extent: usize| {
            let start = at * self.stride;
            (start.max(self.padding)..(start + self.size).min(extent + self.padding))
                .map(move |padded| (padded - self.padding, padded - start))
        };
        span(output / width, input.height).flat_map(move |(y, row)| {
            span(output % width, input.width).map(move |(x, column)| (y * input.width + x, row * self.size + column))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Op {
    Linear,
    Conv(Window),
    MaxPool(Window),
    AvgPool(Window),
    Relu,
    Dropout(f64),
    Flatten,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layer {
    /// Its position in the list, which names its tensors and keys its dropout mask.
    pub(crate) index: usize,
    pub(crate) op: Op,
    pub(crate) input: Shape,
    pub(crate) output: Shape,
    /// Where its weight starts in the flat model. The bias follows it.
    pub(crate) offset: usize,
}

impl Layer {
    /// The weights of one output channel; 0 for a layer without any.
    pub(crate) fn fan_in(&self) -> usize {
        match self.op {
            Op::Linear => self.input.len(),
            Op::Conv(window) => self.input.channels * window.size * window.size,
            _ => 0,
        }
    }

    pub(crate) fn bias_offset(&self) -> usize {
        self.offset + self.output.channels * self.fan_in()
    }
}

fn resolve(layer: LayerConfig, input: Shape) -> std::result::Result<(Op, Shape), String> {
    let slide = |name: &str, window: Window, channels: usize| {
        if !input.is_image {
            return Err(format!("({name}) needs images, but gets {input}"));
        }
        let extent = |extent: usize| Some((extent + 2 * window.padding).checked_sub(window.size)? / window.stride + 1);
        match (extent(input.height), extent(input.width)) {
            (Some(height), Some(width)) => Ok(Shape::image(channels, height, width)),
            _ => Err(format!("({name}) has a window of {}, but gets only {input}", window.size)),
        }
    };
    let pool = |PoolConfig { size, stride, padding }| Window { size, stride: stride.unwrap_or(size), padding };
    Ok(match layer {
        LayerConfig::Linear { .. } if input.is_image => {
            return Err(format!("(linear) gets {input}; put a flatten layer before it"));
        }
        LayerConfig::Linear { features } => (Op::Linear, Shape::flat(features)),
        LayerConfig::Conv2d { channels, kernel, stride, padding } => {
            let window = Window { size: kernel, stride, padding };
            (Op::Conv(window), slide("conv2d", window, channels)?)
        }
        LayerConfig::MaxPool(config) => (Op::MaxPool(pool(config)), slide("max_pool", pool(config), input.channels)?),
        LayerConfig::AvgPool(config) => (Op::AvgPool(pool(config)), slide("avg_pool", pool(config), input.channels)?),
        LayerConfig::Relu {} => (Op::Relu, input),
        LayerConfig::Dropout { p } => (Op::Dropout(p), input),
        LayerConfig::Flatten {} => (Op::Flatten, Shape::flat(input.len())),
    })
}

pub(super) fn layers(configs: Vec<LayerConfig>, mut input: Shape) -> Vec<Layer> {
    let mut offset = 0;
    let mut layers = Vec::new();
    for (index, config) in configs.into_iter().enumerate() {
        let (op, output) = resolve(config, input).unwrap();
        let layer = Layer { index, op, input, output, offset };
        if layer.fan_in() > 0 {
            offset = layer.bias_offset() + output.channels;
        }
        layers.push(layer);
        input = output;
    }
    layers
}
