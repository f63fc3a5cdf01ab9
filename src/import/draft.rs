//! The config as it is written: settings with their origins, comments, and the list of what was left behind.
//!
//! The config loader checks every setting before it is written, so the result always loads.

use super::job::{Entry, Fate, Job, System};
use super::translate::why_left;
use crate::config::Config;
use crate::progress::printable;
use std::path::Path;
use toml::Value;

/// Where the comments beside the settings start, and where longer comments wrap.
const COLUMN: usize = 32;
const WIDTH: usize = 116;

pub(super) struct Draft {
    pub(super) job: Job,
    pub(super) system: System,
    text: String,
    table: &'static str,
    /// The settings so far as `--set` takes them, for those that limit each other.
    sets: Vec<String>,
    to_do: usize,
}

/// A value as the systems' command lines would take it.
pub(super) fn plain(text: &str) -> Option<Value> {
    Some(match (text.parse::<f64>(), &*text.to_lowercase()) {
        (Ok(number), _) => self::number(number),
        (_, "true" | "yes") => true.into(),
        (_, "false" | "no") => false.into(),
        _ => text.into(),
    })
}

/// A whole number is an integer, which every numeric setting takes.
pub(super) fn number(number: f64) -> Value {
    if number.fract() == 0.0 && number.abs() < 1e15 { (number as i64).into() } else { number.into() }
}

impl Draft {
    pub(super) fn new(job: Job, system: System) -> Self {
        Self { job, system, text: String::new(), table: "", sets: Vec::new(), to_do: 0 }
    }

    pub(super) fn table(&mut self, name: &'static str) {
        self.table = name;
        self.text += &format!("\n[{name}]\n");
    }

    /// Nothing in `text` can end the comment.
    pub(super) fn comment(&mut self, text: &str) {
        let mut line = String::from("#");
        for word in printable(text).split_whitespace() {
            if line.len() > 1 && line.len() + word.len() > WIDTH {
                self.text += &(std::mem::replace(&mut line, "#".into()) + "\n");
            }
            line = line + " " + word;
        }
        self.text += &(line + "\n");
    }

    /// A comment on something that the user has to settle.
    pub(super) fn ask(&mut self, text: &str) {
        self.to_do += 1;
        self.comment(&format!("TO DO: {text}"));
    }

    pub(super) fn write(&mut self, key: &str, value: impl Into<Value>, origin: &str) {
        let setting = format!("{key} = {}", value.into());
        self.text += &format!("{setting:COLUMN$} # {}\n", printable(origin));
    }

    /// The key and the value of the job's entry for one of `keys`, unless it is empty. The entry counts as carried.
    pub(super) fn take(&mut self, keys: &[&str]) -> Option<(String, String)> {
        let index = self.job.last(keys)?;
        let entry = &mut self.job.conf[index];
        let text = entry.text().map(String::from);
        entry.fate = text.clone().err().map_or(Fate::Carried, Fate::Left);
        text.ok().filter(|text| !text.is_empty()).map(|text| (entry.key.clone(), text))
    }

    pub(super) fn leave(&mut self, keys: &[&str], reason: impl Into<String>) {
        if let Some(index) = self.job.last(keys) {
            self.job.conf[index].fate = Fate::Left(reason.into());
        }
    }

    /// Writes the job's value for one of `keys`, or else the system's default, and returns what it wrote.
    pub(super) fn carry(&mut self, key: &str, keys: &[&str], default: impl Into<Value>) -> Option<Value> {
        self.carry_as(key, keys, Some(default.into()), plain)
    }

    /// `convert` gives `None` for a value that means "off", which is what leaving the setting out means here.
    pub(super) fn carry_as(
        &mut self,
        key: &str,
        keys: &[&str],
        default: Option<Value>,
        convert: impl Fn(&str) -> Option<Value>,
    ) -> Option<Value> {
        if let Some((name, text)) = self.take(keys) {
            let value = convert(&text)?;
            match self.check(key, &value) {
                Ok(()) => {
                    self.write(key, value.clone(), &name);
                    return Some(value);
                }
                Err(problem) => self.leave(keys, problem),
            }
        }
        if let Some(Entry { key: name, fate: Fate::Left(_), .. }) =
            self.job.last(keys).map(|index| &self.job.conf[index])
        {
            self.ask(&format!(
                "the job's {name} cannot be used, as the list at the end says; choose `{key}` yourself."
            ));
        }
        let default = default.filter(|default| self.check(key, default).is_ok())?;
        self.write(key, default.clone(), &format!("{}'s default", self.system.name()));
        Some(default)
    }

    /// The loader's objection to this setting, if it has one.
    pub(super) fn check(&mut self, key: &str, value: &Value) -> Result<(), String> {
        let set = format!("{}{}{key}={value}", self.table, if self.table.is_empty() { "" } else { "." });
        self.sets.push(set.clone());
        Config::parse(Path::new("job"), "data.source = 'synthetic'", &self.sets).map(drop).map_err(|error| {
            self.sets.pop();
            error.to_string().replace(&format!("--set {set}: "), "")
        })
    }

    /// The whole text, and how many things it leaves to do.
    pub(super) fn finish(mut self, file: &Path) -> (String, usize) {
        let settings = std::mem::take(&mut self.text);
        let (file, system) = (file.file_name().unwrap_or_default().display(), self.system.name());
        self.comment(&format!(
            "Imported from {file}, a job file of {system}. Beside each setting stands the key or the default that it \
             came from. docs/migrating.md says where results will differ from {system}'s."
        ));
        self.text += &format!("\n{settings}");
        // The cluster's values are hosts, commands and keys, which do not belong in a config that may be shared.
        let cluster = self.job.cluster.iter().map(|entry| (entry, entry.key.clone(), why_left(&entry.key, true)));
        let conf = self.job.conf.iter().filter_map(|entry| {
            let shown = format!("{} = {}", entry.key, entry.text().map_or("...", |text| shortened(text, 60)));
            match &entry.fate {
                Fate::Carried => None,
                Fate::Unasked => Some((entry, shown, why_left(&entry.key, false))),
                Fate::Left(reason) => Some((entry, shown, reason.as_str())),
            }
        });
        let line = |(entry, shown, reason): (&Entry, String, &str)| {
            printable(&format!("#   {} (line {}): {}", shortened(&shown, 160), entry.line, shortened(reason, 300)))
                + "\n"
        };
        let left: String = cluster.chain(conf).map(line).collect();
        if !left.is_empty() {
            self.text += &format!("\n# Not carried over:\n{left}");
        }
        (self.text, self.to_do)
    }
}

fn shortened(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
