//! Tables of samples, and the shape that each sample of a table has.

use crate::matrix::Matrix;
use bytemuck::Pod;
use bytes::Bytes;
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

    /// Moves the channels of each of these whole images to the front.
    pub(crate) fn rearrange<T: Copy>(self, images: &mut [T]) {
        let places = self.places();
        let mut stored = Vec::new();
        for image in images.chunks_exact_mut(places.len()) {
            image.clone_into(&mut stored);
            for (&value, &place) in stored.iter().zip(&places) {
                image[place] = value;
            }
        }
    }

    /// For each value of an image, in the file's order, the place that it has in a row of the table.
    fn places(self) -> Vec<usize> {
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
    Bytes(Matrix<u8>),
    Floats(Matrix<f32>),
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
        Self { features: Features::Floats(Matrix::new(values, labels.len(), width)), labels }
    }

    /// A table of bytes. There must be `width` values for each label.
    pub fn bytes(values: Vec<u8>, width: usize, labels: Vec<u32>) -> Self {
        Self { features: Features::Bytes(Matrix::new(values, labels.len(), width)), labels }
    }

    /// As [`Self::floats`], for values from a spool or from the cache.
    pub(crate) fn stored_floats(values: Bytes, width: usize, labels: Vec<u32>) -> Self {
        Self { features: Features::Floats(Matrix::of_bytes(values, labels.len(), width)), labels }
    }

    /// As [`Self::bytes`], for values from a spool or from the cache.
    pub(crate) fn stored_bytes(values: Bytes, width: usize, labels: Vec<u32>) -> Self {
        Self { features: Features::Bytes(Matrix::of_bytes(values, labels.len(), width)), labels }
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
        let mut bytes = Vec::new();
        let mut floats = Vec::new();
        let mut labels = Vec::new();
        for part in parts {
            match &part.features {
                Features::Bytes(table) => bytes.push(table),
                Features::Floats(table) => floats.push(table),
            }
            labels.extend_from_slice(&part.labels);
        }
        assert!(bytes.is_empty() || floats.is_empty(), "samples of one source have one type");
        let features = match floats.is_empty() {
            true => Features::Bytes(concatenate(&bytes)),
            false => Features::Floats(concatenate(&floats)),
        };
        Self { features, labels }
    }

    /// These rows, in this order. They share their values with this table.
    pub fn select(&self, rows: &[u32]) -> Self {
        let features = match &self.features {
            Features::Bytes(all) => Features::Bytes(all.subset(rows)),
            Features::Floats(all) => Features::Floats(all.subset(rows)),
        };
        Self { features, labels: self.labels_of(rows) }
    }

    pub(crate) fn labels_of(&self, rows: &[u32]) -> Vec<u32> {
        rows.iter().map(|&row| self.labels[row as usize]).collect()
    }
}

fn concatenate<T: Pod + Send>(parts: &[&Matrix<T>]) -> Matrix<T> {
    let mut values = Vec::with_capacity(parts.iter().map(|part| part.value_count()).sum());
    for row in parts.iter().flat_map(|part| part.rows()) {
        values.extend_from_slice(row);
    }
    let rows = parts.iter().map(|part| part.row_count()).sum();
    Matrix::new(values, rows, parts[0].width())
}
