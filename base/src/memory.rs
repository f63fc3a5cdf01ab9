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
    /// What the machine has free. All the processes there share it.
    pub of_machine: Option<u64>,
    pub of_group: Option<GroupRoom>,
    /// What is left of the process's own limit on its address space, as `ulimit -v` sets it.
    pub of_process: Option<u64>,
}

/// The memory of a container or a Slurm job, which its processes share.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupRoom {
    pub limit: u64,
    pub free: u64,
}

impl Room {
    pub fn here() -> Result<Self> {
        let mut room = Self { host: host_name(), pid: std::process::id(), ..Self::default() };
        let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::everything());
        if let Ok(mut system) = System::new_with_specifics(memory) {
            room.measure(&mut system);
        }
        if let Some(stated) = stated_by_user()? {
            room.of_machine = Some(stated);
            room.of_group = None;
        }
        Ok(room)
    }

    fn measure(&mut self, system: &mut System) {
        let pid = Pid::from_u32(self.pid);
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, wanted);
        let Some(process) = system.process(pid) else { return };
        self.of_machine = Some(system.available_memory() + system.free_swap());
        let group = process.cgroup_limits().filter(|group| group.total_memory < system.total_memory());
        // A group's own figure for its free memory leaves out cached files, which give way when they must.
        self.of_group = group.map(|group| GroupRoom {
            limit: group.total_memory,
            free: group.total_memory.saturating_sub(group.rss) + group.free_swap,
        });
        self.of_process = address_space_limit().map(|limit| limit.saturating_sub(process.virtual_memory()));
    }
}

pub fn host_name() -> String {
    System::host_name().unwrap_or_default()
}

/// The name that another process gives for its host, made safe to print.
pub fn printable_host(name: &str) -> String {
    name.chars().filter(|letter| !letter.is_control()).take(64).collect()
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
