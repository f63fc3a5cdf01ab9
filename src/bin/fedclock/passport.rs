//! The `passport` command.

use crate::output::print;
use fedclock::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedclock passport runs/quickstart-1 > passport.md")]
pub(crate) struct Args {
    /// The folder of a run that has ended
    run: PathBuf,
    /// Print JSON in place of Markdown
    #[arg(long)]
    json: bool,
}

pub(crate) fn execute(args: &Args) -> Result<()> {
    let passport = fedclock::internal::passport(&args.run)?;
    if args.json {
        print(serde_json::to_string_pretty(&passport).expect("a passport holds only plain data"))
    } else {
        print(passport.markdown())
    }
}
