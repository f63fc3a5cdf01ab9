//! The async runtime behind the library's blocking functions.

use fedclock_base::{Error, Result};

/// Runs `future` to its end on this thread. Sockets need only one; the learners' arithmetic has threads of its own.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| Error::Run(format!("cannot start the runtime: {cause}")))?;
    runtime.block_on(future)
}
