//! The geometry of values, and of the windows that slide over them.

use serde::Deserialize;

/// The size of one sample's part of a value. It is stored pixel by pixel, row by row, with the channels together.
///
/// A vector is one pixel. A sequence is one row, with a pixel for each position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Extent {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Extent {
    pub fn vector(channels: usize) -> Self {
        Self { height: 1, width: 1, channels }
    }

    #[inline]
    pub fn pixels(self) -> usize {
        self.height.saturating_mul(self.width)
    }

    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "a graph has no empty value")]
    pub fn len(self) -> usize {
        self.pixels().saturating_mul(self.channels)
    }

    /// The height and the width, for code that treats the two axes alike.
    #[inline]
    pub fn sides(self) -> [usize; 2] {
        [self.height, self.width]
    }
}

/// A window that slides over an image. Each field has the vertical value, and then the horizontal one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Window {
    pub size: [usize; 2],
    pub stride: [usize; 2],
    /// The padding above and to the left of the image. On the other sides it is as wide as the output needs.
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
}

impl Window {
    pub fn square(size: usize, stride: usize, padding: usize) -> Self {
        Self { size: [size; 2], stride: [stride; 2], padding: [padding; 2], dilation: [1; 2] }
    }

    /// The window that has just one place in `input`. A convolution with it is a linear layer on the flattened image.
    pub fn covering(input: Extent) -> Self {
        Self { size: input.sides(), ..Self::square(1, 1, 0) }
    }

    /// The number of pixels under the window, each of which is called a tap.
    #[inline]
    pub fn taps(self) -> usize {
        self.size[0] * self.size[1]
    }

    /// The distance from the first tap along `axis` to just past the last one.
    pub fn reach(self, axis: usize) -> usize {
        (self.size[axis] - 1) * self.dilation[axis] + 1
    }

    /// The output when all sides are padded alike, or `None` if the window is too large for `input`.
    pub fn output(self, input: Extent, channels: usize) -> Option<Extent> {
        let side = |axis: usize| {
            let padded = input.sides()[axis] + 2 * self.padding[axis];
            Some(padded.checked_sub(self.reach(axis))? / self.stride[axis] + 1)
        };
        Some(Extent { height: side(0)?, width: side(1)?, channels })
    }
}

/// The input pixels along one axis that a pool reduces to one output pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
    /// An average is divided by the product of this for both axes.
    pub divisor: usize,
}
