//! The `run`, `aggregator` and `learner` commands.

use crate::cli::{AggregatorArgs, ExperimentArgs, LearnerArgs, RunArgs};
use crate::config::Config;
use crate::device;
use crate::progress::{self, Display};
use fedclock_aggregator::{Conclusion, Destination, Experiment, Learners, Stop};
use fedclock_base::{Error, Result, cores};
use fedclock_learner::LearnerOptions;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// How long a learner that was started by hand waits for its aggregator.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn run(args: &RunArgs, verbose: u8) -> Result<()> {
    let experiment = Config::load(&args.experiment.config, &args.experiment.set)?.experiment()?;
    let learners = local_learners(args.learners, args.threads, &device::choose(args.device, None)?, verbose)?;
    conduct(&experiment, learners, &args.experiment)
}

pub(crate) fn aggregator(args: &AggregatorArgs) -> Result<()> {
    let experiment = Config::load(&args.experiment.config, &args.experiment.set)?.experiment()?;
    let (listener, address) = listen(&args.listen)?;
    progress::note(format_args!("Waiting for learners. Start each with: fedclock learner --connect {address}"));
    conduct(&experiment, Learners::new(listener, Vec::new()), &args.experiment)
}

pub(crate) fn learner(args: &LearnerArgs) -> Result<()> {
    let mut options = LearnerOptions::default();
    options.threads = args.threads.unwrap_or(options.threads);
    options.patience = if args.local { Duration::ZERO } else { PATIENCE };
    options.gpu = if args.local { args.gpu } else { device::choose(args.device, args.gpu)?.first().copied() };
    if !args.local {
        let device = options.gpu.map_or("the CPU".into(), |index| format!("GPU {index}"));
        progress::note(format_args!("Computing on {device} for {}", args.connect));
    }
    block_on(fedclock_learner::serve(&args.connect, options))
}

fn listen(address: &str) -> Result<(TcpListener, SocketAddr)> {
    TcpListener::bind(address)
        .and_then(|listener| listener.local_addr().map(|bound| (listener, bound)))
        .map_err(|cause| Error::Input(format!("cannot listen on {address:?}: {cause}")))
}

/// `count` copies of this program on a loopback port, which take `gpus` in turn, or share the cores if there are none.
pub(crate) fn local_learners(
    count: Option<usize>,
    threads: Option<usize>,
    gpus: &[usize],
    verbose: u8,
) -> Result<Learners> {
    let count = count.unwrap_or(gpus.len().max(1));
    let (listener, address) = listen("127.0.0.1:0")?;
    let program = std::env::current_exe().map_err(|cause| Error::Run(format!("cannot find this program: {cause}")))?;
    let cores = cores();
    let commands = (0..count).map(|index| {
        let threads = threads.unwrap_or(((cores + index) / count).max(1));
        let mut command = Command::new(&program);
        command.args(["learner", "--local", "--connect", &address.to_string(), "--threads", &threads.to_string()]);
        if let Some(gpu) = gpus.iter().cycle().nth(index) {
            command.args(["--gpu", &gpu.to_string()]);
        }
        command.args(std::iter::repeat_n("-v", verbose.into()));
        command
    });
    Ok(Learners::new(listener, commands.collect()))
}

fn conduct(experiment: &Experiment, learners: Learners, args: &ExperimentArgs) -> Result<()> {
    let destination = destination(args.out.as_deref());
    let mut display = Display::new(experiment);
    let conclusion = block_on(async {
        fedclock_aggregator::run(experiment, learners, &destination, &on_signal()?, |event| display.show(event)).await
    });
    drop(display);
    let conclusion = conclusion?;
    crate::print(progress::summary(experiment, &conclusion, &[]))?;
    let reported = fedclock_report::write_run_report(&conclusion.dir);
    exit_status(&conclusion).and(reported)
}

pub(crate) fn destination(out: Option<&Path>) -> Destination {
    out.map_or(Destination::Under("runs".into()), |out| Destination::Exactly(out.into()))
}

pub(crate) fn exit_status(conclusion: &Conclusion) -> Result<()> {
    let kept = format!("The rounds so far are in {}", conclusion.dir.display());
    match &conclusion.stop {
        Stop::Failed(reason) => Err(Error::Run(format!("{reason}. {kept}"))),
        Stop::Cancelled | Stop::Diverged(_) => Err(Error::Run(format!("the run {}. {kept}", conclusion.stop.reason()))),
        _ => Ok(()),
    }
}

/// A token that Ctrl-C or a termination request cancels.
pub(crate) fn on_signal() -> Result<CancellationToken> {
    let token = CancellationToken::new();
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [signal(SignalKind::interrupt()), signal(SignalKind::terminate())]
    };
    #[cfg(windows)]
    let signals = [tokio::signal::windows::ctrl_c()];
    for signal in signals {
        let mut signal = signal.map_err(|cause| Error::Run(format!("cannot watch for signals: {cause}")))?;
        let token = token.clone();
        tokio::spawn(async move {
            signal.recv().await;
            token.cancel();
        });
    }
    Ok(token)
}

/// Sockets need one thread; the learners' arithmetic has threads of its own.
pub(crate) fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|cause| Error::Run(format!("cannot start the runtime: {cause}")))?.block_on(future)
}
