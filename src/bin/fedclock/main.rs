//! The `fedclock` command. It parses arguments and prints; the `fedclock` library and its crates do the work.

mod arguments;
mod bench;
mod cli;
mod completions;
mod data;
mod display;
mod events;
mod experiments;
mod export;
mod import;
mod init;
mod league;
mod logging;
mod output;
mod passport;
mod plot;
mod profiles;
mod signals;
mod verify;
mod view;

use clap::{CommandFactory, Parser};
use cli::{Cli, Command};
use fedclock::internal::{describe_node, diagnose};
use fedclock::{Error, Result};
use logging::Repeats;
use output::{note, print};
use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = Cli::parse();
    // The thousands of runs of a league would each give the same warnings.
    let repeats = if matches!(cli.command, Command::League(_)) { Repeats::Dropped } else { Repeats::Shown };
    logging::start(cli.style, repeats);
    let Err(error) = execute(&cli) else { return ExitCode::SUCCESS };
    // A learner that a run started has sent its error to that run, which reports it once. The run also reports the
    // loss of a shard, but only the shard knows of bad input.
    let is_reported = match &cli.command {
        Command::Learner(args) => args.local,
        Command::Shard(args) => args.local && matches!(error, Error::Run(_)),
        _ => false,
    };
    if cli.style.events {
        events::error(&error);
    } else if !is_reported {
        note(format_args!("error: {error}"));
    }
    match error {
        Error::Input(_) => ExitCode::from(2),
        _ => ExitCode::from(1),
    }
}

fn execute(cli: &Cli) -> Result<()> {
    match &cli.command {
        Command::Run(args) => experiments::run(args, cli.style),
        Command::Resume(args) => experiments::resume(args, cli.style),
        Command::Init(args) => init::execute(args),
        Command::Aggregator(args) => experiments::aggregator(args, cli.style),
        Command::Learner(args) => experiments::learner(args),
        Command::Shard(args) => experiments::shard(args),
        Command::Compare(args) => experiments::compare(args, cli.style),
        Command::League(args) => league::execute(args, cli.style),
        Command::Plot(args) => plot::execute(args),
        Command::Replay(args) => experiments::replay(args, cli.style),
        Command::Data(args) => data::execute(args),
        Command::Profiles(args) => profiles::execute(args),
        Command::Import(args) => import::execute(args),
        Command::View(args) => view::execute(args),
        Command::Passport(args) => passport::execute(args),
        Command::Verify(args) => verify::execute(args),
        Command::Export(args) => export::execute(args),
        Command::Completions(args) => completions::execute(args, Cli::command()),
        Command::Bench(args) => bench::execute(args),
        Command::Node { device, settings } => print(describe_node(*device, settings)?),
        Command::Doctor => print(diagnose()),
    }
}
