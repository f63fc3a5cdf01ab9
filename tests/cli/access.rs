//! Who may join a run, and what a peer that misbehaves costs it.

use crate::Sandbox;
use crate::process::Process;
use fedclock_protocol::{Hello, Packed, Side, Summary, ToAggregator, ToLearner, Token, VERSION, encode};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

pub(crate) fn receive<T: serde::de::DeserializeOwned>(stream: &mut TcpStream) -> T {
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame).unwrap();
    rmp_serde::from_slice(&frame).unwrap()
}

fn send(stream: &mut TcpStream, message: &impl serde::Serialize) {
    stream.write_all(encode(message).bytes()).unwrap();
}

/// Sends the frame with which every link opens.
pub(crate) fn say_hello(stream: &mut TcpStream, protocol: u32, encrypts: bool) {
    send(stream, &json!({ "type": "hello", "protocol": protocol, "encrypts": encrypts }));
}

/// Stands between a real learner and the aggregator, and lets `tamper` change or end what the learner says.
fn relay(sandbox: &Sandbox, address: &str, mut tamper: impl FnMut(ToAggregator) -> Option<ToAggregator>) -> Process {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let learner =
        Process::start(sandbox, &format!("learner --patience 0 --connect {}", listener.local_addr().unwrap()));
    let (mut down, mut up) = (listener.accept().unwrap().0, TcpStream::connect(address).unwrap());
    let (mut from, mut to) = (up.try_clone().unwrap(), down.try_clone().unwrap());
    std::thread::spawn(move || std::io::copy(&mut from, &mut to));
    send(&mut up, &receive::<Value>(&mut down));
    while let Some(message) = tamper(receive(&mut down)) {
        send(&mut up, &message);
        if matches!(message, ToAggregator::TrainedOrders { sum, .. } if sum.is_empty()) {
            return learner;
        }
    }
    up.shutdown(std::net::Shutdown::Both).unwrap();
    learner
}

#[test]
fn garbage_silence_and_bad_updates_cost_only_their_connections() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --out calm");
    let (mut aggregator, address) = Process::aggregator(&sandbox, "--out rough");
    assert!(address.starts_with("127.0.0.1:"));
    for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"\xff\xff\xff\xff", b"\0\0\x20\0", b"\0\0\0\x01\xc1"] {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(bytes).unwrap();
        aggregator.wait_for("not a learner");
    }
    // More than may wait at once, so the first is pushed out.
    let mut silent: Vec<_> = (0..300).map(|_| TcpStream::connect(&address).unwrap()).collect();
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);

    let mut rounds = 0;
    let _dies = relay(&sandbox, &address, |message| {
        rounds += usize::from(matches!(message, ToAggregator::TrainedOrders { .. }));
        (rounds < 3).then_some(message)
    });
    aggregator.wait_for("lost the learner");
    let _garbles = relay(&sandbox, &address, |message| match message {
        ToAggregator::TrainedOrders { measured, busy_s, .. } => {
            Some(ToAggregator::TrainedOrders { sum: Packed(vec![]), measured, busy_s })
        }
        other => Some(other),
    });
    aggregator.wait_for("did not fit the request");
    sandbox.ok(&format!("learner --connect {address}"));
    assert_eq!(aggregator.exit_code(), Some(0));
    sandbox.assert_same_bytes("calm", "rough");
}

#[test]
fn a_learner_with_another_protocol_other_data_or_too_large_a_model_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("token", "open sesame\n");
    let (mut aggregator, address) =
        Process::aggregator(&sandbox, "--token-file token --set rounds=1000000 --set eval.every=999 --out a");
    let _learner = Process::start(&sandbox, &format!("learner --token-file token --threads 1 --connect {address}"));
    aggregator.wait_for("round 0/");
    let device = sandbox.json("a/manifest.json")["device"].as_str().unwrap().to_owned();
    let refusal = |protocol: u32, device: &str, parameters: u32| {
        let mut stream = TcpStream::connect(&address).unwrap();
        say_hello(&mut stream, protocol, false);
        if let Some(reason) = receive::<Value>(&mut stream)["reason"].as_str() {
            return reason.to_owned();
        }
        send(&mut stream, &ToAggregator::Hello(Hello::default()));
        let (digest, device) = ("other".into(), device.into());
        let summary = Summary { digest, device, width: 1, clients: 1, parameters, test_samples: 1, constant_bytes: 0 };
        loop {
            match receive(&mut stream) {
                ToLearner::Refused { reason } => return reason,
                ToLearner::Challenge { nonce } => {
                    let proof = Token::new("open sesame").unwrap().for_session(&[]).prove(Side::Learner, &nonce);
                    send(&mut stream, &ToAggregator::Proof { proof });
                }
                ToLearner::Setup { .. } => send(&mut stream, &ToAggregator::Ready(summary.clone())),
                _ => {}
            }
        }
    };
    assert!(refusal(VERSION - 1, &device, 1).contains("protocol"));
    assert!(refusal(VERSION, &device, 1).contains("data or initial model differs"));
    assert!(refusal(VERSION, "abacus", 1).contains("would round differently"));
    assert!(refusal(VERSION, &device, u32::MAX).contains("within the limits"));
}

#[test]
fn the_token_is_proved_and_never_shown() {
    let (sandbox, secret) = (Sandbox::new(), "correct-horse-battery");
    let mut command = sandbox.command("aggregator small.toml -vv --listen 0 --out a");
    let mut aggregator = Process::spawn(command.env("FEDCLOCK_TOKEN", secret));
    let address = aggregator.wait_for("--connect ");
    sandbox.write("empty", "\n");
    sandbox.fails(&format!("learner --token-file empty --connect {address}"), 2, "empty: the token file is empty");
    sandbox.fails(&format!("learner --connect {address}"), 2, "the token is wrong");
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(sandbox.path("config/fedclock/token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    sandbox.write("token", format!("{secret}\r\n"));
    let (code, learner_log) =
        Process::start(&sandbox, &format!("learner -vv --token-file token --connect {address}")).finish();
    let files = sandbox.path("a").read_dir().unwrap().filter_map(|entry| std::fs::read(entry.unwrap().path()).ok());
    let log = aggregator.finish().1;
    let texts: Vec<_> =
        files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).chain([log, learner_log]).collect();
    assert!(code == Some(0) && texts.len() > 10 && !texts.iter().any(|text| text.contains(secret)));
}

#[test]
fn a_learner_takes_no_settings_from_an_aggregator_without_the_token() {
    let (sandbox, listener) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut learner = Process::start(&sandbox, &format!("learner --connect {}", listener.local_addr().unwrap()));
    let mut stream = listener.accept().unwrap().0;
    receive::<Value>(&mut stream);
    send(&mut stream, &json!({ "type": "agreed", "encrypts": false }));
    let ToAggregator::Hello(hello) = receive(&mut stream) else { panic!("no hello") };
    // The learner's own proof for its own nonce must not pass as the aggregator's.
    send(&mut stream, &ToLearner::Challenge { nonce: hello.nonce });
    let ToAggregator::Proof { proof } = receive(&mut stream) else { panic!("no proof") };
    send(&mut stream, &ToLearner::Welcome { proof });
    let (code, log) = learner.finish();
    assert!(code == Some(2) && log.contains("did not prove that it knows the token"), "{log}");
}
