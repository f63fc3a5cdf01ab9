//! A CSV with one sample a row: a label, perhaps a client, and numbers. The test split is a second such file.

use crate::cache;
use crate::columns::{self, FeatureNames, Header};
use crate::config::DataConfig;
use crate::files::Files;
use crate::key_column::KeyColumn;
use crate::labels::{self, Numbered, TextLabels};
use crate::limits::SizeLimit;
use crate::loaded::{Loaded, Owners};
use crate::samples::{Samples, Shape};
use crate::splits::{BySplit, Split};
use crate::spool::Spool;
use fedclock_base::{Error, IdKey, Input, Result, decode_text};
use fedclock_formats::table::{NoTable, Row, Table};
use fedclock_formats::totals::names_a_total;
use std::path::Path;

pub(super) fn read(config: &DataConfig, path: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let files = Files::new(std::iter::once(path.to_owned()).chain(config.test_path.clone()).collect())?;
    inputs.extend(files.inputs.clone());
    let key = (
        "csv",
        files.digests(),
        &config.label_column,
        &config.client_column,
        &config.feature_columns,
        &config.ignore_columns,
        &config.classes,
        config.depends_on_feature_order(),
    );
    cache::cached(path, key, files.are_slow_to_decode(), || decode(config, &files))
}

/// `files` has the training file, and then the test file if there is one.
fn decode(config: &DataConfig, files: &Files) -> Result<Loaded> {
    let limit = SizeLimit::on_disk()?;
    let read_rows = |index: usize, split| {
        let path = &files.paths[index];
        let bytes = files.read(index)?;
        let text = decode_text(path, &bytes)?;
        Rows::parse(config, path, &text, split, limit).map_err(|cause| Error::in_file(path, cause))
    };
    let path = &files.paths[0];
    let train = read_rows(0, Split::Train)?;
    let test = match config.test_path {
        Some(_) => read_rows(1, Split::Test)?,
        None => Rows::empty(path, train.features.clone()),
    };
    columns::check_same_features(train.feature_names(), test.feature_names())?;
    columns::warn_of_ids(config, path, &train.features);

    let written = BySplit { train: &train.labels, test: &test.labels };
    let Numbered { classes, labels } = labels::number_text(written, config.classes.as_deref())?;
    let owners = if train.clients.is_empty() {
        None
    } else {
        Some(Owners::of_columns(&train.clients, &test.clients).map_err(|cause| Error::in_file(path, cause))?)
    };
    let shape = Shape::flat(train.features.len());
    let train = train.into_samples(labels.train)?;
    let test = test.into_samples(labels.test)?;
    Ok(Loaded { shape, classes, train, test, owners })
}

/// The samples of one file.
struct Rows<'a> {
    /// The names of the features in lower case, in the order that a sample has them in `values`.
    features: Vec<String>,
    /// The features of all the samples, as floats.
    values: Spool,
    labels: TextLabels<'a>,
    /// This is empty if there is no column of clients.
    clients: KeyColumn,
}

impl<'a> Rows<'a> {
    fn empty(path: &'a Path, features: Vec<String>) -> Self {
        Self { features, values: Spool::default(), labels: TextLabels::new(path), clients: KeyColumn::default() }
    }

    fn feature_names(&self) -> FeatureNames<'_> {
        FeatureNames { path: self.labels.path, names: &self.features }
    }

    /// `labels` are the classes that the written labels stand for.
    fn into_samples(self, labels: Vec<u32>) -> Result<Samples> {
        let values = self.values.finish().map_err(|cause| Error::in_file(self.labels.path, cause))?;
        Ok(Samples::stored_floats(values, self.features.len(), labels))
    }

    fn parse(config: &DataConfig, path: &'a Path, text: &str, split: Split, limit: SizeLimit) -> Result<Self, String> {
        let label_name = config.label_column.as_deref().unwrap_or("label");
        let table = Table::search(text, &[&[label_name]]).map_err(|failure| match failure {
            NoTable::NoHeader(_) => {
                format!("found no header with a column {label_name:?}; name the column of labels in data.label_column")
            }
            NoTable::RowTooLarge(cause) => cause,
        })?;
        let header = Header { config, names: table.columns(), split };
        let label_column = table.column(&[label_name])?;
        let client_column = header.client()?;
        let (unnamed_columns, spare_columns): (Vec<usize>, Vec<usize>) =
            header.spare(label_column)?.into_iter().partition(|&column| header.names[column].is_empty());
        let feature_columns = header.features(label_column, spare_columns)?;

        let mut rows = Self::empty(path, header.lower_case_names(&feature_columns));
        let mut totals = TotalsCheck::default();
        let mut sample = Vec::new();
        table.for_each_row(|row| {
            let line = row.line();
            // A total is known by its first cell. That says nothing if it is the label, as a class may have any name.
            if label_column != 0 {
                totals.check_row(row)?;
            }
            if let Some(column) = unnamed_columns.iter().find(|&&column| !row.cell(column).is_empty()) {
                return Err(format!("line {line}: column {} has a value, but no name in the header", column + 1));
            }
            sample.clear();
            for (&column, name) in feature_columns.iter().zip(&rows.features) {
                let value = feature_value(row, column)? as f32;
                if !value.is_finite() {
                    return Err(format!("line {line}: {name:?} is too large for a 32-bit float"));
                }
                sample.push(value);
            }
            rows.values.push(&sample)?;
            rows.labels.push(row.text(label_column)?, line);
            if let Some(column) = client_column {
                rows.clients.push(IdKey::new(row.text(column)?));
            }
            limit.check(rows.labels.len(), feature_columns.len() * size_of::<f32>())
        })?;
        totals.check_end()?;
        Ok(rows)
    }
}

/// The number in a cell. `true` and `false` count as 1 and 0.
fn feature_value(row: &Row, column: usize) -> Result<f64, String> {
    match row.number(column) {
        Ok(number) => Ok(number),
        Err(_) if row.cell(column).eq_ignore_ascii_case("true") => Ok(1.0),
        Err(_) if row.cell(column).eq_ignore_ascii_case("false") => Ok(0.0),
        Err(cause) => Err(format!("{cause}; if the column is no feature, list it in data.ignore_columns")),
    }
}

/// Finds a row that sums the table up, by a word such as `Total` in its first cell.
///
/// A word such as `average` may also be an ordinary value in the first column. So it counts in only two cases: if the
/// cells above it hold no text, or if it is in the last row and no other row has such a word.
#[derive(Default)]
struct TotalsCheck {
    rows_seen: usize,
    has_seen_text: bool,
    has_seen_such_word: bool,
    /// The error to give if the latest row turns out to be the last.
    error_if_last: Option<String>,
}

impl TotalsCheck {
    fn check_row(&mut self, row: &Row) -> Result<(), String> {
        let name = row.cell(0);
        let is_under_numbers = self.rows_seen > 0 && !self.has_seen_text;
        self.rows_seen += 1;
        self.error_if_last = None;
        if !name.starts_with(char::is_alphabetic) {
            return Ok(());
        }
        self.has_seen_text = true;
        if self.has_seen_such_word || !names_a_total(name) {
            return Ok(());
        }
        self.has_seen_such_word = true;
        let error = format!(
            "line {}: the row {name:?} sums the table up; delete it, or rename it if it is a sample",
            row.line()
        );
        if is_under_numbers {
            return Err(error);
        }
        self.error_if_last = Some(error);
        Ok(())
    }

    fn check_end(self) -> Result<(), String> {
        match self.error_if_last {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(settings: &str, train: &str, test: &str) -> Result<Loaded> {
        let folder = tempfile::tempdir().unwrap();
        let [train_path, test_path] = [("train.csv", train), ("test.csv", test)].map(|(name, text)| {
            std::fs::write(folder.path().join(name), text).unwrap();
            folder.path().join(name)
        });
        let mut config: DataConfig = toml::from_str(settings).unwrap();
        config.test_path = (!test.is_empty()).then_some(test_path);
        read(&config, &train_path, &mut Vec::new())
    }

    #[test]
    fn tables_as_people_save_them_read_like_a_clean_one() {
        for (settings, text) in [
            ("", "client,x2,x10,label\nb,1.5,2,1\n7,-3,4,0\n"),
            ("", "\u{feff}My data;;;\r\n\r\nX10;Label;X2;CLIENT\r\n2;1;1,5;b\r\n;;;\r\n4;0,0;-3;7\r\n"),
            ("", ",Unnamed: 0,label,,x10,x2,client_id\n0,0,1.0,,2,1.5,b\n1,1,0.0,,4,-3,7.0\n"),
            (
                "label_column = 'Y'\nclient_column = 'site'\nignore_columns = ['Note']",
                "site,y,note,a,b\nb,1,hi,1.5,2\n7,0,,-3,4",
            ),
            ("", "index,Unnamed: 0.1,Client-ID,x2,x10,label\n0,0,b,1.5,2,1\n1,1,7,-3,4,0\n"),
            ("feature_columns = ['z', 'a']", "client,a,m,z,label\nb,2,text,1.5,1\n7,4,,-3,0\n"),
        ] {
            let Loaded { train, test, owners, .. } = load(settings, text, "").unwrap();
            assert_eq!((train, test.len()), (Samples::floats(vec![1.5, 2.0, -3.0, 4.0], 2, vec![1, 0]), 0), "{text}");
            assert_eq!(owners, Some(Owners { ids: vec!["7".into(), "b".into()], train: vec![1, 0], test: vec![] }));
        }
    }

    #[test]
    fn a_test_file_is_matched_by_column_name() {
        let loaded = load("", "client,a,b,label\n1,1,2,no\n1,3,4,yes", "B,Label,A\n6,yes,5").unwrap();
        assert_eq!(loaded.test, Samples::floats(vec![5.0, 6.0], 2, vec![1]));
    }

    #[test]
    fn truth_values_are_features_and_an_ignored_client_column_names_nobody() {
        let loaded = load("ignore_columns = ['client']", "client,a,b,label\n1,True,FALSE,0", "").unwrap();
        assert_eq!((loaded.train, loaded.owners), (Samples::floats(vec![1.0, 0.0], 2, vec![0]), None));
    }

    #[test]
    fn a_class_or_a_client_may_be_called_average() {
        for text in ["label,a\ngood,1\nbad,2\naverage,3", "client,a,label\naverage,1,0\nlow,2,1\naverage,3,1"] {
            assert_eq!(load("", text, "").unwrap().train.len(), 3);
        }
    }

    #[test]
    fn faults_name_the_file_and_the_line() {
        for (settings, train, test, message) in [
            ("", "a,y\n1,0", "", "train.csv: found no header with a column \"label\"; name the column"),
            ("", "a,label\n1,0\n,1", "", "line 3: `a` is missing"),
            ("", "a,label\n1,0\n2,", "", "line 3: `label` is missing"),
            ("", "a,label,client\n1,0,", "", "line 2: `client` is missing"),
            ("", ",a,label\n0,1,1\n1,2,1\nTotal,3,2\nMean,1.5,1", "", "line 4: the row \"Total\" sums the table up"),
            ("", "client,a,label\nOslo,1,1\nBonn,2,1\nTOTAL,3,2", "", "line 4: the row \"TOTAL\" sums the table up"),
            ("", "a,label\nred,0", "", "list it in data.ignore_columns"),
            ("", "a,label\n1e39,0", "", "line 2: \"a\" is too large"),
            ("", "a,,label\n1,2,0", "", "line 2: column 2 has a value, but no name"),
            ("", "a,A,label\n1,2,0", "", "two columns named \"a\""),
            ("normalize = { mean = [9, 0], std = [1] }", "b,a,label\n1,2,0", "", "list them in data.feature_columns"),
            ("", "version https://git-lfs.github.com/spec/v1\nsize 9", "", "train.csv: this is a Git LFS pointer"),
            ("", "label\n0", "", "one or more columns other than the label"),
            ("client_column = 'site'", "a,label\n1,0", "", "no column \"site\", which data.client_column names"),
            ("", "a,b,label\n1,2,0", "a,label\n1,0", "test.csv: there is no column \"b\""),
        ] {
            let error = load(settings, train, test).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
