//! The two streams. Results go to standard output, and all else goes to standard error.

use fedclock::{Error, Result};
use indicatif::MultiProgress;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::LazyLock;

/// Every progress bar is drawn through this, so that a line of text can move it out of the way.
pub(crate) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Standard error, with any progress bar moved out of the way.
pub(crate) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints a line of progress. A run goes on whether or not anyone can read it.
pub(crate) fn note(text: impl Display) {
    let _ = Stderr.write_all(format!("{text}\n").as_bytes());
}

/// Prints a result. It is no error if the reader has gone, as `head` does.
pub(crate) fn print(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Error::writing("standard output".as_ref(), cause)),
        _ => Ok(()),
    }
}
