//! PNG and JPEG files, listed in FedScale's client maps or sorted into a folder for each class.

mod decode;
mod listing;

pub(crate) use decode::{Canvas, shape_of};

use crate::cache;
use crate::config::DataConfig;
use crate::files::Files;
use crate::limits::LIMIT_MIB;
use crate::loaded::Loaded;
use crate::progress::in_parallel;
use crate::samples::Samples;
use fedclock_base::{Error, Input, Result, read_input};
use listing::Listing;
use std::path::Path;

pub(super) fn read(config: &DataConfig, root: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let Listing { images, labels, classes, owners } = Listing::new(config, root, inputs)?;
    let canvas = match config.shape() {
        Some(shape) => Canvas::resizing(shape)?,
        None => canvas_like(&images[0])?,
    };
    canvas.check_room(root, images.len())?;
    let files = Files::new(images)?;
    let digest = files.digest(root);
    inputs.push(Input::new(root, digest.clone()));

    let shape = canvas.shape;
    let resizes = config.shape().is_some();
    let key = ("images", digest, shape, resizes, &labels, &classes, &owners);
    cache::cached(root, key, files.are_slow_to_decode(), || {
        let mut pixels = draw_all(&canvas, &files)?;
        let test_pixels = pixels.split_off(labels.train.len() * shape.len());
        pixels.shrink_to_fit();
        Ok(Loaded {
            shape,
            classes: classes.clone(),
            train: Samples::bytes(pixels, shape.len(), labels.train.clone()),
            test: Samples::bytes(test_pixels, shape.len(), labels.test.clone()),
            owners: owners.clone(),
        })
    })
}

/// A canvas with the shape of this image.
fn canvas_like(image: &Path) -> Result<Canvas> {
    let (bytes, _) = read_input(image, LIMIT_MIB)?;
    let shape = shape_of(&bytes).map_err(|cause| Error::in_file(image, cause))?;
    Ok(Canvas::like(image.display(), shape))
}

/// The pixels of all the images, one image after another.
fn draw_all(canvas: &Canvas, files: &Files) -> Result<Vec<u8>> {
    let width = canvas.shape.len();
    let mut pixels = vec![0; files.paths.len() * width];
    in_parallel("decoding images", pixels.chunks_exact_mut(width).enumerate(), |(index, row)| {
        canvas.draw(&files.read(index)?, row).map_err(|cause| Error::in_file(&files.paths[index], cause))
    })?;
    Ok(pixels)
}
