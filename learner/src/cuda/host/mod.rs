//! A [`Device`] that runs the very same kernels on the host, for tests. It checks each launch's arguments against the
//! kernel's signature and each access against its buffer, and poisons memory before it is written.
#![allow(unsafe_code)]

use super::cohort::DeviceTask;
use super::device::{Arg, Device, Parts, out_of_memory};
use super::source::{self, FIXED_KERNELS, Kernel, Parameter};
use fedclock_base::{Error, Result};
use libloading::Library;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::process::Command;
use std::rc::Rc;
use std::sync::LazyLock;

/// A test's learner that asks for the GPU of this number gets the host.
pub(super) const INDEX: usize = usize::MAX;

type Launch = unsafe extern "C" fn(*const c_char, u32, u32, *const *const c_void) -> *const c_char;

/// Each has its own copy of the compiled library, and so of its global state.
pub(super) struct Host {
    library: Library,
    /// The size of the pretended memory.
    pub(super) memory: Cell<usize>,
    allocations: RefCell<BTreeMap<u64, usize>>,
    /// The shaped kernels that have been loaded, by their names.
    pub(super) loaded: RefCell<BTreeMap<String, Kernel>>,
    /// The argument types of each kernel that has been launched.
    pub(super) launched: RefCell<BTreeMap<String, Vec<String>>>,
    _folder: tempfile::TempDir,
}

impl Host {
    /// With the real kernels.
    pub(super) fn new() -> Rc<Self> {
        static REAL_KERNELS: LazyLock<Vec<u8>> = LazyLock::new(|| Host::library_of(&source::for_host(), "-O2"));
        Self::with_library(&REAL_KERNELS)
    }

    /// A host for each fault. A fault is a piece of the kernels' source, and what replaces it. In the replacement,
    /// `BROKEN` is true only on the fault's own host, so that the faults need just one compilation.
    pub(super) fn with_faults(faults: &[(&str, &str)]) -> Vec<Rc<Self>> {
        let mut source = source::for_host();
        for (number, (right, wrong)) in faults.iter().enumerate() {
            assert_eq!(source.matches(right).count(), 1, "{right}");
            source = source.replace(right, &wrong.replace("BROKEN", &format!("(broken == {number})")));
        }
        let switch = "static size_t broken;\nextern \"C\" void host_break(size_t number) { broken = number; }\n";
        let library = Self::library_of(&format!("{switch}{source}"), "-O1");
        let with_fault = |number: usize| {
            let host = Self::with_library(&library);
            // SAFETY: this is the function's type.
            unsafe { host.function::<unsafe extern "C" fn(usize)>("host_break")(number) };
            host
        };
        (0..faults.len()).map(with_fault).collect()
    }

    fn with_library(bytes: &[u8]) -> Rc<Self> {
        let folder = tempfile::tempdir().unwrap();
        let library = folder.path().join("kernels.so");
        std::fs::write(&library, bytes).unwrap();
        // SAFETY: the library was just built from this crate's own sources.
        let library = unsafe { Library::new(&library) }.unwrap();
        let (allocations, loaded, launched) = Default::default();
        Rc::new(Self { library, memory: Cell::new(1 << 32), allocations, loaded, launched, _folder: folder })
    }

    /// The bytes of a shared library with these kernels.
    fn library_of(source: &str, optimisation: &str) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let (unit, library) = (folder.path().join("kernels.cpp"), folder.path().join("kernels.so"));
        std::fs::write(&unit, [include_str!("cuda.h"), source, include_str!("runtime.h")].concat()).unwrap();
        let mut compiler = Command::new(std::env::var("CXX").unwrap_or("g++".into()));
        // Fortified jumps refuse to change stacks, and unique symbols would be shared between copies of the library.
        compiler.args([
            "-std=c++17",
            optimisation,
            "-fno-strict-aliasing",
            "-shared",
            "-fPIC",
            "-U_FORTIFY_SOURCE",
            "-fno-gnu-unique",
            "-Wl,-Bsymbolic",
        ]);
        let output = compiler.arg(&unit).arg("-o").arg(&library).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        std::fs::read(library).unwrap()
    }

    /// # Safety
    /// `F` must be the type of the function `name` in `runtime.h`.
    unsafe fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the caller vouches for the type.
        *unsafe { self.library.get::<F>(name) }.unwrap()
    }

    /// The host's pointer to `len` bytes that lie within one allocation.
    fn pointer(&self, address: u64, len: usize) -> *mut u8 {
        let (&start, &size) = self.allocations.borrow().range(..=address).next_back().unwrap();
        assert!(address + len as u64 <= start + size as u64, "a copy is out of bounds");
        address as *mut u8
    }

    /// Checks that an argument lies within its allocation, and poisons it if it is an output. Returns its type.
    fn prepare(&self, arg: &Arg, clients: usize) -> String {
        let poison = |address: u64, bytes: usize| {
            // SAFETY: `pointer` checked the range.
            unsafe { self.pointer(address, bytes).write_bytes(0xff, bytes) }
        };
        match *arg {
            Arg::Buffer { address, element, overwritten } => {
                poison(address, overwritten);
                let task = format!("task{}", size_of::<DeviceTask>());
                format!("*{}", element.replace(std::any::type_name::<DeviceTask>(), &task))
            }
            Arg::Parts { parts: Parts { first, stride, len }, kind, is_output } => {
                for client in (0..clients as u64).filter(|_| first != 0) {
                    let (address, bytes) = (first + 4 * client * stride as u64, 4 * len as usize);
                    self.pointer(address, bytes);
                    poison(address, if is_output { bytes } else { 0 });
                }
                if kind == Parameter::Ints { "&i32" } else { "&f32" }.into()
            }
            Arg::Int(_) => "i32".into(),
            Arg::Float(_) => "f32".into(),
        }
    }
}

impl Device for Host {
    fn name(&self) -> String {
        "kernels on the host".into()
    }

    fn free_bytes(&self) -> Result<usize> {
        Ok(self.memory.get() - self.allocations.borrow().values().sum::<usize>())
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        assert!(bytes > 0, "the driver refuses an empty allocation");
        if bytes > self.free_bytes()? {
            return Err(out_of_memory());
        }
        // SAFETY: this is the function's type.
        let address = unsafe { self.function::<unsafe extern "C" fn(usize) -> u64>("host_allocate")(bytes) };
        self.allocations.borrow_mut().insert(address, bytes);
        Ok(address)
    }

    fn release(&self, address: u64) {
        self.allocations.borrow_mut().remove(&address).unwrap();
        // SAFETY: this is the function's type, and the allocation was live.
        unsafe { self.function::<unsafe extern "C" fn(u64)>("host_release")(address) }
    }

    fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: `pointer` checked the range.
        unsafe { self.pointer(address, bytes.len()).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `pointer` checked the range.
        unsafe { self.pointer(address, bytes.len()).copy_to(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn load(&self, kernels: &[Kernel]) -> Result<()> {
        self.loaded.borrow_mut().extend(kernels.iter().map(|kernel| (kernel.name.clone(), kernel.clone())));
        Ok(())
    }

    fn launch(&self, kernel: &str, blocks: usize, clients: usize, args: &[Arg]) -> Result<()> {
        assert!(FIXED_KERNELS.contains(&kernel) || self.loaded.borrow().contains_key(kernel), "{kernel} is not loaded");
        let types: Vec<String> = args.iter().map(|arg| self.prepare(arg, clients)).collect();
        let values: Vec<*const c_void> = args.iter().map(Arg::value).collect();
        let name = CString::new(kernel).unwrap();
        // SAFETY: this is the function's type, and it returns a string that lives as long as the library.
        let signature = unsafe {
            CStr::from_ptr(self.function::<unsafe extern "C" fn(*const c_char) -> *const c_char>("host_signature")(
                name.as_ptr(),
            ))
        };
        if !signature.to_str().unwrap().split_whitespace().eq(&types) {
            return Err(Error::Run(format!("{kernel} takes {signature:?}, but got {types:?}")));
        }
        self.launched.borrow_mut().insert(kernel.into(), types);
        // SAFETY: this is the function's type, and the values have the types of the kernel's parameters.
        let fault = unsafe {
            self.function::<Launch>("host_launch")(name.as_ptr(), blocks as u32, clients as u32, values.as_ptr())
        };
        if fault.is_null() {
            return Ok(());
        }
        // SAFETY: a fault is a string literal.
        Err(Error::Run(format!("{kernel}: {:?}", unsafe { CStr::from_ptr(fault) })))
    }
}
