//! The `[model]` section of a config: a preset, a list of layers, or a Python function.

use fedclock_base::{Invalid, Unused, check};
use fedclock_python::Hook;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

const MAX_LAYERS: usize = 1000;

/// The `[model]` section of a config: which model is trained, and which weights it starts from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    preset: Option<Preset>,
    layers: Option<Vec<LayerConfig>>,
    /// `FILE:FUNCTION` of the user's own PyTorch model.
    python: Option<PathBuf>,
    args: Option<toml::Table>,
    pub(super) init: Option<PathBuf>,
    save: Option<Save>,
    #[serde(skip_serializing_if = "EngineConfig::is_default")]
    pub(crate) engine: EngineConfig,
}

/// What is to train the user's own PyTorch model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum EngineConfig {
    #[default]
    Pytorch,
    /// The model is traced, and fedclock's own kernels train it. It is an error if they cannot.
    Native,
    /// The native engine if it can, or else PyTorch.
    Auto,
}

impl EngineConfig {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// Which tensors of a Python model go into the run's `model.safetensors`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Save {
    All,
    /// Only those that training changes, such as the adapters on a frozen model.
    Trained,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Preset {
    #[default]
    Logistic,
    Mlp,
    Lenet,
    Cnn,
    Resnet20,
    Resnet18,
    Mobile,
    Lstm,
}

/// What a built-in model is made of.
#[derive(Clone, Debug)]
pub(crate) enum Architecture {
    /// One layer after another, as in PyTorch's `nn.Sequential`.
    Layers(Vec<LayerConfig>),
    Network(Network),
}

/// The presets that are no plain list of layers.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Network {
    Resnet20,
    Resnet18,
    Mobile,
    Lstm,
}

/// A layer, with PyTorch's defaults. The empty braces make serde refuse unknown keys.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum LayerConfig {
    Linear {
        features: usize,
    },
    Conv2d {
        channels: usize,
        kernel: usize,
        #[serde(default = "one")]
        stride: usize,
        #[serde(default)]
        padding: usize,
    },
    MaxPool(PoolConfig),
    AvgPool(PoolConfig),
    Relu {},
    Dropout {
        #[serde(default = "half")]
        p: f64,
    },
    Flatten {},
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PoolConfig {
    pub(super) size: usize,
    pub(super) stride: Option<usize>,
    #[serde(default)]
    pub(super) padding: usize,
}

fn one() -> usize {
    1
}

fn half() -> f64 {
    0.5
}

impl ModelConfig {
    /// The preset, `custom` for a list of layers, or `python`.
    pub fn name(&self) -> &'static str {
        match (&self.layers, self.preset.unwrap_or_default()) {
            _ if self.python.is_some() => "python",
            (Some(_), _) => "custom",
            (_, Preset::Logistic) => "logistic",
            (_, Preset::Mlp) => "mlp",
            (_, Preset::Lenet) => "lenet",
            (_, Preset::Cnn) => "cnn",
            (_, Preset::Resnet20) => "resnet20",
            (_, Preset::Resnet18) => "resnet18",
            (_, Preset::Mobile) => "mobile",
            (_, Preset::Lstm) => "lstm",
        }
    }

    /// The settings that name files, by key.
    pub fn paths_mut(&mut self) -> Vec<(&'static str, &mut PathBuf)> {
        let files = [("model.init", &mut self.init), ("model.python", &mut self.python)];
        files.into_iter().filter_map(|(key, path)| Some((key, path.as_mut()?))).collect()
    }

    /// Writes out the defaults that depend on other settings.
    pub fn fill_defaults(&mut self) {
        if self.layers.is_none() && self.python.is_none() {
            self.preset.get_or_insert_default();
        }
    }

    /// Whether the saved model also holds the tensors that training leaves alone.
    pub(crate) fn saves_constants(&self) -> bool {
        self.save != Some(Save::Trained)
    }

    pub(crate) fn unused(&self) -> Unused {
        let mut unused = Unused::default();
        if self.python.is_none() {
            unused.add(&["model.save"], "a built-in model trains all of its tensors");
            unused.add(&["model.engine"], "it is only for model.python");
        }
        unused
    }

    pub(crate) fn hook(&self) -> Result<Option<Hook>, Invalid> {
        Hook::new("model", self.python.as_deref(), self.args.as_ref())
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        if self.hook()?.is_some() && (self.preset.is_some() || self.layers.is_some()) {
            return Err(Invalid::new("model.python", "takes the place of `preset` and `layers`; keep one of them"));
        }
        let Some(layers) = &self.layers else { return Ok(()) };
        if self.preset.is_some() {
            return Err(Invalid::new("model.layers", "give `preset` or `layers`, not both"));
        }
        if !(1..=MAX_LAYERS).contains(&layers.len()) {
            return Err(Invalid::new("model.layers", format!("must hold 1 to {MAX_LAYERS} layers")));
        }
        for (index, layer) in layers.iter().enumerate() {
            let key = |name| format!("model.layers[{index}].{name}");
            let between = |name, value, low, high| check::between(&key(name), value, low, high);
            match *layer {
                LayerConfig::Linear { features } => between("features", features, 1, 10_000_000)?,
                LayerConfig::Conv2d { channels, kernel, stride, padding } => {
                    between("channels", channels, 1, 65_536)?;
                    between("kernel", kernel, 1, 1024)?;
                    between("stride", stride, 1, 1024)?;
                    between("padding", padding, 0, 1024)?;
                }
                LayerConfig::MaxPool(pool) | LayerConfig::AvgPool(pool) => {
                    between("size", pool.size, 1, 1024)?;
                    between("stride", pool.stride.unwrap_or(1), 1, 1024)?;
                    between("padding", pool.padding, 0, pool.size / 2)?;
                }
                LayerConfig::Dropout { p } => check::below_one(&key("p"), p)?,
                LayerConfig::Relu {} | LayerConfig::Flatten {} => {}
            }
        }
        Ok(())
    }

    /// A preset ends in one output for each of `classes`.
    pub(crate) fn architecture(&self, classes: usize) -> Architecture {
        let (relu, flatten) = (LayerConfig::Relu {}, LayerConfig::Flatten {});
        let pool = LayerConfig::MaxPool(PoolConfig { size: 2, stride: None, padding: 0 });
        let linear = |features| LayerConfig::Linear { features };
        let conv = |channels, padding| LayerConfig::Conv2d { channels, kernel: 5, stride: 1, padding };
        let mut body = match (&self.layers, self.preset.unwrap_or_default()) {
            (Some(layers), _) => return Architecture::Layers(layers.clone()),
            (_, Preset::Resnet20) => return Architecture::Network(Network::Resnet20),
            (_, Preset::Resnet18) => return Architecture::Network(Network::Resnet18),
            (_, Preset::Mobile) => return Architecture::Network(Network::Mobile),
            (_, Preset::Lstm) => return Architecture::Network(Network::Lstm),
            (_, Preset::Logistic) => vec![flatten],
            (_, Preset::Mlp) => vec![flatten, linear(200), relu, linear(200), relu],
            (_, Preset::Lenet) => {
                vec![conv(6, 2), relu, pool, conv(16, 0), relu, pool, flatten, linear(120), relu, linear(84), relu]
            }
            (_, Preset::Cnn) => vec![conv(32, 2), relu, pool, conv(64, 2), relu, pool, flatten, linear(512), relu],
        };
        body.push(linear(classes));
        Architecture::Layers(body)
    }
}
