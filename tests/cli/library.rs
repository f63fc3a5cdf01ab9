//! The `fedclock` library, used as a Rust program would use it, and held against the command.

use crate::Sandbox;
use fedclock::{
    CancellationToken, Client, ClientId, Config, Device, Error, Event, Options, Request, Resumed, Rng, Sampler, Stop,
    Study,
};

fn small(sandbox: &Sandbox) -> Config {
    Config::load(sandbox.path("small.toml")).unwrap()
}

fn into<'a>(sandbox: &Sandbox, out: &str) -> Options<'a> {
    Options::new().out(sandbox.path(out)).device(Device::Cpu)
}

fn input_error<T: std::fmt::Debug>(result: fedclock::Result<T>) -> String {
    match result {
        Err(Error::Input(message)) => message,
        other => panic!("wanted an error of input, but got {other:?}"),
    }
}

/// Picks the available clients whose number is a multiple of its setting.
struct Multiples(usize);

impl Sampler for Multiples {
    fn select(&mut self, request: &Request, _: &mut Rng) -> Vec<ClientId> {
        let multiples = request.available.iter().copied().filter(|client| client.index() % self.0 == 0);
        multiples.take(request.count).collect()
    }
}

fn with_multiples(config: Config, step: usize) -> Config {
    config.set("sampler.noise", 0).policy(&format!("every-{step}"), move |_: &[Client]| Multiples(step))
}

#[test]
fn a_run_and_a_replay_give_the_bytes_of_the_command() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --set seed=4 --out command");
    let mut rounds = Vec::new();
    let options = into(&sandbox, "library").learners(3).on_event(|event| {
        if let Event::Round { progress, .. } = event {
            rounds.push(progress.round);
        }
    });
    let run = fedclock::run(&small(&sandbox).set("seed", 4), options).unwrap();
    assert_eq!(run.stop, Stop::Rounds);
    assert_eq!(rounds, [0, 1, 2, 3, 4, 5, 6]);
    sandbox.assert_same_bytes("command", "library");
    assert_eq!(sandbox.text("command/config.toml"), sandbox.text("library/config.toml"));
    assert_eq!(sandbox.json("library/manifest.json")["learners"], 3);
    assert!(sandbox.path("library/report.html").exists());

    let printed = sandbox.ok("replay small.toml --out replayed");
    let replay = fedclock::replay(&small(&sandbox), Options::new().out(sandbox.path("again"))).unwrap();
    assert_eq!(sandbox.text("replayed/participation.csv"), sandbox.text("again/participation.csv"));
    assert!(printed.contains(&format!("{} of 150 used", replay.usage.unwrap().used)), "{printed}");
}

#[test]
fn a_cancelled_run_resumes_to_the_same_bytes_and_takes_no_other_settings() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --out whole");
    let cancel = CancellationToken::new();
    let options = into(&sandbox, "cut").cancel_on(cancel.clone()).on_event(|event| {
        if matches!(event, Event::Round { progress, .. } if progress.round == 2) {
            cancel.cancel();
        }
    });
    let config = small(&sandbox);
    let cut = fedclock::run(&config, options).unwrap();
    assert_eq!((cut.stop, cut.progress.round), (Stop::Cancelled, 2));

    let refusal = input_error(fedclock::resume(&cut.dir, &config.clone().set("seed", 2), Options::new()));
    assert!(refusal.contains("seed was 1, and is 2"), "{refusal}");
    let refusal = input_error(fedclock::resume(&cut.dir, &config, into(&sandbox, "elsewhere")));
    assert!(refusal.contains("stays in its folder"), "{refusal}");
    assert!(matches!(fedclock::resume(&cut.dir, &config, Options::new()), Ok(Resumed::Continued(_))));
    sandbox.assert_same_bytes("whole", "cut");
    let again = fedclock::resume(&cut.dir, &Config::of_run(&cut.dir).unwrap(), Options::new());
    assert!(matches!(again, Ok(Resumed::AlreadyFinished { rounds: 6, .. })));
}

#[test]
fn a_policy_captures_its_setting_and_no_other_policy_can_resume_its_run() {
    let sandbox = Sandbox::new();
    let config = with_multiples(small(&sandbox), 3);
    let dir = fedclock::run(&config.clone().set("rounds", 3), into(&sandbox, "run")).unwrap().dir;

    let refusal = input_error(fedclock::resume(&dir, &with_multiples(small(&sandbox), 5), Options::new()));
    assert!(refusal.contains("\"every-3\""), "{refusal}");
    sandbox.fails("resume run --rounds 6", 2, "If a Rust program brought this policy");
    sandbox.fails("verify run", 2, "If a Rust program brought this policy");
    assert!(sandbox.ok("passport run").contains("policy = \"every-3\""));

    fedclock::resume(&dir, &config, Options::new()).unwrap();
    fedclock::run(&config, into(&sandbox, "whole")).unwrap();
    sandbox.assert_same_bytes("whole", "run");
    let picked = sandbox.column("run/participation.csv", "client");
    assert!(picked.len() > 20 && picked.iter().all(|client| client % 3.0 == 0.0), "{picked:?}");

    let clash = small(&sandbox).policy("oort", |_| Multiples(1));
    assert!(input_error(clash.check()).contains("is a built-in policy"));
}

#[test]
fn a_comparison_sets_own_policies_beside_built_in_ones_and_goes_on() {
    let sandbox = Sandbox::new();
    let config = with_multiples(with_multiples(small(&sandbox), 2), 3);
    let compare = |seeds| {
        let study = Study::new().vary("sampler.policy", ["random", "every-2", "every-3"]).seeds(seeds);
        let mut kept = 0;
        let options = into(&sandbox, "study").on_event(|event| {
            kept += usize::from(matches!(event, Event::ComparisonAdvanced { outcome: "already done", .. }));
        });
        (fedclock::compare(&config, &study, options).unwrap(), kept)
    };
    assert_eq!(compare(1).1, 0);
    let (comparison, kept) = compare(2);
    assert_eq!(kept, 3);
    let labels: Vec<&str> = comparison.table[1..].iter().map(|row| row[0].as_str()).collect();
    assert_eq!(labels, ["sampler.policy=random", "sampler.policy=every-2", "sampler.policy=every-3"]);
    let variants = sandbox.json("study/manifest.json")["variants"].clone();
    for (variant, divides_all) in [(0, [false, false]), (1, [true, false]), (2, [false, true])] {
        let run = variants[variant]["runs"][1].as_str().unwrap();
        let picked = sandbox.column(&format!("study/{run}/participation.csv"), "client");
        assert_eq!([2.0, 3.0].map(|step| picked.iter().all(|client| client % step == 0.0)), divides_all, "{run}");
    }
}

#[test]
fn bad_calls_are_errors_and_write_nothing() {
    let sandbox = Sandbox::new();
    let config = small(&sandbox);
    let out = || into(&sandbox, "out");
    let study = || Study::new().vary("rounds", [1, 2]);
    let missing_data = Config::from_toml("data.source = 'csv'").set("data.path", sandbox.path("gone.csv").display());
    for (refusal, expected) in [
        (
            input_error(fedclock::run(&Config::from_toml("\nrouns = 3"), out())),
            "the config: line 2: rouns: unknown key",
        ),
        (input_error(fedclock::run(&missing_data, out().learners(2))), "gone.csv"),
        (input_error(fedclock::run(&config, out().learners(0))), "learners: must be from 1"),
        (input_error(fedclock::compare(&config, &Study::new(), out())), "at least one setting"),
        (input_error(fedclock::compare(&config, &study().seeds(0), out())), "seeds: must be from 1"),
        (input_error(fedclock::compare(&config, &study().target(f64::NAN), out())), "target: must be from 0"),
        (input_error(Config::of_run(sandbox.path("out"))), "there is no such folder"),
    ] {
        assert!(refusal.contains(expected), "wanted {expected:?} in: {refusal}");
    }
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_run_that_diverges_is_an_error() {
    let sandbox = Sandbox::new();
    let config = small(&sandbox).set("client.learning_rate", "1e30");
    let Err(Error::Run(message)) = fedclock::run(&config, into(&sandbox, "run")) else { panic!("it was accepted") };
    assert!(message.contains("diverged") && message.contains("The rounds so far are in"), "{message}");
}

#[test]
fn a_varied_sampler_table_overrules_an_added_policy_whose_name_may_hold_commas() {
    let sandbox = Sandbox::new();
    let config = small(&sandbox).set("rounds", 1).policy("every(a=2,b=0)", |_| Multiples(2));
    let policies = |study: Study, out: &str| {
        fedclock::compare(&config, &study.seeds(1), into(&sandbox, out)).unwrap();
        let variants = sandbox.json(&format!("{out}/manifest.json"))["variants"].clone();
        [0, 1].map(|variant| {
            let run = variants[variant]["runs"][0].as_str().unwrap();
            sandbox.json(&format!("{out}/{run}/training_perf.json"))["sample_mode"].clone()
        })
    };
    let expected = ["refl", "every(a=2,b=0)"];
    assert_eq!(policies(Study::new().vary("sampler.policy", expected), "names"), expected);
    let tables = expected.map(|name| format!("{{ policy = '{name}' }}"));
    assert_eq!(policies(Study::new().vary("sampler", tables), "tables"), expected);
}

#[test]
fn a_comparison_refuses_to_mix_two_versions_of_an_attached_file() {
    let sandbox = Sandbox::new();
    let write_fleet = |ms: u32| sandbox.write("own/d.csv", format!("client,computation,communication\n1,{ms},900\n"));
    std::fs::create_dir(sandbox.path("own")).unwrap();
    write_fleet(10);
    let config =
        small(&sandbox).set("attach", sandbox.path("own").display()).set("profiles.capacity", "attached/d.csv");
    let options = into(&sandbox, "study").on_event(|event| {
        if matches!(event, Event::ComparisonAdvanced { number: 1, .. }) {
            write_fleet(20);
        }
    });
    let refusal = input_error(fedclock::compare(&config, &Study::new().vary("rounds", [1, 2]).seeds(1), options));
    assert!(refusal.contains("another version of the attached d.csv"), "{refusal}");
}

#[test]
fn work_that_is_cancelled_before_it_begins_writes_nothing() {
    let sandbox = Sandbox::new();
    let config = small(&sandbox);
    let cancel = CancellationToken::new();
    cancel.cancel();
    let options = || Options::new().out(sandbox.path("out")).cancel_on(cancel.clone());
    for error in [
        fedclock::run(&config, options()).unwrap_err(),
        fedclock::replay(&config, options()).unwrap_err(),
        fedclock::compare(&config, &Study::new().vary("rounds", [1, 2]), options()).unwrap_err(),
    ] {
        assert!(error.to_string().starts_with("interrupted before"), "{error}");
    }
    assert!(!sandbox.path("out").exists());
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn a_run_whose_learners_all_die_has_failed_and_can_be_resumed() {
    let sandbox = Sandbox::new();
    let model = "import os, torch
class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(60, 10)
    def forward(self, x):
        if os.path.exists(os.path.join(os.path.dirname(__file__), 'die')):
            os._exit(9)
        return super().forward(x)
";
    sandbox.write("net.py", model);
    let config = small(&sandbox).set("model.python", sandbox.path("net.py:Net").display());
    let options = into(&sandbox, "run").threads(1).on_event(|event| {
        if matches!(event, Event::Round { progress, .. } if progress.round == 2) {
            sandbox.write("die", "");
        }
    });
    let Err(Error::Run(message)) = fedclock::run(&config, options) else { panic!("it did not fail") };
    assert!(message.contains("no learner is left") && message.contains("The rounds so far are in"), "{message}");
    assert_eq!(sandbox.json("run/manifest.json")["status"], "failed");
    std::fs::remove_file(sandbox.path("die")).unwrap();
    fedclock::resume(sandbox.path("run"), &config, Options::new().threads(1)).unwrap();
    assert_eq!(sandbox.json("run/manifest.json")["rounds"], 6);
}
