//! The only code that needs a GPU: [`Device`] on NVIDIA's driver. Everything goes to the default stream, in order.
#![allow(unsafe_code)]

use super::device::{Arg, Device, KERNELS, THREADS, out_of_memory};
use super::nvrtc::Nvrtc;
use cudarc::driver::{CudaContext, CudaFunction, CudaStream, DriverError, LaunchConfig, PushKernelArg, result, sys};
use cudarc::nvrtc::Ptx;
use fedclock_base::{Error, Result};
use std::collections::BTreeMap;
use std::sync::Arc;

fn failed(cause: DriverError) -> Error {
    match cause.0 {
        sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => out_of_memory(),
        _ => Error::Run(format!("the CUDA driver failed: {cause}")),
    }
}

/// Proof that the library is there, without which every call into cudarc's bindings panics.
pub(super) struct Driver {
    /// The newest CUDA that it runs.
    pub(super) version: (i32, i32),
}

impl Driver {
    pub(super) fn load() -> Result<Self> {
        // SAFETY: this loads NVIDIA's library, whose initialisers have no preconditions.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Run("the NVIDIA driver's library, libcuda, was not found".into()));
        }
        let mut version = 0;
        // SAFETY: the pointer is to a live integer, and this call needs no initialised driver.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(failed)?;
        Ok(Self { version: (version / 1000, version % 1000 / 10) })
    }

    /// The GPUs that `CUDA_VISIBLE_DEVICES` leaves visible.
    pub(super) fn gpus(&self) -> Result<usize> {
        match CudaContext::device_count() {
            Err(DriverError(sys::CUresult::CUDA_ERROR_NO_DEVICE)) => Ok(0),
            count => Ok(count.map_err(failed)? as usize),
        }
    }

    pub(super) fn open(&self, nvrtc: &Nvrtc, index: usize) -> Result<Gpu> {
        if nvrtc.version.0 > self.version.0 {
            let (needed, known) = (nvrtc.version.0, self.version.0);
            let advice = format!("update the driver, or use an NVRTC from CUDA {known}");
            return Err(Error::Run(format!(
                "NVRTC is from CUDA {needed}, but the driver runs only CUDA {known}; {advice}"
            )));
        }
        let context = CudaContext::new(index).map_err(failed)?;
        let (major, minor) = context.compute_capability().map_err(failed)?;
        let cache = dirs::cache_dir().map(|folder| folder.join("fedclock/kernels"));
        let module = context
            .load_module(Ptx::from_binary(nvrtc.cubin(10 * major + minor, cache.as_deref())?))
            .map_err(failed)?;
        let kernels = KERNELS.map(|name| module.load_function(name).map(|function| (name, function)));
        Ok(Gpu {
            name: format!("{}, NVRTC {}.{}", context.name().map_err(failed)?, nvrtc.version.0, nvrtc.version.1),
            kernels: kernels.into_iter().collect::<Result<_, _>>().map_err(failed)?,
            stream: context.default_stream(),
        })
    }
}

pub(super) struct Gpu {
    name: String,
    kernels: BTreeMap<&'static str, CudaFunction>,
    stream: Arc<CudaStream>,
}

impl Gpu {
    fn in_context<T>(&self, call: impl FnOnce() -> Result<T, DriverError>) -> Result<T> {
        self.stream.context().bind_to_thread().and_then(|()| call()).map_err(failed)
    }
}

impl Device for Gpu {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn free_bytes(&self) -> Result<usize> {
        self.in_context(|| result::mem_get_info().map(|(free, _)| free))
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        // SAFETY: the memory is only ever used through its device address.
        self.in_context(|| unsafe { result::malloc_sync(bytes) })
    }

    fn release(&self, address: u64) {
        // SAFETY: a buffer releases its own allocation once, after the work that uses it. A failure here means a
        // broken context, which the next call reports.
        let _ = self.in_context(|| self.stream.synchronize().and_then(|()| unsafe { result::free_sync(address) }));
    }

    fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: `Buffer` checked the range, and the call returns once it has read `bytes`.
        self.in_context(|| if bytes.is_empty() { Ok(()) } else { unsafe { result::memcpy_htod_sync(address, bytes) } })
    }

    fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `Buffer` checked the range, and the call returns once earlier work is done and `bytes` is written.
        self.in_context(|| if bytes.is_empty() { Ok(()) } else { unsafe { result::memcpy_dtoh_sync(bytes, address) } })
    }

    fn launch(&self, kernel: &str, blocks: usize, clients: usize, args: &[Arg]) -> Result<()> {
        let mut launch = self.stream.launch_builder(&self.kernels[kernel]);
        for arg in args {
            match arg {
                Arg::Buffer { address, .. } => launch.arg(address),
                Arg::Int(value) => launch.arg(value),
                Arg::Float(value) => launch.arg(value),
            };
        }
        let grid_dim = (blocks as u32, clients as u32, 1);
        // SAFETY: the tests run this same launch plan with each argument checked against the kernel's signature and
        // each access against its buffer.
        unsafe { launch.launch(LaunchConfig { grid_dim, block_dim: (THREADS as u32, 1, 1), shared_mem_bytes: 0 }) }
            .map(drop)
            .map_err(failed)
    }
}
