//! What clients keep between launches, and how it is stored.

use crate::Sandbox;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// Every kind of built-in state at once, with few enough clients that each comes back.
const STATEFUL: &str = "--set data.clients=25 --set client={algorithm='scaffold',local=['3.*'],learning_rate=0.01} \
                        --set compression={upload='random-k',keep=0.5,error_feedback=true} --set attack.kind=noise";

impl Sandbox {
    fn state_files(&self, run: &str) -> BTreeMap<PathBuf, std::time::SystemTime> {
        let files = self.path(run).join("checkpoints/clients").read_dir().unwrap().map(Result::unwrap);
        files.map(|file| (file.path(), file.metadata().unwrap().modified().unwrap())).collect()
    }
}

#[test]
fn any_number_of_learners_and_a_resume_give_the_same_bytes() {
    let sandbox = Sandbox::new();
    for (name, own_sets) in [
        ("rounds", STATEFUL.to_owned()),
        ("async", format!("{STATEFUL} --set round.mode=async")),
        ("median", format!("{STATEFUL} --set round.mode=async --set server.aggregate=median --set attack.kind=alie")),
        ("private", "--set privacy={clip=1,noise_multiplier=1} --set round.mode=async".to_owned()),
    ] {
        for learners in [1, 2, 7] {
            sandbox.ok(&format!("run small.toml {own_sets} --learners {learners} --out {name}-{learners}"));
            sandbox.assert_same_bytes(&format!("{name}-1"), &format!("{name}-{learners}"));
        }
        sandbox.assert_resumes_like_a_whole_run(&format!("{name}-7"), &own_sets);
    }
    let rows = sandbox.table("async-1/participation.csv");
    let aggregated = rows.iter().filter(|row| row["outcome"] == "aggregated");
    let mut steps: Vec<(u32, &String)> = aggregated
        .map(|row| (row["round"].parse::<u32>().unwrap() + row["staleness"].parse::<u32>().unwrap(), &row["client"]))
        .collect();
    steps.sort();
    assert!(steps.windows(2).any(|pair| pair[0] == pair[1]), "no client was in one step twice");
}

#[test]
fn a_checkpoint_writes_only_the_states_that_changed() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --set client.algorithm=scaffold --out a");
    let before = sandbox.state_files("a");
    sandbox.ok("resume a --rounds 7");
    let after = sandbox.state_files("a");
    let written = after.iter().filter(|&(path, time)| before.get(path) != Some(time)).count();
    let updates = sandbox.column("a/rounds.csv", "aggregated").pop().unwrap();
    assert!(written as f64 == updates && before.len() > 2 * written, "{written} of {} for {updates}", after.len());
}

#[test]
fn a_damaged_state_is_never_used() {
    let sandbox = Sandbox::new();
    sandbox.ok(&format!("run small.toml {STATEFUL} --out a"));
    for path in sandbox.state_files("a").keys() {
        let mut bytes = std::fs::read(path).unwrap();
        bytes[100] ^= 1;
        std::fs::write(path, bytes).unwrap();
    }
    sandbox.fails("resume a --rounds 9", 2, "it has changed since it was written; mend that, or delete this folder");
    std::fs::remove_dir_all(sandbox.path("a/checkpoints")).unwrap();
    sandbox.ok("resume a --rounds 9");
    sandbox.ok(&format!("run small.toml {STATEFUL} --set rounds=9 --out whole"));
    sandbox.assert_same_bytes("whole", "a");
}

#[test]
fn states_that_cannot_fit_on_the_disk_are_refused_at_the_start() {
    let sandbox = Sandbox::new();
    // A million states of 28 MB each.
    let model = "model.layers=[{type='linear',features=100000},{type='linear',features=10}]";
    let sets = format!("--set {model} --set data.clients=1000000 --set rounds=1000000 --set client.algorithm=scaffold");
    sandbox.fails(&format!("run small.toml {sets} --set profiles.availability=always --out a"), 2, "states need 28");
    assert!(!sandbox.path("a").exists());
}
