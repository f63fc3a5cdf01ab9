//! Runs on a real Slurm cluster, which `scripts/with-slurm` starts around these tests.
//!
//! Its node1 has 8 cores and 4 GPUs, and its node2 has 4 cores and 2 GPUs.

use crate::{Sandbox, repository, stand_ins};
use std::collections::BTreeSet;
use std::path::PathBuf;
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
    let submit = ["sbatch", "--parsable", example.to_str().unwrap(), "small.toml", "--shards=2"];
    let submit = submit.into_iter().chain(sets.split(' '));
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
    assert!(log.contains("Starting 2 shards on node1, node2"), "{log}");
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

#[test]
#[ignore = "needs Slurm: run under scripts/with-slurm"]
fn job_arrays_tune_as_this_machine_does() {
    let sandbox =
        Sandbox::with_study("study = { seeds = 1, tuning_seeds = 1, tune.client.learning_rate = [0.2, 0.1, 1e38] }");
    sandbox.ok("compare study.toml --out local");
    sandbox.ok("compare study.toml --slurm --out arrays");
    for file in ["tuning.csv", "summary.csv"] {
        assert_eq!(sandbox.text(&format!("local/{file}")), sandbox.text(&format!("arrays/{file}")));
    }
    assert!(sandbox.text("arrays/tuning/slurm/array-1.sh").contains(" resume "), "the last step takes a trial further");
}

/// A sandbox with stand-ins for the driver and NVRTC, and the variables that make jobs use them.
fn with_stand_ins() -> (Sandbox, [(&'static str, PathBuf); 3]) {
    let sandbox = Sandbox::new();
    let folder = sandbox.path("lib");
    stand_ins::install_driver(&folder);
    stand_ins::install_nvrtc(&folder.join("libnvrtc.so.13"), (13, 2), "90");
    let variables =
        [("LD_LIBRARY_PATH", folder.clone()), ("FEDCLOCK_NVRTC", folder), ("XDG_CACHE_HOME", sandbox.path("cache"))];
    (sandbox, variables)
}

const SHORT_RUN: &str = "tests/fixtures/pytorch/linear/config.toml";

#[test]
#[ignore = "needs Slurm: run under scripts/with-slurm"]
fn however_a_job_asks_its_learners_get_all_of_its_gpus_and_cores() {
    let (sandbox, variables) = with_stand_ins();
    // Slurm runs this at the start of each task, where it writes down what the task has.
    let prolog = "#!/bin/sh\necho $SLURMD_NODENAME:$SLURM_CPUS_ON_NODE:$CUDA_VISIBLE_DEVICES >>tasks-$SLURM_JOB_ID\n";
    sandbox.write("prolog", prolog);
    assert!(Command::new("chmod").arg("+x").arg(sandbox.path("prolog")).status().unwrap().success());

    // The options of a job, and the cores and GPUs that they amount to on each node.
    let cases: [(&str, &[(usize, usize)]); 12] = [
        ("--nodes=2 --gpus=6", &[(1, 4), (1, 2)]),
        ("--nodes=2 --gpus-per-node=2", &[(1, 2), (1, 2)]),
        ("--nodes=2 --gres=gpu:fake:1 --mem=500", &[(1, 1), (1, 1)]),
        ("--nodes=2 --ntasks-per-node=2 --gpus-per-task=1 --cpus-per-task=2", &[(4, 2), (4, 2)]),
        ("--ntasks=6 --gpus-per-task=1", &[(4, 4), (2, 2)]),
        ("--nodes=1 --nodelist=node1 --ntasks=4 --ntasks-per-gpu=2", &[(4, 2)]),
        ("--nodes=1 --nodelist=node1 --gpus=3 --ntasks-per-gpu=2", &[(6, 3)]),
        ("--nodes=2 --gpus=6 --cpus-per-gpu=2", &[(8, 4), (4, 2)]),
        ("--nodes=2 --gpus=6 --mem-per-gpu=500", &[(1, 4), (1, 2)]),
        ("--nodes=2 --exclusive --gpus-per-node=1", &[(8, 4), (4, 2)]),
        ("--nodes=2 --ntasks-per-node=2 --gpus-per-node=2 --gpu-bind=single:1", &[(2, 2), (2, 2)]),
        ("--ntasks=3 --cpus-per-task=4", &[(8, 0), (4, 0)]),
    ];
    let run = format!(
        "{} run {} --slurm --out $SLURM_JOB_ID",
        env!("CARGO_BIN_EXE_fedclock"),
        repository(SHORT_RUN).display()
    );
    let submit = |options: &str| {
        let mut sbatch = Command::new("sbatch");
        sbatch.args(options.split(' ')).args(["--parsable", "--wrap", &run]).current_dir(sandbox.path(""));
        let output = sbatch.envs(variables.clone()).env("SLURM_TASK_PROLOG", sandbox.path("prolog")).output().unwrap();
        assert!(output.status.success(), "{options}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    let jobs = cases.map(|(options, _)| submit(options));
    for (job, (options, expected)) in jobs.iter().zip(cases) {
        wait_until(options, || !slurm(&sandbox, &["squeue", "--noheader", "--format=%i"]).lines().any(|id| id == job));
        let log = String::from_utf8(sandbox.read(&format!("slurm-{job}.out"))).unwrap();
        let (learners, device) = match expected.iter().map(|&(_, gpus)| gpus).sum() {
            0 => (expected.len(), "cpu"),
            gpus => (gpus, "cuda"),
        };
        assert!(log.contains(&format!("{learners} learners on {device}")), "{options}: {log}");
        assert_eq!(sandbox.json(&format!("{job}/manifest.json"))["status"], "finished", "{options}: {log}");
        assert_eq!(tasks_of(&sandbox, job), expected, "{options}: {log}");
    }
}

/// The cores and GPUs of a job's tasks in order of their nodes, where equal tasks on one node count once.
fn tasks_of(sandbox: &Sandbox, job: &str) -> Vec<(usize, usize)> {
    let text = String::from_utf8(sandbox.read(&format!("tasks-{job}"))).unwrap();
    let distinct: BTreeSet<&str> = text.lines().collect();
    let resources = |line: &str| {
        let [_node, cores, gpus] = line.split(':').collect::<Vec<_>>()[..] else { panic!("{line}") };
        (cores.parse().unwrap(), gpus.split_terminator(',').count())
    };
    distinct.into_iter().map(resources).collect()
}

#[test]
#[ignore = "needs Slurm: run under scripts/with-slurm"]
fn a_job_array_uses_its_gpus_or_passes_on_why_not() {
    let (sandbox, variables) = with_stand_ins();
    let compare = |options: &str| {
        let line = format!("compare @{SHORT_RUN} --vary client.learning_rate=0.1,0.2 --seeds 1 --slurm {options}");
        let output = sandbox.command(&line).envs(variables.clone()).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{line}: {stderr}");
        stderr
    };
    compare("--sbatch=--ntasks=2 --sbatch=--gpus-per-task=1 --sbatch=--nodes=1 --out gpus");
    let entries = std::fs::read_dir(sandbox.path("gpus")).unwrap().map(|entry| entry.unwrap().file_name());
    let runs: Vec<_> = entries.map(|name| name.into_string().unwrap()).filter(|name| name.contains("-seed-")).collect();
    assert_eq!(runs.len(), 2);
    for run in runs {
        let manifest = sandbox.json(&format!("gpus/{run}/manifest.json"));
        assert!(manifest["device"].as_str().unwrap().starts_with("cuda"), "{manifest}");
        let log = String::from_utf8(sandbox.read(&format!("gpus/slurm/{run}.log"))).unwrap();
        assert!(log.contains("Starting 2 learners"), "{log}");
    }

    let stderr = compare("--out none");
    assert!(stderr.contains("Using the CPU, because on node") && stderr.contains("ask with --gpus"), "{stderr}");
}
