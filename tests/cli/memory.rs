//! A run that cannot fit in memory is refused before it trains, and sparing memory changes no result.

use crate::Sandbox;
use std::process::Command;

/// About 99 million parameters, which are 379 MiB.
const HUGE: &str = "--set model.layers=[{type='linear',features=1400000},{type='linear',features=10}]";

/// The exit code and the standard error.
fn outcome(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

fn with_gib(sandbox: &Sandbox, gib: &str, arguments: &str) -> (Option<i32>, String) {
    outcome(sandbox.command(&format!("run small.toml --threads 2 {arguments}")).env("FEDCLOCK_MEMORY_GIB", gib))
}

#[test]
fn a_run_says_what_it_needs_and_which_setting_lowers_that() {
    let sandbox = Sandbox::new();
    let (code, log) = with_gib(&sandbox, "1", &format!("{HUGE} --out a"));
    assert!(code == Some(2) && log.matches("not enough memory").count() == 1, "{log}");
    // The aggregator and the learner each hold a version, of 1,400,000 × 71 + 10 parameters.
    assert!(log.contains("758 MiB for versions of the model") && log.contains("lower --threads"), "{log}");
    assert!(!sandbox.path("a").exists());

    let (code, log) = with_gib(&sandbox, "plenty", "--out a");
    assert!(code == Some(2) && log.contains("FEDCLOCK_MEMORY_GIB is \"plenty\""), "{log}");
}

#[test]
fn a_model_so_large_that_learners_spare_memory_gives_the_same_bytes_however_it_is_trained() {
    let sandbox = Sandbox::new();
    // It has 8.6 million parameters.
    let layers = "[{type='linear',features=2900},{type='linear',features=2900},{type='linear',features=10}]";
    let sets = format!("--set model.layers={layers} --set client.steps=1 --set data.clients=15 --set rounds=1");
    sandbox.ok(&format!("run small.toml {sets} --threads 1 --out a"));
    sandbox.ok(&format!("run small.toml {sets} --threads 3 --shards 2 --out b"));
    sandbox.assert_same_bytes("a", "b");
}

#[test]
fn versions_that_might_not_fit_are_only_a_warning() {
    let sandbox = Sandbox::new();
    // The model has 6 kB, so 1,001 versions in each of two processes pass 10 MiB.
    let sets = "--set round.staleness=1000 --set rounds=1000 --set stop.top_1=1";
    let (code, log) = with_gib(&sandbox, "0.01", &format!("{sets} --out a"));
    assert!(code == Some(0) && log.contains("keep 1001 versions") && log.contains("lower round.staleness"), "{log}");
}

#[test]
#[cfg(target_os = "linux")]
fn under_a_limit_on_the_address_space_there_is_one_message_and_no_abort() {
    let sandbox = Sandbox::new();
    let large_batch = "--set model.layers=[{type='linear',features=100000},{type='relu'},{type='linear',features=10}] \
                       --set client.batch_size=5000 --set data.clients=3000";
    for (sets, largest_part) in [(HUGE, "the models in training"), (large_batch, "activations")] {
        let run = sandbox.command(&format!("run small.toml {sets} --threads 2 --out a"));
        let mut limited = Command::new("sh");
        limited.args(["-c", "ulimit -v 1048576 && exec \"$@\"", "sh"]).arg(run.get_program()).args(run.get_args());
        let (code, log) = outcome(limited.current_dir(sandbox.path("")).env("CUDA_VISIBLE_DEVICES", ""));
        assert!(code == Some(2) && log.contains("`ulimit -v`") && !log.contains("lost the learner"), "{log}");
        let first_part = log.split_once("The largest parts are:\n").unwrap().1.lines().next().unwrap();
        assert!(first_part.contains(largest_part), "{log}");
    }
}
