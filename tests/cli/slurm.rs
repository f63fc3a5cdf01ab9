//! Runs on a real Slurm cluster of two nodes, which `scripts/with-slurm` starts around these tests.

use crate::{Sandbox, repository};
use std::process::Command;
use std::time::{Duration, Instant};

/// Runs one of Slurm's commands, with `fedclock` on the path of its jobs.
fn slurm(sandbox: &Sandbox, words: &[&str]) -> String {
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_fedclock")).parent().unwrap().display();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(sandbox.path("")).env("CUDA_VISIBLE_DEVICES", "");
    let output = command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap())).output().unwrap();
    assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn wait_until(what: &str, done: impl Fn() -> bool) {
    let began = Instant::now();
    while !done() {
        assert!(began.elapsed() < Duration::from_secs(300), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn outside_an_allocation_the_flag_is_refused() {
    let output = Sandbox::new().command("run small.toml --slurm").env_remove("SLURM_JOB_ID").output().unwrap();
    assert!(
        output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("use sbatch or salloc")
    );
}

#[test]
#[ignore = "needs Slurm: run under scripts/with-slurm"]
fn a_requeued_job_on_two_nodes_gives_the_bytes_of_a_local_run() {
    let sandbox = Sandbox::new();
    let example = repository("examples/slurm.sbatch");
    let sets = "--set rounds=1500 --set eval.every=100";
    let submit = ["sbatch", "--parsable", example.to_str().unwrap(), "small.toml"].into_iter().chain(sets.split(' '));
    let job = slurm(&sandbox, &submit.collect::<Vec<_>>());
    let (run, log) = (format!("runs/small-job-{job}"), sandbox.path(&format!("slurm-{job}.out")));
    let log = || std::fs::read_to_string(&log).unwrap_or_default();
    wait_until("it trains", || log().contains("round 100/") || log().contains("error"));
    slurm(&sandbox, &["scontrol", "requeue", &job]);
    let state = || slurm(&sandbox, &["squeue", "--noheader", "--format=%T", "--jobs", &job]);
    wait_until("it ends", || state().is_empty());

    let (manifest, log) = (sandbox.json(&format!("{run}/manifest.json")), log());
    assert!(manifest["status"] == "finished" && manifest["resumes"] == 1 && manifest["learners"] == 2, "{log}");
    assert!(log.contains("Starting 2 learners on node1, node2") && log.contains(" from round "), "{log}");
    sandbox.ok(&format!("run small.toml {sets} --out local"));
    sandbox.assert_same_bytes("local", &run);
}

#[test]
#[ignore = "needs Slurm: run under scripts/with-slurm"]
fn a_job_array_gives_the_summary_of_a_local_comparison() {
    let (sandbox, line) = (Sandbox::new(), "compare small.toml --vary sampler.policy=random,oort --seeds 2");
    sandbox.ok(&format!("{line} --out local"));
    sandbox.fails(&format!("{line} --slurm --sbatch=--partition=none --out a"), 1, "sbatch ended with");
    let folder = "it's%a$(id)";
    sandbox.ok(&format!("{line} --slurm --sbatch=--time=5 --out {folder}"));
    assert!(sandbox.read("local/summary.csv") == sandbox.read(&format!("{folder}/summary.csv")));
    let script = sandbox.read(&format!("{folder}/slurm/array-1.sh"));
    sandbox.ok(&format!("{line} --slurm --threads 1 --out {folder}"));
    assert!(script == sandbox.read(&format!("{folder}/slurm/array-1.sh")), "nothing is submitted twice");
}
