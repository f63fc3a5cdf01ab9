//! A config file and its `--set` changes, checked and completed. Each crate owns the type of its section.

mod choices;
mod explain;
mod source;
#[cfg(test)]
mod tests;

pub(crate) use choices::Choices;

use fedclock_aggregator::{CheckpointConfig, EvalConfig, Experiment, RoundConfig, ServerConfig, StopConfig};
use fedclock_base::{Error, Invalid, Result, Unused, check, read_text};
use fedclock_learner::{ClientConfig, DataConfig, ModelConfig, Settings};
use fedclock_profiles::ProfilesConfig;
use fedclock_python::PythonConfig;
use fedclock_sampler::SamplerConfig;
use serde::{Deserialize, Serialize};
use source::Source;
use std::path::Path;

const LIMIT_MIB: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    name: Option<String>,
    seed: u64,
    rounds: u32,
    data: DataConfig,
    model: ModelConfig,
    client: ClientConfig,
    round: RoundConfig,
    sampler: SamplerConfig,
    server: ServerConfig,
    profiles: ProfilesConfig,
    eval: EvalConfig,
    stop: StopConfig,
    checkpoint: CheckpointConfig,
    #[serde(skip_serializing_if = "PythonConfig::is_default")]
    python: PythonConfig,
}

impl Default for Config {
    fn default() -> Self {
        let (data, model, client, round, sampler, server, profiles, eval, stop, checkpoint, python) =
            Default::default();
        Self {
            name: None,
            seed: 1,
            rounds: 100,
            data,
            model,
            client,
            round,
            sampler,
            server,
            profiles,
            eval,
            stop,
            checkpoint,
            python,
        }
    }
}

/// The experiment of a config file, after a warning for each of the user's settings that has no effect.
pub(crate) fn load_experiment(path: &Path, sets: &[String]) -> Result<Experiment> {
    let (config, choices) = Config::load_with_choices(path, sets)?;
    let mut experiment = config.experiment()?;
    experiment.chosen_keys = Some(choices.warn());
    Ok(experiment)
}

impl Config {
    /// It warns of nothing, which suits a config that is read again.
    pub(crate) fn load(path: &Path, sets: &[String]) -> Result<Self> {
        Ok(Self::load_with_choices(path, sets)?.0)
    }

    pub(crate) fn load_with_choices(path: &Path, sets: &[String]) -> Result<(Self, Choices)> {
        Self::parse_with_choices(path, &read_text(path, LIMIT_MIB)?.0, sets)
    }

    /// `path` names `text` in errors, and anchors its relative paths.
    pub(crate) fn parse(path: &Path, text: &str, sets: &[String]) -> Result<Self> {
        Ok(Self::parse_with_choices(path, text, sets)?.0)
    }

    fn parse_with_choices(path: &Path, text: &str, sets: &[String]) -> Result<(Self, Choices)> {
        let (source, table) = Source::parse(path, text, sets)?;
        // Beside a named policy it is kept for a comparison, but beside the default one it is an oversight.
        if table.get("sampler").is_some_and(|keys| keys.get("python").is_some() && keys.get("policy").is_none()) {
            let problem = "has no use without sampler.policy; set that to \"python\"";
            return Err(source.blame(&Invalid::new("sampler.python", problem)));
        }
        let mut config: Self =
            serde_path_to_error::deserialize(table.clone()).map_err(|error| source.blame(&explain::explain(&error)))?;
        config.validate().map_err(|invalid| source.blame(&invalid))?;
        let Self { data, model, sampler, profiles, python, .. } = &mut config;
        let files =
            [data.paths_mut(), model.paths_mut(), sampler.paths_mut(), profiles.paths_mut(), python.paths_mut()];
        for (key, file) in files.into_iter().flatten() {
            *file = source.absolute(key, file)?;
        }
        config.name.get_or_insert_with(|| path.file_stem().unwrap_or_default().to_string_lossy().into_owned());
        config.fill_defaults();
        let choices = Choices::new(&config, &table, source.set_keys(&table), source.replaced(&table));
        Ok((config, choices))
    }

    fn fill_defaults(&mut self) {
        self.data.fill_defaults();
        self.model.fill_defaults();
        self.client.fill_defaults();
        self.round.fill_defaults();
    }

    /// The config of a file that names this one's data source and nothing else.
    fn defaults(&self) -> Self {
        let source = format!("data.source = {:?}", self.data.source_name());
        // Python data is no source, and brings no defaults of its own.
        let mut defaults: Self = toml::from_str(&source).unwrap_or_default();
        defaults.fill_defaults();
        defaults
    }

    pub(crate) fn data(&self) -> &DataConfig {
        &self.data
    }

    /// The settings that have no effect, as far as that is known before the data is loaded.
    fn unused(&self) -> Unused {
        let mut unused = self.learner_settings().unused();
        unused.merge(self.aggregator_settings().unused());
        unused
    }

    /// The same experiment with the seed that comes `offset` after this one.
    pub(crate) fn with_later_seed(&self, offset: u64) -> Result<Self> {
        let config = Self { seed: self.seed + offset, ..self.clone() };
        config.validate()?;
        Ok(config)
    }

    fn validate(&self) -> Result<(), Invalid> {
        check::between("seed", self.seed, 0, i64::MAX as u64)?;
        self.learner_settings().validate()?;
        self.aggregator_settings().validate()
    }

    fn learner_settings(&self) -> Settings {
        Settings::new(self.seed, self.data.clone(), self.model.clone(), self.client.clone())
            .with_interpreter(self.python.clone())
    }

    fn aggregator_settings(&self) -> Experiment {
        let Self { name, seed, rounds, round, sampler, server, profiles, eval, stop, checkpoint, .. } = self.clone();
        let mut experiment = Experiment::default();
        (experiment.name, experiment.seed, experiment.rounds) = (name.unwrap_or_default(), seed, rounds);
        (experiment.round, experiment.sampler, experiment.server) =
            (round, sampler.with_interpreter(self.python.clone()), server);
        (experiment.profiles, experiment.eval, experiment.stop) = (profiles, eval, stop);
        experiment.checkpoint = checkpoint;
        (experiment.data_set, experiment.model) = (self.data.source_name().into(), self.model.name().into());
        experiment
    }

    pub(crate) fn experiment(&self) -> Result<Experiment> {
        let mut experiment = self.aggregator_settings();
        experiment.learner_settings = self.learner_settings().to_toml()?;
        experiment.chosen_keys = Some(Vec::new());
        experiment.config_text =
            toml::to_string(self).map_err(|cause| Error::Input(format!("cannot record the config: {cause}")))?;
        Ok(experiment)
    }
}
