//! A stored run is checked wherever it is read.

use crate::process::Process;
use crate::resume::copy;
use crate::{Sandbox, repository};
use fedclock_aggregator::{Conclusion, Destination, Experiment, Learners, OwnPolicy, Resumable};
use fedclock_base::Result;
use fedclock_learner::LearnerOptions;
use fedclock_protocol::Token;
use fedclock_sampler::{ClientId, Request, Rng, Sampler};
use std::path::Path;
use tokio_util::sync::CancellationToken;

const DEVICES: &str = "client,computation,communication\n1,20,5000\n2,70,900\n";

impl Sandbox {
    fn copy_fixture(&self, fixture: &str, to: &str) {
        copy(&repository("tests/fixtures").join(fixture), &self.path(to));
    }

    fn cut_last_lines(&self, name: &str, count: usize) {
        let text = self.text(name);
        let lines: Vec<&str> = text.split_inclusive('\n').collect();
        self.write(name, lines[..lines.len() - count].concat());
    }

    fn remove(&self, name: &str) {
        std::fs::remove_file(self.path(name)).unwrap();
    }

    /// Takes a stored checkpoint to its end, and compares that with what the build that stored it wrote undisturbed.
    fn assert_fixture_goes_on(&self, fixture: &str, sets: &str) {
        self.copy_fixture(fixture, fixture);
        // This processor may round differently from the one that wrote the fixture.
        let log = self.log(&format!("resume {fixture}/run --set stop.wall_s=1e9 --accept-changes {sets}"));
        assert!(log.contains("from round 5") && !log.contains("has changed"), "{log}");
        assert!(log.contains("the build was") || !fixture.starts_with("checkpoint-v1"), "{log}");
        let [resumed, whole] = ["run", "whole"].map(|run| format!("{fixture}/{run}"));
        let schedule = |run: &str| {
            let mut rows = self.table(&format!("{run}/participation.csv"));
            rows.iter_mut().for_each(|row| drop(row.remove("utility")));
            rows
        };
        assert_eq!(schedule(&resumed), schedule(&whole));
        let [losses, expected] = [resumed, whole].map(|run| self.perf(&run, "loss"));
        let is_close = losses.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4);
        assert!(is_close && losses.len() == expected.len(), "{losses:?}, not {expected:?}");
    }
}

#[test]
fn stored_checkpoints_with_work_in_flight_with_states_and_under_async_go_on() {
    let sandbox = Sandbox::new();
    sandbox.assert_fixture_goes_on("checkpoint-v1-in-flight", "");
    sandbox.assert_fixture_goes_on("checkpoint-v1-async", "");
    sandbox.assert_fixture_goes_on("checkpoint-v2", "");
    sandbox.assert_fixture_goes_on("checkpoint-v2-state", "");
    sandbox.assert_fixture_goes_on("checkpoint-v3", "--rounds 8 --shards 2");
}

#[test]
fn a_run_from_before_the_columns_of_phases_is_verified_in_its_own_columns() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --out a");
    let first_columns = |line: &str| line.split(',').take(7).collect::<Vec<_>>().join(",") + "\n";
    let launches: String = sandbox.text("a/participation.csv").lines().map(first_columns).collect();
    sandbox.write("a/participation.csv", &launches);
    assert!(sandbox.ok("verify a").contains("byte for byte"));

    let in_round_3 = launches.lines().find(|line| line.starts_with("3,") && line.contains("aggregated,0")).unwrap();
    sandbox.edit("a/participation.csv", in_round_3, &format!("{in_round_3}1"));
    let printed = sandbox.command("verify a").output().unwrap().stdout;
    assert!(printed.starts_with(b"a differs, first in round 3"), "{}", String::from_utf8_lossy(&printed));
}

#[test]
#[ignore = "needs Python with numpy"]
fn a_stored_checkpoint_with_a_python_policy_goes_on() {
    let moved = "--set sampler.python=checkpoint-v1-python/policy.py:Rested";
    Sandbox::new().assert_fixture_goes_on("checkpoint-v1-python", moved);
}

#[test]
fn a_comparison_finds_its_folder_whatever_keys_a_release_has_added() {
    let sandbox = Sandbox::new();
    let config = "@tests/fixtures/comparison-v1/random-66d569-seed-1/config.toml";
    let line = format!("compare {config} --vary sampler.policy=random,oort --seeds 1");
    // The stored comparison is from before [checkpoint] existed, and any other set of keys gives another name.
    std::fs::create_dir(sandbox.path("runs")).unwrap();
    sandbox.copy_fixture("comparison-v1", "runs/format-1-compare-0a0a0a");
    assert_eq!(sandbox.log(&line).matches("already done").count(), 2);
    assert_eq!(sandbox.path("runs").read_dir().unwrap().count(), 1);
    assert!(sandbox.ok(&line.replace("--seeds 1", "--seeds 2")).contains("The runs come from fedclock 0.1.0 and"));

    // Other settings or other variants are another comparison.
    sandbox.ok(&format!("{line} --set rounds=1"));
    sandbox.ok(&line.replace("random,oort", "random,refl"));
    assert_eq!(sandbox.path("runs").read_dir().unwrap().count(), 3);
}

#[test]
fn every_reader_refuses_a_table_that_was_cut_at_a_line_end() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --out new");
    sandbox.ok("run small.toml --set stop.wall_s=1e-9 --out interrupted");
    sandbox.copy_fixture("run-v1", "released");
    for run in ["new", "interrupted", "released"] {
        for table in ["participation.csv", "rounds.csv", "clients.csv"] {
            let path = format!("{run}/{table}");
            let whole = sandbox.read(&path);
            sandbox.cut_last_lines(&path, if table == "clients.csv" { 4 } else { 1 });
            for command in ["passport", "export tensorboard", "export wandb --offline"] {
                sandbox.fails(&format!("{command} {run}"), 2, &format!("{table} has changed since"));
            }
            sandbox.write(&path, whole);
        }
        sandbox.ok(&format!("passport {run}"));
    }

    sandbox.edit("new/config.toml", "participants = 13", "participants = 14");
    sandbox.fails("passport new", 2, "config.toml has changed since");
    sandbox.edit("new/training_perf.json", "\"top_1\": ", "\"top_1\": 99, \"was\": ");
    sandbox.fails("plot new --json", 2, "training_perf.json has changed since");
    sandbox.remove("released/training_perf.json");
    sandbox.fails("passport released", 2, "training_perf.json is missing");
}

#[test]
fn a_comparison_refuses_a_damaged_run_before_it_starts_another() {
    let sandbox = Sandbox::new();
    let line = "compare small.toml --vary rounds=3 --out c --seeds";
    sandbox.ok(&format!("{line} 1"));
    let run = format!("c/{}", sandbox.json("c/manifest.json")["variants"][0]["runs"][0].as_str().unwrap());
    let summary = sandbox.read("c/summary.csv");
    sandbox.cut_last_lines(&format!("{run}/participation.csv"), 1);
    sandbox.fails(&format!("{line} 2"), 2, "participation.csv has changed since");
    sandbox.fails("plot c --json", 2, "participation.csv has changed since");
    assert!(!sandbox.path(&run.replace("seed-1", "seed-2")).exists());

    sandbox.ok(&format!("resume {run}"));
    sandbox.ok(&format!("{line} 1"));
    assert!(summary == sandbox.read("c/summary.csv"));
}

#[test]
fn resume_writes_the_damaged_files_of_a_finished_run_again() {
    let sandbox = Sandbox::new();
    for (whole, sets) in [("by-rounds", ""), ("by-target", "--set stop.top_1=20 --set rounds=1000")] {
        sandbox.ok(&format!("run small.toml {sets} --out {whole}"));
        for file in ["model.safetensors", "training_perf.json", "training_perf", "clients.csv"] {
            for damage in ["cut", "deleted"] {
                let run = format!("{whole}-{damage}-{file}");
                let path = format!("{run}/{file}");
                copy(&sandbox.path(whole), &sandbox.path(&run));
                if damage == "cut" {
                    sandbox.write(&path, &sandbox.read(&path)[..200])
                } else {
                    sandbox.remove(&path)
                }
                assert!(sandbox.log(&format!("resume {run}")).contains("is written again"), "{path}");
                sandbox.assert_same_bytes(whole, &run);
            }
        }
    }
    // Without a checkpoint it is played again, but never as another experiment.
    std::fs::remove_dir_all(sandbox.path("by-rounds/checkpoints")).unwrap();
    sandbox.remove("by-rounds/model.safetensors");
    sandbox.edit("by-rounds/config.toml", "batch_size = 20", "batch_size = 21");
    sandbox.fails("resume by-rounds", 2, "config.toml has changed since");
    sandbox.edit("by-rounds/config.toml", "batch_size = 21", "batch_size = 20");
    sandbox.ok("resume by-rounds");
    sandbox.assert_same_bytes("by-rounds-cut-clients.csv", "by-rounds");

    // A run of an older build has recorded no digests.
    sandbox.copy_fixture("run-v1", "released");
    assert!(sandbox.ok("resume released").contains("finished already"));
    let model = sandbox.read("released/model.safetensors");
    sandbox.write("released/model.safetensors", &model[..model.len() - 4]);
    sandbox.ok("resume released --accept-changes");
    assert_eq!(sandbox.read("released/model.safetensors").len(), model.len());
}

#[test]
fn a_lost_manifest_does_not_let_a_changed_input_through() {
    let sandbox = Sandbox::new();
    sandbox.write("devices.csv", DEVICES);
    sandbox.ok("run small.toml --set profiles.capacity=devices.csv --out a");
    sandbox.write("a/manifest.json", "{ \"format\": 1, \"na");
    sandbox.fails("resume a --rounds 8", 2, "restore it, or delete it");
    sandbox.fails("passport a", 2, "restore it, or delete it");
    sandbox.remove("a/manifest.json");
    sandbox.edit("devices.csv", "70", "71");
    sandbox.fails("resume a --rounds 8", 2, "devices.csv has changed");
    sandbox.write("devices.csv", DEVICES);
    assert!(sandbox.log("resume a --rounds 8").contains("from round 7"));

    // An older checkpoint has no copy of the manifest.
    sandbox.copy_fixture("checkpoint-v1-async/run", "released");
    sandbox.write("released/.lock", "");
    sandbox.remove("released/manifest.json");
    sandbox.fails("resume released", 2, "manifest.json is gone");
    sandbox.ok("resume released --accept-changes");
    assert!(sandbox.json("released/manifest.json")["changes"].to_string().contains("manifest.json is gone"));
}

#[test]
#[cfg(unix)]
fn a_report_is_kept_until_it_is_replaced_and_never_says_finished_of_a_run_that_went_on() {
    use crate::process::kill;
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --out a");
    assert!(sandbox.text("a/report.html").contains("This run finished after"));
    let mut extension = Process::start(&sandbox, "resume a --rounds 1000000");
    extension.wait_for("round 8/");
    kill("KILL", &extension.id());
    extension.finish();
    assert!(sandbox.text("a/report.html").contains("This run had not ended when this page was written"));

    let line = "compare small.toml --vary sampler.policy=random,oort --out c --seeds";
    sandbox.ok(&format!("{line} 1"));
    let results = || ["report.html", "summary.csv", "accuracy.svg"].map(|file| sandbox.read(&format!("c/{file}")));
    let before = results();
    let mut longer = Process::start(&sandbox, &format!("{line} 1000"));
    longer.wait_for("[3/2000]");
    kill("INT", &longer.id());
    assert!(longer.exit_code() == Some(1) && before == results());
}

struct First;

impl Sampler for First {
    fn select(&mut self, request: &Request, _: &mut Rng) -> Vec<ClientId> {
        request.available.iter().copied().take(request.count).collect()
    }
}

/// Runs `experiment` through the library, or resumes it if `dir` holds a run.
async fn drive(experiment: &Experiment, dir: &Path) -> Result<Conclusion> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, token) = (listener.local_addr().unwrap().to_string(), Token::random()?);
    let (learners, cancel) = (Learners::new(listener, token.clone(), Vec::new()), CancellationToken::new());
    let aggregator = async {
        if Resumable::exists(dir) {
            fedclock_aggregator::resume(experiment, learners, Resumable::open(dir)?, &cancel, |_| {}).await
        } else {
            fedclock_aggregator::run(experiment, learners, &Destination::Exactly(dir.into()), &cancel, |_| {}).await
        }
    };
    tokio::join!(aggregator, fedclock_learner::serve(&address, &token, LearnerOptions::default())).0
}

#[tokio::test]
async fn the_library_records_its_settings_and_refuses_to_resume_with_others() {
    let sandbox = Sandbox::new();
    let mut experiment = Experiment::default();
    experiment.seed = 3;
    experiment.rounds = 2;
    experiment.data_set = "synthetic".into();
    experiment.model = "logistic".into();
    experiment.learner_settings = "seed = 3\ndata = { source = 'synthetic', clients = 20 }".into();
    drive(&experiment, &sandbox.path("a")).await.unwrap();
    assert!(sandbox.ok("verify a").contains("byte for byte"), "its config.toml repeats it");

    experiment.rounds = 4;
    type Change = fn(&mut Experiment);
    let changes: [(Change, &str); 4] = [
        (|other| other.seed = 4, "seed was 3, and is 4"),
        (|other| other.learner_settings += "\nclient.momentum = 0.5", "client was unset"),
        (|other| other.round = toml::from_str("participants = 3").unwrap(), "round.participants was 10, and is 3"),
        (|other| other.own_policy = Some(OwnPolicy::new("first", |_| Box::new(First))), "sampler.policy was"),
    ];
    for (change, message) in changes {
        let mut other = experiment.clone();
        change(&mut other);
        let error = drive(&other, &sandbox.path("a")).await.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(drive(&experiment, &sandbox.path("a")).await.unwrap().progress.round, 4);
    assert!(sandbox.ok("verify a").contains("byte for byte: 4 rounds"));
}
