//! The two settings whose value may be the user's own code: in Python by a file, or in Rust by a name.

use fedclock_aggregator::OwnRule;
use fedclock_base::{Error, Invalid, Result};
use fedclock_sampler::SamplerConfig;
use toml::{Table, Value};

#[derive(Clone, Copy)]
pub(super) struct Chooser {
    pub(super) section: &'static str,
    key: &'static str,
    /// What it chooses.
    pub(super) noun: &'static str,
    is_built_in: fn(&str) -> bool,
}

pub(super) const POLICY: Chooser =
    Chooser { section: "sampler", key: "policy", noun: "policy", is_built_in: SamplerConfig::is_built_in };
pub(super) const RULE: Chooser =
    Chooser { section: "server", key: "aggregate", noun: "rule", is_built_in: OwnRule::is_built_in };

impl Chooser {
    pub(super) fn dotted_key(self) -> String {
        format!("{}.{}", self.section, self.key)
    }

    /// The change that chooses `name`.
    pub(super) fn change_to(self, name: &str) -> String {
        format!("{}={}", self.dotted_key(), Value::from(name))
    }

    /// A file may keep the section's `python` beside a named choice, for a comparison. Beside the default it is an
    /// oversight.
    pub(super) fn check_python_is_chosen(self, written: &Table) -> Result<(), Invalid> {
        match written.get(self.section) {
            Some(section) if section.get("python").is_some() && section.get(self.key).is_none() => {
                let problem = format!("has no use without {}; set that to \"python\"", self.dotted_key());
                Err(Invalid::new(format!("{}.python", self.section), problem))
            }
            _ => Ok(()),
        }
    }

    /// If the setting has one of the program's `own_names`, this returns the place of that name and removes the key,
    /// whose type knows only the built-in names.
    pub(super) fn take_own(self, written: &mut Table, own_names: &[&str]) -> Result<Option<usize>> {
        if let Some(clash) = own_names.iter().find(|name| (self.is_built_in)(name)) {
            return Err(Error::Input(format!("{clash:?} is a built-in {}; give yours another name", self.noun)));
        }
        let Some(section) = written.get_mut(self.section).and_then(Value::as_table_mut) else { return Ok(None) };
        let chosen = section.get(self.key).and_then(Value::as_str);
        let place = own_names.iter().position(|&name| Some(name) == chosen);
        if place.is_some() {
            section.remove(self.key);
        }
        Ok(place)
    }
}
