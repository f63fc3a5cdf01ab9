//! The `export` command.

use crate::output::{note, print};
use fedclock::internal::plural;
use fedclock_base::{Error, Result};
use fedclock_python::PythonConfig;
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
    /// Send the settings and figures to Weights & Biases, through its client in the default Python
    #[command(after_help = "Example:\n  fedclock export wandb runs/quickstart-1 --project fedclock --offline")]
    Wandb(Wandb),
}

#[derive(clap::Args)]
struct Wandb {
    /// A run or a comparison
    run: PathBuf,
    /// The project that gets the runs
    #[arg(long, value_name = "NAME", default_value = "fedclock")]
    project: String,
    /// The user or team that owns the project [default: your login's]
    #[arg(long, value_name = "NAME")]
    entity: Option<String>,
    /// Only write the runs under wandb/, for a later `wandb sync`
    #[arg(long)]
    offline: bool,
}

pub(crate) fn execute(args: &Args) -> Result<()> {
    match &args.target {
        Target::Tensorboard { run, out } => tensorboard(run, &out.clone().unwrap_or(run.join("tensorboard"))),
        Target::Wandb(args) => wandb(args),
    }
}

/// Each run of a comparison gets a folder of its own, which TensorBoard shows as a run.
fn tensorboard(dir: &Path, out: &Path) -> Result<()> {
    let runs = Record::runs_in(dir)?;
    for run in &runs {
        write_tensorboard(run, &out.join(run.file_name().filter(|_| run != dir).unwrap_or_default()))?;
    }
    note(format_args!("Exported {}. Give this folder to tensorboard --logdir:", plural(runs.len() as u64, "run")));
    print(out.display())
}

fn wandb(Wandb { run: dir, project, entity, offline }: &Wandb) -> Result<()> {
    let with_settings = |run: PathBuf| {
        Record::read(&run)?.check_figures(&run)?;
        Ok((run.display().to_string(), Record::settings(&run)?))
    };
    let runs: Vec<_> = Record::runs_in(dir)?.into_iter().map(with_settings).collect::<Result<_>>()?;
    let request = serde_json::json!({
        "folder": dir.display().to_string(), "runs": runs, "project": project, "entity": entity, "offline": offline,
    });
    let failed = |cause| Error::Run(format!("cannot run Python: {cause}"));
    // Standard input stays free for the client to ask for a login.
    let mut file = tempfile::NamedTempFile::new().map_err(|cause| Error::writing(&std::env::temp_dir(), cause))?;
    serde_json::to_writer(&mut file, &request).map_err(|cause| Error::writing(file.path(), cause))?;
    let mut python = PythonConfig::default().command("fedclock.wandb_export")?;
    match python.arg(file.path()).status().map_err(failed)?.code() {
        Some(0) => Ok(()),
        Some(2) => Err(Error::Input("nothing was exported".into())),
        _ => Err(Error::Run("the export to Weights & Biases did not finish".into())),
    }
}
