//! Nothing about learners shows in a result, and none is left behind.

use crate::Sandbox;
use fedclock_protocol::{Packed, Summary, ToAggregator, ToLearner, VERSION, encode};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Stdio};

/// A process that is killed if its test fails, with its standard error to wait on.
struct Process(Child, BufReader<ChildStderr>);

impl Process {
    fn start(sandbox: &Sandbox, line: &str) -> Self {
        let mut child = sandbox.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        Self(child, stderr)
    }

    /// Reads up to `text`, and returns the rest of its line.
    fn wait_for(&mut self, text: &str) -> String {
        let rest = |line: String| Some(line.split_once(text)?.1.to_owned());
        self.1
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .find_map(rest)
            .unwrap_or_else(|| panic!("it never printed {text:?}"))
    }

    /// Standard error closes only once every local learner, which shares it, has gone too.
    fn exit_code(&mut self) -> Option<i32> {
        self.1.read_to_end(&mut Vec::new()).unwrap();
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// An aggregator, and its address.
fn aggregator(sandbox: &Sandbox, arguments: &str) -> (Process, String) {
    let mut process = Process::start(sandbox, &format!("aggregator small.toml --listen 127.0.0.1:0 {arguments}"));
    let address = process.wait_for("--connect ");
    (process, address)
}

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

fn receive(stream: &mut TcpStream) -> Vec<u8> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame).unwrap();
    frame
}

fn send(stream: &mut TcpStream, message: &ToAggregator) {
    stream.write_all(encode(message).bytes()).unwrap();
}

/// Stands between a real learner and the aggregator, and lets `tamper` change or end what the learner says.
fn relay(sandbox: &Sandbox, address: &str, mut tamper: impl FnMut(ToAggregator) -> Option<ToAggregator>) -> Process {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let learner = Process::start(sandbox, &format!("learner --connect {}", listener.local_addr().unwrap()));
    let (mut down, mut up) = (listener.accept().unwrap().0, TcpStream::connect(address).unwrap());
    let (mut from, mut to) = (up.try_clone().unwrap(), down.try_clone().unwrap());
    std::thread::spawn(move || std::io::copy(&mut from, &mut to));
    while let Some(message) = tamper(rmp_serde::from_slice(&receive(&mut down)).unwrap()) {
        send(&mut up, &message);
        if matches!(message, ToAggregator::Trained { sum, .. } if sum.is_empty()) {
            return learner;
        }
    }
    up.shutdown(std::net::Shutdown::Both).unwrap();
    learner
}

#[test]
fn work_that_a_learner_loses_or_garbles_goes_to_the_next() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --out calm");
    let (mut aggregator, address) = aggregator(&sandbox, "--out rough");
    TcpStream::connect(&address).unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    aggregator.wait_for("not a learner");

    let mut rounds = 0;
    let _dies = relay(&sandbox, &address, |message| {
        rounds += usize::from(matches!(message, ToAggregator::Trained { .. }));
        (rounds < 3).then_some(message)
    });
    aggregator.wait_for("lost the learner");
    let _garbles = relay(&sandbox, &address, |message| match message {
        ToAggregator::Trained { reports, busy_s, .. } => {
            Some(ToAggregator::Trained { sum: Packed(vec![]), reports, busy_s })
        }
        other => Some(other),
    });
    aggregator.wait_for("did not fit the request");
    sandbox.ok(&format!("learner --connect {address}"));
    assert_eq!(aggregator.exit_code(), Some(0));
    sandbox.assert_same_bytes("calm", "rough");
}

#[test]
fn a_learner_with_another_protocol_or_other_data_is_refused() {
    let sandbox = Sandbox::new();
    let (mut aggregator, address) = aggregator(&sandbox, "--set rounds=1000000 --out a");
    let _learner = Process::start(&sandbox, &format!("learner --threads 1 --connect {address}"));
    aggregator.wait_for("round 0/");
    let device = sandbox.json("a/manifest.json")["device"].as_str().unwrap().to_owned();
    let refusal = |protocol: u32, device: &str| {
        let mut stream = TcpStream::connect(&address).unwrap();
        send(&mut stream, &ToAggregator::Hello { protocol, pid: 0 });
        loop {
            if let ToLearner::Refused { reason } = rmp_serde::from_slice(&receive(&mut stream)).unwrap() {
                return reason;
            }
            let summary = Summary {
                constant_bytes: 0,
                digest: "other".into(),
                device: device.into(),
                width: 1,
                clients: 1,
                parameters: 1,
                test_samples: 1,
            };
            send(&mut stream, &ToAggregator::Ready(summary));
        }
    };
    assert!(refusal(VERSION + 1, &device).contains("protocol"));
    assert!(refusal(VERSION, &device).contains("data or initial model differs"));
    assert!(refusal(VERSION, "abacus").contains("would round differently"));
}

#[cfg(unix)]
mod signals {
    use super::*;

    fn kill(signal: &str, pid: impl ToString) {
        assert!(
            std::process::Command::new("sh")
                .arg("-c")
                .arg(format!("kill -{signal} {}", pid.to_string()))
                .status()
                .unwrap()
                .success()
        );
    }

    /// A run with two learners, once it is training, and their process ids.
    fn running(sandbox: &Sandbox, rounds: u32) -> (Process, [String; 2]) {
        let mut run = Process::start(sandbox, &format!("run small.toml -v --learners 2 --set rounds={rounds} --out a"));
        let pids = [(); 2].map(|()| run.wait_for("(process ").split(')').next().unwrap().to_owned());
        run.wait_for("round 4/");
        (run, pids)
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn memory_is_flat_over_thousands_of_rounds() {
        let sandbox = Sandbox::new();
        let mut run = Process::start(&sandbox, "run small.toml -v --set rounds=1000000 --set eval.every=500 --out a");
        let pids = [run.0.id().to_string(), run.wait_for("(process ").split(')').next().unwrap().to_owned()];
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
    }

    #[test]
    fn losing_every_learner_fails_the_run_and_keeps_its_files() {
        let sandbox = Sandbox::new();
        let (mut run, pids) = running(&sandbox, 1_000_000);
        pids.iter().for_each(|pid| kill("KILL", pid));
        run.wait_for("no learner is left");
        assert_eq!(run.exit_code(), Some(1));
        assert!(sandbox.json("a/manifest.json")["status"] == "failed" && sandbox.perf("a", "round").contains(&4.0));
    }

    #[test]
    fn a_frozen_learner_is_given_up_and_ended() {
        let sandbox = Sandbox::new();
        let (mut run, [pid, _]) = running(&sandbox, 400);
        kill("STOP", pid);
        run.wait_for("silent for 30 s");
        assert_eq!(run.exit_code(), Some(0));
        sandbox.ok("run small.toml --set rounds=400 --out b");
        sandbox.assert_same_bytes("a", "b");
    }

    #[test]
    fn no_learner_outlives_a_run_that_is_interrupted_or_killed() {
        for (signal, code, status) in
            [("INT", Some(1), "interrupted"), ("TERM", Some(1), "interrupted"), ("KILL", None, "running")]
        {
            let sandbox = Sandbox::new();
            let (mut run, _) = running(&sandbox, 1_000_000);
            kill(signal, run.0.id());
            assert_eq!(run.exit_code(), code);
            assert_eq!(sandbox.json("a/manifest.json")["status"], status);
        }
    }
}
