//! The build and the computer that a run was made with.

use serde::Serialize;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

/// This build and this computer, as manifests record them.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Machine {
    build: Build,
    pub hardware: Hardware,
}

#[derive(Clone, Debug, Serialize)]
struct Build {
    version: &'static str,
    profile: &'static str,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Hardware {
    pub os: &'static str,
    pub architecture: &'static str,
    /// The processor's name, where the system gives it.
    pub processor: Option<String>,
    /// The cores that this process may use.
    pub cores: usize,
}

impl Machine {
    pub fn this() -> Self {
        let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing())).ok();
        let processor = system
            .as_ref()
            .and_then(|system| system.cpus().first())
            .map(|cpu| cpu.brand())
            .filter(|name| !name.is_empty());
        Self {
            build: Build {
                version: env!("CARGO_PKG_VERSION"),
                profile: if cfg!(debug_assertions) { "debug" } else { "release" },
            },
            hardware: Hardware {
                os: std::env::consts::OS,
                architecture: std::env::consts::ARCH,
                processor: processor.map(str::to_owned),
                cores: cores(),
            },
        }
    }
}

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
