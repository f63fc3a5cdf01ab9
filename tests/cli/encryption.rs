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
    /// Both ends are on loopback, so the relay asks for encryption as an end on another machine would, if it `encrypts`.
    /// In each direction it flips one bit of the byte at the position that `flips` gives.
    fn start(sandbox: &Sandbox, address: &str, encrypts: bool, flips: [Option<usize>; 2]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let line = format!("learner --patience 0 --connect {}", listener.local_addr().unwrap());
        let learner = Process::start(sandbox, &line);
        let mut down = listener.accept().unwrap().0;
        let mut up = TcpStream::connect(address).unwrap();
        let hello: serde_json::Value = receive(&mut down);
        say_hello(&mut up, hello["protocol"].as_u64().unwrap() as u32, encrypts);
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
