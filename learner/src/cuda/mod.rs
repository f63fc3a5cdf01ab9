//! The CUDA back end. The cohort is an axis of every launch, and the libraries are loaded at run time.

mod check;
mod cohort;
mod compilers;
mod device;
mod driver;
mod hardware;
#[cfg(test)]
mod host;
mod layout;
mod libcuda;
mod library;
mod network;
mod nvrtc;
mod plan;
mod sample;
mod source;
mod stream;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod tests_of_methods;
mod trainer;

use crate::backend::Trainer;
use crate::settings::Settings;
use crate::workload::Workload;
use compilers::Compilers;
use device::Device;
use driver::Driver;
use fedclock_base::Result;
use fedclock_python::PythonConfig;
use std::rc::Rc;
use std::sync::Arc;
use trainer::CudaTrainer;

/// A trainer on visible GPU number `index`, once it has agreed with the CPU on this very workload.
/// NVRTC may come from the packages of `python`.
pub(crate) fn trainer(workload: Arc<Workload>, index: usize, python: &PythonConfig) -> Result<Box<dyn Trainer>> {
    let mut trainer = CudaTrainer::new(open(index, python)?, workload)?;
    let difference = check::compare(&mut trainer)?;
    tracing::info!(difference, slice = trainer.slice, "the GPU agrees with the CPU");
    Ok(Box::new(trainer))
}

fn open(index: usize, python: &PythonConfig) -> Result<Rc<dyn Device>> {
    #[cfg(test)]
    if index == host::INDEX {
        return Ok(host::Host::new());
    }
    Ok(Rc::new(Driver::load()?.open(&Compilers::find(python), index)?))
}

/// The UUID of visible GPU number `index`, if the driver tells it.
pub(crate) fn uuid(index: usize) -> Option<[u8; 16]> {
    Driver::load().ok()?.uuid(index)
}

/// As [`CudaSurvey::driver`], without trying any GPU.
pub fn cuda_driver_version() -> Result<(i32, i32)> {
    Ok(Driver::load()?.version())
}

/// What CUDA this machine has. Versions are (major, minor), and an error says why something is missing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CudaSurvey {
    /// The newest version of CUDA that the driver supports.
    pub driver: Result<(i32, i32)>,
    /// The NVRTC of the first GPU that works, or else the newest one.
    pub nvrtc: Result<(i32, i32)>,
    /// Each copy of NVRTC that was found, in words, the newest first.
    pub nvrtc_copies: Vec<String>,
    /// The visible GPUs in order, at least one.
    pub gpus: Result<Vec<Result<GpuSurvey>>>,
}

/// A GPU that works.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuSurvey {
    /// The GPU's model, as its driver names it.
    pub name: String,
    /// How much of its memory is free.
    pub free_bytes: usize,
    /// How far it was from the CPU, relatively, on a trial cohort with every kind of operation.
    pub difference: f64,
    nvrtc: (i32, i32),
}

impl CudaSurvey {
    /// Whether this machine shows any sign of a GPU, whether or not it can be used. This is quick.
    pub fn gpu_is_expected() -> bool {
        Driver::is_expected()
    }

    /// Tries every visible GPU, or only number `only`.
    pub fn take(only: Option<usize>) -> Self {
        Self::take_with(only, &PythonConfig::default())
    }

    /// Tries every visible GPU as a learner would that has these [`Settings::to_toml`], whose Python may hold NVRTC.
    pub fn for_settings(settings: &str) -> Result<Self> {
        Ok(Self::take_with(None, &Settings::parse(settings)?.python))
    }

    fn take_with(only: Option<usize>, python: &PythonConfig) -> Self {
        let compilers = Compilers::find(python);
        let gpus = Driver::load().and_then(|driver| survey_gpus(driver, &compilers, only));
        let nvrtc = match gpus.iter().flatten().flatten().next() {
            Some(gpu) => Ok(gpu.nvrtc),
            None => compilers.newest().map(|nvrtc| nvrtc.version),
        };
        let nvrtc_copies = compilers.usable.iter().map(ToString::to_string).collect();
        Self { driver: cuda_driver_version(), nvrtc, nvrtc_copies, gpus }
    }
}

fn survey_gpus(driver: Driver, compilers: &Compilers, only: Option<usize>) -> Result<Vec<Result<GpuSurvey>>> {
    // Without even the first GPU, the survey as a whole fails.
    driver.device(only.unwrap_or(0))?;
    let indices = match only {
        Some(index) => index..index + 1,
        None => 0..driver.gpus()?,
    };
    let survey = |index| {
        let gpu = Rc::new(driver.open(compilers, index)?);
        let mut trainer = CudaTrainer::new(gpu.clone(), Arc::new(sample::workload()?))?;
        let difference = check::compare(&mut trainer)?;
        drop(trainer);
        Ok(GpuSurvey { name: gpu.name(), free_bytes: gpu.free_bytes()?, difference, nvrtc: gpu.nvrtc.version })
    };
    Ok(indices.map(survey).collect())
}
