//! The signals that interrupt a command.

use crate::output::note;
use fedclock::{CancellationToken, Error, Result};
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// Signals this close together are one request, since a shell or a scheduler often sends several.
const ECHO: Duration = Duration::from_secs(1);

/// A token that Ctrl-C, a termination request or a closed terminal cancels.
///
/// A second request ends the process at once. A thread of its own watches for that, since the main one may be waiting
/// for a user's policy that never returns.
pub(crate) fn on_signal() -> Result<CancellationToken> {
    let failed = |cause| Error::Run(format!("cannot watch for signals: {cause}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let _entered = runtime.enter();
    let token = CancellationToken::new();
    let first_request = Arc::new(OnceLock::new());
    for mut signal in signals().map_err(failed)? {
        let token = token.clone();
        let first_request = first_request.clone();
        runtime.spawn(async move {
            while signal.recv().await.is_some() {
                if first_request.get_or_init(Instant::now).elapsed() > ECHO {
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
            note("Stopping; interrupt again to end at once");
            std::future::pending::<()>().await
        })
    });
    Ok(token)
}

/// Makes this process ignore termination requests. A scheduler sends one to all of a job's processes at once, and the
/// aggregator needs its shards for a last checkpoint. They exit when its link closes.
pub(crate) fn ignore_termination() -> Result<()> {
    #[cfg(unix)]
    fedclock::internal::block_on(async {
        use tokio::signal::unix::{SignalKind, signal};
        // The handler stays in place for as long as the process lives.
        let handler = signal(SignalKind::terminate());
        handler.map(drop).map_err(|cause| Error::Run(format!("cannot watch for signals: {cause}")))
    })?;
    Ok(())
}

#[cfg(unix)]
fn signals() -> io::Result<Vec<tokio::signal::unix::Signal>> {
    use tokio::signal::unix::{SignalKind, signal};
    // With any handler, a limit on file sizes makes a write fail, as a full disk does, and does not kill the process.
    let _ = signal(SignalKind::from_raw(libc::SIGXFSZ));
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    if hears_hangups() {
        kinds.push(SignalKind::hangup());
    }
    kinds.into_iter().map(signal).collect()
}

/// `nohup` makes a process ignore hang-ups, and a handler would undo that. Only Linux tells, in bit 0 of a mask.
#[cfg(unix)]
fn hears_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 == 0)
}

#[cfg(windows)]
fn signals() -> io::Result<Vec<tokio::signal::windows::CtrlC>> {
    Ok(vec![tokio::signal::windows::ctrl_c()?])
}
