//! Labels as files have them, which are numbers or the names of classes, and how they become class numbers.

use crate::key_column::KeyColumn;
use crate::limits::MAX_CLASSES;
use crate::loaded::Classes;
use crate::spelling::Spellings;
use crate::splits::{BySplit, Split};
use fedclock_base::{Error, IdKey, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use unicode_normalization::UnicodeNormalization;

/// How spreadsheets, pandas and R spell a value that is missing.
const MISSING: [&str; 8] = ["na", "n/a", "#n/a", "<na>", "nan", "null", "?", "-"];

/// What to do about a label that may be a slip.
pub(crate) const REMEDY: &str = "correct it or, if it is a class of its own, list all classes in data.classes";

/// The labels of both splits as class numbers, and what those numbers stand for.
pub(crate) struct Numbered {
    pub(crate) classes: Classes,
    pub(crate) labels: BySplit<Vec<u32>>,
}

/// The labels of a text file, as they are written there.
pub(crate) struct TextLabels<'a> {
    pub(crate) path: &'a Path,
    labels: KeyColumn,
    /// The line that each label is on.
    lines: Vec<u64>,
}

impl<'a> TextLabels<'a> {
    pub(crate) fn new(path: &'a Path) -> Self {
        Self { path, labels: KeyColumn::default(), lines: Vec::new() }
    }

    pub(crate) fn push(&mut self, label: &str, line: u64) {
        self.labels.push(IdKey::new(label));
        self.lines.push(line);
    }

    pub(crate) fn len(&self) -> usize {
        self.labels.len()
    }
}

/// As [`number`], with an error that names the file and the line.
pub(crate) fn number_text(files: BySplit<&TextLabels>, listed: Option<&[String]>) -> Result<Numbered> {
    number(files.map(|file| file.labels.iter()), listed).map_err(|bad| {
        let file = files[bad.split];
        Error::in_file(file.path, format!("line {}: {}", file.lines[bad.sample], bad.problem))
    })
}

/// A label that is no class. Its reader knows which file the sample is in, and where.
pub(crate) struct BadLabel {
    pub(crate) split: Split,
    /// The sample's position in its split.
    pub(crate) sample: usize,
    pub(crate) problem: String,
}

/// Turns the labels of both splits into class numbers.
///
/// `listed` is `data.classes`, and a label's class is its position there. Without that list, labels that are mostly
/// numbers are their own classes, and names are numbered in sorted order.
pub(crate) fn number<'a>(
    BySplit { train, test }: BySplit<impl Iterator<Item = &'a IdKey> + Clone>,
    listed: Option<&[String]>,
) -> Result<Numbered, BadLabel> {
    let mostly_numbers = || 2 * train.clone().filter(|label| is_number(label)).count() >= train.clone().count();
    let names = match listed {
        Some(listed) => Some(ClassNames::listed(listed)),
        None if mostly_numbers() => None,
        None => Some(ClassNames::found(distinct_names(train.clone())?)),
    };
    let class = |label: &IdKey| match &names {
        Some(names) => names.position(label),
        None => as_number(label).and_then(whole_label).ok_or_else(|| {
            format!("is not a whole number from 0, below {MAX_CLASSES}; to use other labels, list them in data.classes")
        }),
    };
    let labels = BySplit { train: convert(Split::Train, train, class)?, test: convert(Split::Test, test, class)? };
    let classes = names.map_or(Classes::Numbered, ClassNames::into_classes);
    Ok(Numbered { classes, labels })
}

/// The class that a number stands for, if it is whole, not negative and below [`MAX_CLASSES`].
pub(crate) fn whole_label(number: f64) -> Option<u32> {
    (number.fract() == 0.0 && (0.0..MAX_CLASSES.into()).contains(&number)).then_some(number as u32)
}

/// Maps each label. An error of `rule` is words that can follow the label.
fn convert<'a, T>(
    split: Split,
    labels: impl Iterator<Item = &'a IdKey>,
    mut rule: impl FnMut(&IdKey) -> Result<T, String>,
) -> Result<Vec<T>, BadLabel> {
    let converted = labels.enumerate().map(|(sample, label)| {
        rule(label).map_err(|fault| {
            let label: String = label.to_string().chars().take(60).collect();
            BadLabel { split, sample, problem: format!("the label {label:?} {fault}") }
        })
    });
    converted.collect()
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

/// A truth value as a table that pandas saved has it, so that false is the first class.
pub(crate) fn of_truth(truth: bool) -> IdKey {
    IdKey::new(if truth { "True" } else { "False" })
}

/// Why a row of numbers is not one-hot.
pub(crate) enum NotOneHot<T> {
    /// It has this value, which is neither 0 nor 1.
    OtherValue(T),
    /// It has this many ones, in place of exactly one.
    Ones(usize),
}

/// The class of a one-hot row, which is the position of its only 1. All its other values must be 0.
pub(crate) fn one_hot_class<T: Copy + Into<f64>>(row: &[T]) -> Result<usize, NotOneHot<T>> {
    let mut class = 0;
    let mut ones = 0;
    for (position, &value) in row.iter().enumerate() {
        if value.into() == 1.0 {
            class = position;
            ones += 1;
        } else if value.into() != 0.0 {
            return Err(NotOneHot::OtherValue(value));
        }
    }
    if ones == 1 { Ok(class) } else { Err(NotOneHot::Ones(ones)) }
}

/// The [`one_hot_class`] of a row, as a label that has still to be numbered.
pub(crate) fn of_one_hot(row: &[f64]) -> Option<IdKey> {
    let class = one_hot_class(row).ok()?;
    Some(IdKey::Integer(class as i128))
}

/// The names among the training labels, unless one looks like a slip.
fn distinct_names<'a>(train: impl Iterator<Item = &'a IdKey>) -> Result<BTreeSet<IdKey>, BadLabel> {
    let mut names = BTreeSet::new();
    let mut spellings = Spellings::default();
    convert(Split::Train, train, |label| {
        if names.contains(label) {
            return Ok(());
        }
        let name = label.to_string();
        if let Some(likeness) = spellings.likeness(&name) {
            return Err(format!("{likeness}; {REMEDY}"));
        } else if MISSING.contains(&name.to_lowercase().as_str()) {
            return Err(format!("looks like a missing value; {REMEDY}"));
        } else if is_number(label) {
            return Err(format!("is a number among names; {REMEDY}"));
        } else if names.len() == MAX_CLASSES as usize {
            return Err(format!("passes the limit of {MAX_CLASSES} classes"));
        }
        names.insert(label.clone());
        spellings.add(&name);
        Ok(())
    })?;
    Ok(names)
}

/// The classes of a data set whose labels are names.
pub(crate) struct ClassNames {
    names: Vec<IdKey>,
    positions: BTreeMap<IdKey, u32>,
    /// Where the names come from, in words.
    origin: &'static str,
}

impl ClassNames {
    fn new(names: Vec<IdKey>, origin: &'static str) -> Self {
        Self { positions: names.iter().cloned().zip(0..).collect(), names, origin }
    }

    /// The names that the training data has, in sorted order.
    pub(crate) fn found(names: BTreeSet<IdKey>) -> Self {
        Self::new(names.into_iter().collect(), "the training data")
    }

    /// The names in `data.classes`. Each stands for both of its Unicode forms, since nobody can see which they typed.
    pub(crate) fn listed(listed: &[String]) -> Self {
        let mut classes = Self::new(listed.iter().map(|name| IdKey::new(name)).collect(), "data.classes");
        for (name, position) in listed.iter().zip(0..) {
            for form in [name.nfc().collect::<String>(), name.nfd().collect()] {
                classes.positions.entry(IdKey::new(&form)).or_insert(position);
            }
        }
        classes
    }

    pub(crate) fn len(&self) -> usize {
        self.names.len()
    }

    /// An error is words that can follow the label.
    pub(crate) fn position(&self, label: &IdKey) -> Result<u32, String> {
        self.positions.get(label).copied().ok_or_else(|| {
            let mut spellings = Spellings::default();
            self.names.iter().for_each(|name| spellings.add(&name.to_string()));
            let likeness = spellings.likeness(&label.to_string());
            let likeness = likeness.map_or(String::new(), |likeness| format!(", and {likeness}"));
            format!("is not in {}{likeness}; {REMEDY}", self.origin)
        })
    }

    pub(crate) fn into_classes(self) -> Classes {
        Classes::Named(self.names.iter().map(IdKey::to_string).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The classes and the training labels. The arguments are lists of words.
    fn numbered(train: &str, test: &str, listed: &str) -> Result<(Classes, Vec<u32>)> {
        let file = |name: &'static str, words: &str| {
            let mut file = TextLabels::new(Path::new(name));
            for (word, line) in words.split_whitespace().zip(2..) {
                file.push(word, line);
            }
            file
        };
        let listed: Vec<String> = listed.split_whitespace().map(String::from).collect();
        let files = BySplit { train: file("train", train), test: file("test", test) };
        let Numbered { classes, labels } = number_text(files.as_ref(), (!listed.is_empty()).then_some(&listed))?;
        Ok((classes, labels.train))
    }

    #[test]
    fn numbers_stay_and_names_are_numbered_in_order() {
        let named = |names: &[&str]| Classes::Named(names.iter().map(|&name| name.into()).collect());
        assert_eq!(numbered("3 1.0 2,0 4.000e+00", "", ""), Ok((Classes::Numbered, vec![3, 1, 2, 4])));
        assert_eq!(numbered("dog cat dog", "cat", ""), Ok((named(&["cat", "dog"]), vec![1, 0, 1])));
        assert_eq!(numbered("-1 a 1.0 A", "", "1 -1 a A"), Ok((named(&["1", "-1", "a", "A"]), vec![1, 2, 0, 3])));
    }

    #[test]
    fn a_listed_class_takes_both_of_its_unicode_forms_unless_each_is_listed() {
        let both = "caf\u{e9} cafe\u{301}";
        assert_eq!(numbered(both, "", "tea caf\u{e9}").unwrap().1, [1, 1]);
        assert_eq!(numbered(both, "", both).unwrap().1, [0, 1]);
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
            ("tea milk tea.", "", "", r#"line 4: the label "tea." differs from "tea" only in punctuation"#),
            ("caf\u{e9} cafe\u{301}", "", "", r#""cafe\u{301}" differs from "café" only in Unicode form"#),
            ("<=50K >50K", ">50K.", "", r#"not in the training data, and differs from ">50K" only in punctuation"#),
            ("cat dog", "dgo", "", r#"test: line 2: the label "dgo" is not in the training data"#),
            ("cat dog", "", "cat cow", r#"line 3: the label "dog" is not in data.classes"#),
        ] {
            let error = numbered(train, test, listed).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
