use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt::Display;

/// The settings that cannot change a run's results, each with the reason.
///
/// Each config section lists its own in a method `unused`. The warnings of every command, a comparison's notes and the
/// passport all follow from those lists. A key is dotted, and the key of a table stands for everything in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Unused(BTreeMap<String, String>);

impl Unused {
    /// `reason` completes the sentence "KEY has no effect, since …". A key keeps the first reason that it is given.
    pub fn add(&mut self, keys: &[&str], reason: impl Display) {
        for &key in keys {
            self.0.entry(key.to_owned()).or_insert_with(|| reason.to_string());
        }
    }

    /// Adds the tables of `section` that the setting `chooser` could have named, apart from the one that it did name.
    pub fn add_alternatives(&mut self, section: &str, chooser: &str, chosen: &str, tables: &[&str]) {
        for table in tables.iter().filter(|&&table| table != chosen) {
            self.add(&[&format!("{section}.{table}")], format_args!("{section}.{chooser} is {chosen:?}"));
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (key, reason) in other.0 {
            self.0.entry(key).or_insert(reason);
        }
    }

    /// Takes back the entries of `keys` that have this `reason`, which does not hold after all.
    pub fn withdraw(&mut self, keys: &[&str], reason: &str) {
        self.0.retain(|key, given| !keys.contains(&key.as_str()) || given != reason);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Why the setting `key` has no effect, or `None` if it may have one.
    pub fn reason(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(unused, _)| is_within(key, unused)).map(|(_, reason)| reason.as_str())
    }

    /// The sentence that tells a user that `key` has no effect, if it has none.
    pub fn warning(&self, key: &str) -> Option<String> {
        self.reason(key).map(|reason| format!("{key} has no effect, since {reason}"))
    }

    /// Logs a warning for each of the `chosen` keys that has no effect.
    pub fn warn_of<'a>(&self, chosen: impl IntoIterator<Item = &'a str>) {
        for warning in chosen.into_iter().filter_map(|key| self.warning(key)) {
            // A key may be a user's text, which must not drive their terminal.
            tracing::warn!("{}", warning.replace(char::is_control, " "));
        }
    }
}

/// Whether the dotted `key` is the setting `outer`, or lies in the table or list of that name.
pub fn is_within(key: &str, outer: &str) -> bool {
    key.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_covers_its_keys_and_not_those_of_a_longer_name() {
        let mut unused = Unused::default();
        unused.add_alternatives("server", "optimizer", "yogi-oort", &["yogi", "yogi-oort"]);
        unused.add(&["server.yogi"], "a later reason");
        let expected = "server.yogi.tau has no effect, since server.optimizer is \"yogi-oort\"";
        assert_eq!(unused.warning("server.yogi.tau").unwrap(), expected);
        assert_eq!([unused.reason("server.yogi-oort.tau"), unused.reason("server")], [None, None]);
    }
}
