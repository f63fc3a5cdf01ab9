//! numpy's element types, and its arrays of numbers.

use super::Value;
use std::borrow::Cow;

/// The most that an array may have.
pub(super) const DIMENSIONS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Dtype {
    /// numpy's letter.
    kind: u8,
    size: u32,
    big_endian: bool,
}

pub(super) enum Element {
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Dtype {
    /// From a name such as `f8` or `U12`.
    pub(super) fn named(name: &str) -> Result<Self, String> {
        let (kind, size) = match (name.bytes().next(), name.get(1..).and_then(|size| size.parse::<u16>().ok())) {
            (Some(kind @ (b'i' | b'u')), Some(size @ (1 | 2 | 4 | 8)))
            | (Some(kind @ b'f'), Some(size @ (2 | 4 | 8)))
            | (Some(kind @ b'b'), Some(size @ 1))
            | (Some(kind @ (b'S' | b'O')), Some(size)) => (kind, size.into()),
            (Some(b'U'), Some(size)) => (b'U', 4 * u32::from(size)),
            _ => return Err(format!("the pickle has numpy's type {name:?}, which is not a real number or a string")),
        };
        Ok(Self { kind, size, big_endian: false })
    }

    pub(super) fn ordered(self, big_endian: bool) -> Self {
        Self { big_endian, ..self }
    }

    pub(super) fn size(self) -> usize {
        self.size as usize
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self.kind, b'b' | b'i' | b'u' | b'f')
    }

    pub(super) fn is_object(self) -> bool {
        self.kind == b'O'
    }

    fn bits(self, bytes: &[u8]) -> u64 {
        let shift_in = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        if self.big_endian { bytes.iter().fold(0, shift_in) } else { bytes.iter().rfold(0, shift_in) }
    }

    pub(super) fn element(self, bytes: &[u8]) -> Option<Element> {
        Some(match (self.kind, bytes.len()) {
            // Strings are padded with zeros.
            (b'U', _) => {
                let characters = bytes.chunks(4).map(|unit| char::from_u32(self.bits(unit) as u32));
                Element::Text(characters.collect::<Option<String>>()?.trim_end_matches('\0').into())
            }
            (b'S', _) => Element::Bytes(bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |i| i + 1)].into()),
            (_, size) if size != self.size() => return None,
            (b'b', _) => Element::Bool(bytes[0] != 0),
            (b'u', _) => Element::Int(self.bits(bytes).into()),
            (b'i', size) => Element::Int(((self.bits(bytes) << (64 - 8 * size)) as i64 >> (64 - 8 * size)).into()),
            (b'f', 2) => Element::Float(half(self.bits(bytes) as u16)),
            (b'f', 4) => Element::Float(f32::from_bits(self.bits(bytes) as u32).into()),
            (b'f', 8) => Element::Float(f64::from_bits(self.bits(bytes))),
            _ => return None,
        })
    }
}

/// IEEE 754's 16-bit float.
fn half(bits: u16) -> f64 {
    let (exponent, fraction) = (bits >> 10 & 31, f64::from(bits & 1023));
    let magnitude = match exponent {
        0 => fraction / f64::from(1 << 24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1024.0 + fraction) * f64::from(1 << exponent) / f64::from(1 << 25),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}

/// The shape and the bytes of `data.reshape(stored).transpose(axes)`, or `None` if those do not fit together.
pub(super) fn c_order<'a>(
    data: Cow<'a, [u8]>,
    size: usize,
    stored: &[usize],
    axes: &[usize],
) -> Option<(Vec<usize>, Cow<'a, [u8]>)> {
    let is_permutation = axes.len() == stored.len() && (0..axes.len()).all(|axis| axes.contains(&axis));
    if !is_permutation || stored.iter().try_fold(size, |bytes, &count| bytes.checked_mul(count))? != data.len() {
        return None;
    }
    let shape: Vec<usize> = axes.iter().map(|&axis| stored[axis]).collect();
    if axes.is_sorted() || data.is_empty() {
        return Some((shape, data));
    }
    let strides = axes.iter().map(|&axis| size * stored[axis + 1..].iter().product::<usize>());
    let steps: Vec<(usize, usize)> = shape.iter().copied().zip(strides).filter(|&(count, _)| count > 1).collect();
    let mut ordered = Vec::with_capacity(data.len());
    for index in 0..data.len() / size {
        let (_, offset) = steps
            .iter()
            .rfold((index, 0), |(rest, offset), (count, stride)| (rest / count, offset + rest % count * stride));
        ordered.extend_from_slice(&data[offset..][..size]);
    }
    Some((shape, ordered.into()))
}

/// A numpy array of numbers, with at least one dimension.
#[derive(Clone, Copy, Debug)]
pub struct Array<'p> {
    shape: &'p [usize],
    dtype: Dtype,
    data: &'p [u8],
}

impl<'p> Array<'p> {
    /// An array without dimensions is its one number.
    pub(super) fn value(shape: &'p [usize], dtype: Dtype, data: &'p [u8]) -> Value<'p> {
        if !shape.is_empty() {
            return Value::Array(Self { shape, dtype, data });
        }
        match dtype.element(data) {
            Some(Element::Bool(value)) => Value::Bool(value),
            Some(Element::Int(value)) => Value::Int(value),
            Some(Element::Float(value)) => Value::Float(value),
            _ => unreachable!("the machine checks an array's type and size"),
        }
    }

    /// The extent of each dimension.
    pub fn shape(self) -> &'p [usize] {
        self.shape
    }

    /// The type of the elements as numpy spells it, such as `<f4`.
    pub fn type_string(self) -> String {
        let order = if self.dtype.big_endian { '>' } else { '<' };
        format!("{order}{}{}", char::from(self.dtype.kind), self.dtype.size)
    }

    /// The bytes of the elements, in C order.
    pub fn bytes(self) -> &'p [u8] {
        self.data
    }

    /// The elements in C order, if they are `uint8`.
    pub fn as_u8(self) -> Option<&'p [u8]> {
        (self.dtype.kind == b'u' && self.dtype.size == 1).then_some(self.data)
    }

    /// What indexing the first dimension gives: numbers, or arrays of one dimension less.
    pub fn iter(self) -> impl ExactSizeIterator<Item = Value<'p>> {
        let size = self.data.len() / self.shape[0].max(1);
        (0..self.shape[0]).map(move |row| Self::value(&self.shape[1..], self.dtype, &self.data[row * size..][..size]))
    }
}
