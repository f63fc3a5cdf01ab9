//! The noise of a private run, and the ε that it reports.

use crate::pytorch::tensors;
use crate::{Sandbox, repository};

const PRIVATE: &str = "
rounds = 1
data = { source = 'synthetic', clients = 100 }
model.preset = 'mlp'
round.participants = 10
sampler.policy = 'poisson'
privacy = { clip = 0.5, noise_multiplier = 2.0 }
";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("private.toml", PRIVATE);
    sandbox
}

#[test]
fn the_noise_has_its_stated_deviation() {
    let sandbox = sandbox();
    let [quiet, noisy] = [0, 3].map(|multiplier| {
        sandbox.ok(&format!("run private.toml --set privacy.noise_multiplier={multiplier} --out {multiplier}"));
        let model = tensors(&sandbox.read(&format!("{multiplier}/model.safetensors")));
        model.into_values().flat_map(|(_, values)| values).collect::<Vec<f32>>()
    });
    // In units of noise_multiplier × clip / participants.
    let noise: Vec<f64> = noisy.iter().zip(quiet).map(|(noisy, quiet)| f64::from(noisy - quiet) / 0.15).collect();
    let moment = |power| noise.iter().map(|value| value.powi(power)).sum::<f64>() / noise.len() as f64;
    let moments = [moment(1), moment(2), moment(4)];
    assert!(noise.len() > 10_000);
    assert!(
        moments[0].abs() < 0.03 && (moments[1] - 1.0).abs() < 0.04 && (moments[2] - 3.0).abs() < 0.3,
        "{moments:?}"
    );
    assert!(!sandbox.text("0/training_perf.json").contains("epsilon"), "without noise there is no ε");
}

#[test]
fn epsilon_is_that_of_the_sampling_that_the_run_really_has() {
    let sandbox = sandbox();
    let small = "--set model.preset=logistic --set client.steps=1 --set rounds=30 --set eval.every=15";
    sandbox.ok(&format!("run private.toml {small} --out poisson"));
    let spent = sandbox.perf("poisson", "epsilon");
    let mut oracle = csv::Reader::from_path(repository("tests/fixtures/privacy/epsilons.csv")).unwrap();
    let rows: Vec<[f64; 6]> = oracle.deserialize().map(Result::unwrap).collect();
    let [.., tight, renyi] = *rows.iter().find(|row| row[..4] == [2.0, 0.1, 30.0, 1e-6]).unwrap();
    assert!(spent[0] == 0.0 && spent[1] < spent[2] && (tight..=1.03 * renyi).contains(&spent[2]), "{spent:?}");
    assert!(sandbox.ok("passport poisson").contains("epsilon"));

    // Any other policy gets no credit for its sampling.
    sandbox.ok(&format!("run private.toml {small} --set sampler.policy=random --out random"));
    assert!(sandbox.perf("random", "epsilon")[2] > 1.5 * spent[2]);
}

#[test]
fn a_comparison_has_the_largest_epsilon_of_each_private_variant() {
    let sandbox = sandbox();
    let sets = "--set sampler.policy=random --set model.preset=logistic --set rounds=9";
    let table =
        sandbox.ok(&format!("compare private.toml {sets} --vary privacy.noise_multiplier=0,2 --seeds 3 --out c"));
    let runs = sandbox.json("c/manifest.json")["variants"][1]["runs"].clone();
    let last_epsilon = |run: &serde_json::Value| sandbox.perf(&format!("c/{}", run.as_str().unwrap()), "epsilon")[1];
    let largest = runs.as_array().unwrap().iter().map(last_epsilon).fold(0.0, f64::max);
    let column = sandbox.column("c/summary.csv", "epsilon");
    assert!(column.len() == 1 && (column[0] - largest).abs() < 1e-12 && table.contains(" ε "), "{column:?}: {table}");
}

#[test]
fn a_target_is_met_at_the_last_round_and_more_rounds_are_refused() {
    let sandbox = sandbox();
    sandbox.edit("private.toml", "noise_multiplier = 2.0", "epsilon = 2");
    let summary = sandbox.ok("run private.toml --set rounds=5 --out a");
    let spent = sandbox.perf("a", "epsilon").pop().unwrap();
    assert!((1.99..=2.0).contains(&spent) && summary.contains("ε"), "{spent}: {summary}");
    sandbox.fails("resume a --rounds 9", 2, "privacy.epsilon");
}
