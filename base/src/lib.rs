//! The vocabulary that every fedclock crate shares: virtual time, client ids, keyed random streams, errors,
//! unused settings, and reading an input file together with its digest.

mod error;
mod evenness;
mod frame;
mod ids;
mod input;
mod machine;
mod memory;
mod percentile;
mod random;
mod time;
mod unused;

pub use error::{Error, Invalid, Result};
pub use ids::ClientId;
pub use input::Input;
pub use random::{Purpose, Rng, stream};
pub use time::{Phases, VirtualTime};
pub use unused::Unused;

// These are public only for fedclock's other crates.
#[doc(hidden)]
pub use {
    error::check,
    evenness::gini,
    frame::framed,
    ids::IdKey,
    input::{decode_text, digest, digest_file, hexadecimal, read_input, read_text},
    machine::{Hardware, Machine, cores},
    memory::{GroupRoom, MEMORY_VARIABLE, Room, host_name, printable_host},
    percentile::percentile,
    random::shuffle_step,
    unused::is_within,
};
