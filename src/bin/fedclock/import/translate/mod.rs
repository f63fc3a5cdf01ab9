//! Which key of a job file becomes which setting, and what each system does where the file is silent.
//!
//! The defaults are those of Oort's `training/argParser.py`, FedScale's `fedscale/cloud/config_parser.py` and REFL's
//! `core/argParser.py`. A setting that could not matter beside the others is not written. The tables of Oort's sampler
//! and of Yogi always are, so that a comparison can turn them on with the system's own values.

mod client;
mod data;
mod example;
mod model;
mod profiles;
mod round;
mod sampler;
mod server;

use super::draft::Draft;
use super::system::{ROUNDS, System};
use example::Example;

pub(super) fn translate(draft: &mut Draft) {
    let example = Example::of(draft);
    top_level(draft, example);
    let model = draft.word("model").unwrap_or("shufflenet_v2_x2_0".into());
    let policy = server::GradientPolicy::read(draft);
    let samples = data::translate(draft, &model);
    if example == Some(Example::Poisoning) {
        example::poisoning(draft);
    }
    model::translate(draft, &model, samples);
    client::translate(draft, policy);
    round::translate(draft);
    sampler::translate(draft);
    server::translate(draft, policy, example);
    if example == Some(Example::Privacy) {
        example::privacy(draft);
    }
    profiles::translate(draft, &model);
    draft.table("eval");
    draft.carry("every", "eval_interval", 5);
}

fn top_level(draft: &mut Draft, example: Option<Example>) {
    let system = draft.system;
    if example.is_none() {
        ask_about_own_code(draft, "executor_entry", &["executor.py", "async_executor.py"]);
    }
    ask_about_own_code(draft, "aggregator_entry", &["aggregator.py", "async_aggregator.py"]);
    if let Some(name) = draft.word("job_name") {
        draft.write("name", name, "job_name");
    }
    if system == System::FedScale && draft.job.has("sample_seed") {
        draft.differs("FedScale never uses sample_seed, so all its runs draw alike. Here it is the seed.");
    }
    draft.carry("seed", "sample_seed", if system == System::Refl { 0 } else { 233 });
    let rounds = draft.key(&ROUNDS);
    draft.carry("rounds", rounds, if system == System::FedScale { 50 } else { 1000 });
}

/// A job may start a program of its own in place of one of the system's.
fn ask_about_own_code(draft: &mut Draft, key: &str, usual_files: &[&str]) {
    let file = draft.job.text_beside(key).and_then(|path| path.rsplit('/').next());
    if file.is_some_and(|file| !usual_files.contains(&file)) {
        let system = draft.system;
        draft.ask(&format!("the job's {key} is code of its own. This config does what {system}'s usual code does."));
    }
}
