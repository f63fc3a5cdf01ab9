//! The keys of a job file, and which of them have been carried over.

use super::yaml::{Content, Node};
use std::rc::Rc;

const MAX_KEYS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum System {
    Oort,
    #[value(name = "fedscale")]
    FedScale,
}

impl System {
    pub(super) fn name(self) -> &'static str {
        self.pick("Oort", "FedScale")
    }

    pub(super) fn pick<T>(self, oort: T, fedscale: T) -> T {
        if self == Self::Oort { oort } else { fedscale }
    }
}

/// Keys that mean the same, Oort's first.
pub(super) type Synonyms = [&'static str; 2];
pub(super) const PARTICIPANTS: Synonyms = ["total_worker", "num_participants"];
pub(super) const ROUNDS: Synonyms = ["epochs", "rounds"];
pub(super) const STEPS: Synonyms = ["upload_epoch", "local_steps"];
pub(super) const CAPACITY: Synonyms = ["client_path", "device_conf_file"];
pub(super) const AVAILABILITY: Synonyms = ["user_trace", "device_avail_file"];
pub(super) const CLIENT_MAP: Synonyms = ["data_mapfile", "data_map_file"];
pub(super) const OVERCOMMIT: Synonyms = ["overcommit", "overcommitment"];
pub(super) const DECAY_EVERY: Synonyms = ["decay_epoch", "decay_round"];

pub(super) struct Entry {
    pub(super) key: String,
    pub(super) value: Rc<Node>,
    pub(super) line: usize,
    pub(super) fate: Fate,
}

#[derive(PartialEq)]
pub(super) enum Fate {
    /// No setting has asked for it.
    Unasked,
    Carried,
    /// Left behind, for this reason.
    Left(String),
}

impl Entry {
    /// The value, which is empty for `None`.
    pub(super) fn text(&self) -> Result<&str, String> {
        match &self.value.content {
            Content::Null => Ok(""),
            Content::Text(text) if text.contains(char::is_control) => Err("it holds a control character".into()),
            Content::Text(text) => Ok(text.trim()),
            Content::List(_) | Content::Map(_) => Err("it is not a single value".into()),
        }
    }
}

pub(super) struct Job {
    /// The keys beside `job_conf`.
    pub(super) cluster: Vec<Entry>,
    pub(super) conf: Vec<Entry>,
}

impl Job {
    pub(super) fn new(root: &Node) -> Result<Self, String> {
        let mut cluster = Vec::new();
        if let Content::Map(_) = root.content {
            collect(root, &mut cluster)?;
        }
        let Some(index) = cluster.iter().rposition(|entry| entry.key == "job_conf") else {
            return Err("this is not a job file of Oort or FedScale: it has no `job_conf`".into());
        };
        let mut conf = Vec::new();
        collect(&cluster.remove(index).value, &mut conf)?;
        Ok(Self { cluster, conf })
    }

    /// Early FedScale kept some of Oort's keys, but only FedScale names its entry points.
    pub(super) fn system(&self) -> System {
        let synonyms = [PARTICIPANTS, ROUNDS, STEPS, CAPACITY, AVAILABILITY, CLIENT_MAP, OVERCOMMIT, DECAY_EVERY];
        let votes =
            |side: usize| self.conf.iter().filter(|entry| synonyms.iter().any(|keys| keys[side] == entry.key)).count();
        let is_in_oort = self.cluster_text("exp_path").to_lowercase().contains("oort");
        let has_entry = self.cluster.iter().any(|entry| matches!(&*entry.key, "executor_entry" | "aggregator_entry"));
        if !has_entry && votes(0) + usize::from(is_in_oort) > votes(1) { System::Oort } else { System::FedScale }
    }

    pub(super) fn cluster_text(&self, key: &str) -> &str {
        self.cluster.iter().rfind(|entry| entry.key == key).and_then(|entry| entry.text().ok()).unwrap_or_default()
    }

    /// The last entry with one of these keys, which replaces any before it.
    pub(super) fn last(&mut self, keys: &[&str]) -> Option<usize> {
        let index = self.conf.iter().rposition(|entry| keys.contains(&&*entry.key))?;
        let line = self.conf[index].line;
        for entry in self.conf[..index].iter_mut().filter(|entry| keys.contains(&&*entry.key)) {
            entry.fate = Fate::Left(format!("line {line} replaces it"));
        }
        Some(index)
    }
}

/// The pairs of a map, or of a list of maps. What `<<` merges in comes first, so that the map's own keys win.
fn collect(node: &Node, entries: &mut Vec<Entry>) -> Result<(), String> {
    match &node.content {
        Content::Null => Ok(()),
        Content::Text(_) => {
            Err(format!("line {}: expected `key: value`; is the space after the colon missing?", node.line))
        }
        Content::List(items) => items.iter().try_for_each(|item| collect(item, entries)),
        Content::Map(items) => {
            let mut own = Vec::new();
            for [key, value] in items.as_chunks().0 {
                match &key.content {
                    Content::Text(name) if name == "<<" => collect(value, entries)?,
                    Content::Text(name) => {
                        own.push(Entry {
                            key: name.clone(),
                            value: Rc::clone(value),
                            line: key.line,
                            fate: Fate::Unasked,
                        });
                    }
                    _ => return Err(format!("line {}: a key is not a name", key.line)),
                }
            }
            entries.append(&mut own);
            if entries.len() > MAX_KEYS {
                Err(format!("the file has more than the limit of {MAX_KEYS} keys"))
            } else {
                Ok(())
            }
        }
    }
}
