//! Playing an experiment's schedule without training.

use crate::config::{Choices, Config};
use crate::learners::Compute;
use crate::log;
use crate::options::{Event, Options};
use crate::outcome::Run;
use crate::run::{check_not_cancelled, in_new_folder, pass_on, with_report};
use crate::runtime::block_on;
use fedclock_aggregator::replay_examined;
use fedclock_base::{Result, is_within};

/// The settings that shape a model's training or evaluation, and not the schedule.
const OF_TRAINING: [&str; 20] = [
    "data.normalize",
    "data.augment",
    "model.engine",
    "model.init",
    "client.learning_rate",
    "client.momentum",
    "client.weight_decay",
    "client.proximal_mu",
    "client.clip_norm",
    "client.decay",
    "client.optimizer",
    "client.python",
    "client.args",
    "compression.error_feedback",
    "privacy",
    "attack",
    "round.stale_exponent",
    "server",
    "eval",
    "checkpoint",
];

/// Runs the clock, the device profiles and the sampling policy of `config`, with a stand-in for each client's loss in
/// place of training. It is quick enough for millions of clients, and fills in [`Run::usage`].
pub fn replay(config: &Config, mut options: Options) -> Result<Run> {
    log::ensure_subscriber();
    options.validate_for_new_work()?;
    if options.compute != Compute::default() {
        tracing::warn!("learners, threads, shards and device have no effect, since a replay trains nothing");
    }
    let (mut settings, mut choices) = config.settings_and_choices()?;
    mark_training_unused(&mut choices);
    settings.chosen_keys = choices.warn_of_unused();

    let (conclusion, usage) = in_new_folder(&settings, &options.destination(), |settings, destination| {
        let experiment = settings.experiment()?;
        let (description, findings) = fedclock_learner::examine(&experiment.learner_settings, experiment.questions())?;
        check_not_cancelled(&options.cancel)?;
        experiment.warn_of(&findings.unused);
        let observe = |event: fedclock_aggregator::Event| pass_on(event, experiment.rounds, &mut options.observer);
        block_on(replay_examined(&experiment, description, &findings, destination, &options.cancel, observe))
    })?;
    let run = Run { usage: Some(usage), ..Run::new(settings.name(), conclusion) };
    options.observer.tell(Event::RunEnded(&run));
    with_report(run)?.unless_failed()
}

/// A config file is meant for `run` too, so its settings of training are no oversight. Those of a `--set` are, and so is
/// a target that will never end the replay.
fn mark_training_unused(choices: &mut Choices) {
    let is_of_training = |key: &&str| OF_TRAINING.iter().any(|outer| is_within(key, outer));
    let set_for_training: Vec<String> = choices.set_keys().filter(is_of_training).map(str::to_owned).collect();
    for key in set_for_training.iter().map(String::as_str).chain(["stop.top_1"]) {
        choices.unused.add(&[key], "a replay trains and evaluates nothing");
    }
}
