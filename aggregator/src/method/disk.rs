//! Whether the clients' states will fit on the disk.

use fedclock_base::{Error, Result};
use fedclock_rundir::free_disk_bytes;
use std::path::Path;

/// How many states a run keeps at once.
pub(super) struct DiskNeed {
    /// Once it has met all the clients that it can, while a round replaces some of their states.
    usual: u64,
    /// If both of its checkpoints also keep older states of them all.
    most: u64,
}

impl DiskNeed {
    pub(super) fn new(eligible: usize, participants: usize, rounds: u32) -> Self {
        let updates = participants as u64 * u64::from(rounds);
        let [eligible, participants] = [eligible as u64, participants as u64];
        Self { usual: updates.min(eligible + participants), most: updates.min(3 * eligible + participants) }
    }

    pub(super) fn check(&self, folder: &Path, state_bytes: u64) -> Result<()> {
        match free_disk_bytes(folder).filter(|_| state_bytes > 0) {
            Some(free) => self.check_against(free, state_bytes).map_err(|problem| Error::in_file(folder, problem)),
            None => Ok(()),
        }
    }

    fn check_against(&self, free: u64, state_bytes: u64) -> Result<(), String> {
        let gigabytes = |states: u64| states as f64 * state_bytes as f64 / 1e9;
        let free_gb = free as f64 / 1e9;
        if gigabytes(self.usual) > free_gb {
            return Err(format!(
                "the clients' states need {:.1} GB on this disk, for {} states of {:.1} MB, and {free_gb:.1} GB are free; \
                 give --out a larger disk, or use fewer clients, fewer rounds or a smaller model",
                gigabytes(self.usual),
                self.usual,
                state_bytes as f64 / 1e6,
            ));
        }
        if gigabytes(self.most) > free_gb {
            let most_gb = gigabytes(self.most);
            tracing::warn!(
                "with those that checkpoints keep, the clients' states may take {most_gb:.1} GB, and {free_gb:.1} GB are \
                 free; a lower checkpoint.every_s keeps fewer old ones"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_clients_that_the_rounds_can_reach_count() {
        let check = |rounds| DiskNeed::new(1000, 50, rounds).check_against(4_000_000_000, 6_000_000);
        assert!(check(13).is_ok());
        assert!(check(100).unwrap_err().contains("need 6.3 GB on this disk, for 1050 states of 6.0 MB, and 4.0 GB"));
    }
}
