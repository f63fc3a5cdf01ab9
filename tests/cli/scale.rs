//! `replay`, `bench`, and runs with many clients or rounds.

use crate::Sandbox;

#[test]
fn a_replay_has_the_schedule_of_a_run_whose_sampler_ignores_utility() {
    let sandbox = Sandbox::new();
    let settings = "small.toml --set sampler.policy=random --set rounds=30";
    sandbox.ok(&format!("run {settings} --out run"));
    let summary = sandbox.ok(&format!("replay {settings} --out replay"));
    for (file, differs) in [("rounds.csv", "train_loss"), ("participation.csv", "utility")] {
        let [mut run, mut replay] = ["run", "replay"].map(|dir| sandbox.table(&format!("{dir}/{file}")));
        run.iter_mut().chain(&mut replay).for_each(|row| drop(row.remove(differs)));
        assert_eq!(run, replay);
    }
    let launches = sandbox.table("replay/participation.csv");
    let used: std::collections::BTreeSet<_> =
        launches.iter().filter(|row| row["outcome"] == "aggregated").map(|row| &row["client"]).collect();
    assert!(summary.contains(&format!("{} of 150 used", used.len())) && summary.contains("wasted"), "{summary}");
    assert!(!sandbox.path("replay/model.safetensors").exists());
    sandbox.fails("replay small.toml --out replay", 2, "already holds a run");
}

#[test]
fn a_replay_with_oort_repeats_and_has_shorter_rounds_than_random() {
    let sandbox = Sandbox::new();
    let ends = [("a", "oort"), ("b", "oort"), ("c", "random")].map(|(out, policy)| {
        sandbox.ok(&format!("replay @configs/quickstart.toml --set sampler.policy={policy} --out {out}"));
        sandbox.column(&format!("{out}/rounds.csv"), "clock")[199]
    });
    assert!(sandbox.read("a/participation.csv") == sandbox.read("b/participation.csv") && 2.0 * ends[0] < ends[2]);
}

#[test]
fn a_million_synthetic_clients_train() {
    let sandbox = Sandbox::new();
    sandbox.ok("run @configs/quickstart.toml --set data.clients=1000000 --set sampler.policy=random --set rounds=20 --set profiles.availability=generated --out a");
    let accuracies = sandbox.perf("a", "top_1");
    assert!(accuracies[4] > accuracies[0] + 20.0, "{accuracies:?}");
    assert!(sandbox.column("a/participation.csv", "client").iter().any(|&client| client > 900_000.0));
}

#[test]
fn bench_rotates_its_cases_and_counts_the_bytes_of_the_model() {
    let sandbox = Sandbox::new();
    let printed = sandbox.ok("bench --workloads mlp --learners 1 --trials 2 --rounds 1 --seconds 0 --out b");
    let trials = sandbox.table("b/trials.csv");
    assert!(trials.iter().map(|row| &row["mode"]).eq(["sync", "bounded", "async", "bounded", "async", "sync"]));
    let column = |name| sandbox.column("b/trials.csv", name);
    // One model of 199,210 floats goes down and one sum comes up, beside 100 jobs and their reports.
    assert!(column("wire_bytes").iter().all(|bytes| (0.0..20_000.0).contains(&(bytes - 8.0 * 199_210.0))));
    assert!(column("round_s").iter().zip(column("samples_per_s")).all(|(s, rate)| (s * rate - 10_000.0).abs() < 1e-6));
    assert!(printed.contains("mlp, bounded, 1 learner") && sandbox.json("b/manifest.json")["status"] == "finished");
    assert!(String::from_utf8(sandbox.read("b/bench.svg")).unwrap().contains("mlp, sync, 1 learner"));
    sandbox.fails("bench --out b", 2, "already holds");
}
