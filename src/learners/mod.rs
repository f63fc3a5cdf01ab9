//! Where a run's learners come from, and the `learner` command that each of them is.

use crate::cli::{ComputeArgs, LearnerArgs, TokenArgs};
use crate::progress::note;
use crate::runtime::block_on;
use crate::{device, slurm, token};
use fedclock_aggregator::{Experiment, Learners};
use fedclock_base::{Error, Result, cores};
use fedclock_learner::LearnerOptions;
use fedclock_protocol::Token;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

pub(crate) fn learner(args: &LearnerArgs) -> Result<()> {
    let (address, (token, _)) = (with_host(&args.connect), token::find(&args.token)?);
    let mut options = LearnerOptions::default();
    options.threads = args.threads.unwrap_or(options.threads);
    options.gpu = args.gpu;
    if !args.local {
        options.patience = Duration::from_secs(args.patience.into());
        options.gpu = device::choose_for_learner(args.device, args.gpu)?.first().copied();
        let device = options.gpu.map_or("the CPU".into(), |index| format!("GPU {index}"));
        note(format_args!("Computing on {device} for {address}"));
    }
    block_on(fedclock_learner::serve(&address, &token, options))
}

/// A port alone is on loopback.
fn with_host(address: &str) -> String {
    match address.strip_prefix(':').unwrap_or(address).parse::<u16>() {
        Ok(port) => format!("127.0.0.1:{port}"),
        Err(_) => address.to_owned(),
    }
}

pub(crate) fn listen(address: &str) -> Result<(TcpListener, SocketAddr)> {
    TcpListener::bind(with_host(address))
        .and_then(|listener| listener.local_addr().map(|bound| (listener, bound)))
        .map_err(|cause| Error::Input(format!("cannot listen on {address:?}: {cause}")))
}

/// Learners that the user starts, here or elsewhere.
pub(crate) fn awaited(address: &str, token: &TokenArgs) -> Result<Learners> {
    let ((token, source), (listener, address)) = (token::find(token)?, listen(address)?);
    note(format_args!("The token is in {source}; learners need the same"));
    if !address.ip().is_loopback() {
        note("The traffic is not encrypted; on a network that you do not trust, listen on loopback and tunnel it");
    }
    let address =
        if address.ip().is_unspecified() { format!("THIS_HOST:{}", address.port()) } else { address.to_string() };
    note(format_args!("Waiting for learners. Start each with: fedclock learner --connect {address}"));
    Ok(Learners::new(listener, token, Vec::new()))
}

/// Learners that the run starts: on the nodes of its allocation, or on this machine.
pub(crate) fn started(args: &ComputeArgs, on_slurm: bool, experiment: &Experiment, verbose: u8) -> Result<Learners> {
    if on_slurm {
        return slurm::learners(args, experiment, verbose);
    }
    local(args.learners, args.threads, &device::choose_for(args.device, [experiment])?, verbose)
}

/// `count` copies of this program on a loopback port, which take `gpus` in turn, or share the cores if there are none.
pub(crate) fn local(count: Option<usize>, threads: Option<usize>, gpus: &[usize], verbose: u8) -> Result<Learners> {
    let count = count.unwrap_or(gpus.len().max(1));
    let ((listener, address), program) = (listen("0")?, this_program()?);
    let commands = (0..count).map(|index| {
        let threads = threads.unwrap_or(((cores() + index) / count).max(1));
        let mut command = Command::new(&program);
        command.args(arguments(address, threads, gpus.iter().copied().cycle().nth(index), verbose));
        command
    });
    Ok(Learners::new(listener, Token::random()?, commands.collect()))
}

pub(crate) fn this_program() -> Result<PathBuf> {
    // Asked once, since the answer changes if a new build replaces the file.
    static PATH: LazyLock<std::io::Result<PathBuf>> = LazyLock::new(std::env::current_exe);
    PATH.as_ref().cloned().map_err(|cause| Error::Run(format!("cannot find this program: {cause}")))
}

/// The arguments of a learner that its run starts.
pub(crate) fn arguments(address: SocketAddr, threads: usize, gpu: Option<usize>, verbose: u8) -> Vec<String> {
    let fixed =
        ["learner", "--local", "--connect", &address.to_string(), "--threads", &threads.to_string()].map(String::from);
    let gpu = gpu.map(|gpu| format!("--gpu={gpu}"));
    fixed.into_iter().chain(gpu).chain(std::iter::repeat_n("-v".into(), verbose.into())).collect()
}
