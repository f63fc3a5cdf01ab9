//! Finds the NVIDIA driver's library, and declares the few of its functions that the back end calls.
#![allow(unsafe_code)]

use super::device::out_of_memory;
use super::library::{self, functions};
use fedclock_base::{Error, Result};
use libloading::Library;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// A context, a module, a kernel or a stream.
pub(super) type Handle = *mut c_void;

functions!(Functions {
    fn cuInit(flags: c_uint);
    fn cuGetErrorString(status: c_int, text: *mut *const c_char);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut c_int, index: c_int);
    fn cuDeviceGetName(name: *mut c_char, room: c_int, device: c_int);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int);
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    fn cuDevicePrimaryCtxRelease_v2(device: c_int);
    fn cuCtxSetCurrent(context: Handle);
    fn cuStreamCreate(stream: *mut Handle, flags: c_uint);
    fn cuStreamDestroy_v2(stream: Handle);
    fn cuStreamSynchronize(stream: Handle);
    fn cuModuleLoadData(module: *mut Handle, image: *const c_void);
    fn cuModuleUnload(module: Handle);
    fn cuModuleGetFunction(kernel: *mut Handle, module: Handle, name: *const c_char);
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize);
    fn cuMemFree_v2(address: u64);
    fn cuMemAllocHost_v2(pinned: *mut *mut c_void, bytes: usize);
    fn cuMemFreeHost(pinned: *mut c_void);
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: Handle);
    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: Handle);
    fn cuLaunchKernel(
        kernel: Handle,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_bytes: c_uint,
        stream: Handle,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    );
});

const SUCCESS: c_int = 0;
const OUT_OF_MEMORY: c_int = 2;
const STUB_LIBRARY: c_int = 34;
/// What the stub of a toolkit before CUDA 11.1 answers.
const OLD_STUB_LIBRARY: c_int = -1;
const DEVICE_UNAVAILABLE: c_int = 46;
pub(super) const NO_DEVICE: c_int = 100;
const DRIVER_MISMATCH: c_int = 803;

/// The driver installs the name with a number. A plain `libcuda.so` is often the toolkit's stub, which is for linking.
const NAMES: &[&str] = if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1", "libcuda.so"] };
/// Where distributions, WSL, container runtimes and NixOS put the driver, in case a stub hides it.
const USUAL_FOLDERS: [&str; 7] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/usr/lib/wsl/lib",
    "/usr/local/nvidia/lib64",
    "/run/opengl-driver/lib",
];
/// No NVRTC that returns machine code is older than this CUDA.
const OLDEST_MAJOR: i32 = 11;

pub(super) struct Libcuda {
    library: &'static Library,
    pub(super) functions: Functions,
    /// The newest CUDA that it runs.
    pub(super) version: (i32, i32),
}

/// Why there is no driver to call.
pub(super) enum NoDriver {
    NotFound,
    /// A library of that name is there. The text is a whole clause.
    Unusable(String),
}

impl Libcuda {
    /// The first library that works. It is looked for once.
    pub(super) fn get() -> &'static Result<Self, NoDriver> {
        static FOUND: LazyLock<Result<Libcuda, NoDriver>> = LazyLock::new(Libcuda::find);
        &FOUND
    }

    fn find() -> Result<Self, NoDriver> {
        let folders = library::search_path().into_iter().chain(USUAL_FOLDERS.map(PathBuf::from));
        let files = folders.map(|folder| folder.join(NAMES[0])).filter(|file| file.exists());
        let mut first_problem = None;
        for path in NAMES.iter().map(PathBuf::from).chain(files) {
            let problem = match library::open(&path).map(Self::bind) {
                Ok(Ok(found)) => return Ok(found),
                Ok(Err(problem)) => problem,
                Err(problem) if path.is_absolute() => problem,
                // The system knows no library of this bare name.
                Err(_) => continue,
            };
            first_problem.get_or_insert(unusable(&path, &problem));
        }
        Err(first_problem.map_or(NoDriver::NotFound, NoDriver::Unusable))
    }

    /// The version is asked first, since it explains a missing function better than that function's name does.
    fn bind(library: &'static Library) -> Result<Self, String> {
        functions!(Version {
            fn cuDriverGetVersion(version: *mut c_int);
        });
        let mut number = 0;
        // SAFETY: the pointer is to a live integer, and this call needs no initialised driver.
        match unsafe { (Version::find(library)?.cuDriverGetVersion)(&mut number) } {
            SUCCESS => {}
            STUB_LIBRARY | OLD_STUB_LIBRARY => return Err(STUB_ADVICE.into()),
            status => return Err(format!("it gives error {status} when asked for its version")),
        }
        let (major, minor) = (number / 1000, number % 1000 / 10);
        if major < OLDEST_MAJOR {
            return Err(format!(
                "it runs only CUDA {major}.{minor}; update the driver to CUDA {OLDEST_MAJOR} or later"
            ));
        }
        let functions = Functions::find(library).map_err(|problem| format!("{problem}; update the driver"))?;
        Ok(Self { library, functions, version: (major, minor) })
    }

    /// Turns the status code of a call into a result.
    pub(super) fn check(&self, status: c_int) -> Result<()> {
        let advice = match status {
            SUCCESS => return Ok(()),
            OUT_OF_MEMORY => return Err(out_of_memory()),
            STUB_LIBRARY => return Err(Error::Run(unusable(Path::new("libcuda"), STUB_ADVICE))),
            DEVICE_UNAVAILABLE => "; another process may have the GPU to itself",
            DRIVER_MISMATCH => "; after an update of the driver, restart the machine",
            _ => "",
        };
        let mut text = std::ptr::null();
        // SAFETY: the driver leaves the pointer null, or points it at a string that lives as long as the library.
        let text = unsafe {
            (self.functions.cuGetErrorString)(status, &mut text);
            if text.is_null() { c"an unknown error" } else { CStr::from_ptr(text) }
        };
        Err(Error::Run(format!("the CUDA driver failed with error {status}, {}{advice}", text.to_string_lossy())))
    }

    /// The UUID of a device, if this driver can tell it. Only the newer function tells the parts of a MIG card apart.
    pub(super) fn uuid(&self, device: c_int) -> Option<[u8; 16]> {
        type GetUuid = unsafe extern "C" fn(*mut [u8; 16], c_int) -> c_int;
        ["cuDeviceGetUuid_v2", "cuDeviceGetUuid"].into_iter().find_map(|name| {
            let mut uuid = [0; 16];
            // SAFETY: both functions have this type in NVIDIA's header, and write 16 bytes.
            let status = unsafe { self.library.get::<GetUuid>(name).ok()?(&mut uuid, device) };
            (status == SUCCESS).then_some(uuid)
        })
    }
}

const STUB_ADVICE: &str = "it is the CUDA toolkit's stub, and no real driver was found; install NVIDIA's driver, and \
                           keep the toolkit's stubs folder out of LD_LIBRARY_PATH";

fn unusable(path: &Path, problem: &str) -> String {
    format!("the NVIDIA driver's library, {}, is of no use: {problem}", path.display())
}
