//! Where a run's learners come from. A learner holds the data and does the arithmetic of the simulated clients, and the
//! aggregator reaches it over TCP, wherever it is. A run's shards, if it has any, come from the same place.

mod crew;
mod process;
mod token;

pub(crate) use crew::Crew;
pub use process::{LearnerCommand, ShardCommand};

use crate::device::{self, Device};
use crate::launch::{Launch, listen, shard_arguments, this_program};
use crate::log::note;
use crate::slurm;
use fedclock_aggregator::{Experiment, Learners};
use fedclock_base::{Result, cores};
use fedclock_protocol::Token;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What a run computes with.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Compute {
    pub(crate) learners: Option<usize>,
    pub(crate) threads: Option<usize>,
    pub(crate) shards: Option<usize>,
    pub(crate) device: Device,
    pub(crate) placement: Placement,
}

/// Where the learners run. `verbose` is how many times a learner's process gets `-v`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Placement {
    /// On threads of this process. The other places need this program to be the `fedclock` command.
    #[default]
    Threads,
    /// In copies of this program on this machine. One that crashes is started again.
    Processes { verbose: u8 },
    /// On the nodes of the Slurm allocation that this program is in. A comparison submits a job array instead, with the
    /// options in `sbatch`.
    Slurm { verbose: u8, sbatch: Vec<String> },
    /// Wherever the user starts them. They connect to `address`.
    Elsewhere { address: String, token_file: Option<PathBuf> },
}

impl Compute {
    /// Chooses the device for `experiment`, and gets its learners ready to start.
    pub(crate) fn crew_for(&self, experiment: &Experiment) -> Result<Crew> {
        match &self.placement {
            Placement::Threads | Placement::Processes { .. } => {
                self.local_crew(&device::choose_for(self.device, [experiment])?)
            }
            Placement::Slurm { verbose, .. } => {
                Ok(Crew::outside(slurm::learners(&self.slurm_request(), self.outside_shards(), experiment, *verbose)?))
            }
            Placement::Elsewhere { address, token_file } => {
                Ok(Crew::outside(awaited(address, token_file.as_deref(), self.outside_shards())?))
            }
        }
    }

    /// How many shards run beside the aggregator. A single one is part of the aggregator.
    fn outside_shards(&self) -> usize {
        self.shards.filter(|&count| count > 1).unwrap_or(0)
    }

    pub(crate) fn slurm_request(&self) -> slurm::Request {
        slurm::Request { learners: self.learners, threads: self.threads, device: self.device }
    }

    /// Learners on this machine, which take `gpus` in turn, or share the cores if there are none.
    pub(crate) fn local_crew(&self, gpus: &[usize]) -> Result<Crew> {
        let (listener, address) = listen("0")?;
        let count = self.learners.unwrap_or(gpus.len().max(1));
        let launches = (0..count).map(|index| {
            // Adding the index hands the cores that are left over to the last learners.
            let share_of_cores = ((cores() + index) / count).max(1);
            let gpu = gpus.iter().copied().cycle().nth(index);
            Launch { address, threads: self.threads.unwrap_or(share_of_cores), gpu }
        });
        let shards = self.outside_shards();
        let Placement::Processes { verbose } = self.placement else {
            return Ok(Crew::on_threads((listener, address), Token::random()?, launches.collect(), shards));
        };
        let program = this_program()?;
        let command = |arguments: Vec<String>| {
            let mut command = Command::new(&program);
            command.args(arguments);
            command
        };
        let of_learners = launches.map(|launch| command(launch.arguments(verbose))).collect();
        let of_shards = (0..shards).map(|_| command(shard_arguments(address, verbose))).collect();
        Ok(Crew::outside(Learners::new(listener, Token::random()?, of_learners).with_shards(shards, of_shards)))
    }
}

/// Learners and so many `shards` that the user starts, on this machine or on others.
fn awaited(address: &str, token_file: Option<&Path>, shards: usize) -> Result<Learners> {
    let (token, origin) = token::find(token_file)?;
    let (listener, address) = listen(address)?;
    let others = if shards > 0 { "learners and shards" } else { "learners" };
    note(format_args!("The token is in {origin}; {others} need the same"));
    let reachable_at =
        if address.ip().is_unspecified() { format!("THIS_HOST:{}", address.port()) } else { address.to_string() };
    note(format_args!("Waiting for learners. Start each with: fedclock learner --connect {reachable_at}"));
    if shards > 0 {
        note(format_args!("Waiting for {shards} shards. Start each with: fedclock shard --connect {reachable_at}"));
    }
    Ok(Learners::new(listener, token, Vec::new()).with_shards(shards, Vec::new()))
}
