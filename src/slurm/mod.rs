//! Runs on a Slurm cluster. Placement and queueing are Slurm's; this only calls its commands.

mod allocation;
mod array;

pub(crate) use allocation::{describe_node, job_folder, learners};
pub(crate) use array::Array;

use fedclock_base::{Error, Result};
use std::process::{Command, Stdio};

/// What one of Slurm's commands prints. Its complaints go to the user as they are.
fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output =
        output.map_err(|cause| Error::Input(format!("--slurm needs Slurm's {name}, and cannot run it: {cause}")))?;
    match output.status.code() {
        Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Some(2) => Err(Error::Input(format!("{name} ended with {}", output.status))),
        _ => Err(Error::Run(format!("{name} ended with {}", output.status))),
    }
}
