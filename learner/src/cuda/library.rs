//! Loading NVIDIA's libraries at run time. Every function is looked up at once, so a missing one is an ordinary error.
#![allow(unsafe_code)]

use libloading::Library;
use std::error::Error as _;
use std::path::{Path, PathBuf};

/// Loads a library by its path, or by a bare name that the system looks up. The error is the system's.
///
/// The library stays loaded until the process ends, since NVIDIA's keep threads and exit handlers of their own.
pub(super) fn open(path: &Path) -> Result<&'static Library, String> {
    // SAFETY: the initialisers of NVIDIA's libraries have no preconditions.
    match unsafe { Library::new(path) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(error.source().map_or(error.to_string(), ToString::to_string)),
    }
}

/// The folders in which the user has told the system to look for libraries.
pub(super) fn search_path() -> Vec<PathBuf> {
    let variable = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
    let folders = std::env::var_os(variable).unwrap_or_default();
    std::env::split_paths(&folders).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

/// Declares a struct with a field for each of a library's functions, all of which return a status code.
macro_rules! functions {
    ($table:ident { $(fn $name:ident($($parameter:ident: $type:ty),* $(,)?);)* }) => {
        #[derive(Clone, Copy)]
        #[allow(non_snake_case, clippy::type_complexity)]
        pub(super) struct $table {
            $(pub(super) $name: unsafe extern "C" fn($($parameter: $type),*) -> std::ffi::c_int,)*
        }

        impl $table {
            /// The error names the first function that the library lacks.
            fn find(library: &'static libloading::Library) -> Result<Self, String> {
                Ok(Self {$(
                    // SAFETY: the declared type is that of NVIDIA's header, and the library is never unloaded.
                    $name: *unsafe { library.get(stringify!($name)) }
                        .map_err(|_| concat!("it lacks the function ", stringify!($name)))?,
                )*})
            }
        }
    };
}
pub(super) use functions;
