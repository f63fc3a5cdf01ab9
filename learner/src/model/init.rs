//! The weights that a run starts from.

use super::{Model, ModelConfig};
use fedclock_base::{Error, Input, Purpose, Result, read_input, stream};
use fedclock_protocol::{Constant, Packed};
use rand::RngExt;
use safetensors::{Dtype, SafeTensors};
use std::path::Path;

const LIMIT_MIB: u64 = 4096;

fn open(bytes: &[u8]) -> Result<SafeTensors<'_>, String> {
    SafeTensors::deserialize(bytes).map_err(|cause| {
        format!(
            "this is not a whole safetensors file ({cause}); it is truncated, or not from safetensors.torch.save_file"
        )
    })
}

impl ModelConfig {
    /// The file of `init` and its tensors as they are stored, for a model that only Python knows.
    pub(crate) fn stored_tensors(&self, inputs: &mut Vec<Input>) -> Result<Option<(&Path, Vec<Constant>)>> {
        let Some(path) = &self.init else { return Ok(None) };
        let (bytes, input) = read_input(path, LIMIT_MIB)?;
        inputs.push(input);
        let file = open(&bytes).map_err(|cause| Error::in_file(path, cause))?;
        let tensors = file.iter().map(|(name, view)| Constant {
            name: name.into(),
            shape: view.shape().into(),
            dtype: view.dtype().to_string(),
            bytes: Packed(view.data().into()),
        });
        Ok(Some((path, tensors.collect())))
    }
}

impl Model {
    pub(crate) fn initial_weights(&self, config: &ModelConfig, seed: u64, inputs: &mut Vec<Input>) -> Result<Vec<f32>> {
        let Some(path) = &config.init else { return Ok(self.random_weights(seed)) };
        let (bytes, input) = read_input(path, LIMIT_MIB)?;
        inputs.push(input);
        self.read_weights(&bytes).map_err(|cause| Error::in_file(path, cause))
    }

    /// PyTorch's default: weights and biases uniform within ±1/√fan-in.
    fn random_weights(&self, seed: u64) -> Vec<f32> {
        let mut weights = Vec::with_capacity(self.parameters);
        for layer in self.layers.iter().filter(|layer| layer.fan_in() > 0) {
            let mut rng = stream(seed, Purpose::InitialWeights, [layer.index as u64, 0]);
            let bound = 1.0 / (layer.fan_in() as f32).sqrt();
            weights.resize_with(layer.bias_offset() + layer.output.channels, || rng.random_range(-bound..bound));
        }
        weights
    }

    pub(crate) fn read_weights(&self, bytes: &[u8]) -> Result<Vec<f32>, String> {
        let file = open(bytes)?;
        let mut found = file.names();
        let mut wanted: Vec<&str> = self.tensors.iter().map(|tensor| tensor.name.as_str()).collect();
        found.sort_unstable();
        wanted.sort_unstable();
        if found != wanted {
            return Err(format!("the file has the tensors {found:?}, but the model has {wanted:?}"));
        }
        let mut weights = Vec::with_capacity(self.parameters);
        for tensor in &self.tensors {
            let (name, stored) = (&tensor.name, file.tensor(&tensor.name).map_err(|cause| cause.to_string())?);
            if stored.shape() != tensor.shape {
                return Err(format!(
                    "`{name}` has the shape {:?}, but the model needs {:?}",
                    stored.shape(),
                    tensor.shape
                ));
            }
            let (start, data) = (weights.len(), stored.data());
            match stored.dtype() {
                Dtype::F32 => weights.extend(data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))),
                Dtype::F64 => weights.extend(data.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes) as f32)),
                other => return Err(format!("`{name}` has the type {other}; save it as float32")),
            }
            if !weights[start..].iter().all(|weight| weight.is_finite()) {
                return Err(format!("`{name}` holds NaN or infinity"));
            }
        }
        Ok(weights)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Shape;
    use safetensors::tensor::TensorView;

    fn logistic(features: usize, classes: usize) -> Model {
        Model::new(&ModelConfig::default(), Shape::flat(features), classes).unwrap()
    }

    #[test]
    fn random_weights_are_uniform_within_pytorchs_bound() {
        let weights = logistic(400, 100).random_weights(1);
        let variance = weights.iter().map(|w| w * w).sum::<f32>() / weights.len() as f32;
        assert!(weights.iter().all(|w| w.abs() <= 0.05) && (variance / (0.05 * 0.05 / 3.0) - 1.0).abs() < 0.02);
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
