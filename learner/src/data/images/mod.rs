//! PNG and JPEG files, listed in FedScale's client maps or sorted into a folder for each class.

mod decode;
mod listing;

use super::files::Files;
use super::{DataConfig, Loaded, Samples, cache};
use fedclock_base::{Input, Result};
use listing::Listing;
use std::path::Path;

pub(super) fn read(config: &DataConfig, root: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let Listing { images, labels, classes, owners } = Listing::new(config, root, inputs)?;
    let shape = config.shape().map_or_else(|| decode::shape_of(&images[0]), Ok)?;
    decode::check_room(root, images.len(), shape)?;
    let files = Files::new(images)?;
    let digest = files.digest(root);
    inputs.push(Input::new(root, digest.clone()));
    let resizes = config.shape().is_some();
    let key = ("images", digest, shape, resizes, &labels, &classes, &owners);
    cache::cached(root, key, cache::is_slow(files.paths.len(), files.bytes), || {
        let mut train = decode::pixels(&files, shape, resizes)?;
        let test = train.split_off(labels[0].len() * shape.len());
        train.shrink_to_fit();
        let [train, test] = [(train, &labels[0]), (test, &labels[1])]
            .map(|(pixels, labels)| Samples::bytes(pixels, shape.len(), labels.clone()));
        Ok(Loaded { shape, classes: classes.clone(), train, test, owners: owners.clone() })
    })
}
