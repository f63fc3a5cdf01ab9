//! The `completions` command.

use crate::output::print;
use clap_complete::Shell;
use fedclock_base::Result;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(fedclock completions bash)")]
pub(crate) struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub(crate) fn execute(args: &Args, mut command: clap::Command) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "fedclock", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())
}
