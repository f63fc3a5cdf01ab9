//! How the library speaks to a person. It prints nothing itself: warnings and notes are `tracing` events, and the
//! program's subscriber decides where they go.

use std::fmt::Display;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The `tracing` target of notes.
pub const NOTES: &str = "fedclock::note";

/// Tells the user something that they should know but that is no fault, such as which device was chosen.
pub(crate) fn note(text: impl Display) {
    tracing::info!(target: NOTES, "{text}");
}

/// Sends warnings and notes to standard error, unless the program has a subscriber of its own. With no subscriber at
/// all, a setting without effect would be ignored in silence.
pub(crate) fn ensure_subscriber() {
    if tracing::dispatcher::has_been_set() {
        return;
    }
    let shown = Targets::new().with_default(Level::WARN).with_target(NOTES, Level::INFO);
    let printer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).without_time();
    // This fails only if another thread has just set a subscriber, which serves as well.
    let _ = tracing_subscriber::registry().with(printer).with(shown).try_init();
}
