//! MNIST and Fashion-MNIST, from their four IDX files.

use super::{Classes, Features, LIMIT_MIB, Loaded, Samples, Shape};
use fedclock_base::{Error, Input, Result, read_input};
use flate2::read::MultiGzDecoder;
use ndarray::Array2;
use std::io::Read;
use std::path::{Path, PathBuf};

const FILES: [&str; 4] =
    ["train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"];

/// The first usual folder that has the data set, or how to get it.
pub(super) fn locate(name: &str) -> Result<PathBuf> {
    let cache = dirs::cache_dir().unwrap_or_else(|| ".cache".into()).join("fedclock").join(name);
    locate_in(name, &Path::new("/usr/share/datasets").join(name), &cache)
}

fn locate_in(name: &str, system: &Path, cache: &Path) -> Result<PathBuf> {
    let found = [system, cache].into_iter().find(|folder| find(name, folder, FILES[0]).is_some());
    found.map(Path::to_path_buf).ok_or_else(|| {
        let (system, shown) = (system.display(), cache.display());
        Error::Input(format!(
            "{name} is not in {system} or {shown}, and data.path is not set.\n{}",
            advice(name, cache)
        ))
    })
}

fn advice(name: &str, folder: &Path) -> String {
    let (package, url) = match name {
        "mnist" => ("", "https://ossci-datasets.s3.amazonaws.com/mnist"),
        _ => (
            "On Debian or Ubuntu, leave data.path out and run:\n  sudo apt install dataset-fashion-mnist\n",
            "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion",
        ),
    };
    let folder = folder.display().to_string().replace('\'', r"'\''");
    format!(
        "{package}To download it, run:\n  curl -fL --create-dirs --output-dir '{folder}' \
         -O '{url}/{{train,t10k}}-{{images-idx3,labels-idx1}}-ubyte.gz'"
    )
}

/// One of the four files, under any name that its publishers or torchvision give it.
fn find(name: &str, folder: &Path, file: &str) -> Option<PathBuf> {
    let torchvision = if name == "mnist" { "MNIST/raw" } else { "FashionMNIST/raw" };
    let spellings = [file.to_owned(), format!("{file}.gz"), file.replace("-idx", ".idx")];
    let folders = [folder.to_path_buf(), folder.join("raw"), folder.join(torchvision)];
    folders.iter().flat_map(|folder| spellings.iter().map(|file| folder.join(file))).find(|path| path.is_file())
}

pub(super) fn read(name: &str, folder: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let path = |file| {
        let cause = || format!("found no {file} or {file}.gz in this folder.\n{}", advice(name, folder));
        find(name, folder, file).ok_or_else(|| Error::in_file(folder, cause()))
    };
    let mut split = |images, labels| -> Result<(Shape, Samples)> {
        let (images, labels) = (path(images)?, path(labels)?);
        let ([count, height, width], pixels) = read_array(&images, inputs)?;
        let ([labelled], classes) = read_array(&labels, inputs)?;
        if labelled != count {
            let cause = format!("there are {labelled} labels, but {} has {count} images", images.display());
            return Err(Error::in_file(&labels, cause));
        }
        let pixels = Array2::from_shape_vec((count, height * width), pixels).expect("the length was checked");
        let labels = classes.into_iter().map(u32::from).collect();
        Ok((Shape::image(1, height, width), Samples { features: Features::Bytes(pixels), labels }))
    };
    let ((shape, train), (test_shape, test)) = (split(FILES[0], FILES[1])?, split(FILES[2], FILES[3])?);
    if shape != test_shape {
        return Err(Error::in_file(folder, format!("the training set has {shape}, but the test set {test_shape}")));
    }
    Ok(Loaded { shape, classes: Classes::Numbered, train, test, owners: None })
}

/// Reads an IDX array of bytes with `N` dimensions.
fn read_array<const N: usize>(path: &Path, inputs: &mut Vec<Input>) -> Result<([usize; N], Vec<u8>)> {
    let (bytes, input) = read_input(path, LIMIT_MIB)?;
    inputs.push(input);
    let mut reader: Box<dyn Read> = match path.extension().is_some_and(|extension| extension == "gz") {
        true => Box::new(MultiGzDecoder::new(&bytes[..])),
        false => Box::new(&bytes[..]),
    };
    let damaged = |cause| Error::in_file(path, format!("the file is truncated or damaged ({cause}); fetch it again"));
    let mut word = || {
        let mut word = [0; 4];
        reader.read_exact(&mut word).map(|()| u32::from_be_bytes(word) as usize).map_err(|e| damaged(e.to_string()))
    };
    if word()? != 0x800 + N {
        let hint =
            if bytes.starts_with(b"\x1f\x8b") { "; if it is gzipped once, its name must end in .gz" } else { "" };
        return Err(Error::in_file(path, format!("this is not an IDX file of bytes with {N} dimensions{hint}")));
    }
    let mut extents = [0; N];
    for extent in &mut extents {
        *extent = word()?;
    }
    let len = extents.iter().fold(1, |product: u64, &extent| product.saturating_mul(extent as u64));
    if !(1..=LIMIT_MIB << 20).contains(&len) {
        return Err(Error::in_file(
            path,
            format!("the shape {extents:?} is empty or over the limit of {LIMIT_MIB} MiB"),
        ));
    }
    let mut values = Vec::new();
    match reader.take(len + 1).read_to_end(&mut values).map_err(|cause| damaged(cause.to_string()))? as u64 {
        found if found == len => Ok((extents, values)),
        found if found < len => Err(damaged(format!("it has {found} of {len} values"))),
        _ => Err(damaged(format!("it goes on after its {len} values"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    const IMAGES: &[u8] = b"\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x03\x01\x02\x03\x04\x05\xff";
    const LABELS: &[u8] = b"\0\0\x08\x01\0\0\0\x02\x07\x00";

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    /// A plain test set, and these training files.
    fn read_with(images_name: &str, images: &[u8], labels: &[u8]) -> Result<Loaded> {
        let folder = tempfile::tempdir().unwrap();
        for (file, bytes) in [(images_name, images), (FILES[1], labels), (FILES[2], IMAGES), (FILES[3], LABELS)] {
            std::fs::write(folder.path().join(file), bytes).unwrap();
        }
        read("mnist", folder.path(), &mut Vec::new())
    }

    #[test]
    fn gzipped_and_plain_files_read_alike() {
        let loaded = read_with("train-images-idx3-ubyte.gz", &gzip(IMAGES), LABELS).unwrap();
        let expected =
            Samples { features: Features::Bytes(ndarray::array![[1, 2, 3], [4, 5, 255]]), labels: vec![7, 0] };
        assert_eq!((loaded.shape, &loaded.train, &loaded.test), (Shape::image(1, 1, 3), &expected, &expected));
    }

    #[test]
    fn damaged_files_are_named() {
        for (name, images, labels, message) in [
            (FILES[0], &IMAGES[..20], LABELS, "idx3-ubyte: the file is truncated or damaged (it has 4 of 6"),
            ("train-images-idx3-ubyte.gz", &gzip(IMAGES)[..25], LABELS, "ubyte.gz: the file is truncated"),
            (FILES[0], &gzip(IMAGES), LABELS, "must end in .gz"),
            (FILES[0], b"\0\0\x08\x03\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff", LABELS, "over the limit"),
            (FILES[0], IMAGES, b"\0\0\x08\x01\0\0\0\x01\x07", "there are 1 labels"),
            ("other", IMAGES, LABELS, "found no train-images-idx3-ubyte"),
        ] {
            let error = read_with(name, images, labels).err().unwrap().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn the_cache_is_searched_and_a_missing_set_says_how_to_get_it() {
        let cache = tempfile::tempdir().unwrap();
        let locate = || locate_in("fashion-mnist", &cache.path().join("system"), cache.path());
        let error = locate().unwrap_err().to_string();
        assert!(error.contains("apt install dataset-fashion-mnist") && error.contains("curl -fL"), "{error}");
        std::fs::write(cache.path().join(FILES[0]), IMAGES).unwrap();
        assert_eq!(locate().unwrap(), cache.path());
    }
}
