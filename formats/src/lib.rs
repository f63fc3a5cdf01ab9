//! Readers of the file formats that several crates meet.
