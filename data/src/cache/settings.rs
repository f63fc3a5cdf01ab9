//! Where the cache is and how large it may grow, as the environment says.

use fedclock_base::{Error, Result};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

const DEFAULT_LIMIT_GIB: f64 = 16.0;
const GIB: f64 = (1u64 << 30) as f64;

/// The folder of the entries, or `None` if the cache is switched off or this user has no folder for caches.
pub(crate) fn folder() -> Option<PathBuf> {
    match std::env::var_os("FEDCLOCK_CACHE") {
        Some(value) if value == "off" => None,
        Some(folder) if !folder.is_empty() => Some(Path::new(&folder).join("decoded")),
        _ => Some(dirs::cache_dir()?.join("fedclock").join("decoded")),
    }
}

/// How many bytes the entries may take together.
pub(crate) fn limit_bytes() -> Result<u64> {
    parse_limit(&std::env::var_os("FEDCLOCK_CACHE_GIB").unwrap_or_default())
}

fn parse_limit(value: &OsStr) -> Result<u64> {
    let text = value.to_string_lossy();
    let gib = if text.is_empty() { Ok(DEFAULT_LIMIT_GIB) } else { text.trim().parse() };
    match gib {
        Ok(gib) if gib >= 0.0 && gib.is_finite() => Ok((gib * GIB) as u64),
        _ => Err(Error::Input(format!(
            "FEDCLOCK_CACHE_GIB must be the cache's size limit as a plain number of GiB, such as 50 or 0.5, but is \
             {text:?}"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_a_plain_number_of_gib() {
        for (value, bytes) in [("", 16 << 30), ("50", 50 << 30), ("0.5", 1 << 29), ("0", 0)] {
            assert_eq!(parse_limit(value.as_ref()), Ok(bytes));
        }
        for value in ["10GB", "-1", "NaN", "inf", "0,5", "off"] {
            let error = parse_limit(value.as_ref()).unwrap_err().to_string();
            assert!(error.starts_with("FEDCLOCK_CACHE_GIB must be") && error.contains(value), "{error}");
        }
    }
}
