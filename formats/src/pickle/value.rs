//! Views of the values in a pickle.

use super::{Array, Item, Object, Pickle};

/// A value in a [`Pickle`]. numpy's scalars are plain numbers and strings here. It is also a serde `Deserializer`.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Value<'p> {
    /// Python's `None`.
    None,
    /// `True` or `False`.
    Bool(bool),
    /// An integer.
    Int(i128),
    /// A float of any width.
    Float(f64),
    /// A Unicode string.
    Text(&'p str),
    /// A string of bytes, which Python 2's `str` is too.
    Bytes(&'p [u8]),
    /// A list, a tuple, or an array of strings or objects.
    List(List<'p>),
    /// A `dict` or an `OrderedDict`.
    Dict(Dict<'p>),
    /// A numpy array of numbers.
    Array(Array<'p>),
    /// A class or a function, as `module.name`. This and the kinds below come only from
    /// [`Pickle::parse_with_instances`].
    Name(&'p str),
    /// An object that Python would make by a call.
    Instance(Instance<'p>),
    /// A tuple that stands for something kept outside the pickle, as PyTorch keeps the numbers of a tensor.
    Persistent(List<'p>),
}

/// The record of an object that Python would make by calling a class or a function.
#[derive(Clone, Copy)]
pub struct Instance<'p> {
    pickle: &'p Pickle<'p>,
    callee: Item,
    arguments: Item,
    state: Item,
}

/// The members of a list or a tuple.
#[derive(Clone, Copy)]
pub struct List<'p> {
    pickle: &'p Pickle<'p>,
    items: &'p [Item],
}

/// The entries of a dict. [`Value::get`] looks one up.
#[derive(Clone, Copy)]
pub struct Dict<'p>(List<'p>);

impl Pickle<'_> {
    #[inline]
    pub(super) fn value(&self, item: Item) -> Value<'_> {
        match item {
            Item::Bool(value) => Value::Bool(value),
            Item::Int(value) => Value::Int(value.into()),
            Item::Float(value) => Value::Float(value),
            Item::Text(span) => Value::Text(str::from_utf8(span.of(self.bytes)).expect("text is checked when read")),
            Item::Bytes(span) => Value::Bytes(span.of(self.bytes)),
            Item::None | Item::Global(_) => Value::None,
            Item::Object(index) => match &self.objects[index as usize] {
                Object::List(items) => Value::List(List { pickle: self, items }),
                Object::Dict(items) => Value::Dict(Dict(List { pickle: self, items })),
                Object::Text(text) => Value::Text(text),
                Object::Bytes(bytes) => Value::Bytes(bytes),
                Object::Long(value) => Value::Int(*value),
                Object::Array(array) => Array::value(&array.shape, array.dtype, &array.data),
                Object::Dtype(_) | Object::EmptyArray => Value::None,
                Object::Name(name) => Value::Name(name),
                Object::Instance(parts) => {
                    let [callee, arguments, state] = **parts;
                    Value::Instance(Instance { pickle: self, callee, arguments, state })
                }
                Object::Persistent(items) => Value::Persistent(List { pickle: self, items }),
            },
        }
    }
}

impl<'p> Value<'p> {
    /// Text, or bytes that are UTF-8.
    pub fn as_str(self) -> Option<&'p str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// What a dict holds under the string `key`, be that text or bytes.
    pub fn get(self, key: &str) -> Option<Self> {
        let Self::Dict(dict) = self else { return None };
        dict.iter().rfind(|(name, _)| name.as_str() == Some(key)).map(|(_, value)| value)
    }
}

impl<'p> Instance<'p> {
    /// The class or the function, as `module.name`, if the pickle gives it by name.
    pub fn name(self) -> Option<&'p str> {
        if let Value::Name(name) = self.pickle.value(self.callee) { Some(name) } else { None }
    }

    /// What the class or the function would be called with.
    pub fn arguments(self) -> List<'p> {
        match self.pickle.value(self.arguments) {
            Value::List(arguments) => arguments,
            _ => List { pickle: self.pickle, items: &[] },
        }
    }

    /// Usually a dict of the object's attributes.
    pub fn state(self) -> Value<'p> {
        self.pickle.value(self.state)
    }
}

impl<'p> List<'p> {
    /// The member at `index`, if the list is that long.
    pub fn get(self, index: usize) -> Option<Value<'p>> {
        self.items.get(index).map(|&item| self.pickle.value(item))
    }

    /// The members in order.
    pub fn iter(self) -> impl ExactSizeIterator<Item = Value<'p>> {
        self.items.iter().map(|&item| self.pickle.value(item))
    }
}

impl<'p> Dict<'p> {
    /// Keys and values in the file's order. A key that the file repeats comes twice.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = (Value<'p>, Value<'p>)> + ExactSizeIterator {
        let List { pickle, items } = self.0;
        items.as_chunks().0.iter().map(|&[key, value]| (pickle.value(key), pickle.value(value)))
    }
}
