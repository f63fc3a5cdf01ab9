//! One of PyTorch's tensors in a pickle. It is a view of a storage, with an offset, a shape and strides. The pickle
//! refers to the storage by a key, and the storage's bytes lie outside the pickle.

use super::tensor::{Budget, Tensor};
use fedclock_formats::pickle::{Instance, List, Pickle, Value};
use safetensors::Dtype;
use std::borrow::Cow;
use std::collections::BTreeMap;

const MAX_DIMENSIONS: usize = 32;
pub(super) const CUT_SHORT: &str = "the file from torch.save is truncated";

/// The bytes of each storage, by its key.
pub(super) type Storages<'a> = BTreeMap<String, Cow<'a, [u8]>>;

/// A legacy file is five pickles in a row, and then each storage as a count of elements and their bytes.
pub(super) fn open_legacy(file: &[u8]) -> Result<(Pickle<'_>, Storages<'_>), String> {
    let (_magic, rest) = Pickle::parse_with_instances(file)?;
    let next = |rest| Pickle::parse_with_instances(rest).map_err(|cause| format!("{CUT_SHORT} or damaged ({cause})"));
    let (_version, rest) = next(rest)?;
    let (_machine, rest) = next(rest)?;
    let (content, rest) = next(rest)?;
    let (keys, mut rest) = next(rest)?;
    let mut element_bytes = BTreeMap::new();
    for id in content.persistent_ids() {
        element_bytes.extend(StorageId::of(id).map(|id| (id.key, id.element_bytes())));
    }
    let unlisted = "the file from torch.save is damaged: its list of storages does not match its tensors";
    let Value::List(keys) = keys.root() else { return Err(unlisted.into()) };
    let mut storages = Storages::new();
    for key in keys.iter() {
        let (key, each) = key.as_str().and_then(|key| element_bytes.get_key_value(key)).ok_or(unlisted)?;
        let (count, after_count) = rest.split_first_chunk().ok_or(CUT_SHORT)?;
        let size = (u64::from_le_bytes(*count) as usize).saturating_mul(*each);
        let (bytes, after_bytes) = after_count.split_at_checked(size).ok_or(CUT_SHORT)?;
        storages.insert((*key).into(), bytes.into());
        rest = after_bytes;
    }
    drop(element_bytes);
    Ok((content, storages))
}

/// How the pickle refers to a storage: `("storage", class, key, device, ...)`. The device changes nothing in the bytes.
struct StorageId<'p> {
    /// Such as `Float`, for `torch.FloatStorage`.
    kind: &'p str,
    key: &'p str,
}

impl<'p> StorageId<'p> {
    fn of(id: List<'p>) -> Option<Self> {
        let Value::Name(class) = id.get(1)? else { return None };
        let kind = class.rsplit('.').next()?.strip_suffix("Storage")?;
        Some(Self { kind, key: id.get(2)?.as_str()? })
    }

    fn dtype(&self) -> Option<Dtype> {
        Some(match self.kind {
            "Double" => Dtype::F64,
            "Float" => Dtype::F32,
            "Half" => Dtype::F16,
            "BFloat16" => Dtype::BF16,
            "Long" => Dtype::I64,
            "Int" => Dtype::I32,
            "Short" => Dtype::I16,
            "Char" => Dtype::I8,
            "Byte" => Dtype::U8,
            "Bool" => Dtype::BOOL,
            _ => return None,
        })
    }

    /// Known for every kind, since a legacy file's other storages must be stepped over.
    fn element_bytes(&self) -> usize {
        match self.kind {
            "ComplexDouble" => 16,
            "ComplexFloat" => 8,
            "QInt32" => 4,
            _ => self.dtype().map_or(1, |dtype| dtype.bitsize() / 8),
        }
    }
}

/// Whether PyTorch would make a tensor of this instance. It may still be of a kind that cannot be read.
pub(super) fn is_tensor(instance: Instance) -> bool {
    instance.name().is_some_and(|name| name.starts_with("torch._") && name.contains("._rebuild_"))
}

/// Copies the tensor that `saved` would rebuild out of its storage.
pub(super) fn read(name: &str, saved: Instance, storages: &Storages, budget: &mut Budget) -> Result<Tensor, String> {
    let view = View::of(saved.name().unwrap_or_default(), saved.arguments());
    let view = view.map_err(|cause| format!("`{name}` {cause}"))?;
    let damaged = || format!("`{name}` is damaged: it has no storage");
    match view.storage {
        Value::Persistent(id) => view.copy(name, id, storages, budget),
        // Python's own pickle has no place outside, so there each storage is a whole legacy file within it.
        Value::Instance(call) if call.name() == Some("torch.storage._load_from_bytes") => {
            let Some(Value::Bytes(file)) = call.arguments().get(0) else { return Err(damaged()) };
            let (pickle, storages) = open_legacy(file)?;
            let Value::Persistent(id) = pickle.root() else { return Err(damaged()) };
            view.copy(name, id, &storages, budget)
        }
        _ => Err(damaged()),
    }
}

/// Where a tensor's elements lie in its storage. The offset and the strides count elements.
struct View<'p> {
    storage: Value<'p>,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl<'p> View<'p> {
    /// From the call that would rebuild the tensor. An error goes on from the tensor's name.
    fn of(function: &str, arguments: List<'p>) -> Result<Self, String> {
        let function = function.rsplit("._rebuild_").next().unwrap_or_default();
        match (function, arguments.get(0), arguments.get(2)) {
            ("tensor" | "tensor_v2", ..) => {
                if arguments.get(6).is_some_and(|metadata| metadata.get("neg").is_some()) {
                    return Err("is a negated view; save tensor.resolve_neg()".into());
                }
                Self::plain(arguments).ok_or_else(|| "is damaged: its offset, shape or strides are impossible".into())
            }
            // A parameter wraps a tensor, and so does a tensor of an accelerator that has no storages of its own.
            (
                "parameter" | "parameter_with_state" | "device_tensor_from_cpu_tensor",
                Some(Value::Instance(inner)),
                _,
            ) => Self::of(inner.name().unwrap_or_default(), inner.arguments()),
            // A tensor with attributes or of a subclass.
            ("from_type" | "from_type_v2", Some(Value::Name(inner)), Some(Value::List(arguments))) => {
                Self::of(inner, arguments)
            }
            ("sparse_tensor", ..) => Err("is sparse; save tensor.to_dense()".into()),
            ("qtensor", ..) => Err("is quantized; save the model from before it was quantized".into()),
            ("meta_tensor_no_storage", ..) => Err("is on the meta device, so the file holds no values for it".into()),
            ("tensor_v3", ..) => Err("has a rare type, such as float8; save it as float32".into()),
            _ => Err(format!("is not a plain tensor (`{function}`); save it as a dense tensor of float32")),
        }
    }

    fn plain(arguments: List<'p>) -> Option<Self> {
        let whole = |value| if let Value::Int(number) = value { usize::try_from(number).ok() } else { None };
        let wholes = |value| match value {
            Value::List(list) if list.iter().len() <= MAX_DIMENSIONS => list.iter().map(whole).collect(),
            _ => None,
        };
        let view = Self {
            storage: arguments.get(0)?,
            offset: whole(arguments.get(1)?)?,
            shape: wholes(arguments.get(2)?)?,
            strides: wholes(arguments.get(3)?)?,
        };
        (view.shape.len() == view.strides.len()).then_some(view)
    }

    fn copy(&self, name: &str, id: List, storages: &Storages, budget: &mut Budget) -> Result<Tensor, String> {
        let missing = || format!("`{name}` is damaged: the file does not hold its storage");
        let id = StorageId::of(id).ok_or_else(missing)?;
        let dtype = id.dtype().ok_or_else(|| format!("`{name}` has the type {}; save it as float32", id.kind))?;
        let storage = storages.get(id.key).ok_or_else(missing)?;
        let size = self.shape.iter().fold(id.element_bytes(), |product, &extent| product.saturating_mul(extent));
        budget.spend(name, size as u64)?;
        let bytes = if size == 0 { Some(Vec::new()) } else { self.gather(storage, id.element_bytes(), size) };
        let bytes = bytes.ok_or_else(|| format!("`{name}` is damaged: it reaches past the end of its storage"))?;
        Ok(Tensor { name: name.into(), shape: self.shape.clone(), dtype, bytes })
    }

    /// The `size` bytes of the elements in row-major order, or `None` if one lies outside the storage.
    fn gather(&self, storage: &[u8], element_bytes: usize, size: usize) -> Option<Vec<u8>> {
        let mut axes: Vec<(usize, usize)> = self.shape.iter().copied().zip(self.strides.iter().copied()).collect();
        axes.retain(|&(extent, _)| extent > 1);
        // The last axes usually lie in order, and are then copied as one run.
        let mut run = 1;
        while let Some((extent, _)) = axes.pop_if(|&mut (_, stride)| stride == run) {
            run *= extent;
        }
        let run_bytes = run * element_bytes;
        let mut bytes = Vec::with_capacity(size);
        for index in 0..size / run_bytes {
            let mut rest = index;
            let mut first = self.offset;
            for &(extent, stride) in axes.iter().rev() {
                first = first.checked_add((rest % extent).checked_mul(stride)?)?;
                rest /= extent;
            }
            bytes.extend_from_slice(storage.get(first.checked_mul(element_bytes)?..)?.get(..run_bytes)?);
        }
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ndarray::{ArrayView, ShapeBuilder};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]
        #[test]
        fn a_view_holds_what_ndarray_sees_with_the_same_strides(
            axes in prop::collection::vec((1..4usize, 0..7usize), 0..4),
            offset in 0..10usize,
        ) {
            let storage: Vec<u16> = (0..25).collect();
            let (shape, strides): (Vec<usize>, Vec<usize>) = axes.into_iter().unzip();
            let expected = ArrayView::from_shape(shape.clone().strides(strides.clone()), &storage[offset..]);
            let expected = expected.ok().map(|view| view.iter().flat_map(|value| value.to_ne_bytes()).collect());
            let size = 2 * shape.iter().product::<usize>();
            let view = View { storage: Value::None, offset, shape, strides };
            prop_assert_eq!(view.gather(bytemuck::cast_slice(&storage), 2, size), expected);
        }
    }
}
