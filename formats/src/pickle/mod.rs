//! Reads a pickle of protocol 2 to 5 as data. Nothing in it is ever run.
//!
//! A pickle is a program for a stack machine. This machine knows Python's plain values, `OrderedDict`, and numpy's
//! scalars and arrays, and refuses every other name. Objects live in one flat list and refer to each other by index,
//! so neither building nor dropping them recurses.

mod bounds;
mod deserialize;
mod machine;
mod numpy;
mod opcodes;
mod value;

pub use numpy::Array;
pub use value::{Dict, List, Value};

use std::borrow::Cow;

/// A pickle that was read whole. It holds no cycle and is nested at most 64 deep, so code may recurse over it.
pub struct Pickle<'a> {
    bytes: &'a [u8],
    objects: Vec<Object<'a>>,
    root: Item,
}

/// Whether `bytes` start like a pickle of protocol 2 or later. No UTF-8 text does.
pub fn is_pickle(bytes: &[u8]) -> bool {
    bytes.first() == Some(&0x80)
}

impl<'a> Pickle<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        if !is_pickle(bytes) {
            return Err("the file is not a pickle of protocol 2 to 5".into());
        }
        if bytes.len() > bounds::SIZE {
            return Err(bounds::too_large());
        }
        let pickle = machine::run(bytes)?;
        bounds::check(&pickle)?;
        Ok(pickle)
    }

    pub fn root(&self) -> Value<'_> {
        self.value(self.root)
    }
}

/// A stretch of the file.
#[derive(Clone, Copy)]
struct Span {
    start: u32,
    len: u32,
}

impl Span {
    fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..][..self.len as usize]
    }
}

/// What the stack, the memo and containers hold.
#[derive(Clone, Copy)]
enum Item {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Known to be UTF-8.
    Text(Span),
    Bytes(Span),
    Global(machine::Global),
    /// An index into [`Pickle::objects`].
    Object(u32),
}

enum Object<'a> {
    /// A list or a tuple.
    List(Vec<Item>),
    /// Keys and values in turn.
    Dict(Vec<Item>),
    Text(String),
    Bytes(Vec<u8>),
    Long(i128),
    Dtype(numpy::Dtype),
    /// An array that waits for its shape and its data.
    EmptyArray,
    Array(Box<OwnedArray<'a>>),
}

struct OwnedArray<'a> {
    shape: Vec<usize>,
    dtype: numpy::Dtype,
    /// In C order.
    data: Cow<'a, [u8]>,
}
