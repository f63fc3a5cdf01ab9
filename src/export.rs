//! The `export` command.

use crate::progress::{note, plural};
use fedclock_base::Result;
use fedclock_report::{Record, write_tensorboard};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedclock export tensorboard runs/quickstart-1")]
pub(crate) struct Args {
    #[command(subcommand)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Target {
    /// Write event files for TensorBoard, and print their folder
    #[command(after_help = "Example:\n  fedclock export tensorboard runs/quickstart-1 --out logs/quickstart")]
    Tensorboard {
        /// A run or a comparison
        run: PathBuf,
        /// Where the event files go [default: RUN/tensorboard]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
}

pub(crate) fn execute(args: &Args) -> Result<()> {
    match &args.target {
        Target::Tensorboard { run, out } => tensorboard(run, &out.clone().unwrap_or(run.join("tensorboard"))),
    }
}

/// Each run of a comparison gets a folder of its own, which TensorBoard shows as a run.
fn tensorboard(dir: &Path, out: &Path) -> Result<()> {
    let runs = Record::runs_in(dir)?;
    for run in &runs {
        write_tensorboard(run, &out.join(run.file_name().filter(|_| run != dir).unwrap_or_default()))?;
    }
    note(format_args!("Exported {}. Give this folder to tensorboard --logdir:", plural(runs.len() as u64, "run")));
    crate::print(out.display())
}
