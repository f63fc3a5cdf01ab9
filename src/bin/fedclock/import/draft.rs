//! The config as it is written: settings with their origins, and comments.
//!
//! The config loader checks every number before it is written, so the result always loads.

use super::job::Job;
use super::system::System;
use fedclock::Config;
use fedclock::internal::printable;
use std::path::Path;
use toml::Value;

/// Where the comments beside the settings start, and where longer comments wrap.
const COLUMN: usize = 32;
const WIDTH: usize = 116;

/// A comment that the terminal shows too.
#[derive(PartialEq)]
pub(super) enum Remark {
    /// Something that the user has to settle.
    ToDo(String),
    /// Something that the job does and no setting can.
    Differs(String),
}

impl std::fmt::Display for Remark {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::ToDo(text) => write!(formatter, "TO DO: {}", printable(text)),
            Self::Differs(text) => write!(formatter, "Differs: {}", printable(text)),
        }
    }
}

pub(super) struct Draft {
    pub(super) job: Job,
    pub(super) system: System,
    text: String,
    table: &'static str,
    /// The numbers so far as `--set` takes them, for those that limit each other.
    sets: Vec<String>,
    remarks: Vec<Remark>,
}

impl Draft {
    pub(super) fn new(job: Job, system: System) -> Self {
        Self { job, system, text: String::new(), table: "", sets: Vec::new(), remarks: Vec::new() }
    }

    pub(super) fn table(&mut self, name: &'static str) {
        self.table = name;
        self.text += &format!("\n[{name}]\n");
    }

    /// Writes a line as it is.
    pub(super) fn line(&mut self, text: &str) {
        self.text += &(printable(text) + "\n");
    }

    pub(super) fn comment(&mut self, text: &str) {
        self.text += &wrapped_comment(text);
    }

    pub(super) fn ask(&mut self, text: &str) {
        self.remark(Remark::ToDo(text.into()));
    }

    pub(super) fn differs(&mut self, text: &str) {
        self.remark(Remark::Differs(text.into()));
    }

    /// Two settings may read the same key, and its remark is made once.
    fn remark(&mut self, remark: Remark) {
        if !self.remarks.contains(&remark) {
            self.comment(&remark.to_string());
            self.remarks.push(remark);
        }
    }

    pub(super) fn write(&mut self, setting: &str, value: impl Into<Value>, origin: &str) {
        let assignment = format!("{setting} = {}", value.into());
        self.text += &format!("{assignment:COLUMN$} # {}\n", printable(origin));
    }

    /// Writes a value that the job could not have changed.
    pub(super) fn write_fixed(&mut self, setting: &str, value: impl Into<Value>) {
        self.write(setting, value, &format!("fixed in {}'s code", self.system));
    }

    /// Writes a number, or returns the loader's objection to it.
    pub(super) fn write_number(&mut self, setting: &str, number: f64, origin: &str) -> Result<(), String> {
        // Every numeric setting takes an integer.
        let is_whole = number.fract() == 0.0 && number.abs() < 1e15;
        let value = if is_whole { Value::from(number as i64) } else { Value::from(number) };
        let set = match self.table {
            "" => format!("{setting}={value}"),
            table => format!("{table}.{setting}={value}"),
        };
        self.sets.push(set.clone());
        if let Err(error) = Config::from_toml("data.source = 'synthetic'").with_changes(&self.sets).check() {
            self.sets.pop();
            return Err(error.to_string().replace(&format!("--set {set}: "), ""));
        }
        self.write(setting, value, origin);
        Ok(())
    }

    pub(super) fn remarks(&self) -> &[Remark] {
        &self.remarks
    }

    /// The whole text, for the job file at `file`.
    pub(super) fn config(&self, file: &Path) -> String {
        let name = file.file_name().unwrap_or_default().display();
        let system = self.system;
        let heading = wrapped_comment(&format!(
            "Imported from {name}, a job file of {system}. Beside each setting stands the key or the default that it \
             came from. docs/migrating.md says where results will differ from {system}'s."
        ));
        format!("{heading}\n{}", self.text)
    }
}

/// Nothing in `text` can end the comment.
fn wrapped_comment(text: &str) -> String {
    let mut lines = String::new();
    let mut line = String::from("#");
    for word in printable(text).split_whitespace() {
        if line.len() > 1 && line.len() + word.len() > WIDTH {
            lines += &(std::mem::replace(&mut line, "#".into()) + "\n");
        }
        line = line + " " + word;
    }
    lines + &line + "\n"
}
