//! Sets images in a border of zeros, so that a window needs no test for the image's edge.

use crate::cpu::buffer::{Buffer, LINE};
use fedclock_graph::{Extent, Window};

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) inner: Extent,
    pub(super) outer: Extent,
    /// The border above the image, and that to its left.
    lead: [usize; 2],
    /// Whether whole vectors are read from it, which may pass the end of the last pixel.
    pub(super) is_read_by_lanes: bool,
}

impl Frame {
    /// One that has at least these `sides`.
    pub(super) fn new(inner: Extent, lead: [usize; 2], sides: [usize; 2]) -> Self {
        let side = |axis: usize| sides[axis].max(lead[axis] + inner.sides()[axis]);
        Self { inner, outer: Extent { height: side(0), width: side(1), ..inner }, lead, is_read_by_lanes: false }
    }

    /// One in which `window` has all its places for this `output`.
    pub(super) fn for_window(input: Extent, window: Window, output: Extent) -> Self {
        let side = |axis: usize| (output.sides()[axis] - 1) * window.stride[axis] + window.reach(axis);
        Self::new(input, window.padding, [side(0), side(1)])
    }

    /// Where a pixel of the frame starts.
    #[inline]
    pub(super) fn at(self, y: usize, x: usize) -> usize {
        (y * self.outer.width + x) * self.outer.channels
    }

    /// The top left corner of `window` for each output pixel of so many framed samples.
    pub(super) fn corners(self, window: Window, output: Extent, samples: usize) -> Vec<u32> {
        let corner = |number: usize| {
            let (sample, pixel) = (number / output.pixels(), number % output.pixels());
            let within = self.at(pixel / output.width * window.stride[0], pixel % output.width * window.stride[1]);
            (sample * self.outer.len() + within) as u32
        };
        (0..samples * output.pixels()).map(corner).collect()
    }

    /// How far the first `channels` of each tap of `window` lie from its corner.
    pub(super) fn patch(self, window: Window, channels: usize) -> Vec<u32> {
        let tap =
            |tap: usize| self.at(tap / window.size[1] * window.dilation[0], tap % window.size[1] * window.dilation[1]);
        (0..window.taps()).flat_map(|number| (tap(number)..).take(channels)).map(|at| at as u32).collect()
    }

    /// The floats for so many samples. Whole vectors may be read up to a cache line past their end.
    pub(super) fn len(self, samples: usize) -> usize {
        samples * self.outer.len() + LINE
    }

    /// Where each line of each image starts in the frame.
    fn lines(self) -> impl Iterator<Item = usize> {
        let of_sample = move |sample: usize| {
            (0..self.inner.height).map(move |y| sample * self.outer.len() + self.at(y + self.lead[0], self.lead[1]))
        };
        (0..).flat_map(of_sample)
    }

    /// Copies `images` into `scratch`. The border is drawn only `anew`, and otherwise must be there from the last call.
    pub(super) fn fill<'a>(self, images: &[f32], scratch: &'a mut Buffer, anew: bool) -> &'a [f32] {
        let framed = scratch.room_for(self.len(images.len() / self.inner.len()));
        let line_len = self.inner.width * self.inner.channels;
        let mut end = 0;
        for (line, start) in images.chunks_exact(line_len).zip(self.lines()) {
            if anew {
                framed[end..start].fill(0.0);
            }
            end = start + line_len;
            framed[start..end].copy_from_slice(line);
        }
        if anew {
            framed[end..].fill(0.0);
        }
        framed
    }

    /// The same, except that images are used as they are if they need neither a border nor room after them.
    pub(super) fn fill_if_needed<'a>(self, images: &'a [f32], scratch: &'a mut Buffer, anew: bool) -> &'a [f32] {
        if self.outer == self.inner && !self.is_read_by_lanes { images } else { self.fill(images, scratch, anew) }
    }

    /// Copies the images back out.
    pub(super) fn cut_out(self, framed: &[f32], images: &mut [f32]) {
        for (line, start) in images.chunks_exact_mut(self.inner.width * self.inner.channels).zip(self.lines()) {
            line.copy_from_slice(&framed[start..start + line.len()]);
        }
    }
}
