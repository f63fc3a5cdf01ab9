//! What someone between a learner and its aggregator can see and do.

use crate::Sandbox;
use crate::access::{receive, say_hello};
use crate::process::Process;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread::JoinHandle;

/// The name of a setting that learners are sent, a value of one, and the names of two messages.
const TELLTALES: [&str; 4] = ["learning_rate", "synthetic", "trained_orders", "challenge"];

/// A learner whose link passes through this test.
struct Relay {
    learner: Process,
    /// All that went to the learner, and all that came from it.
    recordings: [JoinHandle<Vec<u8>>; 2],
}

impl Relay {
    /// The relay listens on the host of the aggregator's `address`. If it `asks_for_tls`, it does so in the learner's
    /// name, as a learner on another machine would. In each direction it flips one bit of the byte at the position that
    /// `flips` gives.
    fn start(sandbox: &Sandbox, address: &str, asks_for_tls: bool, flips: [Option<usize>; 2]) -> Self {
        let (host, _port) = address.split_once(':').unwrap();
        let listener = TcpListener::bind((host, 0)).unwrap();
        let line = format!("learner --patience 0 --connect {}", listener.local_addr().unwrap());
        let learner = Process::start(sandbox, &line);
        let mut down = listener.accept().unwrap().0;
        let mut up = TcpStream::connect(address).unwrap();
        if asks_for_tls {
            let hello: serde_json::Value = receive(&mut down);
            say_hello(&mut up, hello["protocol"].as_u64().unwrap() as u32, true);
        }
        let recordings = [pass_on(&up, &down, flips[0]), pass_on(&down, &up, flips[1])];
        Self { learner, recordings }
    }

    fn telltales_seen(self) -> Vec<&'static str> {
        let recorded = self.recordings.map(|recording| recording.join().unwrap()).concat();
        assert!(recorded.len() > 30_000, "the models and the updates went through the relay");
        let text = String::from_utf8_lossy(&recorded);
        TELLTALES.into_iter().filter(|word| text.contains(word)).collect()
    }
}

fn pass_on(from: &TcpStream, to: &TcpStream, flip: Option<usize>) -> JoinHandle<Vec<u8>> {
    let [mut from, mut to] = [from, to].map(|stream| stream.try_clone().unwrap());
    std::thread::spawn(move || {
        let mut recorded = Vec::new();
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let start = recorded.len();
            recorded.extend(&buffer[..count]);
            if let Some(position) = flip.filter(|position| (start..recorded.len()).contains(position)) {
                recorded[position] ^= 1;
            }
            if to.write_all(&recorded[start..]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
        recorded
    })
}

#[test]
fn no_setting_crosses_an_encrypted_link_in_the_clear() {
    let sandbox = Sandbox::new();
    for (encrypts, expected) in [(false, &TELLTALES[..]), (true, &[])] {
        let (mut aggregator, address) = Process::aggregator(&sandbox, &format!("-v --out {encrypts}"));
        let relay = Relay::start(&sandbox, &address, encrypts, [None, None]);
        let (code, log) = aggregator.finish();
        assert!(code == Some(0) && log.contains("over TLS") == encrypts, "{log}");
        assert_eq!(relay.telltales_seen(), expected);
    }
    sandbox.assert_same_bytes("false", "true");
}

#[test]
fn a_changed_frame_is_refused_in_both_directions_and_changes_no_result() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --out calm");
    let (mut aggregator, address) = Process::aggregator(&sandbox, "--out rough");
    // These bytes come long after the handshake.
    let mut downward = Relay::start(&sandbox, &address, true, [Some(5_000), None]);
    let (code, log) = downward.learner.finish();
    assert!(code == Some(1) && log.contains("cannot decrypt"), "{log}");
    aggregator.wait_for("lost the learner");

    let _upward = Relay::start(&sandbox, &address, true, [None, Some(5_000)]);
    let cause = aggregator.wait_for("lost the learner");
    assert!(cause.contains("cannot decrypt"), "{cause}");
    sandbox.ok(&format!("learner --connect {address}"));
    assert_eq!(aggregator.exit_code(), Some(0));
    sandbox.assert_same_bytes("calm", "rough");
}

/// These tests use an address that is not a loopback one, so nobody has to ask for encryption.
mod own_network {
    use super::*;

    /// Any free port at the address that `scripts/with-own-network` gives this machine.
    const FAR: &str = "192.0.2.1:0";

    #[test]
    #[ignore = "needs scripts/with-own-network"]
    fn a_link_that_leaves_loopback_hides_its_settings_and_refuses_a_changed_frame() {
        let sandbox = Sandbox::new();
        sandbox.ok("run small.toml --out near");
        let (mut aggregator, address) = Process::aggregator_at(&sandbox, FAR, "--out far");
        let _changing = Relay::start(&sandbox, &address, false, [None, Some(5_000)]);
        let cause = aggregator.wait_for("lost the learner");
        assert!(cause.contains("cannot decrypt"), "{cause}");

        let listening = Relay::start(&sandbox, &address, false, [None, None]);
        assert_eq!(aggregator.exit_code(), Some(0));
        assert_eq!(listening.telltales_seen(), [""; 0]);
        sandbox.assert_same_bytes("near", "far");
    }

    #[test]
    #[ignore = "needs scripts/with-own-network"]
    fn shards_on_another_machine_are_reached_over_tls_and_change_no_result() {
        let sandbox = Sandbox::new();
        sandbox.ok("run small.toml --out near");
        let (mut aggregator, address) = Process::aggregator_at(&sandbox, FAR, "-v --shards 2 --out far");
        let _others =
            ["shard", "shard", "learner"].map(|role| Process::start(&sandbox, &format!("{role} --connect {address}")));
        let (code, log) = aggregator.finish();
        let is_encrypted_shard = |line: &&str| line.contains("over TLS") && line.contains("listens on 192.0.2.1:");
        assert!(code == Some(0) && log.lines().filter(is_encrypted_shard).count() == 2, "{log}");
        sandbox.assert_same_bytes("near", "far");
    }
}
