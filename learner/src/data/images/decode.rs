//! Turns image files into rows of bytes of one shape.

use crate::data::files::Files;
use crate::data::loaded::check_size;
use crate::data::progress::in_parallel;
use crate::data::{LIMIT_MIB, Shape};
use fedclock_base::{Error, Result, read_input};
use image::imageops::FilterType;
use image::{DynamicImage, ImageError, Rgb};
use std::path::Path;

fn open(path: &Path, bytes: &[u8]) -> Result<DynamicImage> {
    image::load_from_memory(bytes).map_err(|cause| match cause {
        ImageError::Limits(_) => Error::in_file(path, "the image is over the limit of 512 MiB once decoded"),
        ImageError::Unsupported(_) => Error::in_file(path, "this is no PNG or JPEG of a usual kind; convert it to one"),
        cause => Error::in_file(path, format!("the image is truncated or damaged ({cause})")),
    })
}

fn own_shape(image: &DynamicImage) -> Shape {
    Shape::image(if image.color().has_color() { 3 } else { 1 }, image.height() as usize, image.width() as usize)
}

pub(super) fn shape_of(path: &Path) -> Result<Shape> {
    Ok(own_shape(&open(path, &read_input(path, LIMIT_MIB)?.0)?))
}

pub(super) fn check_room(root: &Path, images: usize, shape: Shape) -> Result<()> {
    check_size(images, shape.len()).map_err(|cause| Error::in_file(root, format!("{cause}; set a smaller data.shape")))
}

/// All the images, channel by channel. Unless `resizes`, each must fit `shape` as it is.
pub(super) fn pixels(files: &Files, shape: Shape, resizes: bool) -> Result<Vec<u8>> {
    let mut pixels = vec![0; files.paths.len() * shape.len()];
    in_parallel("decoding images", pixels.chunks_exact_mut(shape.len()).enumerate(), |(index, row)| {
        let path = &files.paths[index];
        let image = open(path, &files.read(index)?)?;
        let own = own_shape(&image);
        if !resizes && (own.channels > shape.channels || (own.height, own.width) != (shape.height, shape.width)) {
            let [own, usual] = [own, shape].map(|shape| [shape.channels, shape.height, shape.width]);
            let first = files.paths[0].display();
            let cause = format!("its shape is {own:?}, but that of {first} is {usual:?}; set data.shape to resize all");
            return Err(Error::in_file(path, cause));
        }
        fill(row, &image, shape);
        Ok(())
    })?;
    Ok(pixels)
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
