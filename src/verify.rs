//! The `verify` command.

use fedclock_base::{Error, Result};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedclock verify")]
pub(crate) struct Args {}

pub(crate) fn execute(_: &Args) -> Result<()> {
    Err(Error::Input("this command is not built yet".into()))
}
