//! Readers of the file formats that several of fedclock's crates meet: Python's pickles as plain data, CSV as
//! spreadsheets save it, and NumPy's arrays.
//!
//! They take bytes or text. An error is a cause in words, to which the caller adds the name of the file.
#![warn(missing_docs)]

pub mod pickle;
pub mod table;

// These are public only for fedclock's other crates.
#[doc(hidden)]
pub mod lfs;
#[doc(hidden)]
pub mod names;
#[doc(hidden)]
pub mod npy;
#[doc(hidden)]
pub mod records;
#[doc(hidden)]
pub mod totals;
