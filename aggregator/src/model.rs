//! The global model: one flat buffer of named tensors.

use crate::optimizer::{Aggregate, Optimizer};
use fedclock_protocol::{Constant, Packed, TensorInfo};
use fedclock_stages::Layout;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde::Deserialize;
use serde::de::value::{Error as Unknown, StrDeserializer};
use std::ops::Range;
use std::sync::Arc;

pub(crate) struct Model {
    pub(crate) weights: Arc<Packed<f32>>,
    pub(crate) tensors: Vec<TensorInfo>,
    pub(crate) constants: Vec<Constant>,
}

impl Model {
    fn ranges(&self) -> impl Iterator<Item = (&TensorInfo, Range<usize>)> {
        self.tensors.iter().scan(0, |end, tensor| {
            *end += tensor.elements();
            Some((tensor, *end - tensor.elements()..*end))
        })
    }

    /// Steps the parameters by the round's update, and sets the buffers that travel to their weighted mean.
    pub(crate) fn step(&mut self, optimizer: &mut Optimizer, aggregate: &Aggregate, layout: &Layout) {
        let weights = &mut Arc::make_mut(&mut self.weights).0;
        let buffers = || layout.shared_buffers().flatten();
        let total_weight = aggregate.total_weight();
        let mean = |index: usize| {
            if total_weight > 0.0 { (f64::from(aggregate.sum[index]) / total_weight) as f32 } else { weights[index] }
        };
        let means: Vec<f32> = buffers().map(mean).collect();
        // The optimiser treats each element apart, so what it makes of a buffer can simply be overwritten. A local
        // tensor's update is always zero, so it stays as it is.
        optimizer.step(weights, aggregate);
        buffers().zip(means).for_each(|(index, mean)| weights[index] = mean);
    }

    pub(crate) fn is_finite(&self) -> bool {
        self.weights.iter().fold(true, |finite, weight| finite & weight.is_finite())
    }

    pub(crate) fn to_safetensors(&self) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let mut views = Vec::new();
        for (tensor, range) in self.ranges() {
            let view = TensorView::new(Dtype::F32, tensor.shape.clone(), bytemuck::cast_slice(&self.weights[range]))?;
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
    use crate::optimizer::Part;

    #[test]
    fn buffers_are_averaged_past_the_optimiser_and_every_name_is_saved() {
        let tensor =
            |name: &str, is_buffer, aliases| TensorInfo { name: name.into(), shape: vec![1], is_buffer, aliases };
        let frozen = Constant { name: "frozen".into(), shape: vec![], dtype: "BOOL".into(), bytes: Packed(vec![1]) };
        let mut model = Model {
            weights: Packed(vec![1.0, 9.0]).into(),
            tensors: vec![tensor("weight", false, vec!["tied".into()]), tensor("variance", true, vec![])],
            constants: vec![frozen],
        };
        let mut optimizer = Optimizer::new(&toml::from_str("avg.learning_rate = 10").unwrap(), &Default::default());
        // Weights 1 and 3, discounted to 1 and 1.5. The deltas are 1 and 2, and the variances 2 and 12.
        let layout = Layout::new(&model.tensors, &[]);
        let parts = [Part { weight: 1.0, staleness: 0 }, Part { weight: 1.5, staleness: 3 }];
        model.step(&mut optimizer, &Aggregate { sum: &[1.0 + 3.0, 2.0 + 18.0], divisor: 4.0, parts: &parts }, &layout);
        let bytes = model.to_safetensors().unwrap();
        let saved = safetensors::SafeTensors::deserialize(&bytes).unwrap();
        let [weight, tied, variance, frozen] =
            ["weight", "tied", "variance", "frozen"].map(|name| saved.tensor(name).unwrap().data());
        assert_eq!([weight, tied, variance], [11f32, 11.0, 8.0].map(f32::to_le_bytes));
        assert_eq!(frozen, [1]);
    }
}
