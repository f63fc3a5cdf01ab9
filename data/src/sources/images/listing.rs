//! Which images there are, with their labels and clients.

use crate::columns::CLIENT;
use crate::config::DataConfig;
use crate::files::{has_extension, list};
use crate::key_column::KeyColumn;
use crate::labels::{self, ClassNames, Numbered, TextLabels};
use crate::limits::CLIENT_MAP_LIMIT_MIB;
use crate::loaded::{Classes, Owners};
use crate::spelling::Spellings;
use crate::splits::BySplit;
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
    pub(super) labels: BySplit<Vec<u32>>,
    pub(super) classes: Classes,
    pub(super) owners: Option<Owners>,
}

impl Listing {
    pub(super) fn new(config: &DataConfig, root: &Path, inputs: &mut Vec<Input>) -> Result<Self> {
        if root.is_file() {
            return Err(Error::in_file(root, "data.path must be the folder of images; a CSV goes in data.client_map"));
        }
        if let Some(map) = &config.client_map {
            return Self::from_maps(config, root, map, inputs);
        }
        let usual_maps = root.join("client_data_mapping");
        if usual_maps.is_dir() {
            return Self::from_maps(config, root, &usual_maps.join("train.csv"), inputs);
        }
        Self::from_folders(config, root)
    }

    fn from_maps(config: &DataConfig, root: &Path, map: &Path, inputs: &mut Vec<Input>) -> Result<Self> {
        let mut beside = TEST.iter().map(|name| map.with_file_name(format!("{name}.csv")));
        let test_map = config.test_path.clone().or_else(|| beside.find(|test| test.is_file() && test != map));
        let train = Map::read(root, map, "train", inputs)?;
        let test = match &test_map {
            Some(test_map) => Map::read(root, test_map, "test", inputs)?,
            None => Map::empty(map),
        };
        let written = BySplit { train: &train.labels, test: &test.labels };
        let Numbered { classes, labels } = labels::number_text(written, config.classes.as_deref())?;
        let owners = Owners::of_columns(&train.clients, &test.clients).map_err(|cause| Error::in_file(map, cause))?;
        Ok(Self { images: [train.images, test.images].concat(), labels, classes, owners: Some(owners) })
    }

    fn from_folders(config: &DataConfig, root: &Path) -> Result<Self> {
        // Without a folder for training, the folders in `root` are all classes, even one that is called `test`.
        let (training_folder, own_test_folder) = match split_folder(root, TRAIN) {
            Some(folder) => (folder, split_folder(root, TEST)),
            None => (root.to_owned(), None),
        };
        let train = images_by_class(&training_folder)?;
        let test = match config.test_path.clone().or(own_test_folder) {
            Some(folder) => images_by_class(&folder)?,
            None => Vec::new(),
        };
        let names = match &config.classes {
            Some(listed) => ClassNames::listed(listed),
            None => classes_found(&training_folder, &train)?,
        };
        check_level(&training_folder, &train, names.len())?;

        let label = |image: &ClassImage| {
            let unknown = |fault| format!("the class {:?} {fault}", image.class.to_string());
            names.position(&image.class).map_err(|fault| Error::in_file(&image.path, unknown(fault)))
        };
        let labels = BySplit { train: &train, test: &test }.try_map(|images| images.iter().map(label).collect())?;
        let images = train.into_iter().chain(test).map(|image| image.path).collect();
        Ok(Self { images, labels, classes: names.into_classes(), owners: None })
    }
}

/// The first folder in `root` that has one of these names, in lower case, with a capital or in upper case.
fn split_folder(root: &Path, names: &[&str]) -> Option<PathBuf> {
    let spellings = |name: &&str| [name.to_string(), name[..1].to_uppercase() + &name[1..], name.to_uppercase()];
    names.iter().flat_map(spellings).map(|name| root.join(name)).find(|folder| folder.is_dir())
}

/// An image, with the class that its folder is named after.
struct ClassImage {
    path: PathBuf,
    class: IdKey,
}

/// The images under `folder`, which has a folder for each class. There is at least one image.
fn images_by_class(folder: &Path) -> Result<Vec<ClassImage>> {
    const LAYOUT: &str = "put them in a folder for each class, or list them in a CSV and name it in data.client_map";
    let mut images = Vec::new();
    for name in list(folder, 1 + DEPTH)?.into_iter().filter(|name| has_extension(name, &IMAGES)) {
        let Some(class) = name.parent().and_then(|folders| folders.iter().next()) else {
            return Err(Error::in_file(folder, format!("images such as {name:?} have no class; {LAYOUT}")));
        };
        images.push(ClassImage { path: folder.join(&name), class: IdKey::new(&class.to_string_lossy()) });
    }
    if images.is_empty() {
        return Err(Error::in_file(folder, format!("found no images; {LAYOUT}")));
    }
    Ok(images)
}

/// The classes of the training images, unless two of them look like spellings of one name.
fn classes_found(folder: &Path, images: &[ClassImage]) -> Result<ClassNames> {
    let found: BTreeSet<IdKey> = images.iter().map(|image| image.class.clone()).collect();
    if let Some(look_alike) = Spellings::first_look_alike(found.iter().map(IdKey::to_string)) {
        return Err(Error::in_file(folder, format!("{look_alike}; {}", labels::REMEDY)));
    }
    Ok(ClassNames::found(found))
}

/// Looks for signs that the real classes are the folders one level further down.
fn check_level(folder: &Path, images: &[ClassImage], classes: usize) -> Result<()> {
    const ADVICE: &str = "data.path must be the folder that holds one folder for each class";
    if classes < 2 {
        let only = images[0].class.to_string();
        return Err(Error::in_file(folder, format!("the only class is {only:?}; {ADVICE}")));
    }
    let mut folders_in_class = BTreeMap::<_, BTreeSet<_>>::new();
    for image in images {
        let below_class = image.path.parent().and_then(|parent| parent.strip_prefix(folder).ok()?.iter().nth(1));
        folders_in_class.entry(&image.class).or_default().extend(below_class);
    }
    let distinct: BTreeSet<_> = folders_in_class.into_values().collect();
    if distinct.len() == 1 && distinct.iter().all(|folders| folders.len() > 1) {
        tracing::warn!("{}: every class has the same folders in it; {ADVICE}", folder.display());
    }
    Ok(())
}

/// One of FedScale's `client_data_mapping` files.
struct Map<'a> {
    images: Vec<PathBuf>,
    labels: TextLabels<'a>,
    clients: KeyColumn,
}

impl<'a> Map<'a> {
    fn empty(path: &'a Path) -> Self {
        Self { images: Vec::new(), labels: TextLabels::new(path), clients: KeyColumn::default() }
    }

    fn read(root: &Path, path: &'a Path, split: &str, inputs: &mut Vec<Input>) -> Result<Self> {
        let (text, input) = read_text(path, CLIENT_MAP_LIMIT_MIB)?;
        inputs.push(input);
        // FedScale's FEMNIST gives paths from the root, and its Open Images from the folder named after the split.
        let folders = [root.to_owned(), root.join(path.file_stem().unwrap_or_default()), root.join(split)];
        Self::parse(path, &text, &folders).map_err(|cause| Error::in_file(path, cause))
    }

    fn parse(path: &'a Path, text: &str, folders: &[PathBuf]) -> Result<Self, String> {
        let table = Table::new(text, &[CLIENT, SAMPLE, LABEL])?;
        let client = table.column(CLIENT)?;
        let sample = table.column(SAMPLE)?;
        let label = table.column(LABEL)?;
        let mut map = Self::empty(path);
        // The first row decides which of the `folders` all the paths start from.
        let mut folder = None;
        table.for_each_row(|row| {
            let name = row.text(sample)?.replace('\\', "/");
            let first = || folders.iter().find(|folder| folder.join(&name).is_file()).unwrap_or(&folders[0]);
            let image = folder.get_or_insert_with(first).join(&name);
            if !image.is_file() {
                return Err(format!("line {}: there is no file {image:?}", row.line()));
            }
            map.images.push(image);
            map.labels.push(row.text(label)?, row.line());
            map.clients.push(IdKey::new(row.text(client)?));
            Ok(())
        })?;
        Ok(map)
    }
}
