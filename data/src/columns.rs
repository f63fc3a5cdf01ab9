//! Which columns of a table hold the client and the features. CSV and Parquet follow the same rules.

use crate::config::DataConfig;
use crate::splits::Split;
use fedclock_base::{Error, IdKey, Result};
use fedclock_formats::names::listed;
use std::path::Path;

/// The names under which a column of clients is found without `data.client_column`.
pub(crate) const CLIENT: &[&str] = &["client_id", "client id", "client-id", "clientid", "client"];

/// The names of a file's columns. Columns are given by their position in it.
pub(crate) struct Header<'a> {
    pub(crate) config: &'a DataConfig,
    pub(crate) names: &'a [String],
    pub(crate) split: Split,
}

impl Header<'_> {
    /// The column with the first of these names that the file has, in any letter case.
    pub(crate) fn find(&self, wanted: &[&str]) -> Result<Option<usize>, String> {
        for name in wanted {
            let name = name.to_lowercase();
            let is_match = |&column: &usize| self.names[column].to_lowercase() == name;
            match (0..self.names.len()).filter(is_match).collect::<Vec<_>>()[..] {
                [] => {}
                [column] => return Ok(Some(column)),
                _ => return Err(format!("there are two columns named {name:?}")),
            }
        }
        Ok(None)
    }

    /// The column that the setting `key` names. Only a test file may lack it.
    pub(crate) fn named(&self, name: &str, key: &str) -> Result<Option<usize>, String> {
        match self.find(&[name])? {
            None if self.split == Split::Train => Err(self.lacks(name, key)),
            found => Ok(found),
        }
    }

    fn lacks(&self, name: &str, key: &str) -> String {
        format!("there is no column {name:?}, which {key} names; the columns are {}", listed(self.names))
    }

    pub(crate) fn ignored(&self) -> Result<Vec<usize>, String> {
        let names = self.config.ignore_columns.iter().flatten();
        names.filter_map(|name| self.named(name, "data.ignore_columns").transpose()).collect()
    }

    pub(crate) fn client(&self) -> Result<Option<usize>, String> {
        let ignored = self.ignored()?;
        match &self.config.client_column {
            Some(name) => self.named(name, "data.client_column"),
            None => Ok(self.find(CLIENT)?.filter(|column| !ignored.contains(column))),
        }
    }

    /// The columns that have no other role, from which the features come unless `data.feature_columns` lists them.
    pub(crate) fn spare(&self, label: usize) -> Result<Vec<usize>, String> {
        if self.config.feature_columns.is_some() {
            return Ok(Vec::new());
        }
        let mut taken = self.ignored()?;
        taken.push(label);
        taken.extend(self.client()?);
        let is_spare =
            |column: &usize| !taken.contains(column) && !is_row_number(*column, &self.names[*column].to_lowercase());
        Ok((0..self.names.len()).filter(is_spare).collect())
    }

    /// The columns in `data.feature_columns`, or else the `spare` ones in the order of their names.
    pub(crate) fn features(&self, label: usize, spare: Vec<usize>) -> Result<Vec<usize>, String> {
        let find_listed = |name: &String| self.find(&[name])?.ok_or_else(|| self.lacks(name, "data.feature_columns"));
        let features = match &self.config.feature_columns {
            Some(names) => names.iter().map(find_listed).collect::<Result<_, _>>()?,
            None => self.in_order_of_names(spare)?,
        };
        if let Some([name, _]) = self.lower_case_names(&features).array_windows().find(|[one, other]| one == other) {
            return Err(format!("there are two columns named {name:?}"));
        } else if features.is_empty() || features.contains(&label) {
            let names = listed(self.names);
            return Err(format!(
                "the features must be one or more columns other than the label; the columns are {names}"
            ));
        }
        Ok(features)
    }

    fn in_order_of_names(&self, mut columns: Vec<usize>) -> Result<Vec<usize>, String> {
        columns.sort_by_cached_key(|&column| {
            let name = self.names[column].to_lowercase();
            (natural_order(&name), name)
        });
        if self.config.depends_on_feature_order() && self.split == Split::Train && !columns.is_sorted() {
            return Err("data.shape or data.normalize goes by the features' order, and the columns are not in the \
                        order of their names; list them in data.feature_columns"
                .into());
        }
        Ok(columns)
    }

    pub(crate) fn lower_case_names(&self, columns: &[usize]) -> Vec<String> {
        columns.iter().map(|&column| self.names[column].to_lowercase()).collect()
    }
}

/// A file, with the names of its features in lower case.
#[derive(Clone, Copy)]
pub(crate) struct FeatureNames<'a> {
    pub(crate) path: &'a Path,
    pub(crate) names: &'a [String],
}

/// Checks that neither file has a feature that the other lacks.
pub(crate) fn check_same_features(first: FeatureNames, second: FeatureNames) -> Result<()> {
    if first.names == second.names {
        return Ok(());
    }
    for (one, other) in [(first, second), (second, first)] {
        if let Some(name) = one.names.iter().find(|name| !other.names.contains(name)) {
            let cause = format!("there is no column {name:?}, but {} has one", one.path.display());
            return Err(Error::in_file(other.path, cause));
        }
    }
    Ok(())
}

/// A column named `id` is seldom meant as a feature.
pub(crate) fn warn_of_ids(config: &DataConfig, path: &Path, features: &[String]) {
    if config.feature_columns.is_none() && features.iter().any(|name| name == "id") {
        tracing::warn!("{}: `id` is used as a feature; data.ignore_columns can leave it out", path.display());
    }
}

/// pandas and R write row numbers first and with no name, and pandas has its own names for them when it reads them back.
fn is_row_number(column: usize, name: &str) -> bool {
    column == 0 && name.is_empty() || name.starts_with("unnamed: 0") || ["index", "level_0"].contains(&name)
}

/// A key under which `x2` comes before `x10`.
fn natural_order(name: &str) -> Vec<IdKey> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| IdKey::new(&String::from_utf8_lossy(run))).collect()
}
