//! The vocabulary that every fedclock crate shares: virtual time, client ids, keyed random streams, errors,
//! unused settings, and reading an input file together with its digest.

mod error;
mod evenness;
mod ids;
mod input;
mod machine;
mod percentile;
mod random;
mod time;
mod unused;

pub use error::{Error, Invalid, Result, check};
pub use evenness::gini;
pub use ids::{ClientId, IdKey};
pub use input::{Input, decode_text, digest, digest_file, read_input, read_text};
pub use machine::{Hardware, Machine, cores};
#[doc(hidden)]
pub use percentile::percentile;
pub use random::{Purpose, Rng, stream};
pub use time::VirtualTime;
pub use unused::{Unused, is_within};
