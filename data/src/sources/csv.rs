//! A CSV with one sample a row: a label, perhaps a client, and numbers.

use crate::cache;
use crate::columns::{self, Header};
use crate::config::DataConfig;
use crate::files::{Split, refuse_lfs_pointer};
use crate::labels::{self, Labels};
use crate::limits::check_size;
use crate::loaded::{Loaded, Owners};
use crate::samples::{Samples, Shape};
use fedclock_base::{Error, IdKey, Input, Result, read_text};
use fedclock_formats::table::{Row, Table};
use fedclock_formats::totals::names_a_total;
use std::path::Path;

/// The text and its numbers are in memory together.
pub(crate) const LIMIT_MIB: u64 = 4 << 10;

struct Rows<'a> {
    /// The features' names in lower case, in the order of `values`.
    features: Vec<String>,
    values: Vec<f32>,
    labels: Labels<'a>,
    /// Empty if there is no client column.
    clients: Vec<(IdKey, usize)>,
}

pub(crate) fn read(config: &DataConfig, path: &Path, inputs: &mut Vec<Input>) -> Result<Loaded> {
    let paths = Vec::from_iter([Some(path), config.test_path.as_deref()].into_iter().flatten());
    let files = paths.iter().map(|path| read_text(path, LIMIT_MIB)).collect::<Result<Vec<_>>>()?;
    inputs.extend(files.iter().map(|(_, input)| input.clone()));
    let DataConfig { label_column, client_column, feature_columns, ignore_columns, classes, .. } = config;
    let digests = Vec::from_iter(files.iter().map(|(_, input)| &input.sha256));
    let key = (
        "csv",
        digests,
        label_column,
        client_column,
        feature_columns,
        ignore_columns,
        classes,
        config.is_by_position(),
    );
    let is_slow = cache::is_slow(files.len(), files.iter().map(|(text, _)| text.len() as u64).sum());
    cache::cached(path, key, is_slow, || {
        let parse = |split: Split| {
            let (path, (text, _)) = (paths[split as usize], &files[split as usize]);
            refuse_lfs_pointer(path, text.as_bytes())?;
            parse(config, path, text, split).map_err(|cause| Error::in_file(path, cause))
        };
        let train = parse(Split::Train)?;
        let test = if files.len() > 1 { parse(Split::Test)? } else { Rows::empty(path, train.features.clone()) };
        columns::check_same_features((path, &train.features), (test.labels.path, &test.features))?;
        columns::warn_of_ids(config, path, &train.features);
        let (classes, [train_labels, test_labels]) = labels::number([&train.labels, &test.labels], classes.as_deref())?;
        let owners = (!train.clients.is_empty()).then(|| Owners::new(&train.clients, &test.clients));
        let width = train.features.len();
        Ok(Loaded {
            shape: Shape::flat(width),
            classes,
            train: Samples::floats(train.values, width, train_labels),
            test: Samples::floats(test.values, width, test_labels),
            owners: owners.transpose().map_err(|cause| Error::in_file(path, cause))?,
        })
    })
}

impl<'a> Rows<'a> {
    fn empty(path: &'a Path, features: Vec<String>) -> Self {
        Self { features, values: Vec::new(), labels: Labels { path, cells: Vec::new() }, clients: Vec::new() }
    }
}

fn parse<'a>(config: &DataConfig, path: &'a Path, text: &str, split: Split) -> Result<Rows<'a>, String> {
    let label = [config.label_column.as_deref().unwrap_or("label")];
    let table = Table::new(text, &[&label]).map_err(|_| {
        format!("found no header with a column {:?}; name the column of labels in data.label_column", label[0])
    })?;
    let label = table.column(&label)?;
    let header = Header { config, names: table.columns(), split };
    let client = header.client()?;
    let (unnamed, spare): (Vec<usize>, Vec<usize>) =
        header.spare(label)?.into_iter().partition(|&column| header.names[column].is_empty());
    let features = header.features(label, spare)?;
    let mut rows = Rows::empty(path, header.lower_case_names(&features));
    let mut totals = Totals::default();
    table.for_each_row(|row| {
        let line = row.line();
        // A class may have any name.
        if label != 0 {
            totals.check_row(row)?;
        }
        if let Some(column) = unnamed.iter().find(|&&column| !row.cell(column).is_empty()) {
            return Err(format!("line {line}: column {} has a value, but no name in the header", column + 1));
        }
        for (&column, name) in features.iter().zip(&rows.features) {
            let hint = |cause| format!("{cause}; if the column is no feature, list it in data.ignore_columns");
            let truth = || ["false", "true"].iter().position(|word| row.cell(column).eq_ignore_ascii_case(word));
            match row.number(column).or_else(|cause| truth().map(|bit| bit as f64).ok_or(cause)).map_err(hint)? as f32 {
                value if value.is_finite() => rows.values.push(value),
                _ => return Err(format!("line {line}: {name:?} is too large for a 32-bit float")),
            }
        }
        rows.labels.cells.push((IdKey::new(row.text(label)?), line));
        if let Some(column) = client {
            rows.clients.push((IdKey::new(row.text(column)?), 1));
        }
        check_size(rows.labels.cells.len(), 4 * features.len())
    })?;
    totals.check_end()?;
    Ok(rows)
}

/// Finds a row that sums the table up, by its name in the first column. A word such as `average` may also be an
/// ordinary value there, so it counts only under numbers, or as the last row if no other row has such a word.
#[derive(Default)]
struct Totals {
    has_text: bool,
    has_such_word: bool,
    /// The error, if the latest row turns out to be the last.
    if_last: Option<String>,
    rows: usize,
}

impl Totals {
    fn check_row(&mut self, row: &Row) -> Result<(), String> {
        let name = row.cell(0);
        let is_under_numbers = self.rows > 0 && !self.has_text;
        self.rows += 1;
        self.if_last = None;
        if !name.starts_with(char::is_alphabetic) {
            return Ok(());
        }
        self.has_text = true;
        if self.has_such_word || !names_a_total(name) {
            return Ok(());
        }
        self.has_such_word = true;
        let error = format!(
            "line {}: the row {name:?} sums the table up; delete it, or rename it if it is a sample",
            row.line()
        );
        if is_under_numbers {
            return Err(error);
        }
        self.if_last = Some(error);
        Ok(())
    }

    fn check_end(self) -> Result<(), String> {
        self.if_last.map_or(Ok(()), Err)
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
