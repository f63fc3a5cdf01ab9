//! The bytes in which the built-in policies keep their state. They are part of the checkpoint format.

use fedclock_base::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) fn pack(state: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::to_vec(state).map_err(|cause| Error::Run(format!("cannot save the sampler's state: {cause}")))
}

pub(crate) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|cause| Error::Input(format!("unreadable sampler state: {cause}")))
}
