//! One file of a data set, with the role that each of its columns has.

use super::file::ParquetFile;
use super::listing::{Entry, FILE_COLUMN};
use super::schema::{self, Column, Content, Leaf, Scalar};
use crate::columns::Header;
use crate::config::DataConfig;
use crate::splits::Split;
use fedclock_base::{Error, Result};
use fedclock_formats::names::listed;
use percent_encoding::percent_decode_str;
use std::path::PathBuf;

pub(super) struct Shard {
    pub(super) path: PathBuf,
    pub(super) rows: usize,
    /// Only a test file may have none.
    pub(super) label: Option<Column>,
    pub(super) client: Option<Column>,
    pub(super) features: Vec<Column>,
    /// The columns that are left out because an image is the sample.
    pub(super) beside_image: Vec<String>,
    /// The columns that are left out because they are only in the names of folders.
    pub(super) only_in_folders: Vec<String>,
}

impl Shard {
    /// `first` is the first training file, whose column of labels all the others must use too.
    pub(super) fn open(config: &DataConfig, entry: &Entry, split: Split, first: Option<&Self>) -> Result<Self> {
        let file = ParquetFile::open(&entry.path)?;
        Self::new(config, entry, &file, split, first).map_err(|cause| Error::in_file(&entry.path, cause))
    }

    fn new(
        config: &DataConfig,
        entry: &Entry,
        file: &ParquetFile,
        split: Split,
        first: Option<&Self>,
    ) -> Result<Self, String> {
        let columns = all_columns(config, entry, file);
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let header = Header { config, names: &names, split };
        let client = header.client()?;
        let label = match (&config.label_column, first.and_then(|first| first.label.as_ref())) {
            (Some(name), _) => header.named(name, "data.label_column")?,
            (None, Some(first)) => header.named(&first.name, "the first training file")?,
            (None, None) => Some(usual_label(&header, &columns, client)?),
        };
        let mut shard = Self {
            path: entry.path.clone(),
            rows: file.rows()?,
            label: label.map(|label| columns[label].clone()),
            client: client.map(|client| columns[client].clone()),
            features: Vec::new(),
            beside_image: Vec::new(),
            only_in_folders: Vec::new(),
        };
        let Some(label) = label else { return Ok(shard) };

        let mut spare = header.spare(label)?;
        let is_in_folders = |column: &&Column| matches!(column.content, Content::Constant(_)) && column.name != "split";
        let in_folders = spare.iter().map(|&column| &columns[column]).filter(is_in_folders);
        shard.only_in_folders = in_folders.map(|column| column.name.clone()).collect();
        spare.retain(|&column| !columns[column].is_index);
        let (images, others): (Vec<usize>, _) = spare.iter().partition(|&&column| may_hold_images(&columns[column]));
        if !images.is_empty() {
            shard.beside_image = others.into_iter().map(|column| names[column].clone()).collect();
            spare = images;
        }
        shard.features = header.features(label, spare)?.into_iter().map(|at| as_feature(&columns[at])).collect();
        if shard.features.len() > 1 && shard.features.iter().any(Column::holds_images) {
            let names = listed(shard.feature_names());
            return Err(format!("an image is a whole sample, so let data.feature_columns name only one of {names}"));
        }
        Ok(shard)
    }

    /// In lower case.
    pub(super) fn feature_names(&self) -> Vec<String> {
        self.features.iter().map(|column| column.name.to_lowercase()).collect()
    }

    /// Opens the file and reads a part of it, with errors that name the file and the column.
    pub(super) fn read<T>(&self, column: &Column, read: impl FnOnce(&ParquetFile) -> Result<T, String>) -> Result<T> {
        read(&ParquetFile::open(&self.path)?).map_err(|cause| Error::in_file(&self.path, column.blame(cause)))
    }
}

/// The file's own columns, and then those that its path stands for.
fn all_columns(config: &DataConfig, entry: &Entry, file: &ParquetFile) -> Vec<Column> {
    let mut columns = schema::columns(file.footer());
    let has_owner = config.client_column.as_deref() == Some(FILE_COLUMN) && !entry.owner.is_empty();
    let in_folders = entry.folder_columns().map(|(name, value)| (name, percent_decode_str(value).decode_utf8_lossy()));
    for (name, value) in in_folders.chain(has_owner.then(|| (FILE_COLUMN, entry.owner.as_str().into()))) {
        if columns.iter().all(|column| column.name != name) {
            columns.push(Column::constant(name, &value));
        }
    }
    columns
}

/// The column named `label` or `labels`, or else the only `ClassLabel`.
fn usual_label(header: &Header, columns: &[Column], client: Option<usize>) -> Result<usize, String> {
    if let Some(label) = header.find(&["label", "labels"])? {
        return Ok(label);
    }
    let ignored = header.ignored()?;
    let is_free = |column: &usize| Some(*column) != client && !ignored.contains(column);
    let class_labels = (0..columns.len()).filter(is_free).filter(|&column| columns[column].class_names.is_some());
    match class_labels.collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        _ => Err(format!(
            "there is no column \"label\"; let data.label_column name the labels among {}",
            listed(header.names)
        )),
    }
}

/// Some data sets have their images as plain bytes, without the record that Hugging Face puts around them.
fn may_hold_images(column: &Column) -> bool {
    as_feature(column).holds_images()
}

fn as_feature(column: &Column) -> Column {
    match column.content {
        Content::Values(leaf @ Leaf { scalar: Scalar::Binary, depth: 0, .. }) => {
            Column { content: Content::Images(leaf), ..column.clone() }
        }
        _ => column.clone(),
    }
}
