//! What the Python package uses of the command: a config on standard input, and `--events`.

use crate::{SMALL, Sandbox};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

fn start(sandbox: &Sandbox, line: &str) -> Child {
    let mut command = sandbox.command(&format!("--events {line}"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(SMALL.as_bytes()).unwrap();
    child
}

/// The exit code, and the events other than those of rounds before the last.
fn events(sandbox: &Sandbox, line: &str) -> (Option<i32>, Vec<Value>) {
    let output = start(sandbox, line).wait_with_output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let mut events: Vec<Value> =
        output.stdout.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    events.reverse();
    events.dedup_by(|a, b| a["event"] == "round" && b["event"] == "round");
    events.reverse();
    (output.status.code(), events)
}

fn kinds(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["event"].as_str().unwrap()).collect()
}

#[test]
fn a_piped_config_runs_and_everything_is_told_as_events() {
    let sandbox = Sandbox::new();
    let (code, told) = events(&sandbox, "run - --set round.concurrency=7");
    assert_eq!((code, kinds(&told)), (Some(0), vec!["warning", "started", "round", "result"]));
    assert_eq!(told[1], json!({ "event": "started", "dir": "runs/experiment-1", "round": 0, "rounds": 6 }));
    assert_eq!(told[2]["round"], 6);
    assert!(told[3]["text"].as_str().unwrap().starts_with("experiment ran all its rounds"));

    let (code, told) = events(&sandbox, "compare - --vary sampler.noise=0,1 --seeds 1");
    let of_a_run = ["started", "round", "outcome"];
    assert_eq!((code, kinds(&told)), (Some(0), [&["comparison"][..], &of_a_run, &of_a_run, &["result"]].concat()));

    let (code, told) = events(&sandbox, "run - --set rounds=-1");
    assert_eq!((code, kinds(&told), told[0]["kind"].as_str()), (Some(2), vec!["error"], Some("input")));
}

#[test]
fn a_run_whose_reader_has_gone_stops_and_can_be_resumed() {
    let sandbox = Sandbox::new();
    let mut child = start(&sandbox, "run - --set rounds=1000000000 --out run");
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1));
    let manifest = sandbox.json("run/manifest.json");
    assert_eq!(manifest["status"], "interrupted");
    sandbox.ok(&format!("resume run --rounds {}", manifest["rounds"].as_u64().unwrap() + 2));
}
