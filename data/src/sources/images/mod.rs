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

pub(crate) fn read(config: &DataConfig, root: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let Listing { images, labels, classes, owners } = Listing::new(config, root, inputs)?;
    let canvas = match config.shape() {
        Some(shape) => Canvas::resizing(shape)?,
        None => {
            let first = &images[0];
            let (bytes, _) = read_input(first, LIMIT_MIB)?;
            Canvas::like(first.display(), shape_of(&bytes).map_err(|cause| Error::in_file(first, cause))?)
        }
    };
    canvas.check_room(root, images.len())?;
    let shape = canvas.shape;
    let files = Files::new(images)?;
    let digest = files.digest(root);
    inputs.push(Input::new(root, digest.clone()));
    let resizes = config.shape().is_some();
    let key = ("images", digest, shape, resizes, &labels, &classes, &owners);
    cache::cached(root, key, cache::is_slow(files.paths.len(), files.bytes), || {
        let mut train = vec![0; files.paths.len() * shape.len()];
        in_parallel("decoding images", train.chunks_exact_mut(shape.len()).enumerate(), |(index, row)| {
            canvas.draw(&files.read(index)?, row).map_err(|cause| Error::in_file(&files.paths[index], cause))
        })?;
        let test = train.split_off(labels[0].len() * shape.len());
        train.shrink_to_fit();
        let [train, test] = [(train, &labels[0]), (test, &labels[1])]
            .map(|(pixels, labels)| Samples::bytes(pixels, shape.len(), labels.clone()));
        Ok(Loaded { shape, classes: classes.clone(), train, test, owners: owners.clone() })
    })
}
