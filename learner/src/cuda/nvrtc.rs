//! One copy of NVRTC, which compiles the kernels at run time. It needs no GPU.
#![allow(unsafe_code)]

use super::library::{self, functions};
use crate::threads::lock;
use fedclock_base::{Error, Result, digest};
use libloading::Library;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::Mutex;

/// The first release that lists its architectures and returns a CUBIN.
const OLDEST: (i32, i32) = (11, 2);
/// From this release on NVRTC has a cache of its own, for which it calls whatever is named `libcuda.so.1`. That may be
/// a stub, and the kernels are cached here anyway.
const FIRST_WITH_CACHE: (i32, i32) = (12, 9);
/// The architectures of Tegra chips, which share machine code with no other GPU.
const TEGRA: [i32; 7] = [53, 62, 72, 87, 88, 101, 110];
/// The stack of a thread that compiles, which is as large as Linux makes that of a main thread.
const STACK_BYTES: usize = 8 << 20;

type Program = *mut c_void;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Program, *mut c_char) -> c_int;

functions!(Functions {
    fn nvrtcGetNumSupportedArchs(count: *mut c_int);
    fn nvrtcGetSupportedArchs(architectures: *mut c_int);
    fn nvrtcCreateProgram(
        program: *mut Program,
        source: *const c_char,
        name: *const c_char,
        header_count: c_int,
        headers: *const *const c_char,
        header_names: *const *const c_char,
    );
    fn nvrtcDestroyProgram(program: *mut Program);
    fn nvrtcCompileProgram(program: Program, option_count: c_int, options: *const *const c_char);
    fn nvrtcGetProgramLogSize(program: Program, size: *mut usize);
    fn nvrtcGetProgramLog(program: Program, log: *mut c_char);
    fn nvrtcGetCUBINSize(program: Program, size: *mut usize);
    fn nvrtcGetCUBIN(program: Program, cubin: *mut c_char);
});

#[derive(Clone)]
pub(super) struct Nvrtc {
    #[cfg(test)]
    library: &'static Library,
    functions: Functions,
    /// A bare name if the system found it.
    path: PathBuf,
    pub(super) version: (i32, i32),
    /// What it can compile for, such as 80 for `sm_80`, in rising order.
    pub(super) architectures: Vec<i32>,
}

pub(super) struct Compiled {
    /// Machine code, since a driver refuses PTX from a newer NVRTC.
    pub(super) cubin: Vec<u8>,
    #[cfg(test)]
    pub(super) ptx: String,
}

impl fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "NVRTC {}.{} ({})", self.version.0, self.version.1, self.path.display())
    }
}

fn check(status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::Run(format!("NVRTC failed with error {status}"))) }
}

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().trim().to_owned()
}

/// Which of the `known` architectures to compile for. Machine code also runs on the later GPUs of its generation.
pub(super) fn target(known: &[i32], gpu: i32) -> Option<i32> {
    let runs = |&target: &i32| {
        let is_earlier_in_generation = target / 10 == gpu / 10 && target < gpu;
        target == gpu || is_earlier_in_generation && !TEGRA.contains(&target) && !TEGRA.contains(&gpu)
    };
    known.iter().copied().filter(runs).max()
}

impl Nvrtc {
    /// The error says why this library is of no use.
    pub(super) fn bind(library: &'static Library, path: PathBuf) -> Result<Self, String> {
        functions!(Version {
            fn nvrtcVersion(major: *mut c_int, minor: *mut c_int);
        });
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are to live integers.
        let status = unsafe { (Version::find(library)?.nvrtcVersion)(&mut major, &mut minor) };
        if status != 0 || major == 0 {
            return Err("it does not tell its version, so it may be a stub".into());
        }
        if (major, minor) < OLDEST {
            return Err(format!("it is NVRTC {major}.{minor}, and the oldest that works is {}.{}", OLDEST.0, OLDEST.1));
        }
        let functions = Functions::find(library)?;
        Ok(Self {
            #[cfg(test)]
            library,
            architectures: architectures(&functions).map_err(|cause| cause.to_string())?,
            functions,
            path,
            version: (major, minor),
        })
    }

    /// [`Self::cubin`] for each source, on all cores.
    pub(super) fn cubins(&self, sources: &[String], gpu: i32, cache: Option<&Path>) -> Result<Vec<Vec<u8>>> {
        let mut cubins = vec![Ok(Vec::new()); sources.len()];
        let waiting = Mutex::new(sources.iter().zip(&mut cubins));
        let next = || lock(&waiting).next();
        let work = || std::iter::from_fn(next).for_each(|(source, cubin)| *cubin = self.cubin(source, gpu, cache));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        std::thread::scope(|scope| {
            for _ in 1..cores.min(sources.len()) {
                // If a thread cannot start, the others do its share.
                let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
            }
            work();
        });
        cubins.into_iter().collect()
    }

    /// The machine code of `source` for a GPU of this architecture, from `cache` if it is there.
    pub(super) fn cubin(&self, source: &str, gpu: i32, cache: Option<&Path>) -> Result<Vec<u8>> {
        let architecture = target(&self.architectures, gpu)
            .ok_or_else(|| Error::Run(format!("{self} cannot compile for sm_{gpu}")))?;
        let (major, minor) = self.version;
        let name = format!("sm_{architecture}-nvrtc{major}.{minor}-{}", digest(source.as_bytes()));
        let file = cache.map(|folder| folder.join(name));
        // The file is the code and then its digest, so one that is damaged or half written is just compiled again.
        if let Some(stored) = file.as_ref().and_then(|file| std::fs::read(file).ok())
            && let Some((cubin, seal)) = stored.split_last_chunk::<64>()
            && digest(cubin).as_bytes() == seal
        {
            return Ok(cubin.to_vec());
        }
        let cubin = self.compile(source, architecture)?.cubin;
        if let Some((folder, file)) = cache.zip(file) {
            let sealed = [&cubin, digest(&cubin).as_bytes()].concat();
            if let Err(cause) = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&file, sealed)) {
                tracing::info!("cannot cache the kernels in {}: {cause}", folder.display());
            }
        }
        Ok(cubin)
    }

    pub(super) fn compile(&self, source: &str, architecture: i32) -> Result<Compiled> {
        self.load_builtins();
        let source = CString::new(source).expect("the kernels are text");
        let mut program = null_mut();
        // SAFETY: both strings outlive the call, and there are no headers.
        check(unsafe {
            (self.functions.nvrtcCreateProgram)(
                &mut program,
                source.as_ptr(),
                c"kernels.cu".as_ptr(),
                0,
                null(),
                null(),
            )
        })?;
        let compiled = self.compile_program(program, architecture);
        // SAFETY: nothing uses `program` after this.
        check(unsafe { (self.functions.nvrtcDestroyProgram)(&mut program) })?;
        compiled
    }

    /// NVRTC asks the system for this second library by name, and not every build looks in its own folder. Once the
    /// library is loaded, the name finds it. If it cannot be loaded, NVRTC's own error says so.
    fn load_builtins(&self) {
        let (major, minor) = self.version;
        let name = match cfg!(windows) {
            true => format!("nvrtc-builtins64_{major}{minor}.dll"),
            false => format!("libnvrtc-builtins.so.{major}.{minor}"),
        };
        let _ = library::open(&self.path.with_file_name(name));
    }

    fn compile_program(&self, program: Program, architecture: i32) -> Result<Compiled> {
        let nvrtc = &self.functions;
        let target = CString::new(format!("--gpu-architecture=sm_{architecture}")).expect("an option is text");
        let mut options = vec![target.as_ptr(), c"--std=c++17".as_ptr()];
        if self.version >= FIRST_WITH_CACHE {
            options.push(c"--no-cache".as_ptr());
        }
        // SAFETY: the program is alive, and the options outlive the call.
        let status = unsafe { (nvrtc.nvrtcCompileProgram)(program, options.len() as c_int, options.as_ptr()) };
        if status != 0 {
            let log = text(&fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)?);
            return Err(Error::Run(format!("the kernels did not compile (error {status}): {log}")));
        }
        Ok(Compiled {
            cubin: fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)?,
            #[cfg(test)]
            ptx: self.ptx(program)?,
        })
    }

    #[cfg(test)]
    fn ptx(&self, program: Program) -> Result<String> {
        functions!(Ptx {
            fn nvrtcGetPTXSize(program: Program, size: *mut usize);
            fn nvrtcGetPTX(program: Program, ptx: *mut c_char);
        });
        let nvrtc = Ptx::find(self.library).map_err(Error::Run)?;
        Ok(text(&fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)?))
    }
}

fn architectures(nvrtc: &Functions) -> Result<Vec<i32>> {
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    check(unsafe { (nvrtc.nvrtcGetNumSupportedArchs)(&mut count) })?;
    let mut architectures = vec![0; count as usize];
    // SAFETY: the list has room for the number that NVRTC just gave.
    check(unsafe { (nvrtc.nvrtcGetSupportedArchs)(architectures.as_mut_ptr()) })?;
    Ok(architectures)
}

/// One product of a live program, through the pair of functions that give its size and its bytes.
fn fetch(program: Program, get_size: GetSize, get_bytes: GetBytes) -> Result<Vec<u8>> {
    let mut size = 0;
    // SAFETY: the pointer is to a live integer.
    check(unsafe { get_size(program, &mut size) })?;
    let mut bytes = vec![0u8; size];
    // SAFETY: the buffer has the size that NVRTC just gave.
    check(unsafe { get_bytes(program, bytes.as_mut_ptr().cast()) })?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machine_code_of_a_tegra_chip_is_for_that_chip_alone() {
        // As NVRTC 12.8 lists them.
        let known = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 120];
        for (gpu, expected) in [(103, Some(100)), (101, Some(101)), (87, Some(87)), (121, Some(120)), (110, None)] {
            assert_eq!(target(&known, gpu), expected, "sm_{gpu}");
        }
        assert_eq!(target(&[80, 86, 87], 89), Some(86));
        assert_eq!(target(&[80, 86], 87), None);
        assert_eq!(target(&[75, 80], 70), None);
    }
}
