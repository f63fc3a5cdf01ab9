//! The runtime that serves a command's sockets, and the signals that interrupt it.

use fedclock_base::{Error, Result};
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

/// Signals this close together are one request: a shell or a scheduler often sends several.
const ECHO: Duration = Duration::from_secs(1);

fn runtime() -> Result<Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|cause| Error::Run(format!("cannot start the runtime: {cause}")))
}

/// Sockets need one thread; the learners' arithmetic has threads of its own.
pub(crate) fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.block_on(future)
}

/// A token that Ctrl-C, a termination request or a closed terminal cancels. A second request ends the process at once,
/// from a thread of its own, since the first may be waiting on a user's policy that never returns.
pub(crate) fn on_signal() -> Result<CancellationToken> {
    let (token, runtime) = (CancellationToken::new(), runtime()?);
    let _entered = runtime.enter();
    let began = std::sync::Arc::new(std::sync::OnceLock::new());
    for signal in signals() {
        let mut signal = signal.map_err(|cause| Error::Run(format!("cannot watch for signals: {cause}")))?;
        let (token, began) = (token.clone(), began.clone());
        runtime.spawn(async move {
            while signal.recv().await.is_some() {
                if began.get_or_init(Instant::now).elapsed() > ECHO {
                    std::process::exit(1);
                }
                token.cancel();
            }
        });
    }
    let cancelled = token.clone().cancelled_owned();
    std::thread::spawn(move || {
        runtime.block_on(async {
            cancelled.await;
            tokio::time::sleep(2 * ECHO).await;
            crate::progress::note("Stopping; interrupt again to end at once");
            std::future::pending::<()>().await
        })
    });
    Ok(token)
}

#[cfg(unix)]
fn signals() -> Vec<std::io::Result<tokio::signal::unix::Signal>> {
    use tokio::signal::unix::{SignalKind, signal};
    // With any handler, a limit on file sizes makes a write fail, as a full disk does, and does not kill the process.
    let _ = signal(SignalKind::from_raw(libc::SIGXFSZ));
    // A handler for hang-ups would undo `nohup`, which shows as bit 0 of the ignored signals.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let hangup = ignored.filter(|mask| mask & 1 == 0).map(|_| SignalKind::hangup());
    [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup).map(signal).collect()
}

#[cfg(windows)]
fn signals() -> Vec<std::io::Result<tokio::signal::windows::CtrlC>> {
    vec![tokio::signal::windows::ctrl_c()]
}
