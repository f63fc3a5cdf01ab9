use ndarray::{Array2, Axis};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The extent of one sample or activation. A flat vector has only channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
    pub is_image: bool,
}

#[expect(clippy::len_without_is_empty, reason = "no sample is empty")]
impl Shape {
    pub fn flat(features: usize) -> Self {
        Self { channels: features, height: 1, width: 1, is_image: false }
    }

    pub fn image(channels: usize, height: usize, width: usize) -> Self {
        Self { channels, height, width, is_image: true }
    }

    /// Whether a sample with these extents is height × width × channels, as NumPy and Pillow have their images. Only
    /// sides that are too long to be grey, RGB or RGBA settle that.
    pub(crate) fn has_channels_last(extents: &[usize]) -> bool {
        matches!(*extents, [height, width, 1 | 3 | 4] if height.min(width) > 4)
    }

    #[inline]
    pub fn pixels(self) -> usize {
        self.height.saturating_mul(self.width)
    }

    #[inline]
    pub fn len(self) -> usize {
        self.channels.saturating_mul(self.pixels())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.is_image {
            true => write!(f, "{}×{}×{} images (channels × height × width)", self.channels, self.height, self.width),
            false => write!(f, "{} flat features", self.channels),
        }
    }
}

/// One row a sample, channel by channel. Bytes stay bytes, which keeps images at a quarter of the memory.
#[derive(Clone, Debug, PartialEq)]
pub enum Features {
    Bytes(Array2<u8>),
    Floats(Array2<f32>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Samples {
    pub features: Features,
    pub labels: Vec<u32>,
}

impl Samples {
    /// `values` has `width` of them for each label.
    pub fn floats(values: Vec<f32>, width: usize, labels: Vec<u32>) -> Self {
        let table = Array2::from_shape_vec((labels.len(), width), values).expect("each sample has every value");
        Self { features: Features::Floats(table), labels }
    }

    pub fn bytes(values: Vec<u8>, width: usize, labels: Vec<u32>) -> Self {
        let table = Array2::from_shape_vec((labels.len(), width), values).expect("each sample has every value");
        Self { features: Features::Bytes(table), labels }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.labels.len()
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty()
    }

    /// Tables of floats, one after another.
    pub fn join<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let views: Vec<_> = parts
            .clone()
            .map(|part| match &part.features {
                Features::Floats(table) => table.view(),
                Features::Bytes(_) => unreachable!("only floats are made on demand"),
            })
            .collect();
        let joined = ndarray::concatenate(Axis(0), &views).expect("samples of one source have one shape");
        Self { features: Features::Floats(joined), labels: parts.flat_map(|part| &part.labels).copied().collect() }
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        let rows: Vec<usize> = rows.iter().map(|&row| row as usize).collect();
        let features = match &self.features {
            Features::Bytes(all) => Features::Bytes(all.select(Axis(0), &rows)),
            Features::Floats(all) => Features::Floats(all.select(Axis(0), &rows)),
        };
        Self { features, labels: rows.iter().map(|&row| self.labels[row]).collect() }
    }
}
