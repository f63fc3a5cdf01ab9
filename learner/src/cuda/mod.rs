//! The CUDA back end. The cohort is an axis of every launch, and the libraries are loaded at run time.

mod check;
mod device;
mod driver;
#[cfg(test)]
mod host;
mod network;
mod nvrtc;
mod products;
#[cfg(test)]
mod tests;
mod trainer;

use crate::Trainer;
use crate::workload::Workload;
use device::Device;
use driver::Driver;
use fedclock_base::{Error, Result};
use nvrtc::Nvrtc;
use std::rc::Rc;
use std::sync::Arc;
use trainer::CudaTrainer;

/// A trainer on visible GPU number `index`, once it has agreed with the CPU on this very workload.
pub(crate) fn trainer(workload: Arc<Workload>, index: usize) -> Result<Box<dyn Trainer>> {
    let gpu = Driver::load()?.open(&Nvrtc::load()?, index)?;
    let mut trainer = CudaTrainer::new(Rc::new(gpu), workload)?;
    let difference = check::compare(&mut trainer)?;
    tracing::info!(difference, slice = trainer.slice, "the GPU agrees with the CPU");
    Ok(Box::new(trainer))
}

/// As [`CudaSurvey::driver`], without trying any GPU.
pub fn cuda_driver_version() -> Result<(i32, i32)> {
    Ok(Driver::load()?.version)
}

/// What CUDA this machine has. Versions are (major, minor), and an error says why something is missing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CudaSurvey {
    pub driver: Result<(i32, i32)>,
    pub nvrtc: Result<(i32, i32)>,
    /// The visible GPUs in order, at least one.
    pub gpus: Result<Vec<Result<GpuSurvey>>>,
}

/// A GPU that works.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuSurvey {
    pub name: String,
    pub free_bytes: usize,
    /// How far it was from the CPU, relatively, on a trial cohort with every kind of layer.
    pub difference: f64,
}

impl CudaSurvey {
    /// Tries every visible GPU, or only number `only`.
    pub fn take(only: Option<usize>) -> Self {
        let (driver, nvrtc) = (Driver::load(), Nvrtc::load());
        let gpus = || {
            let driver = driver.as_ref().map_err(Clone::clone)?;
            let (count, first) = (driver.gpus()?, only.unwrap_or(0));
            if count <= first {
                let hidden =
                    std::env::var("CUDA_VISIBLE_DEVICES").map(|value| format!(" with CUDA_VISIBLE_DEVICES={value:?}"));
                let which = if count == 0 { String::new() } else { format!(" number {first}") };
                return Err(Error::Run(format!("the driver sees no GPU{which}{}", hidden.unwrap_or_default())));
            }
            let nvrtc = nvrtc.as_ref().map_err(Clone::clone)?;
            let survey = |index| {
                let gpu = Rc::new(driver.open(nvrtc, index)?);
                let difference =
                    check::compare(&mut CudaTrainer::new(gpu.clone(), Arc::new(check::sample_workload()?))?)?;
                Ok(GpuSurvey { name: gpu.name(), free_bytes: gpu.free_bytes()?, difference })
            };
            Ok((first..only.map_or(count, |only| only + 1)).map(survey).collect())
        };
        Self { gpus: gpus(), driver: driver.map(|driver| driver.version), nvrtc: nvrtc.map(|nvrtc| nvrtc.version) }
    }
}
