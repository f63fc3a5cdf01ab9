//! The `passport` command.

use crate::config::Config;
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
    let mut passport = Passport::read(&args.run)?;
    // A Rust program's run may have a config that this command cannot run, such as one that names its own policy.
    if let Ok((_, choices)) = Config::load_with_choices(&args.run.join("config.toml"), &[]) {
        passport = passport.with_unused(choices.unused.clone(), choices.keys());
    }
    if args.json {
        crate::print(serde_json::to_string_pretty(&passport).expect("a passport holds only plain data"))
    } else {
        crate::print(passport.markdown())
    }
}
