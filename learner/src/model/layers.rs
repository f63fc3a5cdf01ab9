//! Turns a list of layers into a graph. Tensors are named as PyTorch's `nn.Sequential` names them.

use super::Format;
use super::builder::{Builder, Filters, Value};
use super::config::{LayerConfig, PoolConfig};
use fedclock_data::Shape;
use fedclock_graph::{Clamp, Extent, Op, Pool, Reduction, Window};

/// The output of the layers so far.
#[derive(Clone, Copy)]
struct Tip {
    /// A flatten moves nothing, so this may still be an image when `shape` is not.
    value: Value,
    shape: Shape,
}

impl Tip {
    fn image(value: Value) -> Self {
        let Extent { height, width, channels } = value.extent;
        Self { value, shape: Shape::image(channels, height, width) }
    }

    /// The output of the layer `name`, whose window slides over this.
    fn slide(self, name: &str, window: Window, channels: usize) -> Result<Extent, String> {
        let shape = self.shape;
        if !shape.is_image {
            return Err(format!("({name}) needs images, but gets {shape}"));
        }
        let too_large = || format!("({name}) has a window of {}, but gets only {shape}", window.size[0]);
        window.output(self.value.extent, channels).ok_or_else(too_large)
    }
}

pub(super) fn build(builder: &mut Builder, layers: &[LayerConfig], format: Format) -> Result<(), String> {
    if format.is_text {
        return Err("the data is text; set model.preset = \"lstm\", or model.python".into());
    }
    let mut tip = Tip { value: builder.input(), shape: format.shape };
    for (index, &layer) in layers.iter().enumerate() {
        tip = add(builder, &index.to_string(), layer, tip).map_err(|cause| format!("layer {index} {cause}"))?;
        builder.check_limits().map_err(|cause| format!("at layer {index} {cause}"))?;
    }
    if !layers.iter().any(|layer| matches!(layer, LayerConfig::Linear { .. } | LayerConfig::Conv2d { .. })) {
        return Err("it has no linear or conv2d layer to train".into());
    }
    let Format { classes, .. } = format;
    if tip.shape.is_image || tip.shape.len() < classes {
        return Err(format!(
            "it ends in {}, but the labels run to {}; end it with a linear layer of {classes} features",
            tip.shape,
            classes - 1
        ));
    }
    let last = tip.value.extent;
    if last.pixels() > 1 {
        // The scores are a flattened image, whose classes count channel by channel.
        let stored = |class: usize| class % last.pixels() * last.channels + class / last.pixels();
        builder.pick(tip.value, (0..last.len()).map(stored));
    }
    Ok(())
}

fn add(builder: &mut Builder, name: &str, layer: LayerConfig, tip: Tip) -> Result<Tip, String> {
    let Tip { value, shape } = tip;
    let mut pool = |kind: &str, reduction, PoolConfig { size, stride, padding }| {
        let window = Window::square(size, stride.unwrap_or(size), padding);
        let output = tip.slide(kind, window, shape.channels)?;
        Ok(Tip::image(builder.node(Op::Pool(Pool { reduction, window: Some(window) }), &[value], output)))
    };
    match layer {
        LayerConfig::MaxPool(config) => pool("max_pool", Reduction::Max, config),
        LayerConfig::AvgPool(config) => pool("avg_pool", Reduction::Average, config),
        LayerConfig::Linear { .. } if shape.is_image => {
            Err(format!("(linear) gets {shape}; put a flatten layer before it"))
        }
        LayerConfig::Linear { features } => {
            Ok(Tip { value: builder.linear(name, value, features), shape: Shape::flat(features) })
        }
        LayerConfig::Conv2d { channels, kernel, stride, padding } => {
            let window = Window::square(kernel, stride, padding);
            let output = tip.slide("conv2d", window, channels)?;
            Ok(Tip::image(builder.conv(name, value, Filters { window, output, groups: 1, has_bias: true })))
        }
        LayerConfig::Relu {} => Ok(Tip { value: builder.clamp(value, Clamp::RELU), shape }),
        LayerConfig::Dropout { p } => Ok(Tip { value: builder.dropout(value, p), shape }),
        LayerConfig::Flatten {} => {
            builder.skip_layer();
            Ok(Tip { value, shape: Shape::flat(shape.len()) })
        }
    }
}
