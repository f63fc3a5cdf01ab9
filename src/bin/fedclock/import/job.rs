//! The keys of a job file, and which of them have been carried over.

use super::yaml::{Content, Node};
use std::collections::BTreeMap;
use std::rc::Rc;

const MAX_KEYS: usize = 10_000;

/// What a launcher puts on the command line for a key with no value.
pub(super) const NONE: &str = "None";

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
    /// The value as the launcher writes it after `--key=`, with its variables not yet filled in.
    pub(super) fn text(&self) -> Result<&str, &'static str> {
        match &self.value.content {
            Content::Null => Ok(NONE),
            Content::Text(text) if text.trim().contains(char::is_control) => Err("it holds a control character"),
            Content::Text(text) => Ok(text.trim()),
            Content::List(_) | Content::Map(_) => Err("it is not a single value"),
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
            return Err("this is not a job file of Oort, FedScale or REFL: it has no `job_conf`".into());
        };
        let mut conf = Vec::new();
        collect(&cluster.remove(index).value, &mut conf)?;

        let last_lines: BTreeMap<String, (usize, usize)> =
            conf.iter().enumerate().map(|(index, entry)| (entry.key.clone(), (index, entry.line))).collect();
        for (index, entry) in conf.iter_mut().enumerate() {
            let (last, line) = last_lines[&entry.key];
            if index != last {
                entry.fate = Fate::Left(format!("line {line} replaces it"));
            }
        }
        Ok(Self { cluster, conf })
    }

    /// The entry of `job_conf` that counts for a key, which is its last.
    pub(super) fn entry(&self, key: &str) -> Option<&Entry> {
        self.conf.iter().rfind(|entry| entry.key == key)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    /// Whether it is for PyramidFL, which is a fork of Oort with a few more keys and some other defaults.
    pub(super) fn is_for_pyramid(&self) -> bool {
        ["enable_dropout", "enable_adapt_local_epoch"].iter().any(|key| self.has(key))
    }

    /// The value as it stands in the file, unless it is empty or `None`. Looking at it does not carry it over.
    pub(super) fn written(&self, key: &str) -> Option<&str> {
        self.entry(key)?.text().ok().filter(|text| !is_blank(text))
    }

    pub(super) fn set_fate(&mut self, key: &str, fate: Fate) {
        if let Some(entry) = self.conf.iter_mut().rfind(|entry| entry.key == key) {
            entry.fate = fate;
        }
    }

    /// The entry for a key beside `job_conf`.
    pub(super) fn beside(&self, key: &str) -> Option<&Entry> {
        self.cluster.iter().rfind(|entry| entry.key == key)
    }

    pub(super) fn text_beside(&self, key: &str) -> Option<&str> {
        self.beside(key)?.text().ok()
    }

    /// The sum over `worker_ips`, which Oort writes as a list of `HOST:GPUS`.
    pub(super) fn gpus(&self) -> Option<f64> {
        let Content::List(workers) = &self.beside("worker_ips")?.value.content else { return None };
        let gpus_of = |worker: &Rc<Node>| match &worker.content {
            Content::Text(text) => text.rsplit_once(':')?.1.trim().parse::<u32>().ok().map(f64::from),
            _ => None,
        };
        workers.iter().map(gpus_of).sum()
    }
}

pub(super) fn is_blank(text: &str) -> bool {
    text.is_empty() || text == NONE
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
                            key: name.trim().to_owned(),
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
