//! NumPy's arrays, from a `.npy` file, an `.npz` archive or a pickle. Data sets and starting weights both come so.

use crate::pickle;
use half::f16;
use ndarray::{ArrayD, ShapeBuilder};
use npyz::{DType, NpyHeader, Order, TypeChar, TypeRead, TypeStr};
use std::fmt::Display;
use std::io::{BufReader, Cursor, Read};
use zip::ZipArchive;

/// The first bytes of a `.npy` file.
pub const MAGIC: &[u8] = b"\x93NUMPY";
/// numpy itself reads no longer header.
const MAX_HEADER_BYTES: usize = 10_000;
/// The header of a plain array opens two brackets, and the two bytes of its length may look like more.
const MAX_HEADER_BRACKETS: usize = 4;

/// An `.npz` file, which is a zip archive of `.npy` files.
pub type Archive<'a> = ZipArchive<Cursor<&'a [u8]>>;

/// The names of an archive's arrays, in the order in which they were saved.
pub fn names(archive: &Archive) -> Vec<String> {
    archive.file_names().filter_map(|file| file.strip_suffix(".npy")).map(String::from).collect()
}

/// An array whose header has been read, and whose values have not.
pub struct Array<'a> {
    pub name: String,
    pub shape: Vec<usize>,
    pub dtype: TypeStr,
    order: Order,
    content: Box<dyn Read + 'a>,
    /// No more bytes than this are in `content`.
    stored: u64,
}

fn damaged(name: &str, cause: impl Display) -> String {
    let cause = cause.to_string();
    format!("`{name}` is damaged: {}", cause.lines().next().unwrap_or_default().escape_debug())
}

impl<'a> Array<'a> {
    /// The array that was saved under `name`.
    pub fn in_archive(archive: &'a mut Archive, name: &str) -> Result<Self, String> {
        let entry = archive.by_name(&format!("{name}.npy")).map_err(|cause| damaged(name, cause))?;
        let stored = entry.size();
        Self::open(name, Box::new(BufReader::with_capacity(1 << 16, entry)), stored)
    }

    /// The first file of an archive as an array, whatever that file is called.
    pub fn first_in_archive(archive: &'a mut Archive) -> Result<Self, String> {
        let file = archive.name_for_index(0).ok_or("the archive is empty")?;
        let name = file.trim_end_matches(".npy").escape_debug().to_string();
        let entry = archive.by_index(0).map_err(|cause| damaged(&name, cause))?;
        let stored = entry.size();
        Self::open(&name, Box::new(entry), stored)
    }

    /// `bytes` are those of a `.npy` file.
    pub fn in_bytes(name: &str, bytes: &'a [u8]) -> Result<Self, String> {
        Self::open(name, Box::new(bytes), bytes.len() as u64)
    }

    pub fn in_pickle(name: &str, array: pickle::Array<'a>) -> Self {
        Self {
            name: name.into(),
            shape: array.shape().into(),
            dtype: array.type_string().parse().expect("a pickled array holds plain numbers"),
            order: Order::C,
            content: Box::new(array.bytes()),
            stored: array.bytes().len() as u64,
        }
    }

    /// `numbers` are in row-major order.
    pub fn of_numbers(name: &str, shape: Vec<usize>, numbers: &[f64]) -> Self {
        let bytes: Vec<u8> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        Self {
            name: name.into(),
            shape,
            dtype: "<f8".parse().expect("this is float64"),
            order: Order::C,
            stored: bytes.len() as u64,
            content: Box::new(Cursor::new(bytes)),
        }
    }

    fn open(name: &str, mut content: Box<dyn Read + 'a>, stored: u64) -> Result<Self, String> {
        let header = read_header(&mut content).map_err(|cause| damaged(name, cause))?;
        let records = || format!("`{name}` holds records; save each of its fields as an array of plain numbers");
        // The parser of headers slows down steeply with each level of brackets.
        if header.iter().filter(|byte| b"{[(".contains(byte)).count() > MAX_HEADER_BRACKETS {
            return Err(records());
        }
        if has_impossible_size(&header) {
            return Err(damaged(name, "its header gives a size that no array can have"));
        }
        let header = NpyHeader::from_reader(&header[..]).map_err(|cause| damaged(name, cause))?;
        let DType::Plain(dtype) = header.dtype() else { return Err(records()) };
        let shape = header.shape().iter().map(|&extent| extent as usize).collect();
        Ok(Self { name: name.into(), shape, dtype, order: header.order(), content, stored })
    }

    /// numpy's letter for the elements, and their size.
    pub fn kind(&self) -> (TypeChar, u64) {
        (self.dtype.type_char(), self.dtype.size_field())
    }

    /// Whether the content is a pickle of Python objects, in place of numbers or strings.
    pub fn holds_objects(&self) -> bool {
        self.dtype.uses_pickled_array()
    }

    fn len(&self) -> u64 {
        self.shape.iter().fold(1, |product: u64, &extent| product.saturating_mul(extent as u64))
    }

    /// The bytes that reading the content would take. The caller checks this against its limit first.
    pub fn bytes(&self) -> u64 {
        match self.dtype.num_bytes() {
            Some(each) if !self.holds_objects() => self.len().saturating_mul(each.max(1) as u64),
            _ => self.stored,
        }
    }

    /// The pickle in an array that [holds objects](Self::holds_objects).
    pub fn into_pickle(self) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        self.content.take(self.stored).read_to_end(&mut bytes).map_err(|cause| damaged(&self.name, cause))?;
        Ok(bytes)
    }

    /// A reader of the elements as they are stored, if they are `uint8` in row-major order.
    pub fn into_byte_reader(self) -> Option<impl Read + 'a> {
        (self.kind() == (TypeChar::Uint, 1) && self.order == Order::C).then_some(self.content)
    }

    /// The values in row-major order, however they were stored.
    pub fn values<T: npyz::Deserialize, U: Clone>(mut self, convert: impl Fn(T) -> U) -> Result<Vec<U>, String> {
        let name = &self.name;
        if self.bytes() > self.stored {
            return Err(format!("`{name}` is truncated"));
        }
        let element = T::reader(&DType::Plain(self.dtype.clone())).map_err(|cause| damaged(name, cause))?;
        let values = (0..self.len()).map(|_| element.read_one(&mut self.content).map(&convert));
        let values: Vec<U> = values.collect::<Result<_, _>>().map_err(|cause| damaged(name, cause))?;
        // An archive's checksum is compared only once the end has been read.
        self.content.read(&mut [0]).map_err(|cause| damaged(name, cause))?;
        if self.order == Order::C {
            return Ok(values);
        }
        let column_major = ArrayD::from_shape_vec(self.shape.f(), values).map_err(|cause| damaged(name, cause))?;
        Ok(column_major.iter().cloned().collect())
    }

    /// As [`Self::values`], with the bits of each element taken for an unsigned integer of its size.
    fn bits<T: npyz::Deserialize, U: Clone>(mut self, convert: impl Fn(T) -> U) -> Result<Vec<U>, String> {
        let order = if self.dtype.endianness() == npyz::Endianness::Big { '>' } else { '<' };
        self.dtype = format!("{order}u{}", size_of::<T>()).parse().expect("this is an unsigned integer");
        self.values(convert)
    }

    /// The elements as little-endian bytes, in row-major order.
    pub fn little_endian(self) -> Result<Vec<u8>, String> {
        match self.dtype.num_bytes() {
            Some(1) => self.bits(|byte: u8| byte),
            Some(2) => self.bits(u16::to_le_bytes).map(Vec::into_flattened),
            Some(4) => self.bits(u32::to_le_bytes).map(Vec::into_flattened),
            Some(8) => self.bits(u64::to_le_bytes).map(Vec::into_flattened),
            _ => Err(self.not_numbers()),
        }
    }

    /// As [`Self::values`], for an array of any type of number.
    pub fn numbers<U: Clone>(self, convert: impl Fn(f64) -> U) -> Result<Vec<U>, String> {
        match self.kind() {
            (TypeChar::Float, 2) => self.bits(|bits: u16| convert(f16::from_bits(bits).into())),
            (TypeChar::Float, 4) => self.values(|v: f32| convert(v.into())),
            (TypeChar::Float, 8) => self.values(|v: f64| convert(v)),
            (TypeChar::Bool, 1) => self.values(|v: bool| convert(v.into())),
            (TypeChar::Int, 1) => self.values(|v: i8| convert(v.into())),
            (TypeChar::Int, 2) => self.values(|v: i16| convert(v.into())),
            (TypeChar::Int, 4) => self.values(|v: i32| convert(v.into())),
            (TypeChar::Int, 8) => self.values(|v: i64| convert(v as f64)),
            (TypeChar::Uint, 1) => self.values(|v: u8| convert(v.into())),
            (TypeChar::Uint, 2) => self.values(|v: u16| convert(v.into())),
            (TypeChar::Uint, 4) => self.values(|v: u32| convert(v.into())),
            (TypeChar::Uint, 8) => self.values(|v: u64| convert(v as f64)),
            _ => Err(self.not_numbers()),
        }
    }

    /// The error for an array whose type the caller cannot use.
    pub fn not_numbers(&self) -> String {
        format!("`{}` has the type '{}'; save it as float32 or integers", self.name, self.dtype)
    }
}

/// Whether the numbers in a header, which are the size of an element and the extents, multiply to more than a `u64`
/// holds. The parser of headers multiplies the extents without a check, which panics where overflow checks are on.
fn has_impossible_size(header: &[u8]) -> bool {
    let text = String::from_utf8_lossy(header);
    let mut size: u64 = 1;
    for digits in text.split(|character: char| !character.is_ascii_digit()).filter(|digits| !digits.is_empty()) {
        // An extent of 0 would hide an overflow among the others.
        let product = digits.parse().ok().and_then(|number: u64| size.checked_mul(number.max(1)));
        let Some(product) = product else { return true };
        size = product;
    }
    false
}

/// The bytes up to an array's content: the magic, a version, the length of a text, and that text.
fn read_header(content: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let mut header = Vec::new();
    content.take(MAGIC.len() as u64 + 2).read_to_end(&mut header)?;
    let width = match header.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        _ => return Err(std::io::Error::other("it does not start as an array from numpy does")),
    };
    let mut length = [0; 4];
    content.read_exact(&mut length[..width])?;
    header.extend(&length[..width]);
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_HEADER_BYTES {
        return Err(std::io::Error::other(format!("its header is over the limit of {MAX_HEADER_BYTES} bytes")));
    }
    content.take(length as u64).read_to_end(&mut header)?;
    Ok(header)
}
