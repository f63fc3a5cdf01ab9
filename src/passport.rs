//! The `passport` command.

use fedclock_base::Result;
use fedclock_report::Passport;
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
    let passport = Passport::read(&args.run)?;
    if args.json {
        crate::print(serde_json::to_string_pretty(&passport).expect("a passport holds only plain data"))
    } else {
        crate::print(passport.markdown())
    }
}
