//! A [`Device`] that runs the very same kernels on the host, for tests. It checks each launch's arguments against the
//! kernel's signature and each access against its buffer, and poisons memory before it is written.
#![allow(unsafe_code)]

use super::device::{Arg, Device, SOURCE, out_of_memory};
use super::network::DeviceTask;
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
    /// The argument types of each kernel that has been launched.
    pub(super) launched: RefCell<BTreeMap<String, Vec<String>>>,
    _folder: tempfile::TempDir,
}

impl Host {
    pub(super) fn compile(source: &str) -> Rc<Self> {
        static REAL_KERNELS: LazyLock<Vec<u8>> = LazyLock::new(|| Host::library_of(SOURCE));
        let folder = tempfile::tempdir().unwrap();
        let library = folder.path().join("kernels.so");
        std::fs::write(&library, if source == SOURCE { REAL_KERNELS.clone() } else { Self::library_of(source) })
            .unwrap();
        // SAFETY: the library was just built from this crate's own sources.
        let library = unsafe { Library::new(&library) }.unwrap();
        let (allocations, launched) = Default::default();
        Rc::new(Self { library, memory: Cell::new(1 << 32), allocations, launched, _folder: folder })
    }

    /// The bytes of a shared library with these kernels.
    fn library_of(source: &str) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let (unit, library) = (folder.path().join("kernels.cpp"), folder.path().join("kernels.so"));
        std::fs::write(&unit, [include_str!("cuda.h"), source, include_str!("runtime.h")].concat()).unwrap();
        let mut compiler = Command::new(std::env::var("CXX").unwrap_or("g++".into()));
        // Fortified jumps refuse to change stacks, and unique symbols would be shared between copies of the library.
        compiler.args([
            "-std=c++17",
            "-O2",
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

    fn launch(&self, kernel: &str, blocks: usize, clients: usize, args: &[Arg]) -> Result<()> {
        let describe = |arg: &Arg| match arg {
            Arg::Buffer { address, element, overwritten } => {
                // SAFETY: `pointer` checked the range.
                unsafe { self.pointer(*address, *overwritten).write_bytes(0xff, *overwritten) };
                let element =
                    element.replace(std::any::type_name::<DeviceTask>(), &format!("task{}", size_of::<DeviceTask>()));
                (format!("*{element}"), std::ptr::from_ref(address).cast::<c_void>())
            }
            Arg::Int(value) => ("i32".into(), std::ptr::from_ref(value).cast()),
            Arg::Float(value) => ("f32".into(), std::ptr::from_ref(value).cast()),
        };
        let (types, values): (Vec<String>, Vec<_>) = args.iter().map(describe).unzip();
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
