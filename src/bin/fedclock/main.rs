//! The `fedclock` command: arguments, config loading and wiring. The algorithms live in the other crates.

mod bench;
mod cli;
mod compare;
mod completions;
mod config;
mod data;
mod device;
mod export;
mod import;
mod init;
mod learners;
mod passport;
mod plot;
mod profiles;
mod progress;
mod replay;
mod resume;
mod run;
mod runtime;
mod slurm;
mod token;
mod verify;
mod view;

use clap::Parser;
use cli::{Cli, Command};
use fedclock_base::{Error, Result};
use std::io::Write;
use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let level = [tracing::Level::WARN, tracing::Level::INFO, tracing::Level::DEBUG][usize::from(cli.verbose.min(2))];
    tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(|| progress::Stderr).init();
    // A local learner's aggregator reports its errors, once.
    let silent = matches!(&cli.command, Command::Learner(args) if args.local);
    let result = match cli.command {
        Command::Run(args) => run::run(&args, cli.verbose),
        Command::Resume(args) => resume::resume(&args, cli.verbose),
        Command::Init(args) => init::execute(&args),
        Command::Aggregator(args) => run::aggregator(&args),
        Command::Learner(args) => learners::learner(&args),
        Command::Compare(args) => compare::compare(&args, cli.verbose),
        Command::Plot(args) => plot::plot(&args),
        Command::Replay(args) => replay::replay(&args),
        Command::Data(args) => data::execute(&args),
        Command::Profiles(args) => profiles::execute(&args),
        Command::Import(args) => import::execute(&args),
        Command::View(args) => view::execute(&args),
        Command::Passport(args) => passport::execute(&args),
        Command::Verify(args) => verify::execute(&args),
        Command::Export(args) => export::execute(&args),
        Command::Completions(args) => completions::execute(&args),
        Command::Bench(args) => bench::bench(&args),
        Command::Node { device, settings } => slurm::describe_node(device, settings),
        Command::Doctor => device::doctor(),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    if !silent {
        progress::note(format_args!("error: {error}"));
    }
    ExitCode::from(if matches!(error, Error::Input(_)) { 2 } else { 1 })
}

/// Prints a result. A reader that has gone, as `head` does, is no error.
fn print(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::writing("standard output".as_ref(), cause))
        }
        _ => Ok(()),
    }
}
