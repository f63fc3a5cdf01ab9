use serde::Serialize;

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
    /// The processor's name, where Linux gives it.
    pub processor: Option<String>,
    /// The cores that this process may use.
    pub cores: usize,
}

impl Machine {
    pub fn this() -> Self {
        let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let processor = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        Self {
            build: Build {
                version: env!("CARGO_PKG_VERSION"),
                profile: if cfg!(debug_assertions) { "debug" } else { "release" },
            },
            hardware: Hardware {
                os: std::env::consts::OS,
                architecture: std::env::consts::ARCH,
                processor: processor.map(|(_, name)| name.to_owned()),
                cores: cores(),
            },
        }
    }
}

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
