//! Turns PNG and JPEG images into rows of bytes of one shape.

use crate::limits::SizeLimit;
use crate::progress::threads;
use crate::samples::Shape;
use fedclock_base::{Error, Invalid, Result};
use image::imageops::FilterType;
use image::{DynamicImage, ImageError, Rgb};
use std::fmt::Display;
use std::path::Path;

/// About how many bytes of decoded images are in memory at a time.
const BLOCK_BYTES: usize = 8 << 20;

fn open(bytes: &[u8]) -> Result<DynamicImage, String> {
    image::load_from_memory(bytes).map_err(|cause| match cause {
        ImageError::Limits(_) => "the image is over the limit of 512 MiB once decoded".into(),
        ImageError::Unsupported(_) => "this is no PNG or JPEG of a usual kind; convert it to one".into(),
        cause => format!("the image is truncated or damaged ({cause})"),
    })
}

fn own_shape(image: &DynamicImage) -> Shape {
    Shape::image(if image.color().has_color() { 3 } else { 1 }, image.height() as usize, image.width() as usize)
}

pub(crate) fn shape_of(bytes: &[u8]) -> Result<Shape, String> {
    Ok(own_shape(&open(bytes)?))
}

/// The shape that all of a data set's images get.
pub(crate) struct Canvas {
    pub(crate) shape: Shape,
    /// The image that set the shape, which the others must fit as they are. Without one, they are resized.
    model: Option<String>,
}

impl Canvas {
    /// `shape` is `data.shape`.
    pub(crate) fn resizing(shape: Shape) -> Result<Self, Invalid> {
        if !shape.is_image || ![1, 3].contains(&shape.channels) {
            return Err(Invalid::new("data.shape", "must be [channels, height, width], with 1 channel or 3"));
        }
        Ok(Self { shape, model: None })
    }

    /// `model` says where the image that has this `shape` is.
    pub(crate) fn like(model: impl Display, shape: Shape) -> Self {
        Self { shape, model: Some(model.to_string()) }
    }

    pub(crate) fn check_room(&self, root: &Path, images: usize) -> Result<()> {
        SizeLimit::on_disk()?
            .check(images, self.shape.len())
            .map_err(|cause| Error::in_file(root, format!("{cause}; set a smaller data.shape")))
    }

    /// How many images to decode at a time. There is at least one for each thread.
    pub(crate) fn images_in_block(&self) -> usize {
        (BLOCK_BYTES / self.shape.len()).max(threads())
    }

    /// Decodes an image into `row`, channel by channel.
    pub(crate) fn draw(&self, bytes: &[u8], row: &mut [u8]) -> Result<(), String> {
        let image = open(bytes)?;
        let own = own_shape(&image);
        let shape = self.shape;
        let fits = own.channels <= shape.channels && (own.height, own.width) == (shape.height, shape.width);
        if let Some(model) = self.model.as_ref().filter(|_| !fits) {
            let [own, usual] = [own, shape].map(|shape| [shape.channels, shape.height, shape.width]);
            return Err(format!(
                "its shape is {own:?}, but that of {model} is {usual:?}; set data.shape to resize all"
            ));
        }
        fill(row, &image, shape);
        Ok(())
    }
}

fn fill(row: &mut [u8], image: &DynamicImage, shape: Shape) {
    let image = image.resize_exact(shape.width as u32, shape.height as u32, FilterType::Triangle).into_rgb8();
    for (place, &Rgb(colour)) in image.pixels().enumerate() {
        if shape.channels == 1 {
            // The weights of ITU-R 601, as Pillow has them.
            let [red, green, blue] = colour.map(u32::from);
            row[place] = ((299 * red + 587 * green + 114 * blue + 500) / 1000) as u8;
        } else {
            (0..3).for_each(|channel| row[channel * shape.pixels() + place] = colour[channel]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(shape: Shape) -> Vec<u8> {
        let colours = vec![255, 0, 0, 0, 255, 0, 0, 0, 255, 10, 20, 30, 40, 50, 60, 70, 80, 90];
        let mut row = vec![0; shape.len()];
        fill(&mut row, &image::RgbImage::from_raw(3, 2, colours).unwrap().into(), shape);
        row
    }

    /// The greys are Pillow's `convert("L")`.
    #[test]
    fn channels_come_first_and_shrinking_averages() {
        let planes = [[255, 0, 0, 10, 40, 70], [0, 255, 0, 20, 50, 80], [0, 0, 255, 30, 60, 90]];
        assert_eq!(filled(Shape::image(3, 2, 3)), planes.concat());
        assert_eq!(filled(Shape::image(1, 2, 3)), [76, 150, 29, 18, 48, 78]);
        assert_eq!(filled(Shape::image(3, 1, 3))[1..4], [20, 35, 10]);
    }
}
