//! Where the library's notes, warnings and logs go.

use crate::cli::Style;
use crate::events::Line;
use crate::output::{Stderr, note};
use fedclock::internal::NOTES;
use std::fmt::Debug;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

/// Notes are printed bare. Warnings, and the logs that `-v` asks for, get a time and a level. With `--events`, notes and
/// warnings become events instead.
pub(crate) fn start(style: Style) {
    let most_detail = match style.verbose {
        0 => Level::WARN,
        1 => Level::INFO,
        _ => Level::DEBUG,
    };
    let is_message = move |about: &Metadata| about.target() == NOTES || style.events && *about.level() <= Level::WARN;
    let is_log = move |about: &Metadata| !is_message(about) && *about.level() <= most_detail;
    let logs = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| Stderr);
    tracing_subscriber::registry()
        .with(logs.with_filter(filter_fn(is_log)))
        .with(Messages { as_events: style.events }.with_filter(filter_fn(is_message)))
        .init();
}

/// Passes on the bare text of a note or a warning.
struct Messages {
    as_events: bool,
}

impl<S: Subscriber> Layer<S> for Messages {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                text = format!("{value:?}");
            }
        });
        if !self.as_events {
            return note(text);
        }
        let line =
            if event.metadata().target() == NOTES { Line::Note { text: &text } } else { Line::Warning { text: &text } };
        // The next event of a round notices if the reader has gone.
        let _ = line.send();
    }
}
