//! Compiles the kernels at run time. It needs NVRTC, but no GPU.
#![allow(unsafe_code)]

use super::device::SOURCE;
use cudarc::nvrtc::{result, sys};
use fedclock_base::{Error, Result, digest};
use std::ffi::CString;
use std::path::Path;

/// The first release that lists its architectures and returns a CUBIN.
const OLDEST: (i32, i32) = (11, 2);

/// Proof that the library is there, without which every call into cudarc's bindings panics.
pub(super) struct Nvrtc {
    pub(super) version: (i32, i32),
}

pub(super) struct Compiled {
    /// Machine code, since a driver refuses PTX from a newer NVRTC.
    pub(super) cubin: Vec<u8>,
    #[cfg(test)]
    pub(super) ptx: String,
}

fn failed(cause: result::NvrtcError) -> Error {
    Error::Run(format!("NVRTC failed: {cause}"))
}

fn text(chars: &[std::ffi::c_char]) -> String {
    String::from_utf8_lossy(bytemuck::cast_slice(chars)).trim_end_matches('\0').to_owned()
}

impl Nvrtc {
    pub(super) fn load() -> Result<Self> {
        // SAFETY: this loads NVIDIA's library, whose initialisers have no preconditions.
        if !unsafe { sys::is_culib_present() } {
            let advice = "install the CUDA toolkit or PyPI's nvidia-cuda-nvrtc, and put its folder in LD_LIBRARY_PATH";
            return Err(Error::Run(format!("the NVRTC library, libnvrtc, was not found; {advice}")));
        }
        let mut version = (0, 0);
        // SAFETY: both pointers are to live integers.
        unsafe { sys::nvrtcVersion(&mut version.0, &mut version.1) }.result().map_err(failed)?;
        if version < OLDEST {
            return Err(Error::Run(format!(
                "NVRTC {}.{} is older than {}.{}",
                version.0, version.1, OLDEST.0, OLDEST.1
            )));
        }
        Ok(Self { version })
    }

    /// What it can compile for, such as 80 for `sm_80`, in rising order.
    pub(super) fn architectures(&self) -> Result<Vec<i32>> {
        let mut count = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { sys::nvrtcGetNumSupportedArchs(&mut count) }.result().map_err(failed)?;
        let mut architectures = vec![0; count as usize];
        // SAFETY: the list has room for the number that NVRTC just gave.
        unsafe { sys::nvrtcGetSupportedArchs(architectures.as_mut_ptr()) }.result().map_err(failed)?;
        Ok(architectures)
    }

    /// The kernels for a GPU of this architecture, from `cache` if they are there.
    pub(super) fn cubin(&self, gpu: i32, cache: Option<&Path>) -> Result<Vec<u8>> {
        // Machine code also runs on the later GPUs of its generation.
        let usable = self.architectures()?.into_iter().filter(|&known| known / 10 == gpu / 10 && known <= gpu).max();
        let (major, minor) = self.version;
        let advice = "install an NVRTC from the CUDA release that goes with this GPU";
        let architecture =
            usable.ok_or_else(|| Error::Run(format!("NVRTC {major}.{minor} cannot compile for sm_{gpu}; {advice}")))?;
        let name = format!("sm_{architecture}-nvrtc{major}.{minor}-{}", digest(SOURCE.as_bytes()));
        let file = cache.map(|folder| folder.join(name));
        // The file is the code and then its digest, so one that is damaged or half written is just compiled again.
        if let Some(stored) = file.as_ref().and_then(|file| std::fs::read(file).ok())
            && let Some((cubin, seal)) = stored.split_last_chunk::<64>()
            && digest(cubin).as_bytes() == seal
        {
            return Ok(cubin.to_vec());
        }
        let cubin = self.compile(SOURCE, architecture)?.cubin;
        if let Some((folder, file)) = cache.zip(file) {
            let sealed = [&cubin, digest(&cubin).as_bytes()].concat();
            if let Err(cause) = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&file, sealed)) {
                tracing::info!("cannot cache the kernels in {}: {cause}", folder.display());
            }
        }
        Ok(cubin)
    }

    pub(super) fn compile(&self, source: &str, architecture: i32) -> Result<Compiled> {
        let source = CString::new(source).expect("the kernels are text");
        let options = [format!("--gpu-architecture=sm_{architecture}"), "--std=c++17".into()];
        let program = result::create_program(&source, Some(c"kernels.cu")).map_err(failed)?;
        // SAFETY: `program` lives until it is destroyed below, and the CUBIN's buffer has the size that NVRTC gave.
        let compile = || unsafe {
            if let Err(cause) = result::compile_program(program, &options) {
                let log = text(&result::get_program_log(program).map_err(failed)?);
                return Err(Error::Run(format!("NVRTC could not compile the kernels: {cause}\n{log}")));
            }
            let mut size = 0;
            sys::nvrtcGetCUBINSize(program, &mut size).result().map_err(failed)?;
            let mut cubin = vec![0u8; size];
            sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().map_err(failed)?;
            Ok(Compiled {
                cubin,
                #[cfg(test)]
                ptx: text(&result::get_ptx(program).map_err(failed)?),
            })
        };
        let compiled = compile();
        // SAFETY: nothing uses `program` after this.
        unsafe { result::destroy_program(program) }.map_err(failed)?;
        compiled
    }
}
