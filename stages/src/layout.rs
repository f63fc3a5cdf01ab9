//! Which values of the flat model travel in an update, and which stay on their client.

use fedclock_protocol::TensorInfo;
use std::ops::Range;

/// A flat model has its parameters first and its buffers last. An update has the same order, without the local tensors.
#[derive(Clone, Debug)]
pub struct Layout {
    tensors: Vec<Placed>,
}

#[derive(Clone, Debug)]
struct Placed {
    info: TensorInfo,
    /// Where it lies in the flat model.
    range: Range<usize>,
    is_local: bool,
}

impl Layout {
    /// `local` has the positions in `tensors` of those that stay on their client.
    pub fn new(tensors: &[TensorInfo], local: &[usize]) -> Self {
        let mut placed = Vec::new();
        let mut start = 0;
        for (position, info) in tensors.iter().enumerate() {
            let end = start + info.elements();
            placed.push(Placed { info: info.clone(), range: start..end, is_local: local.contains(&position) });
            start = end;
        }
        Self { tensors: placed }
    }

    fn shared(&self) -> impl Iterator<Item = &Placed> {
        self.tensors.iter().filter(|tensor| !tensor.is_local)
    }

    /// The trained tensors that travel. The stages and the rules see only these.
    pub fn parameter_tensors(&self) -> impl Iterator<Item = &TensorInfo> {
        self.shared().map(|tensor| &tensor.info).filter(|info| !info.is_buffer)
    }

    /// How many values those have.
    pub fn parameters(&self) -> usize {
        self.parameter_tensors().map(TensorInfo::elements).sum()
    }

    /// How many values an update has: those of the parameters, and then those of the buffers that travel.
    pub fn update_len(&self) -> usize {
        self.shared().map(|tensor| tensor.range.len()).sum()
    }

    pub fn model_len(&self) -> usize {
        self.tensors.last().map_or(0, |tensor| tensor.range.end)
    }

    pub fn local_len(&self) -> usize {
        self.model_len() - self.update_len()
    }

    /// Each tensor that stays on its client, and where it lies in the flat model.
    pub fn local_tensors(&self) -> impl Iterator<Item = (&TensorInfo, Range<usize>)> {
        self.tensors.iter().filter(|tensor| tensor.is_local).map(|tensor| (&tensor.info, tensor.range.clone()))
    }

    /// Where each trained tensor that travels lies in the flat model.
    pub fn shared_parameters(&self) -> impl Iterator<Item = Range<usize>> {
        self.shared().filter(|tensor| !tensor.info.is_buffer).map(|tensor| tensor.range.clone())
    }

    /// Where each buffer that travels lies in the flat model.
    pub fn shared_buffers(&self) -> impl Iterator<Item = Range<usize>> {
        self.shared().filter(|tensor| tensor.info.is_buffer).map(|tensor| tensor.range.clone())
    }

    /// Leaves the local tensors out of a flat model.
    pub fn without_local(&self, flat: Vec<f32>) -> Vec<f32> {
        if self.local_len() == 0 {
            return flat;
        }
        self.shared().map(|tensor| &flat[tensor.range.clone()]).collect::<Vec<_>>().concat()
    }

    /// Spreads an update, or only its parameters, over a flat model. All other values are zero.
    pub fn spread(&self, update: Vec<f32>) -> Vec<f32> {
        if update.len() == self.model_len() {
            return update;
        }
        let mut flat = vec![0.0; self.model_len()];
        let mut rest = &update[..];
        for tensor in self.shared() {
            let Some(values) = rest.split_off(..tensor.range.len()) else { break };
            flat[tensor.range.clone()].copy_from_slice(values);
        }
        flat
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    fn tensor(elements: usize, is_buffer: bool) -> TensorInfo {
        TensorInfo { shape: vec![elements], is_buffer, ..TensorInfo::default() }
    }

    /// Of parameters with so many elements each.
    pub(crate) fn layout_of(sizes: &[usize]) -> Layout {
        Layout::new(&sizes.iter().map(|&size| tensor(size, false)).collect::<Vec<_>>(), &[])
    }

    #[test]
    fn an_update_lacks_the_local_tensors() {
        let tensors = [tensor(1, false), tensor(2, false), tensor(1, false), tensor(1, true), tensor(1, true)];
        let layout = Layout::new(&tensors, &[1, 3]);
        assert_eq!([layout.parameters(), layout.update_len(), layout.local_len()], [2, 3, 3]);
        let update = layout.without_local(vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
        assert_eq!(update, [1.0, 4.0, 6.0]);
        assert_eq!(layout.spread(update), [1.0, 0.0, 0.0, 4.0, 0.0, 6.0]);
        assert_eq!(layout.spread(vec![1.0, 4.0]), [1.0, 0.0, 0.0, 4.0, 0.0, 0.0]);
    }
}
