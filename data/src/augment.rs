//! Augmentation: each time that a client trains on an image, the image is shifted and mirrored at random.

use crate::matrix::Matrix;
use crate::samples::{ChannelsLast, Features, Samples, Shape};
use bytemuck::Pod;
use fedclock_base::{Invalid, Purpose, check, stream};
use rand::Rng as _;
use serde::{Deserialize, Serialize};

/// The setting `data.augment`. Its default changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Augment {
    /// The image is padded with this many zeros on each side, and a window of its own size is cut out at random.
    crop: usize,
    /// Whether half of the images are mirrored from left to right.
    flip: bool,
}

/// What is done to one image: a window is cut out of it, and then that may be mirrored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    /// The image's row and column at the window's top left corner. They are negative inside the padding.
    pub top: i8,
    pub left: i8,
    pub is_mirrored: bool,
}

impl Augment {
    pub fn is_off(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        check::between("data.augment.crop", self.crop, 0, i8::MAX as usize)
    }

    /// Refuses samples that are no images, or that a crop could miss altogether.
    pub fn check_fits(&self, shape: Shape, is_text: bool) -> Result<(), Invalid> {
        let Shape { channels, height, width, .. } = shape;
        let problem = if self.is_off() {
            return Ok(());
        } else if is_text {
            "needs images, but the data is text".into()
        } else if !shape.is_image {
            format!("needs images, but the data has {shape}; if those are pixels, give the samples an image's shape")
        } else if ChannelsLast::detect(&[channels, height, width]).is_some() {
            format!("needs the channels first, but the data has {shape}")
        } else if self.crop >= height.min(width) {
            format!("has a crop of {}, which could leave nothing of the data's {shape}", self.crop)
        } else {
            return Ok(());
        };
        Err(Invalid::new("data.augment", problem))
    }

    /// The view of each sample that a client trains on in one launch, in turn.
    ///
    /// A sample takes one number from the stream, so the crops are the same with and without flips.
    pub fn views(self, seed: u64, client: u32, launch: u32) -> impl Iterator<Item = View> {
        const BITS: u32 = 24;
        let mut rng = stream(seed, Purpose::Augmentation, [client.into(), launch.into()]);
        let crop = self.crop as i64;
        let offset = move |bits: u64| {
            let fraction = (bits % (1 << BITS)) as i64;
            (((fraction * (2 * crop + 1)) >> BITS) - crop) as i8
        };
        std::iter::repeat_with(move || {
            let bits = rng.next_u64();
            View { top: offset(bits), left: offset(bits >> BITS), is_mirrored: self.flip && bits >> 63 == 1 }
        })
    }
}

impl Samples {
    /// A copy of these rows, in this order, each in its view.
    pub fn viewed(&self, rows: &[u32], shape: Shape, views: impl Iterator<Item = View>) -> Self {
        let labels = self.labels_of(rows);
        match &self.features {
            Features::Bytes(table) => Self::bytes(viewed_values(table, rows, shape, views), shape.len(), labels),
            Features::Floats(table) => Self::floats(viewed_values(table, rows, shape, views), shape.len(), labels),
        }
    }
}

fn viewed_values<T: Pod + Send + Default>(
    table: &Matrix<T>,
    rows: &[u32],
    shape: Shape,
    views: impl Iterator<Item = View>,
) -> Vec<T> {
    let mut values = table.values_of(rows.iter().map(|&row| row as usize));
    let mut original = vec![T::default(); shape.pixels()];
    for (image, view) in values.chunks_exact_mut(shape.len()).zip(views) {
        for channel in image.chunks_exact_mut(shape.pixels()) {
            original.copy_from_slice(channel);
            view.cut(&original, shape.width, channel);
        }
    }
    values
}

impl View {
    /// Fills `window` from `original`. Both are one channel of an image whose lines have `width` values.
    fn cut<T: Copy + Default>(self, original: &[T], width: usize, window: &mut [T]) {
        let padding = isize::from(-self.left).max(0) as usize;
        let skipped = isize::from(self.left).max(0) as usize;
        let kept = width - padding - skipped;
        window.fill(T::default());
        for (number, line) in window.chunks_exact_mut(width).enumerate() {
            let source = number.checked_add_signed(self.top.into()).and_then(|at| original.chunks_exact(width).nth(at));
            let Some(source) = source else { continue };
            line[padding..][..kept].copy_from_slice(&source[skipped..][..kept]);
            if self.is_mirrored {
                line.reverse();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn views_are_those_worked_by_hand() {
        // Two channels of two lines: 1 2 3 over 4 5 6, and 7 8 9 over 10 11 12.
        let image = Samples::bytes((1..=12).collect(), 12, vec![3]);
        let views = [(0, 0, true), (1, -1, false), (-1, 1, true)];
        let views = views.map(|(top, left, is_mirrored)| View { top, left, is_mirrored });
        let expected = [
            [3, 2, 1, 6, 5, 4, 9, 8, 7, 12, 11, 10],
            [0, 4, 5, 0, 0, 0, 0, 10, 11, 0, 0, 0],
            [0, 0, 0, 0, 3, 2, 0, 0, 0, 0, 9, 8],
        ];
        let viewed = image.viewed(&[0; 3], Shape::image(2, 2, 3), views.into_iter());
        assert_eq!(viewed, Samples::bytes(expected.concat(), 12, vec![3; 3]));
    }

    #[test]
    fn every_view_is_as_likely_as_any_other_and_each_launch_has_its_own() {
        let both = Augment { crop: 1, flip: true };
        let mut counts = BTreeMap::new();
        for view in both.views(1, 0, 0).take(18_000) {
            *counts.entry((view.top, view.left, view.is_mirrored)).or_insert(0) += 1;
        }
        assert!(counts.keys().all(|(top, left, _)| top.abs() <= 1 && left.abs() <= 1));
        assert!(counts.len() == 18 && counts.values().all(|count| (880..1120).contains(count)), "{counts:?}");

        let first = |augment: Augment, client, launch| augment.views(1, client, launch).take(20).collect::<Vec<_>>();
        assert!(first(both, 0, 0) != first(both, 1, 0) && first(both, 0, 0) != first(both, 0, 1));
        let unmirrored = first(both, 0, 0).into_iter().map(|view| View { is_mirrored: false, ..view });
        assert!(unmirrored.eq(first(Augment { crop: 1, flip: false }, 0, 0)));
    }
}
