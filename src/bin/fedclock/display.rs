//! What a person sees of a run: a bar on a terminal, a line for each evaluation in a log, and the closing summary.

use fedclock_aggregator::{Conclusion, Event, Experiment, Stop, Tally};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use std::io::{self, Write};
use std::path::Path;
use std::sync::LazyLock;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Standard error, with any progress bar moved out of the way.
pub(crate) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints a line of progress. A run goes on whether or not anyone can read it.
pub(crate) fn note(text: impl std::fmt::Display) {
    let _ = Stderr.write_all(format!("{text}\n").as_bytes());
}

/// `text` without the control characters that could drive a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A path as one word of a shell command.
pub(crate) fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).expect("no path holds a NUL").into_owned()
}

pub(crate) fn plural(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Rows of cells as lines of text, with the first column to the left and the others to the right.
pub(crate) fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let cell = |(column, cell): (usize, &String)| match (column, width(column), printable(cell)) {
        (0, width, cell) => format!("{cell:<width$}"),
        (_, width, cell) => format!("  {cell:>width$}"),
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect::<String>()).collect::<Vec<_>>().join("\n")
}

pub(crate) struct Display {
    bar: ProgressBar,
    /// Whether it prints lines besides the bar.
    talks: bool,
}

impl Display {
    pub(crate) fn new(experiment: &Experiment) -> Self {
        let mut display = Self::bar_only(experiment);
        display.talks = true;
        display
    }

    pub(crate) fn bar_only(experiment: &Experiment) -> Self {
        let style = ProgressStyle::with_template("round {pos}/{len} {wide_bar} {msg} · {eta} left");
        let bar = ProgressBar::new(experiment.rounds.into()).with_style(style.expect("the template is valid"));
        Self { bar: BARS.add(bar), talks: false }
    }

    pub(crate) fn show(&mut self, event: Event) {
        match event {
            Event::Started { dir, summary, learners, round, .. } => {
                let (clients, learners) = (plural(summary.clients, "client"), plural(learners as u64, "learner"));
                let (parameters, device) = (summary.parameters, printable(&summary.device));
                let start = if round > 0 { format!(" from round {}", round + 1) } else { String::new() };
                if self.talks {
                    note(format_args!(
                        "{clients}, {parameters} parameters, {learners} on {device}; writing {}{start}",
                        dir.display()
                    ));
                }
                self.bar.set_position(round.into());
                self.bar.reset_eta();
            }
            Event::Round(progress) => {
                let accuracy = progress.evaluation.map_or(String::new(), |latest| match latest.accuracy() {
                    Some(top_1) => format!(" · top-1 {top_1:.2}%"),
                    None => format!(" · loss {:.4}", latest.loss),
                });
                let figures = format!("{} virtual{accuracy}", progress.clock.readable());
                if self.talks
                    && self.bar.is_hidden()
                    && progress.evaluation.is_some_and(|latest| latest.round == progress.round)
                {
                    note(format_args!("round {}/{} · {figures}", progress.round, self.bar.length().unwrap_or(0)));
                }
                self.bar.set_message(figures);
                self.bar.set_position(progress.round.into());
            }
            _ => {}
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// `details` are more lines, each a word padded to nine columns and its figures.
pub(crate) fn summary(experiment: &Experiment, conclusion: &Conclusion, details: &[String]) -> String {
    let Conclusion { dir, stop, progress, best, wall_s, .. } = conclusion;
    let ending = match stop {
        Stop::Diverged(_) => "diverged",
        Stop::Failed(_) => "failed",
        other => other.reason(),
    };
    let (name, rounds, clock) =
        (printable(&experiment.name), plural(progress.round, "round"), progress.clock.readable());
    let mut lines = vec![format!("{name} {ending}: {rounds}, {clock} of virtual time, in {wall_s:.1} s")];
    if let Some(last) = progress.evaluation.filter(|last| last.accuracy().is_none()) {
        lines.push(format!("  loss     {:.4} after round {}", last.loss, last.round));
    } else if let (Some(last), Some(best)) = (progress.evaluation, best) {
        lines.push(format!(
            "  top-1    {:.2}% after round {}, loss {:.4}; best {:.2}% after round {}",
            last.top_1, last.round, last.loss, best.top_1, best.round
        ));
    }
    lines.push(format!("  updates  {}", updates(&progress.tally)));
    if progress.round > 0 && progress.tally.aggregated + progress.tally.diverged == 0 {
        lines.push(
            "           no update arrived; compare round.deadline_s and the availability with clients.csv".into(),
        );
    }
    lines.extend(details.iter().map(|line| format!("  {line}")));
    lines.push(format!("  files    {}", dir.display()));
    lines.join("\n")
}

fn updates(Tally { aggregated, stale, pruned, dropped, diverged, .. }: &Tally) -> String {
    let diverged = if *diverged > 0 { format!(", {diverged} diverged") } else { String::new() };
    format!("{aggregated} aggregated ({stale} stale), {pruned} pruned, {dropped} dropped{diverged}")
}
