//! What a run writes, and when it stops.

use crate::Sandbox;
use serde_pickle::{HashableValue, Value};

#[test]
fn the_tables_agree_with_each_other() {
    let sandbox = Sandbox::new();
    assert!(sandbox.ok("run small.toml --set rounds=30").contains("small ran all its rounds: 30 rounds"));
    let (rounds, launches) =
        (sandbox.table("runs/small-1/rounds.csv"), sandbox.table("runs/small-1/participation.csv"));
    for (number, round) in (1..).zip(&rounds) {
        let ended = |outcome: &str, least: u32| {
            let here = launches.iter().filter(|row| row["outcome"] == outcome).filter(|row| {
                let staleness: u32 = row["staleness"].parse().unwrap();
                staleness >= least && row["round"].parse::<u32>().unwrap() + staleness == number
            });
            here.count()
        };
        let sampled = launches.iter().filter(|row| row["round"] == round["round"]).count();
        let counted =
            [sampled, ended("aggregated", 0), ended("aggregated", 1), ended("pruned", 0), ended("dropped", 0)];
        assert_eq!(
            ["sampled", "aggregated", "stale", "pruned", "dropped"].map(|key| round[key].parse::<usize>().unwrap()),
            counted
        );
    }
    for outcome in ["aggregated", "pruned", "dropped", "unfinished"] {
        assert!(launches.iter().any(|row| row["outcome"] == outcome), "nobody was {outcome}");
    }
    assert_eq!(sandbox.perf("runs/small-1", "round"), [0.0, 4.0, 8.0, 12.0, 16.0, 20.0, 24.0, 28.0, 30.0]);
    assert_eq!(sandbox.perf("runs/small-1", "clock")[1], sandbox.column("runs/small-1/rounds.csv", "clock")[3]);
    assert_eq!(sandbox.table("runs/small-1/timing.csv").len(), 30);
    assert_eq!(sandbox.json("runs/small-1/manifest.json")["status"], "finished");
}

#[test]
fn the_pickle_has_oorts_keys() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --out a");
    let mut value = serde_pickle::value_from_slice(&sandbox.read("a/training_perf"), Default::default()).unwrap();
    for key in [HashableValue::String("perf".into()), HashableValue::I64(4), HashableValue::String("top_1: ".into())] {
        let Value::Dict(mut dict) = value else { panic!("{value}") };
        value = dict.remove(&key).unwrap();
    }
    assert_eq!(value, Value::F64(sandbox.perf("a", "top_1")[1]));
}

#[test]
fn the_recorded_config_repeats_the_run_and_another_seed_does_not() {
    let sandbox = Sandbox::new();
    sandbox.write("devices.csv", "client,computation,communication\n1,20,5000\n2,70,900\n3,35,100\n");
    sandbox.ok("run small.toml --set profiles.capacity=devices.csv --out a");
    sandbox.ok("run a/config.toml --out b");
    sandbox.assert_same_bytes("a", "b");
    assert_eq!(sandbox.column("a/clients.csv", "computation")[..4], [20.0, 70.0, 35.0, 20.0]);
    sandbox.ok("run a/config.toml --set seed=2 --out c");
    assert!(sandbox.read("a/model.safetensors") != sandbox.read("c/model.safetensors"));
}

#[test]
fn the_evaluation_interval_changes_no_weight() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --set eval.every=1 --set eval.per_client=true --out a");
    sandbox.ok("run small.toml --set eval.every=100 --out b");
    for file in ["model.safetensors", "rounds.csv", "participation.csv"] {
        assert!(sandbox.read(&format!("a/{file}")) == sandbox.read(&format!("b/{file}")), "{file}");
    }
    assert!(sandbox.perf("a", "client_worst_decile")[6] < sandbox.perf("a", "top_1")[6]);
}

#[test]
fn zero_rounds_only_evaluate_the_given_model() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --out a");
    sandbox.ok("run small.toml --set rounds=0 --set model.init=a/model.safetensors --out b");
    assert_eq!(sandbox.perf("b", "loss"), sandbox.perf("a", "loss")[2..]);
    assert!(
        sandbox.table("b/rounds.csv").is_empty()
            && sandbox.read("a/model.safetensors") == sandbox.read("b/model.safetensors")
    );
}

#[test]
fn rounds_without_an_update_leave_the_model_alone() {
    let sandbox = Sandbox::new();
    assert!(sandbox.ok("run small.toml --set round.deadline_s=0.001 --out a").contains("no update arrived"));
    sandbox.ok("run small.toml --set rounds=0 --out b");
    assert!(sandbox.read("a/model.safetensors") == sandbox.read("b/model.safetensors"));
}

#[test]
fn each_stop_rule_ends_the_run() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --set rounds=12 --out whole");
    let (clocks, accuracies) = (sandbox.column("whole/rounds.csv", "clock"), sandbox.perf("whole", "top_1"));
    sandbox.ok(&format!("run small.toml --set stop.clock_s={} --out clock", clocks[4]));
    assert_eq!(sandbox.perf("clock", "round"), [0.0, 4.0, 5.0]);
    sandbox.ok(&format!("run small.toml --set rounds=12 --set stop.top_1={} --out target", accuracies[1]));
    assert_eq!(sandbox.perf("target", "top_1"), accuracies[..2]);
    sandbox.ok("run small.toml --set rounds=1000000000 --set stop.wall_s=0.2 --out wall");
    let statuses =
        ["clock", "target", "wall"].map(|run| sandbox.json(&format!("{run}/manifest.json"))["status"].clone());
    assert_eq!(statuses, ["finished", "finished", "interrupted"]);
}

#[test]
fn a_diverged_run_says_so_and_keeps_its_history() {
    let sandbox = Sandbox::new();
    sandbox.fails(
        "run small.toml --set client.learning_rate=1e30 --out a",
        1,
        "diverged in round 1: no client's update",
    );
    assert!(sandbox.table("a/participation.csv").iter().any(|row| row["outcome"] == "diverged"));
    assert_eq!(sandbox.json("a/manifest.json")["status"], "diverged");
    assert_eq!(sandbox.perf("a", "round"), [0.0]);
    sandbox.fails("run small.toml --set server.yogi.learning_rate=1e39 --out b", 1, "global model is no longer finite");
    assert!(sandbox.table("b/rounds.csv").len() == 1 && !sandbox.path("b/model.safetensors").exists());
    sandbox.fails(
        "run small.toml --set server.yogi.learning_rate=1e25 --set rounds=1",
        1,
        "the test loss is not finite",
    );
}

#[test]
fn init_writes_a_config_that_learns_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    assert!(sandbox.ok("init").contains("fedclock run fedclock.toml"));
    sandbox.ok("run fedclock.toml --out a");
    assert!(sandbox.perf("a", "top_1")[20] > 80.0, "{:?}", sandbox.perf("a", "top_1"));
    sandbox.fails("init small.toml", 2, "exists already");
    assert_eq!(sandbox.read("small.toml"), crate::SMALL.as_bytes());
}
