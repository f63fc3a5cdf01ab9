//! Nothing about shards shows in a result, and a lost one costs only the rounds since the last checkpoint.

use crate::Sandbox;
use crate::process::Process;
use fedclock::{Config, Device, Options};

const WITH_STATE: &str = "--set client.algorithm=scaffold --set client.local=['0.bias'] \
                          --set compression={upload='top-k',error_feedback=true}";
/// Each half of this model is long enough to travel in pieces.
const WIDE: &str = "--set model.layers=[{type='linear',features=2000},{type='linear',features=10}]";

#[test]
fn any_number_of_shards_gives_the_same_bytes_under_each_method() {
    let sandbox = Sandbox::new();
    let methods = [
        format!("{WIDE} --set client.learning_rate=0.001 --set client.steps=1"),
        "--set server.optimizer=yogi-oort --set sampler.policy=power-of-choice --set sampler.noise=0".into(),
        "--set server.optimizer=momentum --set round.launch=top-up".into(),
        // With so few clients, one is often in a step twice.
        format!("{WITH_STATE} --set round={{mode='async',participants=6,concurrency=8}} --set data.clients=12"),
        "--set privacy={clip=1,noise_multiplier=0.5} --set client.local=['0.bias']".into(),
        format!("{WITH_STATE} --set server.aggregate=median"),
        "--set server.aggregate=trimmed-mean --set attack={kind='sign-flip',share=0.2}".into(),
        "--set server.aggregate=fednova --set client.momentum=0.5".into(),
    ];
    for (number, sets) in methods.iter().enumerate() {
        let shards = 2 + number % 3;
        sandbox.ok(&format!("run small.toml {sets} --out whole{number}"));
        sandbox.ok(&format!("run small.toml {sets} --shards {shards} --learners 2 --out sharded{number}"));
        sandbox.assert_same_bytes(&format!("whole{number}"), &format!("sharded{number}"));
    }
}

#[test]
fn buffers_are_averaged_alike_on_shards() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("images")).unwrap();
    // An IDX file has big-endian words for its type and its sizes, and then its bytes.
    let idx =
        |words: &[u32], bytes: Vec<u8>| [words.iter().flat_map(|word| word.to_be_bytes()).collect(), bytes].concat();
    for split in ["train", "t10k"] {
        let pixels = (0..24 * 64).map(|index| (index * 37 % 251) as u8).collect();
        sandbox.write(&format!("images/{split}-images-idx3-ubyte"), idx(&[0x803, 24, 8, 8], pixels));
        sandbox.write(&format!("images/{split}-labels-idx1-ubyte"), idx(&[0x801, 24], [0, 1, 2].repeat(8)));
    }
    let config = "rounds = 2\ndata = { source = 'mnist', path = 'images', clients = 4 }\nmodel.preset = 'mobile'\n\
                  client.steps = 1\nround.participants = 3";
    sandbox.write("norm.toml", config);
    for rule in ["mean", "median"] {
        for shards in [1, 3] {
            sandbox.ok(&format!("run norm.toml --set server.aggregate={rule} --shards {shards} --out {rule}{shards}"));
        }
        sandbox.assert_same_bytes(&format!("{rule}1"), &format!("{rule}3"));
    }
}

#[test]
fn a_run_resumes_with_other_numbers_of_shards_and_the_library_has_them_too() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --out whole");
    sandbox.ok("run small.toml --set rounds=2 --shards 3 --out a");
    for (rounds, shards) in [(3, 1), (5, 4), (6, 2)] {
        let log = sandbox.log(&format!("resume a --rounds {rounds} --shards {shards}"));
        assert!(log.contains("from round"), "{log}");
    }
    sandbox.assert_same_bytes("whole", "a");

    let options = Options::new().out(sandbox.path("library")).device(Device::Cpu).shards(3);
    fedclock::run(&Config::load(sandbox.path("small.toml")).unwrap(), options).unwrap();
    sandbox.assert_same_bytes("whole", "library");
}

#[test]
fn a_method_that_needs_whole_updates_is_refused_and_a_divergence_is_noticed() {
    let sandbox = Sandbox::new();
    for (sets, reason) in [
        ("--set server.aggregate=krum", "measures distances between whole updates"),
        ("--set server.aggregate=geometric-median", "measures distances between whole updates"),
        ("--set attack={kind='alie',share=0.2}", "makes whole updates"),
    ] {
        sandbox.fails(&format!("run small.toml {sets} --shards 2 --out a"), 2, reason);
    }
    assert!(!sandbox.path("a").exists());
    let sets = "--set server.optimizer=avg --set server.avg.learning_rate=1e300";
    sandbox.fails(&format!("run small.toml {sets} --shards 2 --out a"), 1, "the global model is no longer finite");
}

#[test]
fn shards_that_are_started_by_hand_need_an_aggregator_that_wants_them() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --out whole");
    let (_unsharded, address) = Process::aggregator(&sandbox, "--out unsharded");
    sandbox.fails(&format!("shard --connect {address}"), 2, "start the aggregator with --shards");

    let (mut aggregator, address) = Process::aggregator(&sandbox, "--shards 2 --out a");
    sandbox.write("other", "another token");
    sandbox.fails(&format!("shard --token-file other --connect {address}"), 2, "the token is wrong");
    let mut shards =
        ["", "--listen 0"].map(|flag| Process::start(&sandbox, &format!("shard {flag} --connect {address}")));
    sandbox.ok(&format!("learner --connect {address}"));
    assert_eq!(aggregator.exit_code(), Some(0));
    assert_eq!(shards.each_mut().map(Process::exit_code), [Some(0); 2]);
    sandbox.assert_same_bytes("whole", "a");
}

#[test]
fn bench_has_shards_as_an_axis() {
    let sandbox = Sandbox::new();
    let case = "--workloads mlp --modes sync --learners 1 --trials 1 --rounds 1 --seconds 0";
    assert!(sandbox.ok(&format!("bench {case} --shards 1,2 --out b")).contains("mlp, sync, 1 learner, 2 shards"));
    assert_eq!(sandbox.column("b/trials.csv", "shards"), [1.0, 2.0]);
    // Either way, one model of 199,210 floats goes down and one sum comes up.
    let bytes = sandbox.column("b/trials.csv", "wire_bytes");
    assert!(bytes.iter().all(|bytes| (0.0..20_000.0).contains(&(bytes - 8.0 * 199_210.0))), "{bytes:?}");
}

#[cfg(unix)]
mod signals {
    use super::*;
    use crate::process::kill;

    const ENDLESS: &str = "--set rounds=1000000 --set checkpoint.every_s=0";

    impl Process {
        /// The process id of the next shard that joins a run with `-v`.
        fn next_shard(&mut self) -> String {
            loop {
                if let Some((pid, _)) = self.wait_for("(process ").split_once(") listens on") {
                    return pid.to_owned();
                }
            }
        }

        fn round_gone_back_to(&mut self) -> u32 {
            self.wait_for("goes back to round ").parse().unwrap()
        }
    }

    #[test]
    fn a_killed_shard_is_started_again_three_times_and_then_the_run_can_be_resumed() {
        let sandbox = Sandbox::new();
        let mut run = Process::start(&sandbox, &format!("run small.toml -v {ENDLESS} --shards 2 --learners 2 --out a"));
        let mut pid = run.next_shard();
        run.wait_for("round 8/");
        for _ in 0..3 {
            kill("KILL", &pid);
            pid = run.next_shard();
            assert!(run.round_gone_back_to() >= 7);
            // A shard that is lost before it has been given its slice would cost no rounds.
            run.wait_for("round ");
        }
        kill("KILL", &pid);
        let (code, rest) = run.finish();
        assert!(code == Some(1) && rest.contains("needs 2 shards") && rest.contains("resume a --shards 2"), "{rest}");
        assert!(!sandbox.path("a/model.safetensors").exists());

        let rounds = sandbox.table("a/rounds.csv").len() + 4;
        assert!(sandbox.log(&format!("resume a --rounds {rounds} --shards 3")).contains("from round"));
        sandbox.ok(&format!("run small.toml --set rounds={rounds} --out whole"));
        sandbox.assert_same_bytes("whole", "a");
    }

    #[test]
    fn a_termination_of_the_whole_job_leaves_a_checkpoint_of_its_last_round() {
        let sandbox = Sandbox::new();
        let sets = "--set rounds=1000000 --set checkpoint.every_s=1e6";
        let mut run = Process::start(&sandbox, &format!("run small.toml -v {sets} --shards 2 --out a"));
        let shards = [run.next_shard(), run.next_shard()].join(" ");
        run.wait_for("round 8/");
        kill("TERM", &format!("{shards} {}", run.id()));
        let (code, rest) = run.finish();
        assert!(code == Some(1) && rest.contains("interrupted") && !rest.contains("lost the shard"), "{rest}");
        sandbox.assert_resumes_like_a_whole_run("a", "");
    }

    #[test]
    fn an_interruption_ends_the_wait_for_a_shard_that_was_lost_before_it_had_its_slice() {
        let sandbox = Sandbox::new();
        let (mut aggregator, address) = Process::aggregator(&sandbox, "-v --shards 2 --out a");
        let start = |role: &str| Process::start(&sandbox, &format!("{role} --connect {address}"));
        let _learner = start("learner");
        let learner = aggregator.next_learner();
        // The run cannot begin while its learner is frozen.
        kill("STOP", &learner);
        let _shards = [start("shard"), start("shard")];
        let [first, _] = [aggregator.next_shard(), aggregator.next_shard()];
        kill("KILL", &first);
        aggregator.wait_for("lost the shard");
        kill("CONT", &learner);
        // This lets the learner answer, so that the shard is all that the run still waits for.
        std::thread::sleep(std::time::Duration::from_secs(2));
        kill("INT", &aggregator.id());
        let (code, rest) = aggregator.finish();
        assert!(code == Some(1) && rest.contains("interrupted before the run began"), "{rest}");
        assert!(!sandbox.path("a").exists());
    }

    #[test]
    fn a_shard_that_stands_by_takes_the_place_of_a_silent_one() {
        let sandbox = Sandbox::new();
        let (mut aggregator, address) = Process::aggregator(&sandbox, &format!("-v {ENDLESS} --shards 2 --out a"));
        let start = |role: &str| Process::start(&sandbox, &format!("{role} --connect {address}"));
        let (_learner, frozen, _other) = (start("learner"), start("shard"), start("shard"));
        aggregator.wait_for("round 8/");
        let _spare = start("shard");
        aggregator.wait_for("stands by");
        kill("STOP", &frozen.id());
        aggregator.wait_for("silent for 30 s");
        kill("CONT", &frozen.id());
        assert!(aggregator.round_gone_back_to() >= 7);
        aggregator.wait_for("round ");
        aggregator.wait_for("round ");
        kill("INT", &aggregator.id());
        assert_eq!(aggregator.exit_code(), Some(1));
        sandbox.assert_resumes_like_a_whole_run("a", "");
    }
}
