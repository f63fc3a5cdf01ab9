//! A learner or a shard in a process of its own.

use super::token;
use crate::device::{self, Device};
use crate::launch::with_host;
use crate::log::note;
use crate::runtime::block_on;
use fedclock_aggregator::{ShardOptions, serve_shard};
use fedclock_base::Result;
use fedclock_learner::LearnerOptions;
use std::path::PathBuf;
use std::time::Duration;

/// What the `learner` command is told.
pub struct LearnerCommand {
    /// The aggregator: a port on loopback, or `HOST:PORT`.
    pub address: String,
    pub token_file: Option<PathBuf>,
    pub threads: Option<usize>,
    pub device: Device,
    pub gpu: Option<usize>,
    /// How long to wait for an aggregator that is not listening.
    pub patience: Duration,
    /// Whether its aggregator started it. That one is listening already, and has chosen the device.
    pub is_local: bool,
}

impl LearnerCommand {
    /// Works for the aggregator until its run is over.
    pub fn serve(&self) -> Result<()> {
        let address = with_host(&self.address);
        let (token, _) = token::find(self.token_file.as_deref())?;
        let mut options = LearnerOptions::default();
        options.threads = self.threads.unwrap_or(options.threads);
        options.gpu = self.gpu;
        if !self.is_local {
            options.patience = self.patience;
            options.gpu = device::choose_for_learner(self.device, self.gpu)?.first().copied();
            let device = options.gpu.map_or("the CPU".into(), |index| format!("GPU {index}"));
            note(format_args!("Computing on {device} for {address}"));
        }
        block_on(fedclock_learner::serve(&address, &token, options))
    }
}

/// What the `shard` command is told.
pub struct ShardCommand {
    /// The aggregator: a port on loopback, or `HOST:PORT`.
    pub address: String,
    /// Where learners are to connect, in the same form.
    pub listen: Option<String>,
    pub token_file: Option<PathBuf>,
    /// How long to wait for an aggregator that is not listening.
    pub patience: Duration,
    /// Whether its aggregator started it. That one is listening already.
    pub is_local: bool,
}

impl ShardCommand {
    /// Works for the aggregator until its run is over.
    pub fn serve(&self) -> Result<()> {
        let address = with_host(&self.address);
        let (token, _) = token::find(self.token_file.as_deref())?;
        let mut options = ShardOptions { listen: self.listen.as_deref().map(with_host), ..ShardOptions::default() };
        if !self.is_local {
            options.patience = self.patience;
            note(format_args!("Keeping a slice of the model for {address}"));
        }
        block_on(serve_shard(&address, &token, &options))
    }
}
