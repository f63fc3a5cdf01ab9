//! The `import` command: a job file of Oort, FedScale or REFL as a config. It only reads the file, and runs nothing in it.
//!
//! A job means what its system's code does with it, even where that system's comments promise something else.

mod draft;
mod job;
mod leftovers;
mod system;
mod translate;
mod values;
mod variables;
mod yaml;

use crate::output::{note, print};
use draft::{Draft, Remark};
use fedclock::internal::plural;
use fedclock_base::{Error, Result, read_text};
use job::Job;
use std::path::PathBuf;
use system::System;

const LIMIT_MIB: u64 = 1;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedclock import conf.yml > experiment.toml")]
pub(crate) struct Args {
    /// The job file; a variable such as $FEDSCALE_HOME is filled in where its key is carried over
    #[arg(value_name = "JOB.yml")]
    job: PathBuf,
    /// Whose code says what the file means, and fills in what it leaves unsaid [default: told from its keys]
    #[arg(long, value_name = "SYSTEM")]
    from: Option<System>,
}

pub(crate) fn execute(args: &Args) -> Result<()> {
    let (text, _) = read_text(&args.job, LIMIT_MIB)?;
    let job = yaml::parse(&text).and_then(|root| Job::new(&root)).map_err(|cause| Error::in_file(&args.job, cause))?;
    let system = args.from.unwrap_or_else(|| System::of(&job));
    let mut draft = Draft::new(job, system);
    translate::translate(&mut draft);
    leftovers::list(&mut draft);
    print(draft.config(&args.job).trim_end())?;

    let remarks = draft.remarks();
    remarks.iter().for_each(note);
    let to_do = remarks.iter().filter(|remark| matches!(remark, Remark::ToDo(_))).count();
    if to_do > 0 {
        note(format_args!("Before you run it, see the {} marked TO DO", plural(to_do as u64, "comment")));
    }
    Ok(())
}
