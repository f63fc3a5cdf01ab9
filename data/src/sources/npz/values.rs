//! Turns arrays into features, labels and clients' ids.

use crate::limits::{MAX_CLASSES, check_size};
use crate::loaded::whole_label;
use crate::samples::{Features, Shape};
use fedclock_base::IdKey;
use fedclock_formats::npy::Array;
use ndarray::Array2;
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

/// The shape of a sample, the number of samples, and their values.
pub(super) fn features(
    array: Array,
    axes: Axes,
    warnings: &mut BTreeSet<String>,
) -> Result<(Shape, usize, Features), String> {
    let name = array.name.clone();
    let (count, shape, channels_last) = match array.shape[..] {
        [count, features] => (count, Shape::flat(features), false),
        [count, height, width] => (count, Shape::image(1, height, width), false),
        [count, height, width, channels] if axes == Axes::ByLength && Shape::has_channels_last(&array.shape[1..]) => {
            (count, Shape::image(channels, height, width), true)
        }
        [count, channels, height, width] => {
            let shape = Shape::image(channels, height, width);
            let looks_turned = ![1, 3].contains(&channels) && [1, 3].contains(&width);
            if looks_turned || Shape::has_channels_last(&array.shape[1..]) {
                warnings.insert(format!(
                    "the samples are read as {shape}; if their channels come last, save x.transpose(0, 3, 1, 2)"
                ));
            }
            (count, shape, false)
        }
        ref other => {
            return Err(format!(
                "`{name}` has the shape {other:?}; it must be N×features, N×H×W, N×C×H×W or N×H×W×C, or else be loaded \
                 with data.python"
            ));
        }
    };
    if shape.len() == 0 {
        return Err(format!("`{name}` is empty"));
    }
    if array.kind() == (TypeChar::Uint, 1) {
        return Ok((shape, count, Features::Bytes(table(array.values(|byte: u8| byte)?, shape, channels_last))));
    }
    check_size(count, shape.len().saturating_mul(size_of::<f32>()))?;
    let values = array.numbers(|number| number as f32)?;
    if let Some(bad) = values.iter().position(|value| !value.is_finite()) {
        return Err(format!("`{name}` has {} in sample {}", values[bad], bad / shape.len()));
    }
    Ok((shape, count, Features::Floats(table(values, shape, channels_last))))
}

/// One row for each sample, channel by channel.
fn table<T: Copy>(mut values: Vec<T>, shape: Shape, channels_last: bool) -> Array2<T> {
    if channels_last && shape.channels > 1 {
        for sample in values.chunks_mut(shape.len()) {
            let pixels = sample.to_vec();
            for (place, value) in sample.iter_mut().enumerate() {
                let (channel, pixel) = (place / shape.pixels(), place % shape.pixels());
                *value = pixels[pixel * shape.channels + channel];
            }
        }
    }
    Array2::from_shape_vec((values.len() / shape.len(), shape.len()), values).expect("each sample has every value")
}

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

/// The position of the one 1 in each row.
fn from_one_hot(array: Array, classes: usize) -> Result<Vec<f64>, String> {
    let (name, count) = (array.name.clone(), array.shape[0]);
    check_size(count, classes.saturating_mul(size_of::<f32>()))?;
    let values = array.numbers(|value| value as f32)?;
    let label = |(sample, row): (usize, &[f32])| {
        let ones = row.iter().filter(|&&value| value == 1.0).count();
        let fault = match row.iter().find(|&&value| value != 0.0 && value != 1.0) {
            Some(other) => format!("sample {sample} has the value {other}, as soft labels or several targets do"),
            None if ones == 1 => return Ok(row.iter().take_while(|&&value| value == 0.0).count() as f64),
            None => format!("sample {sample} has {ones} classes, as multi-label data does"),
        };
        Err(format!(
            "`{name}` needs one value for each of {count} samples, or one-hot rows, but {fault}; other targets need \
             data.python and a model with its own loss"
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
