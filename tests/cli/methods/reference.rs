//! Each method against the answers from `scripts/make_method_fixtures.py`.

use crate::pytorch::tensors;
use crate::{Sandbox, repository};

const FOLDER: &str = "tests/fixtures/methods";

/// The model of the fixtures, as a user would write it.
const TWIN: &str = "
from torch import nn
def build():
    return nn.Sequential(nn.Conv2d(2, 3, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 9), nn.ReLU(), nn.Linear(9, 7))";

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(repository(FOLDER).join(name)).unwrap()
}

fn figures() -> serde_json::Map<String, serde_json::Value> {
    serde_json::from_slice(&fixture("expected.json")).unwrap()
}

/// Runs a case with more settings, and compares its weights and losses to a relative 1e-4.
pub(crate) fn assert_case_matches(sandbox: &Sandbox, case: &str, sets: &str) {
    sandbox.ok(&format!("run @{FOLDER}/{case}.toml {sets} --threads 1 --out {case}"));
    let start = tensors(&fixture("init.safetensors"));
    let actual = tensors(&sandbox.read(&format!("{case}/model.safetensors")));
    for (name, (_, expected)) in tensors(&fixture(&format!("{case}.safetensors"))) {
        // Relative to how far the tensor moved, which is stricter than to its size. A local one must not move at all.
        let moved = expected.iter().zip(&start[&name].1).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        let errors: Vec<f32> = actual[&name].1.iter().zip(expected).map(|(a, b)| (a - b).abs()).collect();
        assert!(errors.iter().all(|&error| error <= 1e-4 * moved), "{case}: {name} moved {moved}, with {errors:?}");
    }

    let mut losses = sandbox.column(&format!("{case}/rounds.csv"), "train_loss");
    losses.extend(sandbox.perf(case, "loss").last());
    let figures = &figures()[case];
    let expected = figures["train_loss"].as_array().unwrap().iter().chain([&figures["loss"]]);
    let expected: Vec<f64> = expected.map(|loss| loss.as_f64().unwrap()).collect();
    let is_close = losses.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 1e-4 * b);
    assert!(is_close && losses.len() == expected.len(), "{case}: the losses are {losses:?}, not {expected:?}");
}

#[test]
fn every_method_matches_on_the_cpu() {
    let sandbox = Sandbox::new();
    assert!(figures().len() >= 19);
    figures().keys().for_each(|case| assert_case_matches(&sandbox, case, ""));
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn every_method_matches_with_a_python_model() {
    let sandbox = Sandbox::new();
    sandbox.write("twin.py", TWIN);
    figures().keys().for_each(|case| assert_case_matches(&sandbox, case, "--set model.python=twin.py:build"));
}
