//! A queue of work on a GPU, with pinned memory through which its copies go.
//!
//! The driver copies from ordinary memory only while the caller waits. An upload from pinned memory just joins the
//! queue, so the learner goes on to queue the launches that follow it.
#![allow(unsafe_code)]

use super::driver::Context;
use super::libcuda::Handle;
use fedclock_base::Result;
use std::cell::Cell;
use std::ptr::null_mut;
use std::rc::Rc;

/// A longer copy goes in pieces.
const STAGING_BYTES: usize = 8 << 20;
/// The flag of a stream that does not wait for the context's default stream.
const NON_BLOCKING: u32 = 1;

pub(super) struct Stream {
    context: Rc<Context>,
    pub(super) handle: Handle,
    staging: *mut u8,
    /// The bytes at the start of `staging` that queued copies may still be using.
    in_use: Cell<usize>,
}

impl Stream {
    pub(super) fn new(context: &Rc<Context>) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the pointer is to a live handle.
        context.call(|cuda| unsafe { (cuda.cuStreamCreate)(&mut handle, NON_BLOCKING) })?;
        let mut stream = Self { context: context.clone(), handle, staging: null_mut(), in_use: Cell::new(0) };
        let mut staging = null_mut();
        // SAFETY: the pointer is to a live pointer.
        context.call(|cuda| unsafe { (cuda.cuMemAllocHost_v2)(&mut staging, STAGING_BYTES) })?;
        stream.staging = staging.cast();
        Ok(stream)
    }

    /// Returns when all queued work is done.
    pub(super) fn wait(&self) -> Result<()> {
        // SAFETY: the stream lives until `self` is dropped.
        self.context.call(|cuda| unsafe { (cuda.cuStreamSynchronize)(self.handle) })?;
        self.in_use.set(0);
        Ok(())
    }

    /// `len` bytes of pinned memory that no queued copy uses. They are the caller's until the next [`Self::wait`].
    fn stage(&self, len: usize) -> Result<*mut u8> {
        assert!(len <= STAGING_BYTES);
        if self.in_use.get() + len > STAGING_BYTES {
            self.wait()?;
        }
        let start = self.in_use.replace(self.in_use.get() + len);
        // SAFETY: the `len` bytes from `start` on are within the allocation.
        Ok(unsafe { self.staging.add(start) })
    }

    /// Queues a copy to device memory that has room for it.
    pub(super) fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        for (to, piece) in (address..).step_by(STAGING_BYTES).zip(bytes.chunks(STAGING_BYTES)) {
            let staged = self.stage(piece.len())?;
            // SAFETY: `staged` has room for the piece, and nothing else uses it.
            unsafe { staged.copy_from_nonoverlapping(piece.as_ptr(), piece.len()) };
            self.context.call(|cuda| {
                // SAFETY: `Buffer` checked the range, and `staged` is not reused until the stream has been waited for.
                unsafe { (cuda.cuMemcpyHtoDAsync_v2)(to, staged.cast(), piece.len(), self.handle) }
            })?;
        }
        Ok(())
    }

    /// Waits for the queued work, and copies from device memory.
    pub(super) fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        for (from, piece) in (address..).step_by(STAGING_BYTES).zip(bytes.chunks_mut(STAGING_BYTES)) {
            let staged = self.stage(piece.len())?;
            self.context.call(|cuda| {
                // SAFETY: `Buffer` checked the range, and `staged` has room for the piece.
                unsafe { (cuda.cuMemcpyDtoHAsync_v2)(staged.cast(), from, piece.len(), self.handle) }
            })?;
            self.wait()?;
            // SAFETY: the copy is done, and nothing has been staged since.
            unsafe { staged.copy_to_nonoverlapping(piece.as_mut_ptr(), piece.len()) };
        }
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Nothing can be done about a failure here.
        let _ = self.wait();
        if !self.staging.is_null() {
            // SAFETY: this is the stream's own allocation, and no copy is under way.
            let _ = self.context.call(|cuda| unsafe { (cuda.cuMemFreeHost)(self.staging.cast()) });
        }
        // SAFETY: nothing uses the stream after this.
        let _ = self.context.call(|cuda| unsafe { (cuda.cuStreamDestroy_v2)(self.handle) });
    }
}
