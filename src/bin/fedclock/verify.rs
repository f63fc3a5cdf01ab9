//! The `verify` command: plays a run again in a temporary folder, and compares the files.

use crate::arguments::{count, device};
use crate::output::{note, print};
use crate::signals::on_signal;
use fedclock::Device;
use fedclock::internal::{block_on, plural, printable, this_program};
use fedclock_base::{Error, Result};
use fedclock_report::{Record, Verdict, differences};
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
    #[arg(long, value_parser = device())]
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
    let repetition = scratch.path().join("run");
    let name = args.run.display();
    let rounds = plural(stored.rounds, "round");
    let arguments = arguments(args, &stored)?;
    note(format_args!("Repeating the {rounds} of {name}"));
    let status = play(&arguments, &repetition)?;
    // A run that diverges fails, and is still to be compared. So its manifest decides, and not its exit code.
    let Some(fresh) = Record::read(&repetition).ok().filter(Record::is_whole) else {
        let failure = if status.code() == Some(2) { Error::Input } else { Error::Run };
        return Err(failure(format!("{name} could not be repeated, so nothing was compared")));
    };

    let files = differences(&args.run, &stored, &repetition)?;
    let repeats = files.iter().all(|file| file.matches);
    let first_round = files.iter().filter(|file| !file.matches).filter_map(|file| file.round).min();
    match first_round {
        _ if repeats && stored.is_whole() => print(format_args!("{name} repeats byte for byte: {rounds}"))?,
        _ if repeats => print(format_args!("{name} repeats as far as it got: {rounds}"))?,
        Some(round) => print(format_args!("{name} differs, first in round {round}"))?,
        None => print(format_args!("{name} differs"))?,
    }
    for file in &files {
        print(format_args!("  {}", describe(file)))?;
    }
    for change in stored.changes_in(&fresh) {
        print(format_args!("  changed  {}", printable(&change)))?;
    }
    if repeats { Ok(()) } else { Err(Error::Run("the run does not repeat".into())) }
}

fn describe(file: &Verdict) -> String {
    match file.round {
        _ if file.matches => format!("same     {}", file.name),
        Some(round) => format!("differs  {}, from round {round}", file.name),
        None => format!("differs  {}", file.name),
    }
}

/// The arguments of `fedclock` that repeat the stored run, apart from `--out`.
fn arguments(args: &Args, stored: &Record) -> Result<Vec<String>> {
    let mut words = stored.repeat_arguments(&args.run)?;
    // A replay has no learners.
    if let Some(flag) = words.iter().position(|word| word == "--device") {
        if let Some(device) = args.device {
            words[flag + 1] = device.to_string();
        }
        words.extend(args.learners.map(|count| format!("--learners={count}")));
    }
    words.extend(args.set.iter().map(|set| format!("--set={set}")));
    Ok(words)
}

/// Runs this program with `arguments`. A signal ends that child and not this process, which can then remove `out`.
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
