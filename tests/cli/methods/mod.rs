//! Local algorithms, the stages of an update and aggregation rules, in whole runs.

mod hooks;
mod privacy;
mod reference;
mod state;

use crate::Sandbox;
use fedclock::{Aggregation, Assignment, Config, Device, Options, Plan, Request, Rng, Rule, Sampler};

#[test]
fn a_combination_that_cannot_work_is_refused_before_training() {
    let sandbox = Sandbox::new();
    let noise = "--set privacy={clip=1,noise_multiplier=1}";
    for (sets, message) in [
        ("--set server.aggregate=krum --set round.participants=4".into(), "needs 5 updates in a round"),
        (format!("{noise} --set server.aggregate=median"), "cannot be used with privacy.noise_multiplier"),
        (format!("{noise} --set client.algorithm=scaffold"), "no noise covers"),
        (format!("{noise} --set attack.kind=alie"), "repeats the honest updates"),
        (format!("{noise} --set privacy.epsilon=3"), "not both"),
        ("--set privacy.epsilon=3".into(), "needs privacy.clip"),
        ("--set privacy={clip=1,epsilon=3} --set round.mode=async".into(), "cannot be planned under"),
        ("--set sampler.policy=pyramid --set compression.upload=quantize".into(), "plans a share to drop"),
        ("--set compression={upload='top-k',keep=0}".into(), "compression.keep"),
        ("--set compression={upload='quantize',bits=1,error_feedback=true}".into(), "keeps growing"),
        ("--set server.aggregate=python".into(), "server.python: is missing"),
        ("--set client.algorithm=python".into(), "client.python: is missing"),
        ("--set client.local=['head.*']".into(), "matches no tensor"),
        ("--set client.local=['*']".into(), "leaves nothing to aggregate"),
    ] {
        sandbox.fails(&format!("run small.toml {sets} --out a"), 2, message);
        assert!(!sandbox.path("a").exists(), "{sets}");
    }
}

#[test]
fn a_setting_that_the_method_leaves_unused_is_named() {
    let sandbox = Sandbox::new();
    let sets = "--set compression.bits=4 --set attack.scale=3 --set server.krum.keep=2 --set privacy.delta=0.01 \
                --set client={optimizer='adam',momentum=0.5} --set server.aggregate=median --set server.weighting=even";
    let log = sandbox.log(&format!("run small.toml {sets} --set rounds=1 --out a"));
    for key in ["compression.bits", "attack.scale", "server.krum", "privacy.delta", "client.momentum", "weighting"] {
        assert!(log.contains(key), "{key} is not in {log}");
    }
}

#[test]
fn a_share_that_rounds_to_nothing_is_named() {
    let sandbox = Sandbox::new();
    let sets = "--set attack={kind='noise',share=0.001} --set server.aggregate=trimmed-mean --set rounds=1";
    let log = sandbox.log(&format!("run small.toml {sets} --set round.participants=9 --out a"));
    assert!(log.contains("nobody attacks") && log.contains("trims none of 9"), "{log}");
}

#[test]
fn a_clipped_mean_is_not_divided_by_more_clients_than_there_are() {
    let sandbox = Sandbox::new();
    let sets = "--set data.clients=5 --set profiles.availability=always --set server={weighting='even'}";
    sandbox.ok(&format!("run small.toml {sets} --set round.staleness=0 --out plain"));
    sandbox.ok(&format!("run small.toml {sets} --set round.staleness=0 --set privacy.clip=1000 --out clipped"));
    let [plain, clipped] = ["plain", "clipped"].map(|run| sandbox.perf(run, "loss").pop().unwrap());
    assert!((clipped / plain - 1.0).abs() < 1e-5, "{clipped} against {plain}");
}

#[test]
fn a_round_with_too_few_updates_leaves_the_model_alone_and_says_so() {
    let sandbox = Sandbox::new();
    // Only some of the twenty clients are online at a time.
    let sets = "--set data.clients=20 --set round={participants=20} --set server.aggregate=krum \
                --set server.krum.attackers=17 --set rounds=2";
    let log = sandbox.log(&format!("run small.toml {sets} --out a"));
    assert!(log.contains("round 2 leaves the model alone") && log.contains("\"krum\" needs 20"), "{log}");
    let losses = sandbox.perf("a", "loss");
    assert!(losses.len() == 2 && losses[0] == losses[1], "{losses:?}");
}

#[test]
fn compression_and_scaffold_change_the_bits_and_the_time_of_the_transfers() {
    let sandbox = Sandbox::new();
    let first_launch = |run: &str, sets: &str| {
        let one = "--set rounds=1 --set round={participants=1,overcommit=1} --set sampler={policy='random'}";
        sandbox.ok(&format!("run small.toml {one} --set profiles.availability=always {sets} --out {run}"));
        let table = format!("{run}/participation.csv");
        ["kbit_down", "download_s", "kbit_up", "upload_s"].map(|column| sandbox.column(&table, column)[0])
    };
    let plain = first_launch("plain", "");
    // The model has 1,501 parameters, so a tenth is 151 of them, and an index takes 11 bits.
    for (run, sets, down, up) in [
        ("top-k", "--set compression.upload=top-k", 1.0, 151.0 * 43.0 / (1501.0 * 32.0)),
        ("quantize", "--set compression.upload=quantize", 1.0, 0.25),
        ("scaffold", "--set client.algorithm=scaffold", 2.0, 2.0),
        ("local", "--set client.local=['3.*']", 1281.0 / 1501.0, 1281.0 / 1501.0),
    ] {
        let actual = first_launch(run, sets);
        for (place, factor) in [down, down, up, up].into_iter().enumerate() {
            assert!((actual[place] / plain[place] / factor - 1.0).abs() < 1e-3, "{run}: {actual:?} against {plain:?}");
        }
    }
}

#[test]
fn attackers_are_marked_and_a_robust_rule_holds_where_the_mean_fails() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "attacked.toml",
        "rounds = 30\ndata = { source = 'synthetic', clients = 50, synthetic.iid = true }\nmodel.preset = 'logistic'\n\
         round.participants = 30\nattack = { kind = 'sign-flip', share = 0.2, scale = 20 }",
    );
    let [mean, median] = ["mean", "median"].map(|rule| {
        sandbox.ok(&format!("run attacked.toml --set server.aggregate={rule} --out {rule}"));
        sandbox.perf(rule, "top_1").pop().unwrap()
    });
    assert!(mean + 25.0 < median, "{mean} against {median}");
    let marks: Vec<String> = sandbox.table("mean/clients.csv").iter().map(|row| row["attacker"].clone()).collect();
    assert_eq!(marks.iter().filter(|&mark| mark == "1").count(), 10, "{marks:?}");
}

/// Takes the first clients, and gives each this `keep` if there is one.
struct Keeping(Option<f64>);

impl Sampler for Keeping {
    fn plan(&mut self, request: &Request, _: &mut Rng) -> Plan {
        let first = request.available.iter().take(request.count).map(|&client| Assignment::new(client));
        Plan::new(first.map(|assignment| self.0.map_or(assignment, |keep| assignment.with_keep(keep))))
    }
}

#[test]
fn a_plans_keep_does_what_the_configs_does() {
    let sandbox = Sandbox::new();
    let config = Config::load(sandbox.path("small.toml")).unwrap().set("sampler.noise", 0);
    let run = |config: Config, keep, out| {
        let options = Options::new().device(Device::Cpu).out(sandbox.path(out));
        fedclock::run(&config.policy("first", move |_| Keeping(keep)), options)
    };
    run(config.clone(), Some(0.1), "planned").unwrap();
    run(config.clone().set("compression.upload", "top-k"), None, "configured").unwrap();
    assert!(sandbox.read("planned/model.safetensors") == sandbox.read("configured/model.safetensors"));
    let [planned, configured] = ["planned", "configured"].map(|run| format!("{run}/participation.csv"));
    assert_eq!(sandbox.column(&planned, "kbit_up"), sandbox.column(&configured, "kbit_up"));
    let times = std::iter::zip(sandbox.column(&planned, "upload_s"), sandbox.column(&configured, "upload_s"));
    assert!(times.map(|(planned, configured)| (planned - configured).abs()).all(|gap| gap < 1e-5));

    let refusal = run(config.set("compression.upload", "quantize"), Some(0.1), "refused").unwrap_err().to_string();
    assert!(refusal.contains("keep") && refusal.contains("client"), "{refusal}");
}

/// The mean, times the number of rounds that the rule has seen.
#[derive(Default)]
struct Growing(u8);

impl Rule for Growing {
    fn aggregate(&mut self, round: &Aggregation) -> fedclock::Result<Vec<f32>> {
        self.0 += 1;
        let factor = f32::from(self.0) / round.updates.len() as f32;
        let sum_at = |index: usize| round.updates.iter().map(|update| update.delta[index]).sum::<f32>();
        Ok((0..round.weights.len()).map(|index| factor * sum_at(index)).collect())
    }

    fn save(&mut self) -> fedclock::Result<Vec<u8>> {
        Ok(vec![self.0])
    }

    fn restore(&mut self, state: &[u8]) -> fedclock::Result<()> {
        self.0 = state[0];
        Ok(())
    }
}

#[test]
fn a_rust_rule_makes_the_update_and_keeps_its_state_through_a_resume() {
    let sandbox = Sandbox::new();
    let config = Config::load(sandbox.path("small.toml")).unwrap().set("eval.every", 1).set("server.optimizer", "avg");
    let run = |config: &Config, out| fedclock::run(config, Options::new().device(Device::Cpu).out(sandbox.path(out)));
    let own = config.clone().rule("growing", Growing::default);
    run(&own, "whole").unwrap();
    run(&own.clone().set("rounds", 3), "cut").unwrap();
    fedclock::resume(sandbox.path("cut"), &own, Options::new()).unwrap();
    sandbox.assert_same_bytes("whole", "cut");

    run(&config.set("server.weighting", "even"), "mean").unwrap();
    let [own, mean] = ["whole", "mean"].map(|run| sandbox.perf(run, "loss"));
    assert!((own[1] / mean[1] - 1.0).abs() < 1e-5 && (own[6] / mean[6] - 1.0).abs() > 0.01, "{own:?}, {mean:?}");
}
