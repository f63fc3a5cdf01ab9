//! Reads a pickle of protocol 2 to 5 as data. Nothing in it is ever run.
//!
//! A pickle is a program for a stack machine. This machine knows Python's plain values, `OrderedDict`, and numpy's
//! scalars and arrays. [`Pickle::parse`] refuses every other name, and [`Pickle::parse_with_instances`] keeps a record
//! of it. Objects live in one flat list and refer to each other by index, so neither building nor dropping them
//! recurses.

mod bounds;
mod deserialize;
mod machine;
mod numpy;
mod opcodes;
mod value;

pub use numpy::Array;
pub use value::{Dict, Instance, List, Value};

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
    /// Reads a pickle of plain data. It is an error if it names any class or function but those that this module knows.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        if !is_pickle(bytes) {
            return Err("the file is not a pickle of protocol 2 to 5".into());
        }
        if bytes.len() > bounds::SIZE {
            return Err(bounds::too_large());
        }
        let (mut pickle, _) = machine::run(bytes, Unknown::Refuse)?;
        bounds::check(&mut pickle, Unknown::Refuse)?;
        Ok(pickle)
    }

    /// Reads the pickle that `bytes` start with, and also returns the bytes that follow it.
    ///
    /// This is for files such as checkpoints, where the data lies among objects of any class. Such an object becomes
    /// a [`Value::Instance`], which only records what Python would have called. A set becomes a list, and a subclass of
    /// `dict` or `list` becomes a plain one. A reference back to an object's own container becomes `None`.
    pub fn parse_with_instances(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), String> {
        if !is_pickle(bytes) {
            return Err("the file is not a pickle of protocol 2 to 5".into());
        }
        let within_limit = &bytes[..bytes.len().min(bounds::SIZE)];
        let (mut pickle, length) = match machine::run(within_limit, Unknown::Record) {
            Err(cause) if bytes.len() > bounds::SIZE && cause.ends_with(opcodes::CUT_SHORT) => Err(bounds::too_large()),
            outcome => outcome,
        }?;
        bounds::check(&mut pickle, Unknown::Record)?;
        Ok((pickle, &bytes[length..]))
    }

    /// The value that Python's `pickle.load` would return.
    pub fn root(&self) -> Value<'_> {
        self.value(self.root)
    }

    /// The contents of every [`Value::Persistent`] in the file.
    pub fn persistent_ids(&self) -> impl Iterator<Item = List<'_>> {
        let all = (0..self.objects.len() as u32).map(|index| self.value(Item::Object(index)));
        all.filter_map(|value| if let Value::Persistent(id) = value { Some(id) } else { None })
    }
}

/// What becomes of a class, a function or an instruction that plain data never needs.
#[derive(Clone, Copy, PartialEq)]
enum Unknown {
    Refuse,
    Record,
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
    /// A class or a function, as `module.name`.
    Name(String),
    /// What was called, the tuple of its arguments, and the state that the result was given.
    Instance(Box<[Item; 3]>),
    /// The members of a persistent id's tuple.
    Persistent(Vec<Item>),
}

impl Object<'_> {
    fn instance(callee: Item, arguments: Item) -> Self {
        Self::Instance(Box::new([callee, arguments, Item::None]))
    }

    /// The values that this one holds.
    fn items_mut(&mut self) -> &mut [Item] {
        match self {
            Self::List(items) | Self::Dict(items) | Self::Persistent(items) => items,
            Self::Instance(parts) => &mut parts[..],
            _ => &mut [],
        }
    }
}

struct OwnedArray<'a> {
    shape: Vec<usize>,
    dtype: numpy::Dtype,
    /// In C order.
    data: Cow<'a, [u8]>,
}
