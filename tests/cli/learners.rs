//! Nothing about learners shows in a result, and none is left behind.

use crate::Sandbox;

#[test]
fn any_number_of_learners_and_threads_gives_the_same_bytes() {
    let sandbox = Sandbox::new();
    for participants in [2, 100] {
        let run = |name: &str, workers: &str| {
            sandbox.ok(&format!(
                "run small.toml --set round.participants={participants} {workers} --out {name}{participants}"
            ));
            sandbox.assert_same_bytes(&format!("a{participants}"), &format!("{name}{participants}"));
        };
        run("a", "--learners 1 --threads 1");
        run("b", "--learners 2 --threads 3");
        run("c", "--learners 7");
        assert_eq!(sandbox.json(&format!("c{participants}/manifest.json"))["learners"], 7);
    }
}

#[test]
fn every_policy_learns_in_both_modes_with_the_same_bytes_for_any_number_of_learners() {
    let sandbox = Sandbox::new();
    for policy in ["random", "oort", "power-of-choice", "fedcs", "refl", "pisces"] {
        for mode in ["rounds", "async"] {
            let sets = format!("--set sampler.policy={policy} --set round.mode={mode} --set data.synthetic.iid=true");
            for learners in [1, 3] {
                sandbox.ok(&format!(
                    "run small.toml {sets} --set rounds=12 --learners {learners} --out {policy}-{mode}-{learners}"
                ));
            }
            sandbox.assert_same_bytes(&format!("{policy}-{mode}-1"), &format!("{policy}-{mode}-3"));
            let losses = sandbox.perf(&format!("{policy}-{mode}-1"), "loss");
            assert!(losses.is_sorted_by(|a, b| a > b), "{policy} {mode}: {losses:?}");
            sandbox.ok(&format!("replay small.toml {sets} --out {policy}-{mode}"));
        }
    }
}

#[cfg(unix)]
mod signals {
    use super::*;
    use crate::process::{Process, kill};

    #[test]
    #[cfg(target_os = "linux")]
    fn memory_is_flat_over_thousands_of_rounds_with_64_learners() {
        let sandbox = Sandbox::new();
        let sets = "--set rounds=1000000 --set eval.every=500 --set checkpoint.every_s=0.2";
        let mut run = Process::start(&sandbox, &format!("run small.toml -v --learners 64 {sets} --out a"));
        let pids = [run.id(), run.next_learner()];
        let peak_kib = |pid: &String| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
            status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap()
        };
        let [early, late] = ["round 500/", "round 3500/"].map(|line| {
            run.wait_for(line);
            pids.each_ref().map(peak_kib)
        });
        // Keeping each round's model would add 18 MiB, and keeping its launches 4 MiB.
        assert!(early.iter().zip(late).all(|(early, late)| late < early + 2048), "{early:?} {late:?}");
        assert_eq!(sandbox.json("a/manifest.json")["learners"], 64);
    }

    #[test]
    fn a_learner_is_restarted_three_times_and_then_the_run_can_be_resumed() {
        let sandbox = Sandbox::new();
        let mut run = Process::start(&sandbox, "run small.toml -v --set rounds=1000000 --out a");
        for _ in 0..4 {
            let pid = run.next_learner();
            run.wait_for("round ");
            kill("KILL", &pid);
        }
        let (code, rest) = run.finish();
        assert!(code == Some(1) && rest.contains("no learner is left") && rest.contains("resume a"), "{rest}");
        assert_eq!(sandbox.json("a/manifest.json")["status"], "failed");
        sandbox.assert_resumes_like_a_whole_run("a", "");
    }

    #[test]
    fn a_frozen_learner_is_overtaken_and_its_late_answer_counts_once() {
        let sandbox = Sandbox::new();
        let mut run = Process::start(&sandbox, "run small.toml -v --learners 2 --set rounds=1000000 --out a");
        let pid = run.next_learner();
        run.wait_for("round 4/");
        kill("STOP", &pid);
        run.wait_for("takes over the block");
        run.wait_for("round ");
        kill("CONT", &pid);
        run.wait_for("answered after another had");
        kill("TERM", &run.id());
        assert!(!run.finish().1.contains("lost the learner"));
        sandbox.assert_resumes_like_a_whole_run("a", "");
    }

    #[test]
    fn a_learner_that_stays_silent_is_ended_and_replaced() {
        let sandbox = Sandbox::new();
        let mut run = Process::start(&sandbox, "run small.toml -v --set rounds=1000000 --out a");
        let frozen = run.next_learner();
        run.wait_for("round 4/");
        kill("STOP", &frozen);
        run.wait_for("silent for 30 s");
        assert_ne!(run.next_learner(), frozen);
        run.wait_for("round ");
        kill("INT", &run.id());
        assert_eq!(run.exit_code(), Some(1));
        sandbox.assert_resumes_like_a_whole_run("a", "");
    }

    #[test]
    fn learners_reconnect_to_a_resumed_aggregator() {
        let sandbox = Sandbox::new();
        let (mut aggregator, address) =
            Process::aggregator(&sandbox, "--set rounds=1000000 --set checkpoint.every_s=0 --out a");
        let mut learner = Process::start(&sandbox, &format!("learner --patience 600 --connect {address}"));
        for signal in ["KILL", "TERM"] {
            aggregator.wait_for("round ");
            aggregator.wait_for("round ");
            aggregator.wait_for("round ");
            kill(signal, &aggregator.id());
            aggregator.finish();
            let end = if signal == "TERM" { sandbox.table("a/rounds.csv").len() + 5 } else { 1_000_000 };
            aggregator = Process::start(&sandbox, &format!("resume a --rounds {end} --listen {address}"));
        }
        assert_eq!((aggregator.exit_code(), learner.exit_code()), (Some(0), Some(0)));
        sandbox.ok("run a/config.toml --out whole");
        sandbox.assert_same_bytes("whole", "a");
    }
}
