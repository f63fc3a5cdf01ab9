//! Readers of the file formats that several crates meet: Python's pickles as plain data, and CSV as spreadsheets
//! save it.
//!
//! They take bytes or text, and fail with a cause, to which the caller adds the name of the file.

#[doc(hidden)]
pub mod lfs;
#[doc(hidden)]
pub mod npy;
pub mod pickle;
pub mod table;
pub mod totals;
