//! The inner loops, for any vector width. Each is a safe function that checks its shapes once and then reads without
//! bounds checks. The order of every sum depends on the shapes and the vector width alone.
#![allow(unsafe_code)]
// Tiles are arrays of registers, and index loops over them are what the compiler unrolls reliably.
#![allow(clippy::needless_range_loop)]

mod convolve;
mod dot;
mod sparse;
mod terms;
pub(super) mod vectors;

pub(super) use convolve::{Patches, convolve, panel_position};
pub(super) use dot::dot_rows;
pub(super) use sparse::{Block, Lists, MASK_BITS};
pub(super) use terms::{Run, add_terms};
pub(super) use vectors::{load, padded, store, vectorized};
