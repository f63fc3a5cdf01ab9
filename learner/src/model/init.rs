//! The weights that a run starts from.

use super::saved::{self, Tensor};
use super::{Model, ModelConfig};
use fedclock_base::{Error, Input, Purpose, Result, stream};
use fedclock_formats::names::bracketed;
use fedclock_protocol::{Constant, Packed, TensorInfo};
use half::{bf16, f16};
use rand::RngExt;
use rand_distr::StandardNormal;
use safetensors::Dtype;
use std::collections::BTreeMap;
use std::path::Path;

/// What `DataParallel` and `torch.compile` put into the names of the module that they wrap.
const WRAPPERS: [&str; 2] = ["module", "_orig_mod"];

/// How a tensor of a built-in model gets its first values.
#[derive(Clone, Copy, Debug)]
pub(super) struct Start {
    /// The tensors of one layer draw from one random stream, one after another.
    pub(super) layer: usize,
    pub(super) draw: Draw,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Draw {
    Always(f32),
    Uniform { bound: f32 },
    Normal { deviation: f32 },
}

impl Draw {
    /// PyTorch's default for most layers: uniform within ±1/√`fan_in`.
    pub(super) fn usual(fan_in: usize) -> Self {
        Self::Uniform { bound: 1.0 / (fan_in as f32).sqrt() }
    }
}

impl ModelConfig {
    /// The file of `init` and its tensors as they are stored, for a model that only Python knows.
    pub(crate) fn stored_tensors(&self, inputs: &mut Vec<Input>) -> Result<Option<(&Path, Vec<Constant>)>> {
        let Some(path) = &self.init else { return Ok(None) };
        let tensors = saved::read(path, inputs)?.into_iter().map(|tensor| Constant {
            name: tensor.name,
            shape: tensor.shape,
            dtype: tensor.dtype.to_string(),
            bytes: Packed(tensor.bytes),
        });
        Ok(Some((path, tensors.collect())))
    }
}

impl Model {
    /// The weights in the file of `model.init`, if that is set.
    pub(crate) fn saved_weights(&self, config: &ModelConfig, inputs: &mut Vec<Input>) -> Result<Option<Vec<f32>>> {
        let Some(path) = &config.init else { return Ok(None) };
        self.flatten(&saved::read(path, inputs)?).map(Some).map_err(|cause| Error::in_file(path, cause))
    }

    #[cfg(test)]
    pub(crate) fn read_weights(&self, bytes: &[u8]) -> Result<Vec<f32>, String> {
        self.flatten(&saved::parse(bytes)?)
    }

    pub(crate) fn random_weights(&self, seed: u64) -> Vec<f32> {
        let mut weights = Vec::with_capacity(self.parameters);
        let mut streams = BTreeMap::new();
        for (tensor, start) in self.tensors.iter().zip(&self.starts) {
            let new_stream = || stream(seed, Purpose::InitialWeights, [start.layer as u64, 0]);
            let rng = streams.entry(start.layer).or_insert_with(new_stream);
            weights.resize_with(weights.len() + tensor.elements(), || match start.draw {
                Draw::Always(value) => value,
                Draw::Uniform { bound } => rng.random_range(-bound..bound),
                Draw::Normal { deviation } => deviation * rng.sample::<f32, _>(StandardNormal),
            });
        }
        weights
    }

    /// The saved tensors as the model's one list of weights.
    fn flatten(&self, saved: &[Tensor]) -> Result<Vec<f32>, String> {
        let mut weights = Vec::with_capacity(self.parameters);
        for (own, stored) in self.tensors.iter().zip(self.in_own_order(saved)?) {
            check_shape(own, stored)?;
            let start = weights.len();
            append_floats(stored, &mut weights)?;
            if !weights[start..].iter().all(|weight| weight.is_finite()) {
                return Err(format!("`{}` holds NaN or infinity", stored.name));
            }
        }
        Ok(weights)
    }

    /// The saved tensor for each of the model's: by name, or by position if they were saved without names.
    fn in_own_order<'t>(&self, saved: &'t [Tensor]) -> Result<Vec<&'t Tensor>, String> {
        let names = unwrapped_names(saved, &self.tensors[0].name);
        let find = |wanted: &str| names.iter().position(|name| name == wanted).map(|place| &saved[place]);
        let in_order = |own: &str| find(&saved::unnamed(self.state_dict.iter().position(|name| name == own)?));
        let with = |find: &dyn Fn(&str) -> Option<&'t Tensor>| {
            let found: Vec<&Tensor> = self.tensors.iter().map(|own| find(&own.name)).collect::<Option<_>>()?;
            // A file may hold the constants too, but nothing else.
            let constants = self.constants.iter().filter_map(|constant| find(&constant.name)).count();
            (found.len() + constants == saved.len()).then_some(found)
        };
        with(&find).or_else(|| with(&in_order)).ok_or_else(|| {
            let mut found: Vec<&str> = saved.iter().map(|tensor| tensor.name.as_str()).collect();
            let mut wanted: Vec<&str> = self.tensors.iter().map(|tensor| tensor.name.as_str()).collect();
            found.sort_unstable();
            wanted.sort_unstable();
            format!(
                "the file has the tensors {}, but the model has {}. If they are the same layers under other names, \
                 save them in order with torch.save(list(model.state_dict().values()), FILE); if not, describe that \
                 model in model.layers or model.python",
                bracketed(found),
                bracketed(wanted)
            )
        })
    }
}

/// The tensors' names without what a wrapper around the model added. The model has a tensor named `own`, so any words
/// that stand before that name, and before all the others too, belong to a wrapper, as `model.` does.
fn unwrapped_names(saved: &[Tensor], own: &str) -> Vec<String> {
    let words = |tensor| own_words(tensor).collect::<Vec<_>>();
    let names: Vec<Vec<&str>> = saved.iter().map(words).collect();
    let own: Vec<&str> = own.split('.').collect();
    let mut prefixes = names.iter().filter_map(|name| name.strip_suffix(&own[..]));
    let shared = prefixes.find(|prefix| names.iter().all(|name| name.starts_with(prefix)));
    names.iter().map(|name| name[shared.map_or(0, <[_]>::len)..].join(".")).collect()
}

fn own_words(tensor: &Tensor) -> impl Iterator<Item = &str> {
    tensor.name.split('.').filter(|word| !WRAPPERS.contains(word))
}

fn check_shape(own: &TensorInfo, stored: &Tensor) -> Result<(), String> {
    if stored.shape == own.shape {
        return Ok(());
    }
    let mut message =
        format!("`{}` has the shape {:?}, but the model needs {:?}", stored.name, stored.shape, own.shape);
    if stored.name != own.name {
        message += &format!(" for `{}`", own.name);
    }
    if stored.shape.last() == own.shape.first() && stored.bytes.len() * 8 == own.elements() * stored.dtype.bitsize() {
        message += "; Keras and JAX put a layer's outputs last, and PyTorch puts them first";
    }
    Err(message)
}

fn append_floats(tensor: &Tensor, weights: &mut Vec<f32>) -> Result<(), String> {
    let bytes = &tensor.bytes;
    match tensor.dtype {
        Dtype::F16 => weights.extend(bytes.as_chunks().0.iter().map(|&bytes| f16::from_le_bytes(bytes).to_f32())),
        Dtype::BF16 => weights.extend(bytes.as_chunks().0.iter().map(|&bytes| bf16::from_le_bytes(bytes).to_f32())),
        Dtype::F32 => weights.extend(bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))),
        Dtype::F64 => weights.extend(bytes.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes) as f32)),
        other => return Err(format!("`{}` has the type {other}; save it as float32", tensor.name)),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Format;
    use fedclock_data::Shape;
    use safetensors::tensor::TensorView;

    fn logistic(features: usize, classes: usize) -> Model {
        Model::new(&ModelConfig::default(), Format { shape: Shape::flat(features), classes, is_text: false }).unwrap()
    }

    #[test]
    fn random_weights_are_uniform_within_pytorchs_bound() {
        let weights = logistic(400, 100).random_weights(1);
        let variance = weights.iter().map(|w| w * w).sum::<f32>() / weights.len() as f32;
        assert!(weights.iter().all(|w| w.abs() <= 0.05) && (variance / (0.05 * 0.05 / 3.0) - 1.0).abs() < 0.02);
    }

    #[test]
    fn batch_norms_load_from_a_state_dict_with_or_without_its_names() {
        let format = Format { shape: Shape::image(1, 4, 4), classes: 2, is_text: false };
        let model = Model::new(&toml::from_str("preset = 'mobile'").unwrap(), format).unwrap();
        let own =
            ["weight", "bias", "running_mean", "running_var", "num_batches_tracked"].map(|own| format!("body.1.{own}"));
        assert_eq!(model.state_dict[1..6], own);
        // Each tensor is filled with its position in the state_dict.
        let saved = |name_of: &dyn Fn(usize, &str) -> String| -> Vec<Tensor> {
            let tensor = |(position, name): (usize, &String)| {
                let shape =
                    model.tensors.iter().find(|own| own.name == *name).map_or(Vec::new(), |own| own.shape.clone());
                let bytes = (position as f32).to_le_bytes().repeat(shape.iter().product());
                Tensor { name: name_of(position, name), shape, dtype: Dtype::F32, bytes }
            };
            model.state_dict.iter().enumerate().map(tensor).collect()
        };
        let weights = model.flatten(&saved(&|_, name| format!("model.{name}"))).unwrap();
        assert_eq!(
            [weights[0], weights[16 * 9], weights[model.trained], weights[model.trained + 16]],
            [0.0, 1.0, 3.0, 4.0]
        );
        assert_eq!(model.flatten(&saved(&|position, _| saved::unnamed(position))), Ok(weights));
    }

    #[test]
    fn a_file_must_hold_exactly_the_models_tensors() {
        let file = |bias: &str, shape: &[usize], value: f32| {
            let view = |shape: &[usize], data| TensorView::new(Dtype::F32, shape.to_vec(), data).unwrap();
            let weights = [value, 2.0];
            let tensors = [("1.weight", view(shape, bytemuck::cast_slice(&weights))), (bias, view(&[1], &[0; 4]))];
            safetensors::serialize(tensors, None).unwrap()
        };
        let good = file("1.bias", &[1, 2], 1.0);
        assert_eq!(logistic(2, 1).read_weights(&good), Ok(vec![1.0, 2.0, 0.0]));
        for (bytes, message) in [
            (file("0.bias", &[1, 2], 1.0), "the model has [\"1.bias\", \"1.weight\"]"),
            (file("1.bias", &[2, 1], 1.0), "`1.weight` has the shape [2, 1]"),
            (file("1.bias", &[1, 2], f32::NAN), "NaN"),
            (good[..good.len() - 1].to_vec(), "truncated"),
        ] {
            let error = logistic(2, 1).read_weights(&bytes).unwrap_err();
            assert!(error.contains(message), "{error}");
        }
    }
}
