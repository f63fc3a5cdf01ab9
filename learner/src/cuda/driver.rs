//! The only code that needs a GPU: [`Device`] on NVIDIA's driver. Everything goes to one stream, in order.
#![allow(unsafe_code)]

use super::compilers::Compilers;
use super::device::{Arg, Device, THREADS};
use super::hardware::{Maker, gpu_maker};
use super::libcuda::{Functions, Handle, Libcuda, NO_DEVICE, NoDriver};
use super::nvrtc::Nvrtc;
use super::source::{self, FIXED_KERNELS, Kernel};
use super::stream::Stream;
use fedclock_base::{Error, Result};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int, c_uint, c_void};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::rc::Rc;

/// A model's kernels are compiled in units of this many, so that several cores can share them.
const KERNELS_IN_A_UNIT: usize = 16;
const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;

#[derive(Clone, Copy)]
pub(super) struct Driver(&'static Libcuda);

impl Driver {
    pub(super) fn load() -> Result<Self> {
        const NOT_FOUND: &str = "the NVIDIA driver's library, libcuda.so.1, was not found";
        let problem = match Libcuda::get() {
            Ok(library) => return Ok(Self(library)),
            Err(NoDriver::Unusable(problem)) => problem.clone(),
            Err(NoDriver::NotFound) => match gpu_maker(Path::new("/")) {
                None => NOT_FOUND.into(),
                Some(Maker::Amd) => "the GPU is AMD's, and built-in models need NVIDIA's CUDA".into(),
                Some(Maker::Nvidia) => format!(
                    "{NOT_FOUND}, though this machine has an NVIDIA GPU; install the driver, or start the container \
                     with `docker --gpus all` or `apptainer --nv`"
                ),
            },
        };
        Err(Error::Run(problem))
    }

    /// Whether there is a GPU or a driver's library, working or not.
    pub(super) fn is_expected() -> bool {
        !matches!(Libcuda::get(), Err(NoDriver::NotFound)) || gpu_maker(Path::new("/")).is_some()
    }

    /// The newest CUDA that it runs.
    pub(super) fn version(self) -> (i32, i32) {
        self.0.version
    }

    fn call(self, call: impl FnOnce(&Functions) -> c_int) -> Result<()> {
        self.0.check(call(&self.0.functions))
    }

    /// The number of GPUs that `CUDA_VISIBLE_DEVICES` leaves visible. This starts the driver.
    pub(super) fn gpus(self) -> Result<usize> {
        // SAFETY: the call has no preconditions, and may be repeated.
        match unsafe { (self.0.functions.cuInit)(0) } {
            NO_DEVICE => return Ok(0),
            status => self.0.check(status)?,
        }
        let mut count = 0;
        // SAFETY: the pointer is to a live integer.
        self.call(|cuda| unsafe { (cuda.cuDeviceGetCount)(&mut count) })?;
        Ok(count as usize)
    }

    /// The driver's handle of visible GPU number `index`.
    pub(super) fn device(self, index: usize) -> Result<c_int> {
        let count = self.gpus()?;
        if index >= count {
            let which = if count == 0 { String::new() } else { format!(" number {index}") };
            let hidden = match std::env::var("CUDA_VISIBLE_DEVICES") {
                Ok(value) => format!(" with CUDA_VISIBLE_DEVICES={value:?}"),
                Err(_) => String::new(),
            };
            return Err(Error::Run(format!("the driver sees no GPU{which}{hidden}")));
        }
        let mut device = 0;
        // SAFETY: the pointer is to a live integer.
        self.call(|cuda| unsafe { (cuda.cuDeviceGet)(&mut device, index as c_int) })?;
        Ok(device)
    }

    pub(super) fn uuid(self, index: usize) -> Option<[u8; 16]> {
        self.0.uuid(self.device(index).ok()?)
    }

    fn name(self, device: c_int) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver is told of one byte less than the buffer has, so a zero always ends the name.
        self.call(|cuda| unsafe { (cuda.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, device) })?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// Such as 80 for `sm_80`.
    fn architecture(self, device: c_int) -> Result<i32> {
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a live integer.
            self.call(|cuda| unsafe { (cuda.cuDeviceGetAttribute)(&mut value, attribute, device) }).map(|()| value)
        };
        Ok(10 * attribute(COMPUTE_CAPABILITY_MAJOR)? + attribute(COMPUTE_CAPABILITY_MINOR)?)
    }

    /// Visible GPU number `index`, with the kernels of the newest NVRTC that works for it.
    pub(super) fn open(self, compilers: &Compilers, index: usize) -> Result<Gpu> {
        let device = self.device(index)?;
        let architecture = self.architecture(device)?;
        let fitting = compilers.fitting(self.version(), architecture)?;
        let context = Rc::new(Context::retain(self, device)?);
        let mut failures = Vec::new();
        for nvrtc in fitting {
            let gpu = Gpu {
                name: format!("{}, NVRTC {}.{}", self.name(device)?, nvrtc.version.0, nvrtc.version.1),
                nvrtc: nvrtc.clone(),
                architecture,
                modules: RefCell::default(),
                kernels: RefCell::default(),
                stream: Stream::new(&context)?,
                context: context.clone(),
            };
            match gpu.load_fixed_kernels() {
                Ok(()) => return Ok(gpu),
                Err(cause) => {
                    tracing::info!("passing over {nvrtc}: {cause}");
                    failures.push(format!("with {nvrtc}, {cause}"));
                }
            }
        }
        Err(Error::Run(failures.join("; ")))
    }
}

/// A hold on a GPU's primary context.
pub(super) struct Context {
    driver: Driver,
    device: c_int,
    handle: Handle,
}

impl Context {
    fn retain(driver: Driver, device: c_int) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the pointer is to a live handle.
        driver.call(|cuda| unsafe { (cuda.cuDevicePrimaryCtxRetain)(&mut handle, device) })?;
        Ok(Self { driver, device, handle })
    }

    pub(super) fn call(&self, call: impl FnOnce(&Functions) -> c_int) -> Result<()> {
        // SAFETY: the context is held until `self` is dropped.
        self.driver.call(|cuda| unsafe { (cuda.cuCtxSetCurrent)(self.handle) })?;
        self.driver.call(call)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this gives up the one hold that `retain` took. Nothing can be done about a failure.
        let _ = self.driver.call(|cuda| unsafe { (cuda.cuDevicePrimaryCtxRelease_v2)(self.device) });
    }
}

pub(super) struct Gpu {
    name: String,
    pub(super) nvrtc: Nvrtc,
    architecture: i32,
    modules: RefCell<Vec<Handle>>,
    /// The kernels of those modules, by their names.
    kernels: RefCell<BTreeMap<String, Handle>>,
    stream: Stream,
    context: Rc<Context>,
}

fn cache_folder() -> Option<PathBuf> {
    dirs::cache_dir().map(|folder| folder.join("fedclock/kernels"))
}

impl Gpu {
    fn load_fixed_kernels(&self) -> Result<()> {
        let cubin = self.nvrtc.cubin(&source::of_fixed_kernels(), self.architecture, cache_folder().as_deref())?;
        self.load_module(&cubin, FIXED_KERNELS)
    }

    fn load_module<'a>(&self, cubin: &[u8], names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let mut module = null_mut();
        // SAFETY: the image is a whole CUBIN, which the driver copies.
        self.context.call(|cuda| unsafe { (cuda.cuModuleLoadData)(&mut module, cubin.as_ptr().cast()) })?;
        self.modules.borrow_mut().push(module);
        for name in names {
            let c_name = CString::new(name).expect("a kernel's name is text");
            let mut kernel = null_mut();
            // SAFETY: the module is loaded, and both pointers are to live values.
            self.context.call(|cuda| unsafe { (cuda.cuModuleGetFunction)(&mut kernel, module, c_name.as_ptr()) })?;
            self.kernels.borrow_mut().insert(name.into(), kernel);
        }
        Ok(())
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        for module in self.modules.take() {
            // SAFETY: each buffer holds the GPU and waited for its work when it was released, so no kernel is running.
            let _ = self.context.call(|cuda| unsafe { (cuda.cuModuleUnload)(module) });
        }
    }
}

impl Device for Gpu {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn free_bytes(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are to live integers.
        self.context.call(|cuda| unsafe { (cuda.cuMemGetInfo_v2)(&mut free, &mut total) })?;
        Ok(free)
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the pointer is to a live integer, and the memory is only ever used through its device address.
        self.context.call(|cuda| unsafe { (cuda.cuMemAlloc_v2)(&mut address, bytes) })?;
        Ok(address)
    }

    fn release(&self, address: u64) {
        let idle = self.stream.wait();
        // SAFETY: a buffer releases its own allocation once, after the work that uses it. A failure here means a
        // broken context, which the next call reports.
        let _ = idle.and_then(|()| self.context.call(|cuda| unsafe { (cuda.cuMemFree_v2)(address) }));
    }

    fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.stream.upload(address, bytes)
    }

    fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.stream.download(address, bytes)
    }

    fn load(&self, kernels: &[Kernel]) -> Result<()> {
        let units = kernels.chunks(KERNELS_IN_A_UNIT);
        let sources: Vec<String> = units.clone().map(source::of_shaped_kernels).collect();
        let cubins = self.nvrtc.cubins(&sources, self.architecture, cache_folder().as_deref())?;
        for (unit, cubin) in units.zip(cubins) {
            self.load_module(&cubin, unit.iter().map(|kernel| kernel.name.as_str()))?;
        }
        Ok(())
    }

    fn launch(&self, kernel: &str, blocks: usize, clients: usize, args: &[Arg]) -> Result<()> {
        let mut pointers: Vec<*mut c_void> = args.iter().map(|arg| arg.value().cast_mut()).collect();
        let kernel = self.kernels.borrow()[kernel];
        let stream = self.stream.handle;
        let [x, y, threads] = [blocks, clients, THREADS].map(|extent| extent as c_uint);
        // SAFETY: the driver only reads the arguments, and does so before it returns. The tests run this same launch
        // plan with each argument checked against the kernel's signature and each access against its buffer.
        self.context.call(|cuda| unsafe {
            (cuda.cuLaunchKernel)(kernel, x, y, 1, threads, 1, 1, 0, stream, pointers.as_mut_ptr(), null_mut())
        })
    }
}
