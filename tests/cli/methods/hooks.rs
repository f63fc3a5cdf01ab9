//! The user's own aggregation rule and client hook, in Python.

use super::reference::assert_case_matches;
use crate::process::Process;
use crate::{Sandbox, repository};

const WITH_RULE: &str = "--set server.aggregate=python --set server.python=method.py:Rule";
const WITH_HOOK: &str = "--set client.algorithm=python --set client.python=method.py:Client";

/// Both classes keep a state and draw random numbers, and each hears from the other.
const METHOD: &str = "
import numpy as np

class Rule:
    def __init__(self, rng):
        self.rng, self.message = rng, 0.0
    def aggregate(self, updates, round):
        pass  # in the rule
        self.message += self.rng.random() * sum(update.reply['visits'] for update in updates) / 1000
        return np.mean([update.delta for update in updates], axis=0)

class Client:
    def train(self, model, batches, step, client, round, message, state):
        import torch
        state['visits'] = state.get('visits', 0) + 1
        for inputs, targets in batches[: state['visits']]:
            step(inputs + message * torch.randn_like(inputs), targets)
        pass  # in the hook
        return {'visits': state['visits']}
";

fn with_example(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let source = std::fs::read_to_string(repository(&format!("examples/python/{name}.py"))).unwrap();
    assert!(source.lines().count() < 60);
    sandbox.write("method.py", source.replace("class Server", "class Rule"));
    sandbox
}

#[test]
#[ignore = "needs Python with numpy"]
fn a_rule_needs_no_torch_and_sees_the_tensors_and_the_model_by_name() {
    let sandbox = Sandbox::new();
    let source = "
import sys, numpy as np
class Rule:
    expected = None
    def aggregate(self, updates, model):
        assert 'torch' not in sys.modules and model['4.weight'].shape == (9, 12)
        assert self.expected is None or np.allclose(model['6.bias'], self.expected)
        step = {name: np.median([u.discount * u.tensors[name] for u in updates], axis=0) for name in model}
        self.expected = model['6.bias'] + step['6.bias']
        return step";
    sandbox.write("method.py", source);
    assert_case_matches(&sandbox, "median", WITH_RULE);
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn the_scaffold_example_matches_the_built_in_one_and_its_reference() {
    let sandbox = with_example("scaffold");
    for case in ["scaffold", "scaffold-stale"] {
        assert_case_matches(&sandbox, case, &format!("{WITH_RULE} {WITH_HOOK}"));
    }
    // Here only some of the clients are in each round. Equal devices make both meet the same ones.
    sandbox.write("same.csv", "client,computation,communication\n1,20,5000\n");
    let run =
        "run @examples/python/scaffold.toml --set rounds=10 --set round.overcommit=1 --set profiles.capacity=same.csv";
    sandbox.ok(&format!("{run} --threads 1 --out python"));
    sandbox.ok(&format!("{run} --set client.algorithm=scaffold --set server.aggregate=mean --out built-in"));
    let [python, built_in] = ["python", "built-in"].map(|run| sandbox.perf(run, "loss")[1]);
    assert!((python / built_in - 1.0).abs() < 1e-4, "{python} against {built_in}");
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn the_ditto_example_trains_the_usual_global_model_and_better_personal_ones() {
    let sandbox = with_example("ditto");
    let run = "run @examples/python/ditto.toml --set rounds=10 --threads 1";
    sandbox.ok(&format!("{run} --out ditto"));
    sandbox.ok(&format!("{run} --set client.algorithm=plain --out plain"));
    let [ditto, plain] = ["ditto", "plain"].map(|run| sandbox.column(&format!("{run}/rounds.csv"), "train_loss")[9]);
    assert!((ditto / plain - 1.0).abs() < 1e-4, "{ditto} against {plain}");
    let [ditto, plain] = ["ditto", "plain"].map(|run| sandbox.perf(run, "top_1")[1]);
    assert!(ditto > plain + 5.0, "{ditto} against {plain}");
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn hooks_with_state_repeat_for_any_learners_and_after_a_resume() {
    let sandbox = Sandbox::new();
    sandbox.write("method.py", METHOD);
    let sets = format!("{WITH_RULE} {WITH_HOOK} --set data.clients=25 --set round.mode=async");
    sandbox.ok(&format!("run small.toml {sets} --threads 1 --out one"));
    sandbox.ok(&format!("run small.toml {sets} --learners 2 --threads 1 --set rounds=4 --out two"));
    sandbox.ok("resume two --rounds 6 --learners 1 --threads 2");
    sandbox.assert_same_bytes("one", "two");
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn a_faulty_hook_is_named_with_its_round_and_client_and_the_run_can_be_resumed() {
    let sandbox = Sandbox::new();
    let run = format!("run small.toml {WITH_RULE} {WITH_HOOK} --set round.staleness=0 --threads 1");
    for (number, (place, fault, symptom)) in [
        ("rule", "raise KeyError('mine')", "KeyError: 'mine'"),
        ("rule", "return np.zeros(3)", "of shape (3,)"),
        ("rule", "return updates[0].delta * np.nan", "is not finite"),
        ("hook", "raise KeyError('mine')", "KeyError: 'mine'"),
        ("hook", "model[0].bias.data[0] = np.inf", "`0.bias` is not finite"),
        ("hook", "model.double()", "has the type torch.float64"),
        ("hook", "model.register_forward_hook(lambda *_: None)", "left a hook registered"),
        ("hook", "state['model'] = model", "its state"),
    ]
    .into_iter()
    .enumerate()
    {
        sandbox
            .write("method.py", METHOD.replace(&format!("pass  # in the {place}"), &format!("if round == 3: {fault}")));
        let output = sandbox.command(&format!("{run} --out {number}")).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        let hook = if place == "rule" { "method.py:Rule" } else { "method.py:Client" };
        let names_all = [hook, "round 3", "client", symptom].iter().all(|part| log.contains(part));
        assert!(output.status.code() == Some(1) && names_all, "{fault}: {}: {log}", output.status);
    }
    sandbox.write("method.py", METHOD);
    sandbox.ok(&format!("{run} --out whole"));
    for mended in ["0", "4"] {
        sandbox.ok(&format!("resume {mended} --threads 1"));
        sandbox.assert_same_bytes("whole", mended);
    }
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn a_hook_that_would_go_unheard_or_leak_into_other_clients_is_named() {
    let sandbox = Sandbox::new();
    let source = "
import os, torch
def build():
    return torch.nn.Sequential(torch.nn.Linear(60, 10).requires_grad_(False), torch.nn.Linear(10, 10))
class Client:
    def train(self, model, round):
        model[0].bias.data += round - 1
        return model.state_dict()
    def personalize(self, model, state):
        assert state == {} and torch.is_grad_enabled() and not os.path.exists('fail')";
    sandbox.write("method.py", source);
    let sets = "--set model.python=method.py:build --set client.clip_norm=1 --set data.clients=20";
    let run = format!("run small.toml {WITH_HOOK} {sets} --set round.staleness=0 --threads 1");
    let (code, log) = Process::start(&sandbox, &format!("{run} --out a")).finish();
    let parts = ["clip_norm has no effect", "returns reaches nobody", "round 2", "`0.bias` has changed"];
    assert!(code == Some(1) && parts.iter().all(|part| log.contains(part)), "{log}");
    sandbox.write("fail", "");
    let (_, log) = Process::start(&sandbox, &format!("{run} --out b")).finish();
    assert!(["after round 0", "method.py:Client", "AssertionError"].iter().all(|part| log.contains(part)), "{log}");
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn under_fedbn_each_client_is_scored_with_its_own_statistics() {
    let sandbox = Sandbox::new();
    // Each client's inputs are shifted far away, and its labels depend only on what is left without the shift.
    let source = "
import torch
def load():
    torch.manual_seed(0)
    def part(shift):
        x = torch.randn(64, 2)
        return x + shift, (x[:, 0] > 0).long()
    return {f'c{i}': part(20 * i) for i in range(4)}, {f'c{i}': part(20 * i) for i in range(4)}
def build():
    return torch.nn.Sequential(torch.nn.BatchNorm1d(2, momentum=0.5), torch.nn.Linear(2, 2))";
    sandbox.write("own.py", source);
    let config = "rounds = 5\ndata.python = 'own.py:load'\nmodel.python = 'own.py:build'\nround.participants = 4\n\
                  client = { steps = 10, batch_size = 32, learning_rate = 0.3 }";
    sandbox.write("own.toml", config);
    sandbox.ok("run own.toml --threads 1 --out shared");
    sandbox.ok("run own.toml --threads 1 --set client.local=['0.*'] --out local");
    let [shared, local] = ["shared", "local"].map(|run| sandbox.perf(run, "top_1").pop().unwrap());
    assert!(shared < 70.0 && local > 88.0, "{shared} against {local}");
}
