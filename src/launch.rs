//! What starting a learner or a shard takes, on this machine and on Slurm alike: a port to listen on, and a command line.

use fedclock_base::{Error, Result};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::LazyLock;

/// One learner that a run starts itself.
#[derive(Clone, Copy)]
pub(crate) struct Launch {
    /// The aggregator, as the learner reaches it.
    pub(crate) address: SocketAddr,
    pub(crate) threads: usize,
    pub(crate) gpu: Option<usize>,
}

impl Launch {
    /// The arguments with which the `fedclock` command becomes this learner.
    pub(crate) fn arguments(&self, verbose: u8) -> Vec<String> {
        let address = self.address.to_string();
        let threads = self.threads.to_string();
        let mut arguments =
            ["learner", "--local", "--connect", &address, "--threads", &threads].map(String::from).to_vec();
        arguments.extend(self.gpu.map(|gpu| format!("--gpu={gpu}")));
        arguments.extend(std::iter::repeat_n("-v".into(), verbose.into()));
        arguments
    }
}

/// The arguments with which the `fedclock` command becomes a shard of the aggregator at `address`.
pub(crate) fn shard_arguments(address: SocketAddr, verbose: u8) -> Vec<String> {
    let mut arguments = ["shard", "--local", "--connect", &address.to_string()].map(String::from).to_vec();
    arguments.extend(std::iter::repeat_n("-v".into(), verbose.into()));
    arguments
}

/// The path of the running program.
pub fn this_program() -> Result<PathBuf> {
    // It is asked once, since the answer changes if a new build replaces the file.
    static PATH: LazyLock<std::io::Result<PathBuf>> = LazyLock::new(std::env::current_exe);
    PATH.as_ref().cloned().map_err(|cause| Error::Run(format!("cannot find this program: {cause}")))
}

/// `address` as `HOST:PORT`. A port alone is on loopback.
pub(crate) fn with_host(address: &str) -> String {
    match address.strip_prefix(':').unwrap_or(address).parse::<u16>() {
        Ok(port) => format!("127.0.0.1:{port}"),
        Err(_) => address.to_owned(),
    }
}

/// A listener at `address`, and the address that it got. Port 0 stands for any free port.
pub(crate) fn listen(address: &str) -> Result<(TcpListener, SocketAddr)> {
    let failed = |cause| Error::Input(format!("cannot listen on {address:?}: {cause}"));
    let listener = TcpListener::bind(with_host(address)).map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    Ok((listener, bound))
}
