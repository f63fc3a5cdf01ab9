//! The labels in a table, which are numbers or the names of classes.

use super::Classes;
use super::loaded::{MAX_CLASSES, whole_label};
use fedclock_base::{Error, IdKey, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// How spreadsheets, pandas and R spell a value that is missing.
const MISSING: [&str; 8] = ["na", "n/a", "#n/a", "<na>", "nan", "null", "?", "-"];

/// A file's labels, each with its line.
pub(super) struct Labels<'a> {
    pub(super) path: &'a Path,
    pub(super) cells: Vec<(IdKey, u64)>,
}

impl Labels<'_> {
    fn map<T>(&self, mut convert: impl FnMut(&IdKey) -> Result<T, String>) -> Result<Vec<T>> {
        let cells = self.cells.iter().map(|(label, line)| {
            convert(label).map_err(|fault| {
                let label: String = label.to_string().chars().take(60).collect();
                Error::in_file(self.path, format!("line {line}: the label {label:?} {fault}"))
            })
        });
        cells.collect()
    }
}

/// Numbers the labels of the training and the test set. `listed` is `data.classes`, which settles every doubt.
pub(super) fn number(splits: [&Labels; 2], listed: Option<&[String]>) -> Result<(Classes, [Vec<u32>; 2])> {
    let [train, test] = splits;
    let as_numbers =
        listed.is_none() && 2 * train.cells.iter().filter(|cell| is_number(&cell.0)).count() >= train.cells.len();
    if as_numbers {
        let number = |label: &IdKey| {
            as_number(label).and_then(whole_label).ok_or_else(|| {
                format!(
                    "is not a whole number from 0, below {MAX_CLASSES}; to use other labels, list them in data.classes"
                )
            })
        };
        return Ok((Classes::Numbered, [train.map(number)?, test.map(number)?]));
    }
    let (names, unknown) = match listed {
        Some(listed) => (listed.iter().map(|name| IdKey::new(name)).collect(), "is not in data.classes"),
        None => (names(train)?, "is not in the training data; if it is a class, list all classes in data.classes"),
    };
    let positions: BTreeMap<&IdKey, u32> = names.iter().zip(0..).collect();
    let position = |label: &IdKey| positions.get(label).copied().ok_or_else(|| unknown.to_owned());
    Ok((Classes::Named(names.iter().map(IdKey::to_string).collect()), [train.map(position)?, test.map(position)?]))
}

fn as_number(label: &IdKey) -> Option<f64> {
    match label {
        IdKey::Integer(number) => Some(*number as f64),
        IdKey::Text(text) => text.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite()),
    }
}

fn is_number(label: &IdKey) -> bool {
    as_number(label).is_some()
}

/// The classes in order, unless a label looks like a slip.
fn names(train: &Labels) -> Result<Vec<IdKey>> {
    let (mut names, mut spellings) = (BTreeSet::new(), BTreeMap::new());
    train.map(|label| {
        if names.contains(label) {
            return Ok(());
        }
        names.insert(label.clone());
        let lower = label.to_string().to_lowercase();
        let fault = match spellings.insert(lower.clone(), label.to_string()) {
            Some(other) => format!("differs from {other:?} only in letter case"),
            None if MISSING.contains(&lower.as_str()) => "looks like a missing value".into(),
            None if is_number(label) => "is a number among names".into(),
            None if names.len() > MAX_CLASSES as usize => {
                return Err(format!("passes the limit of {MAX_CLASSES} classes"));
            }
            None => return Ok(()),
        };
        Err(format!("{fault}; if it is a class of its own, list all classes in data.classes"))
    })?;
    Ok(names.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The classes and the training labels. The arguments are lists of words.
    fn numbered(train: &str, test: &str, listed: &str) -> Result<(Classes, Vec<u32>)> {
        let labels = |(path, words): (&'static str, &str)| Labels {
            path: Path::new(path),
            cells: words.split_whitespace().map(IdKey::new).zip(2..).collect(),
        };
        let listed: Vec<String> = listed.split_whitespace().map(String::from).collect();
        let splits = [("train", train), ("test", test)].map(labels);
        let (classes, [train, _]) = number(splits.each_ref(), (!listed.is_empty()).then_some(&listed))?;
        Ok((classes, train))
    }

    #[test]
    fn numbers_stay_and_names_are_numbered_in_order() {
        let named = |names: &[&str]| Classes::Named(names.iter().map(|&name| name.into()).collect());
        assert_eq!(numbered("3 1.0 2,0 4.000e+00", "", ""), Ok((Classes::Numbered, vec![3, 1, 2, 4])));
        assert_eq!(numbered("dog cat dog", "cat", ""), Ok((named(&["cat", "dog"]), vec![1, 0, 1])));
        assert_eq!(numbered("-1 a 1.0 A", "", "1 -1 a A"), Ok((named(&["1", "-1", "a", "A"]), vec![1, 2, 0, 3])));
    }

    #[test]
    fn a_slip_never_becomes_a_class() {
        for (train, test, listed, message) in [
            ("1 2 two", "", "", r#"train: line 4: the label "two" is not a whole number"#),
            ("1 2.5", "", "", r#"line 3: the label "2.5" is not a whole number"#),
            ("1 -1", "", "", r#"line 3: the label "-1" is not a whole number"#),
            ("cat dog 1", "", "", r#"line 4: the label "1" is a number among names"#),
            ("cat N/A", "", "", r#"line 3: the label "N/A" looks like a missing value"#),
            ("cat Cat", "", "", r#"line 3: the label "Cat" differs from "cat" only in letter case"#),
            ("cat dog", "dgo", "", r#"test: line 2: the label "dgo" is not in the training data"#),
            ("cat dog", "", "cat cow", r#"line 3: the label "dog" is not in data.classes"#),
        ] {
            let error = numbered(train, test, listed).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
