//! Tables of samples, and the shape that each sample of a table has.

use ndarray::{Array2, Axis};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The extents of one sample or activation. A flat vector has only channels: its height and width are 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
    pub is_image: bool,
}

impl Shape {
    #[inline]
    pub fn flat(features: usize) -> Self {
        Self { channels: features, height: 1, width: 1, is_image: false }
    }

    #[inline]
    pub fn image(channels: usize, height: usize, width: usize) -> Self {
        Self { channels, height, width, is_image: true }
    }

    /// The shape of `[features]`, `[height, width]` or `[channels, height, width]`. Other lists have none.
    pub fn of_extents(extents: &[usize]) -> Option<Self> {
        match *extents {
            [features] => Some(Self::flat(features)),
            [height, width] => Some(Self::image(1, height, width)),
            [channels, height, width] => Some(Self::image(channels, height, width)),
            _ => None,
        }
    }

    /// The number of values in one channel. It saturates, since extents from a file's header may be anything.
    #[inline]
    pub fn pixels(self) -> usize {
        self.height.saturating_mul(self.width)
    }

    /// The number of values in all channels. It saturates too.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "the readers refuse empty samples")]
    pub fn len(self) -> usize {
        self.channels.saturating_mul(self.pixels())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_image {
            write!(f, "{}×{}×{} images (channels × height × width)", self.channels, self.height, self.width)
        } else {
            write!(f, "{} flat features", self.channels)
        }
    }
}

/// Images that a file stores as height × width × channels, as NumPy and Pillow have them. A table of samples has the
/// channels first, so their values must be moved.
#[derive(Clone, Copy)]
pub(crate) struct ChannelsLast {
    /// The shape that the images get.
    pub(crate) shape: Shape,
}

impl ChannelsLast {
    /// Recognises such images by the extents of one. The last extent must be that of grey, RGB or RGBA, and the other
    /// two must be too long for a number of channels.
    pub(crate) fn detect(extents: &[usize]) -> Option<Self> {
        match *extents {
            [height, width, channels @ (1 | 3 | 4)] if height.min(width) > 4 => {
                Some(Self { shape: Shape::image(channels, height, width) })
            }
            _ => None,
        }
    }

    /// For each value of an image, in the file's order, the place that it has in a row of the table.
    pub(crate) fn places(self) -> Vec<usize> {
        let shape = self.shape;
        let place = |stored: usize| {
            let channel = stored % shape.channels;
            let pixel = stored / shape.channels;
            channel * shape.pixels() + pixel
        };
        (0..shape.len()).map(place).collect()
    }
}

/// A table with one row for each sample. A row holds all of the first channel, then all of the second, and so on.
#[derive(Clone, Debug, PartialEq)]
pub enum Features {
    /// Pixels and characters stay bytes, which takes a quarter of the memory.
    Bytes(Array2<u8>),
    Floats(Array2<f32>),
}

impl Features {
    pub fn are_bytes(&self) -> bool {
        matches!(self, Self::Bytes(_))
    }
}

/// Samples with their labels. A label is the number of a class, from 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Samples {
    pub features: Features,
    pub labels: Vec<u32>,
}

impl Samples {
    /// A table of floats. There must be `width` values for each label.
    pub fn floats(values: Vec<f32>, width: usize, labels: Vec<u32>) -> Self {
        let table = Array2::from_shape_vec((labels.len(), width), values).expect("each sample has every value");
        Self { features: Features::Floats(table), labels }
    }

    /// A table of bytes. There must be `width` values for each label.
    pub(crate) fn bytes(values: Vec<u8>, width: usize, labels: Vec<u32>) -> Self {
        let table = Array2::from_shape_vec((labels.len(), width), values).expect("each sample has every value");
        Self { features: Features::Bytes(table), labels }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.labels.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty()
    }

    /// The samples of all the `parts`, one after another. There must be at least one part, and all must have one shape
    /// and one type.
    pub fn join<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        const ALIKE: &str = "samples of one source have one shape";
        let mut bytes = Vec::new();
        let mut floats = Vec::new();
        let mut labels = Vec::new();
        for part in parts {
            match &part.features {
                Features::Bytes(table) => bytes.push(table.view()),
                Features::Floats(table) => floats.push(table.view()),
            }
            labels.extend_from_slice(&part.labels);
        }
        assert!(bytes.is_empty() || floats.is_empty(), "samples of one source have one type");
        let features = match floats.is_empty() {
            true => Features::Bytes(ndarray::concatenate(Axis(0), &bytes).expect(ALIKE)),
            false => Features::Floats(ndarray::concatenate(Axis(0), &floats).expect(ALIKE)),
        };
        Self { features, labels }
    }

    /// A copy of these rows, in this order.
    pub fn select(&self, rows: &[u32]) -> Self {
        let rows: Vec<usize> = rows.iter().map(|&row| row as usize).collect();
        let features = match &self.features {
            Features::Bytes(all) => Features::Bytes(all.select(Axis(0), &rows)),
            Features::Floats(all) => Features::Floats(all.select(Axis(0), &rows)),
        };
        let labels = rows.iter().map(|&row| self.labels[row]).collect();
        Self { features, labels }
    }
}
