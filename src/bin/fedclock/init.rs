//! The `init` command.

use crate::output::print;
use fedclock::internal::quoted;
use fedclock_base::{Error, Result};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file to write, or a folder for it; nothing is overwritten
    #[arg(default_value = NAME)]
    path: PathBuf,
}

const NAME: &str = "fedclock.toml";

pub(crate) fn execute(args: &Args) -> Result<()> {
    let path = if args.path.is_dir() { args.path.join(NAME) } else { args.path.clone() };
    let mut file = std::fs::File::create_new(&path).map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => Error::in_file(&path, "this file exists already; give another name"),
        _ => Error::in_file(&path, cause),
    })?;
    file.write_all(include_bytes!("starter.toml")).map_err(|cause| Error::writing(&path, cause))?;
    print(format_args!("Wrote {}. Run it with: fedclock run {}", path.display(), quoted(&path)))
}
