//! The `import` command: an Oort or FedScale job file as a config. It only reads the file, and runs nothing in it.

mod draft;
mod job;
mod translate;
mod yaml;

use crate::progress::{note, plural};
use draft::Draft;
use fedclock_base::{Error, Result, read_text};
use job::{Job, System};
use std::path::PathBuf;

const LIMIT_MIB: u64 = 1;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedclock import conf.yml > experiment.toml")]
pub(crate) struct Args {
    /// The job file; a variable such as $FEDSCALE_HOME in its paths is filled in if it is set
    #[arg(value_name = "JOB.yml")]
    job: PathBuf,
    /// Whose defaults fill in what the file leaves unsaid [default: told from its keys]
    #[arg(long, value_name = "SYSTEM")]
    from: Option<System>,
}

pub(crate) fn execute(args: &Args) -> Result<()> {
    let (text, _) = read_text(&args.job, LIMIT_MIB)?;
    let job = yaml::parse(&text).and_then(|root| Job::new(&root)).map_err(|cause| Error::in_file(&args.job, cause))?;
    let system = args.from.unwrap_or_else(|| job.system());
    let mut draft = Draft::new(job, system);
    translate::translate(&mut draft);
    let (config, to_do) = draft.finish(&args.job);
    crate::print(config.trim_end())?;
    if to_do > 0 {
        note(format_args!("Before you run it, see the {} marked TO DO", plural(to_do as u64, "comment")));
    }
    Ok(())
}
