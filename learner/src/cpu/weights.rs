//! The tensors of one model, as the operators read and change them.

use super::arrangement::Arrangement;
use fedclock_graph::{Role, TensorId};

pub(super) struct Weights<'a> {
    pub(super) arrangement: &'a Arrangement,
    pub(super) access: Access<'a>,
}

/// Each slice is an arranged model.
pub(super) enum Access<'a> {
    Evaluating(&'a [f32]),
    /// Plain SGD, whose step is taken inside the backward pass.
    Stepping {
        model: &'a mut [f32],
        rate: f32,
    },
    /// Any other optimiser. The backward pass adds to `gradient`, which has only the parameters.
    Collecting {
        model: &'a mut [f32],
        gradient: &'a mut [f32],
    },
}

/// Where a tensor's gradient goes: `scale` times the gradient is added to `values`.
pub(super) struct Destination<'a> {
    pub(super) values: &'a mut [f32],
    pub(super) scale: f32,
}

impl Destination<'_> {
    #[inline(always)]
    pub(super) fn add(self, gradient: &[f32]) {
        self.values.iter_mut().zip(gradient).for_each(|(value, part)| *value += self.scale * part);
    }
}

impl Weights<'_> {
    /// The tensor in its layout, with padding up to a whole cache line.
    #[inline]
    pub(super) fn get(&self, tensor: TensorId) -> &[f32] {
        let (role, range) = self.arrangement.place_of(tensor);
        match &self.access {
            _ if role == Role::Constant => &self.arrangement.constants[range],
            Access::Evaluating(model) => &model[range],
            Access::Stepping { model, .. } | Access::Collecting { model, .. } => &model[range],
        }
    }

    /// There is none unless the tensor is a parameter in training.
    #[inline]
    pub(super) fn destination(&mut self, tensor: TensorId) -> Option<Destination<'_>> {
        let (Role::Parameter, range) = self.arrangement.place_of(tensor) else { return None };
        match &mut self.access {
            Access::Evaluating(_) => None,
            Access::Stepping { model, rate } => Some(Destination { values: &mut model[range], scale: -*rate }),
            Access::Collecting { gradient, .. } => Some(Destination { values: &mut gradient[range], scale: 1.0 }),
        }
    }

    /// There is none unless the tensor is a buffer in training.
    pub(super) fn buffer_mut(&mut self, tensor: TensorId) -> Option<&mut [f32]> {
        let (Role::Buffer, range) = self.arrangement.place_of(tensor) else { return None };
        match &mut self.access {
            Access::Evaluating(_) => None,
            Access::Stepping { model, .. } | Access::Collecting { model, .. } => Some(&mut model[range]),
        }
    }
}
