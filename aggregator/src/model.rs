//! The global model as it is saved: one flat list of weights, cut into named tensors.

use fedclock_protocol::{Constant, TensorInfo};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde::Deserialize;
use serde::de::value::{Error as Unknown, StrDeserializer};

/// All of the model but its weights.
pub(crate) struct Model {
    pub(crate) tensors: Vec<TensorInfo>,
    pub(crate) constants: Vec<Constant>,
}

impl Model {
    pub(crate) fn to_safetensors(&self, mut weights: &[f32]) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let mut views = Vec::new();
        for tensor in &self.tensors {
            let values = weights.split_off(..tensor.elements()).ok_or("some of the weights are missing")?;
            let view = TensorView::new(Dtype::F32, tensor.shape.clone(), bytemuck::cast_slice(values))?;
            views.extend([&tensor.name].into_iter().chain(&tensor.aliases).map(|name| (name, view.clone())));
        }
        for Constant { name, shape, dtype, bytes } in &self.constants {
            let dtype = Dtype::deserialize(StrDeserializer::<Unknown>::new(dtype))?;
            views.push((name, TensorView::new(dtype, shape.clone(), bytes)?));
        }
        // No metadata: it is kept in a hash map, whose order would change the bytes.
        Ok(safetensors::serialize(views, None)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fedclock_protocol::Packed;

    #[test]
    fn every_name_is_saved() {
        let tensor =
            |name: &str, is_buffer, aliases| TensorInfo { name: name.into(), shape: vec![1], is_buffer, aliases };
        let frozen = Constant { name: "frozen".into(), shape: vec![], dtype: "BOOL".into(), bytes: Packed(vec![1]) };
        let model = Model {
            tensors: vec![tensor("weight", false, vec!["tied".into()]), tensor("variance", true, vec![])],
            constants: vec![frozen],
        };
        let bytes = model.to_safetensors(&[11.0, 8.0]).unwrap();
        let saved = safetensors::SafeTensors::deserialize(&bytes).unwrap();
        let [weight, tied, variance, frozen] =
            ["weight", "tied", "variance", "frozen"].map(|name| saved.tensor(name).unwrap().data());
        assert_eq!([weight, tied, variance], [11f32, 11.0, 8.0].map(f32::to_le_bytes));
        assert_eq!(frozen, [1]);
    }
}
