//! How much more memory this process may take.

use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use sysinfo::{MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

/// The environment variable with which the user says how many GiB of a machine's memory a run may take.
pub const MEMORY_VARIABLE: &str = "FEDCLOCK_MEMORY_GIB";

/// The memory that is still to be had for one process, in bytes. A figure that is not known is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Room {
    pub host: String,
    pub pid: u32,
    /// What the machine, its container or its Slurm job has free. All the processes there share it.
    pub of_machine: Option<u64>,
    /// What is left of the process's own limit on its address space, as `ulimit -v` sets it.
    pub of_process: Option<u64>,
}

impl Room {
    pub fn here() -> Result<Self> {
        let mut room = Self { host: host_name(), pid: std::process::id(), ..Self::default() };
        let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::everything());
        if let Ok(mut system) = System::new_with_specifics(memory) {
            room.measure(&mut system);
        }
        room.of_machine = stated_by_user()?.or(room.of_machine);
        Ok(room)
    }

    fn measure(&mut self, system: &mut System) {
        let pid = Pid::from_u32(self.pid);
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, wanted);
        let Some(process) = system.process(pid) else { return };
        let mut free = system.available_memory() + system.free_swap();
        if let Some(group) = process.cgroup_limits() {
            // A group's own figure for its free memory leaves out cached files, which give way when they must.
            free = free.min(group.total_memory.saturating_sub(group.rss) + group.free_swap);
        }
        self.of_machine = Some(free);
        self.of_process = address_space_limit().map(|limit| limit.saturating_sub(process.virtual_memory()));
    }
}

pub fn host_name() -> String {
    System::host_name().unwrap_or_default()
}

fn stated_by_user() -> Result<Option<u64>> {
    let Some(text) = std::env::var_os(MEMORY_VARIABLE) else { return Ok(None) };
    match text.to_string_lossy().trim().parse::<f64>() {
        Ok(gib) if gib > 0.0 => Ok(Some((gib * f64::from(1 << 30)) as u64)),
        _ => Err(Error::Input(format!("{MEMORY_VARIABLE} is {text:?}; give a number of GiB above 0, such as 8"))),
    }
}

#[cfg(target_os = "linux")]
fn address_space_limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::As).current
}

#[cfg(not(target_os = "linux"))]
fn address_space_limit() -> Option<u64> {
    None
}
