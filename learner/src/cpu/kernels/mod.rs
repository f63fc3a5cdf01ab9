//! The inner loops, for any vector width. Each is a safe function that checks its shapes once and then reads without
//! bounds checks. The order of every sum depends on the shapes and the vector width alone.
#![allow(unsafe_code)]
// Tiles are arrays of registers, and index loops over them are what the compiler unrolls reliably.
#![allow(clippy::needless_range_loop)]

mod channels;
mod dot;
mod lookahead;
mod product;
mod rows;
mod sparse;
mod terms;
mod tiles;
mod transpose;
pub(super) mod vectors;

pub(super) use channels::{map_channels, period, sum_channels};
pub(super) use dot::dot_rows;
pub(super) use lookahead::Lookahead;
pub(super) use product::{Left, Outcome, Right, Target, multiply, multiply_lanes, panel_width, reads_only_columns};
pub(super) use rows::add_rows;
pub(super) use sparse::{Block, Columns, Lists, MASK_BITS};
pub(super) use terms::{Run, add_terms};
pub(super) use tiles::{TILES_AT_ONCE, add_outer_products, multiply_tiles};
pub(super) use transpose::transpose;
pub(super) use vectors::{load, load_some, padded, store, vectorized};
