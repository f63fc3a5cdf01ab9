//! The `verify` command: plays a run again in a temporary folder, and compares the files.

use crate::cli::{Device, count, spelling};
use crate::learners::this_program;
use crate::progress::{note, plural, printable};
use crate::runtime::{block_on, on_signal};
use fedclock_base::{Error, Result};
use fedclock_report::{Record, differences};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedclock verify runs/quickstart-1\n\n\
                        If the run's config names Python files, they are executed.")]
pub(crate) struct Args {
    /// The folder of a run or a replay that has ended; nothing is written there
    run: PathBuf,
    /// Learner processes; no result depends on it [default: 1, or one for each GPU]
    #[arg(long, value_name = "N", value_parser = count())]
    learners: Option<usize>,
    /// What the learners compute on [default: what the run did]
    #[arg(long)]
    device: Option<Device>,
    /// Change a setting, such as the path of an input that has moved
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub(crate) fn execute(args: &Args) -> Result<()> {
    let stored = Record::read(&args.run)?;
    if stored.is_running() {
        return Err(Error::in_file(&args.run, "this run is still going; verify it when it has ended"));
    }
    let scratch = tempfile::tempdir().map_err(|cause| Error::writing(&std::env::temp_dir(), cause))?;
    let (name, rounds, dir) = (args.run.display(), plural(stored.rounds, "round"), scratch.path().join("run"));
    let arguments = arguments(args, &stored)?;
    note(format_args!("Repeating the {rounds} of {name}"));
    let status = play(&arguments, &dir)?;
    // A run that diverges fails, and is still to be compared.
    let Some(fresh) = Record::read(&dir).ok().filter(Record::is_whole) else {
        let failure = if status.code() == Some(2) { Error::Input } else { Error::Run };
        return Err(failure(format!("{name} could not be repeated, so nothing was compared")));
    };

    let changes = stored.changes_in(&fresh);
    let files = differences(&args.run, &stored, &dir)?;
    let differing: Vec<_> = files.iter().filter(|file| !file.matches).collect();
    let verdict = if differing.is_empty() {
        let extent = if stored.is_whole() { "byte for byte" } else { "as far as it got" };
        format!("{name} repeats {extent}: {rounds}")
    } else {
        let first = differing.iter().filter_map(|file| file.round).min();
        format!("{name} differs{}", first.map_or(String::new(), |round| format!(", first in round {round}")))
    };
    let files = files.iter().map(|file| match (file.matches, file.round) {
        (true, _) => format!("same     {}", file.name),
        (false, Some(round)) => format!("differs  {}, from round {round}", file.name),
        (false, None) => format!("differs  {}", file.name),
    });
    let lines = files.chain(changes.iter().map(|change| format!("changed  {}", printable(change))));
    crate::print(lines.fold(verdict, |text, line| format!("{text}\n  {line}")))?;
    if differing.is_empty() { Ok(()) } else { Err(Error::Run("the run does not repeat".into())) }
}

fn arguments(args: &Args, stored: &Record) -> Result<Vec<String>> {
    let mut words = stored.repeat_arguments(&args.run)?;
    // A replay has no learners.
    if let Some(flag) = words.iter().position(|word| word == "--device") {
        if let Some(device) = args.device {
            words[flag + 1] = spelling(device);
        }
        words.extend(args.learners.map(|count| format!("--learners={count}")));
    }
    words.extend(args.set.iter().map(|set| format!("--set={set}")));
    Ok(words)
}

/// Outlives a signal, so that the temporary folder is removed.
fn play(arguments: &[String], out: &Path) -> Result<ExitStatus> {
    let failed = |cause| Error::Run(format!("cannot start the run: {cause}"));
    block_on(async {
        let cancel = on_signal()?;
        let mut command = tokio::process::Command::new(this_program()?);
        let mut child = command.args(arguments).arg("--out").arg(out).stdout(Stdio::null()).spawn().map_err(failed)?;
        match cancel.run_until_cancelled(child.wait()).await {
            Some(status) => status.map_err(failed),
            None => child.kill().await.map_err(failed).and(Err(Error::Run("interrupted".into()))),
        }
    })
}
