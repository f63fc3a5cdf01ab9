//! Measures what a learner takes of its machine. Nothing here can fail: a figure that cannot be had is left out.

use crate::cuda;
use fedclock_protocol::Load;
use nvml_wrapper::Nvml;
use std::collections::BTreeMap;
use std::time::Instant;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

const MIB: f32 = (1 << 20) as f32;
/// Finding this process's children takes a pass over all processes. So each of the first few samples does it, while
/// the Python workers start, and after that only one sample in several.
const SEARCH_IN_FIRST: u64 = 4;
const SEARCH_EVERY: u64 = 8;

/// Takes samples of the load of this process, its descendants and its GPU.
pub(crate) struct Meter {
    system: Option<System>,
    /// This process and its descendants. Each has its processor time in milliseconds, once a sample has seen it.
    family: BTreeMap<Pid, Option<u64>>,
    samples_taken: u64,
    last_sampled: Instant,
    gpu: Option<Gpu>,
}

impl Meter {
    /// `gpu` is the number of one of the GPUs that CUDA sees.
    pub(crate) fn new(gpu: Option<usize>) -> Self {
        let gpu = gpu.and_then(Gpu::find);
        Self {
            system: System::new().ok(),
            family: BTreeMap::new(),
            samples_taken: 0,
            last_sampled: Instant::now(),
            gpu,
        }
    }

    /// The load since the last sample. So the first sample has no `cpu_percent`.
    pub(crate) fn sample(&mut self) -> Load {
        let mut load = Load::default();
        self.measure_processes(&mut load);
        if let Some(gpu) = &self.gpu {
            gpu.measure(&mut load);
        }
        load
    }

    /// Sets the processor use and the resident memory of the whole family.
    fn measure_processes(&mut self, load: &mut Load) {
        if self.samples_taken < SEARCH_IN_FIRST || self.samples_taken.is_multiple_of(SEARCH_EVERY) {
            let Some(members) = find_family() else { return };
            let known_time = |pid: Pid| self.family.get(&pid).copied().flatten();
            self.family = members.into_iter().map(|pid| (pid, known_time(pid))).collect();
        }
        self.samples_taken += 1;
        let Some(system) = &mut self.system else { return };
        let pids: Vec<Pid> = self.family.keys().copied().collect();
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&pids), true, wanted);
        let elapsed_ms = self.last_sampled.elapsed().as_secs_f32() * 1000.0;
        self.last_sampled = Instant::now();

        // This stays `None` unless some process was there for the last sample too.
        let mut busy_ms = None;
        let mut memory_bytes = 0;
        for (pid, known_ms) in &mut self.family {
            let Some(process) = system.process(*pid) else { continue };
            let now_ms = process.accumulated_cpu_time();
            if let Some(before_ms) = known_ms.replace(now_ms) {
                *busy_ms.get_or_insert(0) += now_ms.saturating_sub(before_ms);
            }
            memory_bytes += process.memory();
        }
        load.cpu_percent = busy_ms.map(|busy_ms| 100.0 * busy_ms as f32 / elapsed_ms);
        load.memory_mib = Some(memory_bytes as f32 / MIB);
    }
}

/// This process and its descendants. The `System` is not kept, since it holds a file open for each process.
fn find_family() -> Option<Vec<Pid>> {
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(ProcessesToUpdate::All, false, ProcessRefreshKind::nothing().without_tasks());
    let mut family = vec![Pid::from_u32(std::process::id())];
    let mut searched = 0;
    while let Some(&parent) = family.get(searched) {
        for process in system.processes().values() {
            if process.parent() == Some(parent) && !family.contains(&process.pid()) {
                family.push(process.pid());
            }
        }
        searched += 1;
    }
    Some(family)
}

/// A GPU as NVIDIA's management library, NVML, knows it.
struct Gpu {
    nvml: Nvml,
    name: String,
}

impl Gpu {
    /// Finds the GPU that has the number `index` in CUDA. NVML numbers all cards by their slots, and CUDA only the
    /// visible ones, in another order. So the two are matched by the GPU's UUID.
    fn find(index: usize) -> Option<Self> {
        let nvml = Nvml::init().ok()?;
        let names = nvml_names(cuda::uuid(index)?);
        let name = names.into_iter().find(|name| nvml.device_by_uuid(name.as_str()).is_ok())?;
        Some(Self { nvml, name })
    }

    /// Sets the figures of the whole card, or of this part of it if MIG has divided the card. NVML knows only the
    /// memory of such a part.
    fn measure(&self, load: &mut Load) {
        let Ok(card) = self.nvml.device_by_uuid(self.name.as_str()) else { return };
        load.gpu_percent = card.utilization_rates().ok().map(|rates| rates.gpu as f32);
        load.gpu_memory_mib = card.memory_info().ok().map(|memory| memory.used as f32 / MIB);
    }
}

/// The name that this UUID has as a whole card, and as a part of a card that MIG has divided.
fn nvml_names(uuid: [u8; 16]) -> [String; 2] {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    [format!("GPU-{groups}"), format!("MIG-{groups}")]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_is_spelt_as_nvml_spells_it() {
        let uuid = std::array::from_fn(|index| 0x11 * index as u8);
        assert_eq!(
            nvml_names(uuid),
            ["GPU-00112233-4455-6677-8899-aabbccddeeff", "MIG-00112233-4455-6677-8899-aabbccddeeff"]
        );
    }

    #[test]
    #[cfg(unix)]
    fn a_busy_child_is_counted() {
        let mut child = std::process::Command::new("sh").args(["-c", "while :; do :; done"]).spawn().unwrap();
        let mut meter = Meter::new(None);
        let first = meter.sample();
        let child_ms = |meter: &Meter| meter.family.get(&Pid::from_u32(child.id())).copied().flatten();
        let before_ms = child_ms(&meter);
        let busy = (0..200).find_map(|_| {
            std::thread::sleep(std::time::Duration::from_millis(50));
            Some(meter.sample()).filter(|_| child_ms(&meter) > before_ms)
        });
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(first.cpu_percent.is_none() && first.memory_mib > Some(1.0) && first.gpu_percent.is_none());
        assert!(busy.unwrap().cpu_percent > Some(0.0));
    }
}
