use crate::Sandbox;
use serde_json::{Value, json};

fn history(sampler: &str, points: &[(f64, f64)]) -> String {
    let perf: Vec<Value> =
        points.iter().map(|(clock, top_1)| json!({ "round": 0, "clock": clock, "top_1": top_1 })).collect();
    json!({ "sample_mode": sampler, "gradient_policy": "yogi", "perf": perf }).to_string()
}

#[test]
fn json_gives_the_first_time_at_the_target_and_labels_stay_text() {
    let sandbox = Sandbox::new();
    sandbox.write("a.json", history("oort", &[(0.0, 10.0), (50.0, 80.0), (9000.0, 85.0), (20000.0, 79.0)]));
    sandbox.write("b.json", history("<script>&\u{1}", &[]));
    let printed: Value =
        serde_json::from_str(&sandbox.ok("plot a.json b.json --target 80 --json --out p.svg")).unwrap();
    assert_eq!(
        printed[0],
        json!({ "label": "oort + yogi", "points": 4, "best_top_1": 85.0, "clock_to_target": 50.0, "seeds": 1, "reached": 1 })
    );
    assert!(printed[1]["points"] == 0 && printed[1]["clock_to_target"].is_null());
    let svg = String::from_utf8(sandbox.read("p.svg")).unwrap();
    assert!(
        ["Virtual time (h)", "oort + yogi", "&lt;script&gt;&amp;  + yogi"].iter().all(|text| svg.contains(text)),
        "{svg}"
    );
}

#[test]
fn a_run_of_format_1_opens_and_repeats_its_schedule() {
    let sandbox = Sandbox::new();
    let printed: Value = serde_json::from_str(&sandbox.ok("plot @tests/fixtures/run-v1 --json")).unwrap();
    assert!(printed[0]["points"] == 3 && !sandbox.path("plot.svg").exists());
    sandbox.ok("run @tests/fixtures/run-v1/config.toml --out again");
    let stored = crate::repository("tests/fixtures/run-v1/rounds.csv");
    assert_eq!(sandbox.column("again/rounds.csv", "clock"), sandbox.column(stored.to_str().unwrap(), "clock"));
}

#[test]
fn what_is_not_a_history_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("cut.json", &history("oort", &[(1.0, 2.0)])[..40]);
    sandbox.fails("plot cut.json", 2, "cut.json: this is not a whole training_perf.json");
    sandbox.fails("plot .", 2, "has no training_perf.json");
    sandbox.fails("plot . --out a.gif", 2, "end the name in .svg");
    sandbox.write("training_perf.json", history("oort", &[]));
    sandbox.write("manifest.json", r#"{ "format": 99 }"#);
    sandbox.fails("plot .", 2, "upgrade fedclock");
}

#[test]
fn a_comparison_of_format_1_opens() {
    let printed = Sandbox::new().ok("plot @tests/fixtures/comparison-v1 --json");
    let printed: Value = serde_json::from_str(&printed).unwrap();
    assert!(printed[0]["label"] == "sampler.policy=random" && printed[1]["points"] == 3, "{printed}");
}
