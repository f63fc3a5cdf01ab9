//! Which images there are, with their labels and clients.

use crate::columns::CLIENT;
use crate::config::DataConfig;
use crate::files::{has_extension, list};
use crate::labels::{self, ClassNames, Labels};
use crate::loaded::{Classes, Owners};
use crate::sources::csv;
use crate::spelling::Spellings;
use fedclock_base::{Error, IdKey, Input, Result, read_text};
use fedclock_formats::table::Table;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const SAMPLE: &[&str] = &["sample_path", "sample path", "path"];
const LABEL: &[&str] = &["label_id", "label id", "label", "label_name", "label name"];
/// The names of the splits; the first that is there counts.
const TRAIN: &[&str] = &["train", "training"];
const TEST: &[&str] = &["test", "testing", "val", "valid", "validation"];
/// Kinds that cannot be decoded are listed too, so that they give an error and do not go missing.
const IMAGES: [&str; 13] =
    ["avif", "heic", "png", "jpg", "jpeg", "jfif", "bmp", "gif", "pgm", "ppm", "tif", "tiff", "webp"];
/// How far below a class's folder its images may be.
const DEPTH: usize = 16;

pub(super) struct Listing {
    /// The training images, of which there is at least one, and then the test images.
    pub(super) images: Vec<PathBuf>,
    pub(super) labels: [Vec<u32>; 2],
    pub(super) classes: Classes,
    pub(super) owners: Option<Owners>,
}

impl Listing {
    pub(super) fn new(config: &DataConfig, root: &Path, inputs: &mut Vec<Input>) -> Result<Self> {
        if root.is_file() {
            return Err(Error::in_file(root, "data.path must be the folder of images; a CSV goes in data.client_map"));
        }
        let usual = || Some(root.join("client_data_mapping")).filter(|folder| folder.is_dir());
        match config.client_map.clone().or_else(|| Some(usual()?.join("train.csv"))) {
            Some(map) => Self::from_maps(config, root, &map, inputs),
            None => Self::from_folders(config, root),
        }
    }

    fn from_maps(config: &DataConfig, root: &Path, map: &Path, inputs: &mut Vec<Input>) -> Result<Self> {
        let mut beside = TEST.iter().map(|name| map.with_file_name(format!("{name}.csv")));
        let test_map = config.test_path.clone().or_else(|| beside.find(|test| test.is_file() && test != map));
        let train = Map::read(root, map, "train", inputs)?;
        let test =
            test_map.as_ref().map_or(Ok(Map::empty(map)), |test_map| Map::read(root, test_map, "test", inputs))?;
        let (classes, labels) = labels::number([&train.labels, &test.labels], config.classes.as_deref())?;
        let owners = Owners::new(&train.clients, &test.clients).map_err(|cause| Error::in_file(map, cause))?;
        Ok(Self { images: [train.images, test.images].concat(), labels, classes, owners: Some(owners) })
    }

    fn from_folders(config: &DataConfig, root: &Path) -> Result<Self> {
        let inner = |names: &[&str]| {
            let spellings =
                |name: &&str| [name.to_string(), name[..1].to_uppercase() + &name[1..], name.to_uppercase()];
            names.iter().flat_map(spellings).map(|name| root.join(name)).find(|folder| folder.is_dir())
        };
        let (train, test) = inner(TRAIN).map_or((root.into(), None), |train| (train, inner(TEST)));
        let test = config.test_path.clone().or(test);
        let splits = [classified(&train)?, test.as_deref().map_or(Ok(Vec::new()), classified)?];
        let names = match &config.classes {
            Some(listed) => ClassNames::listed(listed),
            None => {
                let found: BTreeSet<IdKey> = splits[0].iter().map(|(class, _)| class.clone()).collect();
                if let Some(look_alike) = Spellings::first_look_alike(found.iter().map(IdKey::to_string)) {
                    return Err(Error::in_file(&train, format!("{look_alike}; {}", labels::REMEDY)));
                }
                ClassNames::found(found)
            }
        };
        check_level(&train, &splits[0], names.len())?;
        let label = |(class, image): &(IdKey, PathBuf)| {
            let unknown = |fault| Error::in_file(image, format!("the class {:?} {fault}", class.to_string()));
            names.position(class).map_err(unknown)
        };
        let [train, test] = splits.each_ref().map(|images| images.iter().map(label).collect::<Result<_>>());
        Ok(Self {
            labels: [train?, test?],
            classes: names.into_classes(),
            images: splits.into_iter().flatten().map(|(_, image)| image).collect(),
            owners: None,
        })
    }
}

/// Looks for signs that the classes are the folders one level further down.
fn check_level(folder: &Path, images: &[(IdKey, PathBuf)], classes: usize) -> Result<()> {
    const ADVICE: &str = "data.path must be the folder that holds one folder for each class";
    let mut inner = BTreeMap::<_, BTreeSet<_>>::new();
    for (class, image) in images {
        let below = image.parent().and_then(|parent| parent.strip_prefix(folder).ok()?.iter().nth(1));
        inner.entry(class).or_default().extend(below);
    }
    if classes < 2 {
        return Err(Error::in_file(folder, format!("the only class is {:?}; {ADVICE}", images[0].0.to_string())));
    } else if let [same] = Vec::from_iter(BTreeSet::from_iter(inner.into_values())).as_slice()
        && same.len() > 1
    {
        tracing::warn!("{}: every class has the same folders in it; {ADVICE}", folder.display());
    }
    Ok(())
}

/// The images under `folder`, each with the name of the folder that it is in.
fn classified(folder: &Path) -> Result<Vec<(IdKey, PathBuf)>> {
    const LAYOUT: &str = "put them in a folder for each class, or list them in a CSV and name it in data.client_map";
    let images =
        list(folder, 1 + DEPTH)?.into_iter().filter(|name| has_extension(name, &IMAGES)).map(|name| {
            match name.parent().and_then(|inner| inner.iter().next()) {
                Some(class) => Ok((IdKey::new(&class.to_string_lossy()), folder.join(&name))),
                None => Err(Error::in_file(folder, format!("images such as {name:?} have no class; {LAYOUT}"))),
            }
        });
    let images = images.collect::<Result<Vec<_>>>()?;
    if images.is_empty() { Err(Error::in_file(folder, format!("found no images; {LAYOUT}"))) } else { Ok(images) }
}

/// One of FedScale's `client_data_mapping` files.
struct Map<'a> {
    images: Vec<PathBuf>,
    labels: Labels<'a>,
    clients: Vec<(IdKey, usize)>,
}

impl<'a> Map<'a> {
    fn empty(path: &'a Path) -> Self {
        Self { images: Vec::new(), labels: Labels { path, cells: Vec::new() }, clients: Vec::new() }
    }

    fn read(root: &Path, path: &'a Path, split: &str, inputs: &mut Vec<Input>) -> Result<Self> {
        let (text, input) = read_text(path, csv::LIMIT_MIB)?;
        inputs.push(input);
        // FedScale's FEMNIST gives paths from the root, and its Open Images from the folder named after the split.
        let folders = [root.to_owned(), root.join(path.file_stem().unwrap_or_default()), root.join(split)];
        Self::parse(path, &text, &folders).map_err(|cause| Error::in_file(path, cause))
    }

    fn parse(path: &'a Path, text: &str, folders: &[PathBuf]) -> Result<Self, String> {
        let table = Table::new(text, &[CLIENT, SAMPLE, LABEL])?;
        let [client, sample, label] = [table.column(CLIENT)?, table.column(SAMPLE)?, table.column(LABEL)?];
        let (mut map, mut folder) = (Self::empty(path), None);
        table.for_each_row(|row| {
            let name = row.text(sample)?.replace('\\', "/");
            let first = || folders.iter().find(|folder| folder.join(&name).is_file()).unwrap_or(&folders[0]);
            let image = folder.get_or_insert_with(first).join(&name);
            if !image.is_file() {
                return Err(format!("line {}: there is no file {image:?}", row.line()));
            }
            map.images.push(image);
            map.labels.cells.push((IdKey::new(row.text(label)?), row.line()));
            map.clients.push((IdKey::new(row.text(client)?), 1));
            Ok(())
        })?;
        Ok(map)
    }
}
