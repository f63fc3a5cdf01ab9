//! PNG and JPEG files, listed in FedScale's client maps or sorted into a folder for each class.

mod decode;
mod listing;

pub(crate) use decode::{Canvas, shape_of};

use crate::cache;
use crate::config::DataConfig;
use crate::files::Files;
use crate::limits::LIMIT_MIB;
use crate::loaded::Loaded;
use crate::progress::Progress;
use crate::samples::Samples;
use crate::spool::Spool;
use bytes::Bytes;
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
        let mut pixels = draw_all(&canvas, root, &files)?;
        let test_pixels = pixels.split_off(labels.train.len() * shape.len());
        Ok(Loaded {
            shape,
            classes: classes.clone(),
            train: Samples::stored_bytes(pixels, shape.len(), labels.train.clone()),
            test: Samples::stored_bytes(test_pixels, shape.len(), labels.test.clone()),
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
fn draw_all(canvas: &Canvas, root: &Path, files: &Files) -> Result<Bytes> {
    let count = files.paths.len();
    let width = canvas.shape.len();
    let images_in_block = canvas.images_in_block();
    let progress = Progress::new("decoding images", count);
    let mut pixels = Spool::default();
    for first in (0..count).step_by(images_in_block) {
        let indices = first..count.min(first + images_in_block);
        let mut block = vec![0; indices.len() * width];
        progress.in_parallel(indices.zip(block.chunks_exact_mut(width)), |(index, row)| {
            canvas.draw(&files.read(index)?, row).map_err(|cause| Error::in_file(&files.paths[index], cause))
        })?;
        pixels.push(&block).map_err(|cause| Error::in_file(root, cause))?;
    }
    pixels.finish().map_err(|cause| Error::in_file(root, cause))
}
