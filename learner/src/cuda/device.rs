//! The thin seam under the CUDA back end: allocate, copy, launch. A GPU stands behind it, or in tests the host.

use super::source::{Kernel, Parameter};
use bytemuck::Pod;
use fedclock_base::{Error, Result};
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::from_ref;
use std::rc::Rc;

/// The threads of every block, as in `common.cu`.
pub(super) const THREADS: usize = 256;
/// The most elements that one client may have in one buffer, so that the kernels' `int` indices cannot overflow.
pub(super) const MAX_ELEMENTS: usize = 1 << 30;

/// A buffer of a shaped kernel, as `Parts` in `shaped.cu`. Each client's part starts `stride` elements after the one
/// before, and has `len` elements.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Parts {
    pub(super) first: u64,
    pub(super) stride: i32,
    pub(super) len: i32,
}

impl Parts {
    pub(super) const NULL: Self = Self { first: 0, stride: 0, len: 0 };
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(test), expect(dead_code, reason = "only the tests' device checks types and poisons outputs"))]
pub(super) enum Arg {
    /// `overwritten` bytes hold nothing that is needed after the launch, unless the kernel writes it.
    Buffer {
        address: u64,
        element: &'static str,
        overwritten: usize,
    },
    /// An output holds nothing that is needed after the launch, unless the kernel writes it.
    Parts {
        parts: Parts,
        kind: Parameter,
        is_output: bool,
    },
    Int(i32),
    Float(f32),
}

impl Arg {
    /// A pointer to the value that the kernel gets.
    pub(super) fn value(&self) -> *const c_void {
        match self {
            Self::Buffer { address, .. } => from_ref(address).cast(),
            Self::Parts { parts, .. } => from_ref(parts).cast(),
            Self::Int(value) => from_ref(value).cast(),
            Self::Float(value) => from_ref(value).cast(),
        }
    }
}

impl From<usize> for Arg {
    fn from(value: usize) -> Self {
        Self::Int(value.try_into().expect("extents were checked against MAX_ELEMENTS"))
    }
}

impl From<f32> for Arg {
    fn from(value: f32) -> Self {
        Self::Float(value)
    }
}

impl<T> From<&Buffer<T>> for Arg {
    fn from(buffer: &Buffer<T>) -> Self {
        Self::Buffer { address: buffer.address, element: std::any::type_name::<T>(), overwritten: 0 }
    }
}

/// A kernel's arguments, from buffers, `usize`s, `f32`s and `Arg`s.
macro_rules! args {
    ($($value:expr),* $(,)?) => { &[$($crate::cuda::device::Arg::from($value)),*] };
}
pub(super) use args;

/// Calls take effect in order. Addresses are those that `allocate` returned, and copies stay within the allocation.
pub(super) trait Device {
    fn name(&self) -> String;
    fn free_bytes(&self) -> Result<usize>;
    fn allocate(&self, bytes: usize) -> Result<u64>;
    fn release(&self, address: u64);
    fn upload(&self, address: u64, bytes: &[u8]) -> Result<()>;
    fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()>;
    /// Makes these shaped kernels ready to be launched.
    fn load(&self, kernels: &[Kernel]) -> Result<()>;
    /// Runs a fixed kernel, or a shaped one that was loaded, on `blocks` × `clients` blocks.
    fn launch(&self, kernel: &str, blocks: usize, clients: usize, args: &[Arg]) -> Result<()>;
}

/// What [`Device::allocate`] fails with when the memory is full.
pub(super) fn out_of_memory() -> Error {
    Error::Run("the GPU is out of memory; use a smaller batch or --device cpu".into())
}

/// Enough blocks for a kernel that loops over `elements`.
pub(super) fn blocks_for(elements: usize) -> usize {
    elements.div_ceil(4 * THREADS).clamp(1, 4096)
}

pub(super) fn within_limit(elements: usize) -> Result<usize> {
    if elements <= MAX_ELEMENTS {
        return Ok(elements);
    }
    Err(Error::Input(format!("a layer needs {elements} values for one batch, and a GPU's limit is {MAX_ELEMENTS}")))
}

/// Device memory, released on drop.
pub(super) struct Buffer<T> {
    device: Rc<dyn Device>,
    address: u64,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// The content is undefined.
    pub(super) fn new(device: &Rc<dyn Device>, len: usize) -> Result<Self> {
        let address = device.allocate(len.max(1) * size_of::<T>())?;
        Ok(Self { device: device.clone(), address, len, element: PhantomData })
    }

    pub(super) fn of(device: &Rc<dyn Device>, values: &[T]) -> Result<Self> {
        let buffer = Self::new(device, values.len())?;
        buffer.write(0, values).map(|()| buffer)
    }

    pub(super) fn write(&self, at: usize, values: &[T]) -> Result<()> {
        assert!(at + values.len() <= self.len);
        self.device.upload(self.address + (at * size_of::<T>()) as u64, bytemuck::cast_slice(values))
    }

    /// Writes `values` at its start, and first grows if they do not fit.
    pub(super) fn fill(&mut self, values: &[T]) -> Result<()> {
        self.fill_from(values.len(), [values])
    }

    /// As [`Self::fill`], for `len` values that come in pieces.
    pub(super) fn fill_from(&mut self, len: usize, pieces: impl IntoIterator<Item: AsRef<[T]>>) -> Result<()> {
        if len > self.len {
            // The old memory is released before the new is allocated.
            *self = Self::new(&self.device, 0)?;
            *self = Self::new(&self.device, len)?;
        }
        let mut written = 0;
        for piece in pieces {
            self.write(written, piece.as_ref())?;
            written += piece.as_ref().len();
        }
        Ok(())
    }

    /// The first `len` values.
    pub(super) fn read(&self, len: usize) -> Result<Vec<T>> {
        assert!(len <= self.len);
        let mut values = bytemuck::zeroed_vec(len);
        self.device.download(self.address, bytemuck::cast_slice_mut(&mut values)).map(|()| values)
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// For each client, the elements that lie `stride` after those of the client before. The first has `range`.
    pub(super) fn parts(&self, range: Range<usize>, stride: usize) -> Parts {
        assert!(range.end <= self.len);
        let first = self.address + (range.start * size_of::<T>()) as u64;
        Parts { first, stride: stride as i32, len: range.len() as i32 }
    }

    /// As an argument that the kernel only writes.
    pub(super) fn output(&self) -> Arg {
        Arg::Buffer {
            address: self.address,
            element: std::any::type_name::<T>(),
            overwritten: self.len * size_of::<T>(),
        }
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        self.device.release(self.address);
    }
}
