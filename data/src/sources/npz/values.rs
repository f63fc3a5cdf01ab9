//! Turns arrays into features, labels and clients' ids.

use crate::labels::{NotOneHot, one_hot_class, whole_label};
use crate::limits::{MAX_CLASSES, SizeLimit};
use crate::matrix::Matrix;
use crate::samples::{ChannelsLast, Features, Shape};
use bytemuck::Pod;
use fedclock_base::IdKey;
use fedclock_formats::npy::Array;
use npyz::TypeChar;
use std::collections::BTreeSet;

/// How the axes of images with several channels are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Axes {
    /// As N×C×H×W, whatever their lengths.
    AsStored,
    /// As N×H×W×C if their lengths show that, and else as stored.
    ByLength,
}

/// The shape of a sample, and the table of all samples. The array's first axis runs over the samples.
pub(super) fn features(array: Array, axes: Axes, warnings: &mut BTreeSet<String>) -> Result<(Shape, Features), String> {
    let name = array.name.clone();
    let extents = array.shape.get(1..).unwrap_or_default();
    let Some(as_stored) = Shape::of_extents(extents) else {
        return Err(format!(
            "`{name}` has the shape {:?}; it must be N×features, N×H×W, N×C×H×W or N×H×W×C, or else be loaded with \
             data.python",
            array.shape
        ));
    };
    let channels_last = if axes == Axes::ByLength { ChannelsLast::detect(extents) } else { None };
    if channels_last.is_none() && may_have_channels_last(extents) {
        warnings.insert(format!(
            "the samples are read as {as_stored}; if their channels come last, save x.transpose(0, 3, 1, 2)"
        ));
    }
    let shape = channels_last.map_or(as_stored, |images| images.shape);
    if shape.len() == 0 {
        return Err(format!("`{name}` is empty"));
    }

    if array.kind() == (TypeChar::Uint, 1) {
        let values = array.values(|byte: u8| byte)?;
        return Ok((shape, Features::Bytes(table(values, shape, channels_last))));
    }
    SizeLimit::IN_MEMORY.check(array.shape[0], shape.len().saturating_mul(size_of::<f32>()))?;
    let values = array.numbers(|number| number as f32)?;
    if let Some(bad) = values.iter().position(|value| !value.is_finite()) {
        return Err(format!("`{name}` has {} in sample {}", values[bad], bad / shape.len()));
    }
    Ok((shape, Features::Floats(table(values, shape, channels_last))))
}

/// Whether a sample with these extents is worth a warning if it is read with its channels first.
fn may_have_channels_last(extents: &[usize]) -> bool {
    let [first, _, last] = *extents else { return false };
    let is_grey_or_rgb = |channels: usize| channels == 1 || channels == 3;
    ChannelsLast::detect(extents).is_some() || (is_grey_or_rgb(last) && !is_grey_or_rgb(first))
}

/// A table with one row for each sample, in which the channels come first.
fn table<T: Pod + Send>(mut values: Vec<T>, shape: Shape, channels_last: Option<ChannelsLast>) -> Matrix<T> {
    if let Some(images) = channels_last
        && shape.channels > 1
    {
        images.rearrange(&mut values);
    }
    let rows = values.len() / shape.len();
    Matrix::new(values, rows, shape.len())
}

/// The class of each of `count` samples, from whole numbers or from one-hot rows.
pub(super) fn labels(array: Array, count: usize) -> Result<Vec<u32>, String> {
    let name = array.name.clone();
    if matches!(array.kind(), (TypeChar::UnicodeStr | TypeChar::ByteStr, _)) {
        return Err(format!("`{name}` holds text; number the classes with numpy.unique(y, return_inverse=True)"));
    }
    let numbers = match array.shape[..] {
        [rows, classes] if rows == count && classes > 1 => from_one_hot(array, classes)?,
        _ => one_per_sample(array, count)?.numbers(|label| label)?,
    };
    let label = |(sample, &number): (usize, &f64)| {
        whole_label(number).ok_or_else(|| {
            format!("`{name}` has {number} in sample {sample}; labels are whole numbers from 0, below {MAX_CLASSES}")
        })
    };
    numbers.iter().enumerate().map(label).collect()
}

fn from_one_hot(array: Array, classes: usize) -> Result<Vec<f64>, String> {
    let name = array.name.clone();
    let count = array.shape[0];
    SizeLimit::IN_MEMORY.check(count, classes.saturating_mul(size_of::<f32>()))?;
    let values = array.numbers(|value| value as f32)?;
    let label = |(sample, row): (usize, &[f32])| {
        let fault = match one_hot_class(row) {
            Ok(class) => return Ok(class as f64),
            Err(NotOneHot::OtherValue(value)) => format!("the value {value}, as soft labels or several targets do"),
            Err(NotOneHot::Ones(ones)) => format!("{ones} classes, as multi-label data does"),
        };
        Err(format!(
            "`{name}` needs one value for each of {count} samples, or one-hot rows, but sample {sample} has {fault}; \
             other targets need data.python and a model with its own loss"
        ))
    };
    values.chunks(classes).enumerate().map(label).collect()
}

fn one_per_sample(array: Array<'_>, count: usize) -> Result<Array<'_>, String> {
    if array.shape == [count] || array.shape == [count, 1] {
        return Ok(array);
    }
    Err(format!("`{}` has the shape {:?}, but needs one value for each of {count} samples", array.name, array.shape))
}

/// The client of each of `count` samples.
pub(super) fn ids(array: Array, count: usize) -> Result<Vec<IdKey>, String> {
    let array = one_per_sample(array, count)?;
    match array.kind() {
        (TypeChar::UnicodeStr | TypeChar::ByteStr, _) => array.values(|id: String| IdKey::new(&id)),
        // Hashed ids use all 64 bits, which a float would round together.
        (TypeChar::Int, 8) => array.values(|id: i64| IdKey::Integer(id.into())),
        (TypeChar::Uint, 8) => array.values(|id: u64| IdKey::Integer(id.into())),
        _ => {
            let missing = format!("`{}` has NaN where a sample needs its client", array.name);
            let ids = array.numbers(|id| id.is_finite().then(|| IdKey::new(&id.to_string())))?;
            ids.into_iter().collect::<Option<_>>().ok_or(missing)
        }
    }
}
