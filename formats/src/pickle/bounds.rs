//! The limits on a pickle: its size, its nesting, and what its shared references expand to.

use super::{Item, Object, Pickle};

/// The most bytes in the file, in its objects, and in those objects with every shared reference written out.
pub(super) const SIZE: usize = 1 << 30;
pub(super) const DEPTH: usize = 64;
/// What one value counts as.
pub(super) const ITEM: usize = 16;

pub(super) fn too_large() -> String {
    format!("the pickle holds more than the limit of {} GiB of data", SIZE >> 30)
}

pub(super) fn too_deep() -> String {
    format!("the pickle is nested more than the limit of {DEPTH} deep")
}

/// The bytes of an object without those of the objects in it.
pub(super) fn size(object: &Object) -> usize {
    let contents = match object {
        Object::List(items) | Object::Dict(items) => items.len() * ITEM,
        Object::Text(text) => text.len(),
        Object::Bytes(bytes) => bytes.len(),
        // An array without elements can still have any number of rows.
        Object::Array(array) if array.data.is_empty() => {
            array.shape.iter().fold(ITEM, |rows, &size| rows.saturating_mul(size.max(1))).min(SIZE)
        }
        Object::Array(array) => array.data.len() + array.shape.len() * ITEM,
        Object::Long(_) | Object::Dtype(_) | Object::EmptyArray => 0,
    };
    3 * ITEM + contents
}

/// Walks what the root reaches. Each object is measured once, however often it is shared.
pub(super) fn check(pickle: &Pickle) -> Result<(), String> {
    measure(pickle, pickle.root, 0, &mut vec![None; pickle.objects.len()]).map(drop)
}

/// The expanded size and the height of `item`. A cycle ends at the limit of depth.
fn measure(
    pickle: &Pickle,
    item: Item,
    depth: usize,
    known: &mut [Option<(u32, u8)>],
) -> Result<(usize, usize), String> {
    const NOT_DATA: &str = "the pickle holds a class, a function or a dtype in place of a value";
    let index = match item {
        Item::Object(index) => index as usize,
        Item::Text(span) | Item::Bytes(span) => return Ok((span.len as usize, 0)),
        Item::Global(_) => return Err(NOT_DATA.into()),
        _ => return Ok((0, 0)),
    };
    let (mut total, mut height) = known[index].map_or((0, 0), |(total, height)| (total as usize, height.into()));
    if depth + height.max(1) > DEPTH {
        return Err(too_deep() + ", or holds itself");
    }
    if known[index].is_none() {
        let object = &pickle.objects[index];
        let items: &[Item] = match object {
            Object::List(items) | Object::Dict(items) => items,
            Object::Dtype(_) | Object::EmptyArray => return Err(NOT_DATA.into()),
            _ => &[],
        };
        (total, height) = (size(object), 1);
        for &item in items {
            let (more, below) = measure(pickle, item, depth + 1, known)?;
            (total, height) = (total + more, height.max(below + 1));
            if total > SIZE {
                return Err(format!("the pickle's shared references expand past the limit of {} GiB", SIZE >> 30));
            }
        }
        known[index] = Some((total as u32, height as u8));
    }
    Ok((total, height))
}
