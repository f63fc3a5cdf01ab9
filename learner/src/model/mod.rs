//! A model's layers with their shapes worked out, and its tensors as PyTorch's `nn.Sequential` names them.

mod config;
mod init;
mod saved;

pub use config::ModelConfig;

pub(crate) use config::LayerConfig;
use config::PoolConfig;
use fedclock_base::{Error, Result};
use fedclock_data::Shape;
use fedclock_protocol::{MAX_PARAMETERS, TensorInfo};

/// The most values that one sample may produce, over all layers.
const MAX_ACTIVATIONS: usize = 1 << 25;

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

#[derive(Clone)]
pub(crate) struct Model {
    pub(crate) layers: Vec<Layer>,
    pub(crate) tensors: Vec<TensorInfo>,
    pub(crate) parameters: usize,
}

impl Model {
    pub(crate) fn new(config: &ModelConfig, sample: Shape, classes: usize) -> Result<Self> {
        let misfit =
            |cause: String| Error::Input(format!("the {} model does not fit the data: {cause}", config.name()));
        let mut model = Self { layers: Vec::new(), tensors: Vec::new(), parameters: 0 };
        let mut input = sample;
        for (index, layer) in config.layers(classes).into_iter().enumerate() {
            let (op, output) = resolve(layer, input).map_err(|cause| misfit(format!("layer {index} {cause}")))?;
            model.push(Layer { index, op, input, output, offset: model.parameters })?;
            input = output;
        }
        if model.parameters == 0 {
            return Err(misfit("it has no linear or conv2d layer to train".into()));
        }
        if input.is_image || input.len() < classes {
            return Err(misfit(format!(
                "it ends in {input}, but the labels run to {}; end it with a linear layer of {classes} features",
                classes - 1
            )));
        }
        Ok(model)
    }

    fn push(&mut self, layer: Layer) -> Result<()> {
        let Layer { index, input, output, .. } = layer;
        self.layers.push(layer);
        let too_large =
            |what, limit| Error::Input(format!("at layer {index} the model passes the limit of {limit} {what}"));
        if self.activations() > MAX_ACTIVATIONS {
            return Err(too_large("activations a sample", MAX_ACTIVATIONS));
        }
        let weight = match layer.op {
            Op::Linear => vec![output.channels, input.len()],
            Op::Conv(window) => vec![output.channels, input.channels, window.size, window.size],
            _ => return Ok(()),
        };
        for (name, shape) in [("weight", weight), ("bias", vec![output.channels])] {
            let tensor = TensorInfo { name: format!("{index}.{name}"), shape, ..TensorInfo::default() };
            self.parameters = self.parameters.saturating_add(tensor.elements());
            self.tensors.push(tensor);
        }
        if self.parameters > MAX_PARAMETERS { Err(too_large("parameters", MAX_PARAMETERS)) } else { Ok(()) }
    }

    /// The values that one sample produces, its own included.
    pub(crate) fn activations(&self) -> usize {
        self.layers.iter().fold(self.layers[0].input.len(), |sum, layer| sum.saturating_add(layer.output.len()))
    }

    /// The floating-point operations in the forward pass of one sample. Each multiply-add of a linear layer or a
    /// convolution counts as two, and nothing else counts.
    pub(crate) fn forward_flops(&self) -> u64 {
        self.layers.iter().map(|layer| 2 * layer.output.len() as u64 * layer.fan_in() as u64).sum()
    }
}

fn resolve(layer: LayerConfig, input: Shape) -> Result<(Op, Shape), String> {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn model(settings: &str, sample: Shape) -> Result<Model> {
        Model::new(&toml::from_str(settings).unwrap(), sample, 10)
    }

    #[test]
    fn presets_have_pytorchs_names_and_parameter_counts() {
        for (preset, parameters, weights) in [
            ("logistic", 7_850, "1"),
            ("mlp", 199_210, "1 3 5"),
            ("lenet", 61_706, "0 3 7 9 11"),
            ("cnn", 1_663_370, "0 3 7 9"),
        ] {
            let model = model(&format!("preset = '{preset}'"), Shape::image(1, 28, 28)).unwrap();
            let names = weights.split(' ').flat_map(|index| [format!("{index}.weight"), format!("{index}.bias")]);
            assert!(model.parameters == parameters && names.eq(model.tensors.into_iter().map(|t| t.name)), "{preset}");
        }
    }

    #[test]
    fn a_model_that_does_not_fit_says_where() {
        let image = Shape::image(1, 8, 8);
        for (settings, sample, message) in [
            ("preset = 'lenet'", Shape::flat(60), "layer 0 (conv2d) needs images, but gets 60 flat features"),
            ("preset = 'lenet'", image, "layer 3 (conv2d) has a window of 5, but gets only 6×4×4"),
            ("layers = [{ type = 'linear', features = 10 }]", image, "put a flatten layer before it"),
            ("layers = [{ type = 'linear', features = 9 }]", Shape::flat(4), "the labels run to 9"),
            ("layers = [{ type = 'flatten' }]", image, "no linear or conv2d"),
            ("layers = [{ type = 'linear', features = 9999999 }]", Shape::flat(99), "limit of 250000000 parameters"),
        ] {
            let error = model(settings, sample).err().unwrap().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
