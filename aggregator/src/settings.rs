//! An experiment's settings as one TOML table, and which of them a run may change as it goes on.

use crate::experiment::Experiment;
use fedclock_base::{Error, Result, Unused, is_within};
use fedclock_protocol::WorkRule;
use fedclock_python::PythonConfig;
use serde::{Deserialize, Serialize};
use std::path::Path;
use toml::{Table, Value};

/// The settings that may change on resume. The interpreter is one of them, because PyTorch's version is checked
/// separately, as a part of the device's name.
const MAY_CHANGE: [&str; 3] = ["rounds", "stop", "python"];

fn value_of(section: impl Serialize) -> Result<Value> {
    Value::try_from(section).map_err(|cause| Error::Input(format!("cannot record the config: {cause}")))
}

fn unreadable(cause: toml::de::Error) -> Error {
    Error::Input(format!("unreadable settings: {cause}"))
}

impl Experiment {
    /// Every setting, laid out as in a config file.
    pub(crate) fn settings(&self) -> Result<Table> {
        let mut settings: Table = self.learner_settings.parse().map_err(unreadable)?;
        // TOML has no whole numbers from 2⁶³ on.
        let seed = i64::try_from(self.seed).map_or_else(|_| self.seed.to_string().into(), Value::from);
        // A program can give the learners another seed than the aggregator, which no config file can.
        if let Some(learner_seed) = settings.insert("seed".into(), seed.clone()).filter(|other| *other != seed) {
            settings.insert("learner_seed".into(), learner_seed);
        }
        let mut sampler = value_of(&self.sampler)?;
        sampler["policy"] = self.policy_name().into();
        let mut server = value_of(&self.server)?;
        server["aggregate"] = self.rule_name().into();
        let sections = [
            ("name", self.name.as_str().into()),
            ("rounds", self.rounds.into()),
            ("round", value_of(&self.round)?),
            ("sampler", sampler),
            ("server", server),
            ("profiles", value_of(&self.profiles)?),
            ("eval", value_of(&self.eval)?),
            ("stop", value_of(&self.stop)?),
            ("checkpoint", value_of(&self.checkpoint)?),
        ];
        settings.extend(sections.map(|(key, value)| (key.to_owned(), value)));
        Ok(settings)
    }

    /// The rule by which the learners work out a launch's steps and batch size.
    pub(crate) fn work_rule(&self) -> Result<WorkRule> {
        #[derive(Deserialize)]
        struct LearnerSettings {
            #[serde(default)]
            client: WorkRule,
        }
        let settings: LearnerSettings = toml::from_str(&self.learner_settings).map_err(unreadable)?;
        Ok(settings.client)
    }

    /// The `[python]` section.
    pub(crate) fn interpreter(&self) -> Result<PythonConfig> {
        let section = self.settings()?.remove("python");
        section.map_or(Ok(PythonConfig::default()), |section| section.try_into().map_err(unreadable))
    }

    /// The text of the run's `config.toml`.
    pub(crate) fn recorded_config(&self) -> Result<String> {
        if self.config_text.is_empty() { Ok(self.settings()?.to_string()) } else { Ok(self.config_text.clone()) }
    }

    /// The settings without those of the wall clock, on which no result depends.
    pub fn decisive_settings(&self) -> Result<Table> {
        let mut settings = self.settings()?;
        settings.remove("checkpoint");
        if let Some(stop) = settings.get_mut("stop").and_then(Value::as_table_mut) {
            stop.remove("wall_s");
        }
        Ok(settings)
    }

    /// The first setting that would give this experiment other results than `earlier`, in words.
    pub fn difference_from(&self, earlier: &Self) -> Result<Option<String>> {
        let changes = changes(&earlier.decisive_settings()?, &self.decisive_settings()?);
        Ok(changes.first().map(Change::to_string))
    }

    /// Warns of each of the `unused` settings that the user chose.
    pub fn warn_of(&self, unused: &Unused) {
        let chosen = self.chosen_keys.clone().unwrap_or_else(|| self.keys_chosen_by_hand());
        self.despite_plans(unused.clone()).warn_of(chosen.iter().map(String::as_str));
    }

    /// A program that fills in an experiment itself has chosen every key that it wrote in the learners' settings.
    fn keys_chosen_by_hand(&self) -> Vec<String> {
        let mut keys = self.learner_settings.parse().map(|table| dotted_keys(&table)).unwrap_or_default();
        if self.eval.per_client {
            keys.push("eval.per_client".into());
        }
        keys
    }
}

/// The value of a dotted key.
pub fn setting<'a>(settings: &'a Table, key: &str) -> Option<&'a Value> {
    let mut parts = key.split('.');
    let first = settings.get(parts.next()?)?;
    parts.try_fold(first, |value, part| value.get(part))
}

/// The dotted key of every value in `settings` that is not itself a table.
pub fn dotted_keys(settings: &Table) -> Vec<String> {
    let keys_of = |(name, value): (&String, &Value)| match value {
        Value::Table(inner) => dotted_keys(inner).iter().map(|key| format!("{name}.{key}")).collect(),
        _ => vec![name.clone()],
    };
    settings.iter().flat_map(keys_of).collect()
}

/// A setting that differs between a stored run and an experiment.
pub(crate) struct Change {
    pub(crate) key: String,
    then: Option<Value>,
    now: Option<Value>,
}

/// What a changed setting means for a run that goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Consequence {
    /// It only moves the run's end.
    Harmless,
    /// It names an input at another place. The digest of that input shows whether it is the same.
    InputMoved,
    /// It hands another path to the user's own code, and nothing tells whether the files there are the same.
    Unverifiable,
    /// The run would become a mixture of two experiments.
    OtherExperiment,
}

impl Change {
    /// Whether fedclock has gained the setting since the run began, and it still has its value in `defaults`.
    pub(crate) fn is_new_default(&self, defaults: &Table) -> bool {
        self.then.is_none() && self.now.as_ref() == setting(defaults, &self.key)
    }

    pub(crate) fn consequence(&self) -> Consequence {
        if MAY_CHANGE.iter().any(|free| is_within(&self.key, free)) {
            return Consequence::Harmless;
        }
        let is_move = match (self.then.as_ref().and_then(hook_name), self.now.as_ref().and_then(hook_name)) {
            (Some(then), Some(now)) => then == now,
            _ => false,
        };
        let is_argument = self.key.split('.').nth(1) == Some("args");
        match (is_move, is_argument) {
            (true, false) => Consequence::InputMoved,
            (true, true) => Consequence::Unverifiable,
            (false, _) => Consequence::OtherExperiment,
        }
    }
}

/// For an absolute path, the name of the Python function that follows it, which is empty for a plain file.
fn hook_name(value: &Value) -> Option<&str> {
    let path = value.as_str().filter(|text| Path::new(text).is_absolute())?;
    Some(path.rsplit_once(".py:").map_or("", |(_, function)| function))
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let shown = |value: &Option<Value>| value.as_ref().map_or("unset".into(), Value::to_string);
        let sentence = format!("{} was {}, and is {}", self.key, shown(&self.then), shown(&self.now));
        f.write_str(&sentence.replace(char::is_control, " "))
    }
}

pub(crate) fn changes(then: &Table, now: &Table) -> Vec<Change> {
    let mut found = Vec::new();
    for name in then.keys().chain(now.keys().filter(|name| !then.contains_key(*name))) {
        match (then.get(name), now.get(name)) {
            (Some(Value::Table(then)), Some(Value::Table(now))) => {
                let inner = changes(then, now).into_iter();
                found.extend(inner.map(|change| Change { key: format!("{name}.{}", change.key), ..change }));
            }
            (then, now) if then != now => {
                found.push(Change { key: name.clone(), then: then.cloned(), now: now.cloned() });
            }
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_has_chosen_what_it_wrote_or_turned_on() {
        let mut experiment = Experiment { learner_settings: "data.clients = 5".into(), ..Experiment::default() };
        assert_eq!(experiment.keys_chosen_by_hand(), ["data.clients"]);
        experiment.eval.per_client = true;
        assert_eq!(experiment.keys_chosen_by_hand(), ["data.clients", "eval.per_client"]);
    }

    #[test]
    fn only_the_path_of_an_input_counts_as_a_move() {
        for (key, then, now, expected) in [
            ("stop.top_1", "80", "90", Consequence::Harmless),
            ("data.path", "'/a'", "'/b'", Consequence::InputMoved),
            ("model.python", "'/a.py:f'", "'/b.py:f'", Consequence::InputMoved),
            ("model.python", "'/a.py:f'", "'/a.py:g'", Consequence::OtherExperiment),
            ("data.args.root", "'/a'", "'/b'", Consequence::Unverifiable),
            ("profiles.capacity", "'generated'", "'/b'", Consequence::OtherExperiment),
        ] {
            let [then, now] = [then, now].map(|value| format!("{key} = {value}").parse().unwrap());
            let found = changes(&then, &now);
            assert_eq!((found[0].key.as_str(), found[0].consequence()), (key, expected));
        }
    }
}
