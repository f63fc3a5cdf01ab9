//! The presets that are no plain list of layers. `python/fedclock/_presets.py` has each as a PyTorch module with the
//! same names.

use super::Format;
use super::builder::{Builder, Filters, Value};
use super::config::Network;
use super::init::Draw;
use fedclock_graph::{Clamp, Extent, Op, Pool, Reduction, Scope, Window};

pub(super) fn build(builder: &mut Builder, network: Network, format: Format) -> Result<(), String> {
    let reads_text = matches!(network, Network::Lstm);
    if format.is_text && !reads_text {
        return Err("the data is text; set model.preset = \"lstm\", or model.python".into());
    }
    if !format.is_text && !format.shape.is_image {
        let wanted = if reads_text { "text or images" } else { "images" };
        return Err(format!("it needs {wanted}, but gets {}", format.shape));
    }
    let (head, features) = match network {
        Network::Resnet20 => ("head", resnet20(builder)),
        Network::Resnet18 => ("fc", resnet18(builder)),
        Network::Mobile => ("head", mobile(builder)),
        Network::Lstm => ("head", lstm(builder, format)),
    };
    builder.linear(head, features, format.classes);
    Ok(())
}

/// A convolution without a bias, which is padded so that only its stride shrinks the image.
fn filters(x: Value, channels: usize, kernel: usize, stride: usize) -> Filters {
    let window = Window::square(kernel, stride, kernel / 2);
    let output = window.output(x.extent, channels).expect("the padding makes room for the window");
    Filters { window, output, groups: 1, has_bias: false }
}

/// The ResNet-20 of He et al. (2016), with group norm as is usual in federated learning.
fn resnet20(builder: &mut Builder) -> Value {
    const SCOPE: Scope = Scope::Groups { groups: 2 };
    let mut x = builder.input();
    x = builder.conv("body.0", x, filters(x, 16, 3, 1));
    x = builder.norm("body.1", x, SCOPE);
    x = builder.clamp(x, Clamp::RELU);
    for (block, channels) in (3..).zip([16, 16, 16, 32, 32, 32, 64, 64, 64]) {
        let name = |layer: &str| format!("body.{block}.{layer}");
        let stride = channels / x.extent.channels;
        let mut y = builder.conv(&name("conv1"), x, filters(x, channels, 3, stride));
        y = builder.norm(&name("norm1"), y, SCOPE);
        y = builder.clamp(y, Clamp::RELU);
        y = builder.conv(&name("conv2"), y, filters(y, channels, 3, 1));
        y = builder.norm(&name("norm2"), y, SCOPE);
        if stride > 1 {
            x = builder.conv(&name("skip"), x, filters(x, channels, 1, stride));
        }
        x = builder.add(y, x);
        x = builder.clamp(x, Clamp::RELU);
    }
    builder.global_average(x)
}

/// The ResNet-18 of He et al. (2016), with the names and the first weights that torchvision gives it.
fn resnet18(builder: &mut Builder) -> Value {
    fn normed(builder: &mut Builder, conv: &str, norm: &str, x: Value, filters: Filters) -> Value {
        let y = builder.conv(conv, x, filters);
        let fan_out = filters.output.channels * filters.window.taps();
        builder.redraw_last(Draw::Normal { deviation: (2.0 / fan_out as f32).sqrt() });
        builder.batch_norm(norm, y)
    }
    let mut x = builder.input();
    x = normed(builder, "conv1", "bn1", x, filters(x, 64, 7, 2));
    x = builder.clamp(x, Clamp::RELU);
    let Filters { window, output, .. } = filters(x, 64, 3, 2);
    x = builder.node(Op::Pool(Pool { reduction: Reduction::Max, window: Some(window) }), &[x], output);
    for (block, channels) in [64, 64, 128, 128, 256, 256, 512, 512].into_iter().enumerate() {
        let name = |layer: &str| format!("layer{}.{}.{layer}", block / 2 + 1, block % 2);
        let stride = channels / x.extent.channels;
        let mut y = normed(builder, &name("conv1"), &name("bn1"), x, filters(x, channels, 3, stride));
        y = builder.clamp(y, Clamp::RELU);
        y = normed(builder, &name("conv2"), &name("bn2"), y, filters(y, channels, 3, 1));
        if stride > 1 {
            x = normed(builder, &name("downsample.0"), &name("downsample.1"), x, filters(x, channels, 1, stride));
        }
        x = builder.add(y, x);
        x = builder.clamp(x, Clamp::RELU);
    }
    builder.global_average(x)
}

/// Seven of MobileNetV2's inverted residual blocks (Sandler et al., 2018), for small images.
fn mobile(builder: &mut Builder) -> Value {
    /// The convolution is layer number `first` of `list`, and its batch norm is the next.
    fn normed(builder: &mut Builder, list: &str, first: usize, x: Value, filters: Filters) -> Value {
        let y = builder.conv(&format!("{list}.{first}"), x, filters);
        builder.batch_norm(&format!("{list}.{}", first + 1), y)
    }
    let mut x = builder.input();
    x = normed(builder, "body", 0, x, filters(x, 16, 3, 1));
    x = builder.clamp(x, Clamp::RELU6);
    for (block, channels) in (3..).zip([24, 24, 32, 32, 32, 64, 64]) {
        let list = format!("body.{block}.body");
        let wide = 6 * x.extent.channels;
        let keeps_shape = channels == x.extent.channels;
        let mut y = normed(builder, &list, 0, x, filters(x, wide, 1, 1));
        y = builder.clamp(y, Clamp::RELU6);
        let depthwise = Filters { groups: wide, ..filters(y, wide, 3, if keeps_shape { 1 } else { 2 }) };
        y = normed(builder, &list, 3, y, depthwise);
        y = builder.clamp(y, Clamp::RELU6);
        y = normed(builder, &list, 6, y, filters(y, channels, 1, 1));
        x = if keeps_shape { builder.add(x, y) } else { y };
    }
    x = normed(builder, "body", 10, x, filters(x, 256, 1, 1));
    x = builder.clamp(x, Clamp::RELU6);
    builder.global_average(x)
}

/// The model of LEAF's Shakespeare (Caldas et al., 2018). It reads text character by character, and an image row by row.
fn lstm(builder: &mut Builder, format: Format) -> Value {
    const HIDDEN: usize = 256;
    let sample = builder.input();
    let Extent { height, width, channels } = sample.extent;
    let mut x = match format.is_text {
        true => builder.embedding("embedding", sample, format.classes, 8),
        false => sample.seen_as(Extent { height: 1, width: height, channels: width * channels }),
    };
    for level in 0..2 {
        x = builder.lstm("lstm", level, x, HIDDEN);
    }
    let len = x.extent.len();
    builder.pick(x, len - HIDDEN..len)
}
