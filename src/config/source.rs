//! Where each setting came from: a line of the file, or a `--set`. Errors name that place, and paths start from it.

use fedclock_aggregator::{dotted_keys, setting};
use fedclock_base::{Error, Invalid, Result, Unused, is_within};
use std::path::{Path, PathBuf};
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

/// Settings that exclude each other, by section. A `--set` of one removes the others.
const ALTERNATIVES: [(&str, &[&str]); 3] =
    [("client", &["steps", "epochs"]), ("model", &["preset", "layers", "python"]), ("data", &["source", "python"])];
/// Settings that are text even when they look like a number or a date.
const TEXT_KEYS: &[&str] = &[
    "name",
    "attach",
    "data.path",
    "data.test_path",
    "data.client_map",
    "data.label_column",
    "data.client_column",
    "model.init",
    "sampler.init",
    "profiles.capacity",
    "profiles.availability",
];
/// The most names in a dotted key.
const MAX_DEPTH: usize = 8;
/// How much of a faulty line an error shows, in characters.
const SHOWN_OF_A_LINE: usize = 200;

pub(super) struct Source<'a> {
    /// `None` for text that came from no file.
    file: Option<&'a Path>,
    text: &'a str,
    sets: Vec<Set<'a>>,
}

/// One `--set`.
struct Set<'a> {
    key: &'a str,
    /// All of `KEY=VALUE`, as the user wrote it.
    written: &'a str,
}

/// Where a key is in the file.
enum Place {
    Line(usize),
    /// The key is not in the file, but a table around it starts on this line.
    InTableAt(usize),
    Nowhere,
}

impl<'a> Source<'a> {
    /// Also returns the file's table with the changes made.
    pub(super) fn parse(file: Option<&'a Path>, text: &'a str, changes: &'a [String]) -> Result<(Self, Table)> {
        let mut source = Self { file, text, sets: Vec::new() };
        let mut table = text.parse::<Table>().map_err(|cause| source.error(cause.to_string().trim_end()))?;
        for written in changes {
            let key =
                apply(&mut table, written).map_err(|problem| Error::Input(format!("--set {written}: {problem}")))?;
            source.sets.push(Set { key, written });
        }
        Ok((source, table))
    }

    /// The experiment's name, if the config gives none.
    pub(super) fn default_name(&self) -> String {
        match self.file {
            Some(file) => file.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            None => "experiment".into(),
        }
    }

    fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::in_file(self.file.unwrap_or(Path::new("the config")), problem)
    }

    /// The error for a bad setting, with the place that gave it.
    pub(super) fn blame(&self, Invalid { key, problem, .. }: &Invalid) -> Error {
        let place = self.place_of(key);
        let mut culprit = self.set_that_gave(key);
        if culprit.is_none() && !matches!(place, Place::Line(_)) {
            // A misspelt table that only a `--set` names is that `--set`'s fault.
            culprit = self.sets.iter().rev().find(|set| is_within(set.key, key));
        }
        if let Some(set) = culprit {
            return Error::Input(format!("--set {}: {key}: {problem}", set.written));
        }
        match place {
            Place::Line(line) | Place::InTableAt(line) => {
                let text = self.text.lines().nth(line - 1).unwrap_or_default().trim();
                let shown: String = text.chars().filter(|c| !c.is_control()).take(SHOWN_OF_A_LINE).collect();
                self.error(format!("line {line}: {key}: {problem}\n  {line} | {shown}"))
            }
            Place::Nowhere => self.error(format!("{key}: {problem}")),
        }
    }

    /// The absolute form of the `path` that `key` has. It starts at the config file's folder, or at the working
    /// directory if a `--set` gave it. `~` is the user's home.
    pub(super) fn absolute(&self, key: &str, path: &Path) -> Result<PathBuf> {
        let anchored = if let (Ok(inner), Some(home)) = (path.strip_prefix("~"), std::env::home_dir()) {
            home.join(inner)
        } else if let (Some(folder), None) = (self.file.and_then(Path::parent), self.set_that_gave(key)) {
            folder.join(path)
        } else {
            path.to_owned()
        };
        std::path::absolute(anchored).map_err(|cause| self.blame(&Invalid::new(key, cause.to_string())))
    }

    /// The keys of `table` that the `--set` changes gave. One that gave a table gave every key in it.
    pub(super) fn set_keys(&self, table: &Table) -> Vec<String> {
        let mut keys = dotted_keys(table);
        keys.retain(|key| self.set_that_gave(key).is_some());
        keys
    }

    /// The keys of the `--set` changes that are no longer in `table`, since a later change removed them.
    pub(super) fn replaced(&self, table: &Table) -> Unused {
        let mut replaced = Unused::default();
        for (place, set) in self.sets.iter().enumerate() {
            if setting(table, set.key).is_some() {
                continue;
            }
            let later_sets = &self.sets[place + 1..];
            if let Some(later) = later_sets.iter().find(|later| removes(later.key, set.key)) {
                replaced.add(&[set.key], format_args!("{} takes its place", later.key));
            }
        }
        replaced
    }

    /// The last `--set` of `key`, or of a table around it.
    fn set_that_gave(&self, key: &str) -> Option<&Set<'a>> {
        self.sets.iter().rev().find(|set| is_within(key, set.key))
    }

    /// `key` may index a list, as `model.layers[1].type` does.
    fn place_of(&self, key: &str) -> Place {
        let Ok(root) = DeTable::parse(self.text) else { return Place::Nowhere };
        let root = DeValue::Table(root.into_inner());
        let mut value = &root;
        let mut line = None;
        for part in key.split(['.', '[', ']']).filter(|part| !part.is_empty()) {
            let by_name = value.get(part);
            let by_index = part.parse::<usize>().ok().and_then(|index| value.get(index));
            let Some(inner) = by_name.or(by_index) else { return line.map_or(Place::Nowhere, Place::InTableAt) };
            let text_before = &self.text[..inner.span().start];
            line = Some(1 + text_before.matches('\n').count());
            value = inner.get_ref();
        }
        line.map_or(Place::Nowhere, Place::Line)
    }
}

/// The names in `section` that cannot stand beside `name`.
fn excluded_by(section: &str, name: &str) -> Vec<&'static str> {
    let group = ALTERNATIVES.iter().find(|(owner, names)| *owner == section && names.contains(&name));
    let mut excluded = group.map_or(Vec::new(), |(_, names)| names.to_vec());
    excluded.retain(|other| *other != name);
    // The arguments go with the function.
    if excluded.contains(&"python") {
        excluded.push("args");
    }
    excluded
}

/// Whether a change of the setting `changed` can remove `key`.
fn removes(changed: &str, key: &str) -> bool {
    let (section, name) = changed.rsplit_once('.').unwrap_or(("", changed));
    is_within(key, changed)
        || excluded_by(section, name).iter().any(|other| is_within(key, &format!("{section}.{other}")))
}

/// Makes one `KEY=VALUE` change, and returns the key.
fn apply<'a>(mut table: &mut Table, change: &'a str) -> Result<&'a str, String> {
    let (key, value) = change.split_once('=').ok_or("write it as KEY=VALUE, such as round.participants=50")?;
    let key = key.trim();
    if key.split('.').any(str::is_empty) || key.split('.').count() > MAX_DEPTH {
        return Err("the key must be a name or a few names joined by dots".into());
    }
    let (section, name) = key.rsplit_once('.').unwrap_or(("", key));
    for part in section.split_terminator('.') {
        let inner = table.entry(part).or_insert_with(|| Table::new().into());
        table = inner.as_table_mut().ok_or_else(|| format!("`{part}` is not a table; set it as a whole"))?;
    }
    for excluded in excluded_by(section, name) {
        table.remove(excluded);
    }
    table.insert(name.to_owned(), read_value(key, value.trim()));
    Ok(key)
}

/// The value of a `--set` is TOML, or else a bare string.
fn read_value(key: &str, text: &str) -> Value {
    match text.parse::<Value>() {
        Ok(value) if value.is_str() || !TEXT_KEYS.contains(&key) => value,
        _ => text.into(),
    }
}
