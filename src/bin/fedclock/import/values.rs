//! Reads a job's values as its system would, and carries them into the draft.
//!
//! Each launcher turns `key: value` into `--key=value` for Python's argparse. Variables are filled in only here, when a
//! setting asks for the key, so those of a key that is left behind are never looked up.

use super::draft::Draft;
use super::job::{Fate, is_blank};
use super::system::{Synonyms, System};
use super::variables::{self, Filled};

/// The defaults in PyramidFL's `argParser.py` that are not Oort's.
const PYRAMID_DEFAULTS: [(&str, f64); 6] = [
    ("upload_epoch", 10.0),
    ("overcommit", 1.3),
    ("eval_interval", 50.0),
    ("dropout_low", 0.1),
    ("dropout_high", 0.6),
    ("adaptive_epoch_beta", 1.0),
];

impl Draft {
    /// The job's key for a setting. The system's own name comes first, but forks and early releases use the others.
    pub(super) fn key(&mut self, setting: &Synonyms) -> &'static str {
        let own = setting.key_in(self.system);
        let key = [own].into_iter().chain(setting.keys()).find(|key| self.job.has(key)).unwrap_or(own);
        for other in setting.keys().into_iter().filter(|&other| other != key) {
            self.leave(other, format!("{key} takes its place"));
        }
        key
    }

    pub(super) fn leave(&mut self, key: &str, reason: impl Into<String>) {
        self.job.set_fate(key, Fate::Left(reason.into()));
    }

    /// Leaves a key behind that should have been carried over, and asks the user to make up for it.
    fn reject(&mut self, key: &str, problem: &str) {
        self.leave(key, problem);
        self.ask(&format!("the job's {key} cannot be used, and the config goes without it: {problem}."));
    }

    /// The value with as many of its variables filled in as can be. The key counts as carried over.
    fn take(&mut self, key: &str, prepare: fn(&str) -> String) -> Option<Filled> {
        match self.job.entry(key)?.text().map(prepare) {
            Ok(text) => {
                self.job.set_fate(key, Fate::Carried);
                Some(variables::fill(&text))
            }
            Err(problem) => {
                self.reject(key, problem);
                None
            }
        }
    }

    /// What argparse would get for the key.
    fn argument(&mut self, key: &str) -> Option<String> {
        let Filled { text, gaps } = self.take(key, str::to_owned)?;
        if gaps.is_empty() {
            return Some(text.trim().to_owned());
        }
        self.reject(key, &gaps.join(" and "));
        None
    }

    /// The value of a key of `type=str`, unless it is empty or `None`.
    pub(super) fn word(&mut self, key: &str) -> Option<String> {
        self.argument(key).filter(|text| !is_blank(text))
    }

    /// The value of a key of `type=int` or `type=float`.
    pub(super) fn number(&mut self, key: &str) -> Option<f64> {
        let text = self.argument(key)?;
        // Python takes 10_000.
        let number = text.replace('_', "").parse().ok().filter(|number: &f64| !number.is_nan());
        if number.is_none() {
            self.reject(key, if is_blank(&text) { "it is empty" } else { "it is not a number" });
        }
        number
    }

    /// The value of a switch. Oort's `type=bool` makes any word true, and REFL's own type any word but 0.
    pub(super) fn switch(&mut self, key: &str) -> Option<bool> {
        let text = self.argument(key)?;
        let is_on = self.is_on(&text);
        if is_on && matches!(&*text.to_lowercase(), "false" | "no" | "off" | "0" | "none") {
            let system = self.system;
            let off = if system == System::Refl { "0" } else { "\"\"" };
            self.ask(&format!(
                "{system}'s parser takes `{key}: {text}` for true, and so does this config. If you meant false, write \
                 `{key}: {off}` and import again."
            ));
        }
        Some(is_on)
    }

    pub(super) fn is_on(&self, text: &str) -> bool {
        if self.system == System::Refl { text != "0" } else { !text.is_empty() }
    }

    /// The value of a key that names a file. A variable that is not set stays in it, for the user to replace.
    pub(super) fn path(&mut self, key: &str) -> Option<String> {
        let Filled { text, gaps } = self.take(key, with_tilde)?;
        if !gaps.is_empty() {
            let gaps = gaps.join(" and ");
            self.ask(&format!("in the job's {key}, {gaps}. Write the path out, or mend that and import again."));
        }
        Some(text).filter(|text| !is_blank(text))
    }

    /// Writes a number that comes from the job's `key`, and returns it unless the loader refuses it.
    pub(super) fn set(&mut self, setting: &str, number: f64, key: &str) -> Option<f64> {
        let written = self.write_number(setting, number, key);
        written.map(|()| number).map_err(|problem| self.reject(key, &problem)).ok()
    }

    /// Writes a number that comes from the job's `key`, or else the system's default, and returns the one that holds.
    pub(super) fn set_or(&mut self, setting: &str, number: Option<f64>, key: &str, default: f64) -> f64 {
        number.and_then(|number| self.set(setting, number, key)).unwrap_or_else(|| {
            let (default, owner) = match PYRAMID_DEFAULTS.iter().find(|(own_key, _)| *own_key == key) {
                Some(&(_, own_default)) if self.job.is_for_pyramid() => (own_default, "PyramidFL".to_owned()),
                _ => (default, self.system.to_string()),
            };
            // A default is refused only if it contradicts one of the job's values, which then stands alone.
            let _ = self.write_number(setting, default, &format!("{owner}'s default"));
            default
        })
    }

    /// Writes the job's number for `key`, or else the system's default, and returns the one that holds.
    pub(super) fn carry(&mut self, setting: &str, key: &str, default: impl Into<f64>) -> f64 {
        let number = self.number(key);
        self.set_or(setting, number, key, default.into())
    }

    /// Writes the job's number for `key`, if it has one.
    pub(super) fn carry_if_given(&mut self, setting: &str, key: &str) -> Option<f64> {
        let number = self.number(key)?;
        self.set(setting, number, key)
    }
}

/// A path under `$HOME` as one under `~`, which holds for whoever runs the config.
fn with_tilde(path: &str) -> String {
    let under_home = path.strip_prefix("$HOME").or(path.strip_prefix("${HOME}"));
    match under_home {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("~{rest}"),
        _ => path.to_owned(),
    }
}
