//! The inner loops, for any vector width. Each is a safe function that checks its shapes once and then reads without
//! bounds checks. The order of every sum depends on the shapes and the vector width alone.
#![allow(unsafe_code)]
// Tiles are arrays of registers, and index loops over them are what the compiler unrolls reliably.
#![allow(clippy::needless_range_loop)]

mod channels;
mod dot;
mod product;
mod sparse;
mod terms;
mod transpose;
pub(super) mod vectors;

pub(super) use channels::{map_channels, period, sum_channels};
pub(super) use dot::dot_rows;
pub(super) use product::{Left, Outcome, Right, Target, multiply, multiply_lanes, panel_width};
pub(super) use sparse::{Block, Lists, MASK_BITS};
pub(super) use terms::{Run, add_terms};
pub(super) use transpose::transpose;
pub(super) use vectors::{load, padded, store, vectorized};
