//! The native engine against the PyTorch engine, and the presets against their twins.

use super::{assert_close, python, weights};
use crate::process::Process;
use crate::{Sandbox, repository};
use safetensors::{Dtype, SafeTensors};

/// One dataset, with every setting that divides or changes it.
const RESIDUAL: &str = "
rounds = 3
model.python = 'native.py:Residual'
client = { steps = 3, batch_size = 6, learning_rate = 0.1, momentum = 0.5, weight_decay = 0.01 }
round.participants = 5
eval.every = 1
[data]
python = 'native.py:images'
clients = 8
partition = 'dirichlet'
concentration = 2
validation = 0.2
flipped_clients = 0.25
augment = { crop = 2, flip = true }
";

const WORDS: &str = "
rounds = 1
data = { python = 'native.py:tokens', min_samples = 2 }
model = { python = 'native.py:Words', engine = 'native' }
round.participants = 3
";

/// Each worker takes seconds to import PyTorch.
const ONE_WORKER: &str = "--learners 1 --threads 1";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("native.py", include_str!("native.py"));
    sandbox.write("residual.toml", RESIDUAL);
    sandbox.write("words.toml", WORDS);
    sandbox
}

/// Writes `images.npz`, which has the samples of `native.py:images` as bytes.
fn write_npz(sandbox: &Sandbox) {
    let source = include_str!("native.py");
    let function = &source[source.find("def pixels").unwrap()..source.find("def images").unwrap()];
    let saving = "(x, y), (x_test, y_test) = pixels(150, 1), pixels(40, 2)
np.savez('images.npz', x=x, y=y, x_test=x_test, y_test=y_test)";
    python(sandbox, &["-c", &format!("import numpy as np\nArrays = tuple\n{function}{saving}")]);
}

fn device(sandbox: &Sandbox, run: &str) -> String {
    sandbox.json(&format!("{run}/manifest.json"))["device"].as_str().unwrap().to_owned()
}

/// Runs `line` on both engines, into `{name}-native` and `{name}-pytorch`.
fn assert_engines_agree(sandbox: &Sandbox, line: &str, name: &str) {
    let runs = ["native", "pytorch"].map(|engine| {
        sandbox.ok(&format!("{line} {ONE_WORKER} --set model.engine={engine} --out {name}-{engine}"));
        format!("{name}-{engine}")
    });
    assert!(device(sandbox, &runs[0]).contains("native engine") && !device(sandbox, &runs[1]).contains("native"));
    assert_runs_agree(sandbox, &runs[0], &runs[1]);
}

/// Holds each tensor, loss and utility to a relative 1e-4.
fn assert_runs_agree(sandbox: &Sandbox, actual: &str, expected: &str) {
    let files = [actual, expected].map(|run| sandbox.read(&format!("{run}/model.safetensors")));
    let [own, theirs] = files.each_ref().map(|file| SafeTensors::deserialize(file).unwrap());
    assert_eq!(own.len(), theirs.len());
    for (name, tensor) in theirs.tensors() {
        assert_eq!(own.tensor(&name).unwrap().shape(), tensor.shape(), "{name}");
        if tensor.dtype() != Dtype::F32 {
            assert_eq!(own.tensor(&name).unwrap(), tensor, "{name}");
            continue;
        }
        let [own, theirs] = files.each_ref().map(|file| weights(file, &name));
        let distance: f32 = own.iter().zip(&theirs).map(|(a, b)| (a - b).powi(2)).sum();
        let size: f32 = theirs.iter().map(|value| value * value).sum();
        assert!(distance.sqrt() <= 1e-4 * size.sqrt(), "{actual}: {name} is off by {}", (distance / size).sqrt());
    }
    for (file, column) in [("rounds.csv", "train_loss"), ("participation.csv", "utility")] {
        let [own, theirs] = [actual, expected].map(|run| sandbox.column(&format!("{run}/{file}"), column));
        assert_close(&own, &theirs, column);
    }
    assert_close(&sandbox.perf(actual, "loss"), &sandbox.perf(expected, "loss"), "the test loss");
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn a_residual_model_on_one_dataset_matches_pytorch_and_repeats_after_a_resume() {
    let sandbox = sandbox();
    assert_engines_agree(&sandbox, "run residual.toml", "a");
    sandbox.ok("run residual.toml --set model.engine=auto --set rounds=2 --learners 2 --threads 1 --out b");
    sandbox.ok("resume b --rounds 3 --learners 1 --threads 3");
    sandbox.assert_same_bytes("a-native", "b");
    assert!(sandbox.ok("passport b").contains("native engine, traced by PyTorch"));
    assert!(!sandbox.text("a-pytorch/config.toml").contains("engine"));

    // A built-in source with the same labels is divided in the same way.
    write_npz(&sandbox);
    let npz = "--set data.source=npz --set data.path=images.npz --set model.preset=logistic";
    sandbox.ok(&format!("run residual.toml {npz} --out npz"));
    for column in ["size", "label_divergence", "flipped"] {
        let of = |run: &str| sandbox.table(&format!("{run}/clients.csv")).into_iter().map(|row| row[column].clone());
        assert!(of("npz").eq(of("a-native")) && of("npz").eq(of("a-pytorch")), "{column}");
    }
    let census = |sets: &str| -> serde_json::Value {
        serde_json::from_str(&sandbox.ok(&format!("data residual.toml {sets} --json"))).unwrap()
    };
    assert_eq!(census("")["per_client"], census(npz)["per_client"]);
    sandbox.ok(&format!("run residual.toml --set model.preset=logistic {ONE_WORKER} --out gathered"));
    assert_runs_agree(&sandbox, "gathered", "npz");
    sandbox.ok(&format!("run residual.toml {npz} --set data.augment={{}} --out plain"));
    assert_ne!(sandbox.column("plain/rounds.csv", "train_loss"), sandbox.column("npz/rounds.csv", "train_loss"));
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn methods_on_a_model_with_batch_norm_match_pytorch() {
    let sandbox = sandbox();
    let personal = "--set client.algorithm=scaffold --set client.local=['norm*'] --set compression.upload=random-k \
                    --set compression.keep=0.5 --set server.aggregate=median";
    assert_engines_agree(&sandbox, &format!("run residual.toml {personal}"), "personal");
    assert_engines_agree(&sandbox, "run residual.toml --set privacy={clip=0.1,noise_multiplier=0.2}", "private");
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn presets_load_into_their_twins_and_an_lstm_matches_pytorch_on_text() {
    let sandbox = sandbox();
    write_npz(&sandbox);
    let user = |shift: usize| {
        let text = "to be, or not to be, that is the question. ".repeat(2);
        let starts = shift..shift + 12;
        let x: Vec<&str> = starts.clone().map(|start| &text[start..start + 10]).collect();
        let y: Vec<&str> = starts.map(|start| &text[start + 10..start + 11]).collect();
        serde_json::json!({ "x": x, "y": y })
    };
    let users = serde_json::json!({ "a": user(0), "b": user(12), "c": user(24) });
    let leaf = serde_json::json!({ "users": ["a", "b", "c"], "num_samples": [12, 12, 12], "user_data": users });
    sandbox.write("text.json", leaf.to_string());
    let text = "run @examples/python/char_lstm.toml --set data.path=text.json --set rounds=2 --set client.steps=2 \
                --set round.participants=3 --set client.learning_rate=0.5";
    assert_engines_agree(&sandbox, &format!("{text} --set model.args={{hidden=12,layers=2}}"), "text");
    assert_close(&sandbox.perf("text-native", "perplexity"), &sandbox.perf("text-pytorch", "perplexity"), "perplexity");
    sandbox.write("lstm.toml", "rounds = 2\ndata = { source = 'leaf', path = 'text.json' }\nmodel.preset = 'lstm'");
    let hook = format!("--set client.algorithm=python --set client.python=native.py:Plain {ONE_WORKER}");
    sandbox.ok("run lstm.toml --out lstm-text");
    sandbox.ok(&format!("run lstm.toml {hook} --out lstm-hooked"));
    assert_runs_agree(&sandbox, "lstm-text", "lstm-hooked");
    assert_close(&sandbox.perf("lstm-text", "perplexity"), &sandbox.perf("lstm-hooked", "perplexity"), "perplexity");

    let data = "source = 'npz', path = 'images.npz', clients = 4, normalize = { mean = [0.3, 0.4, 0.5], std = [0.3] }";
    let rest = "client = { steps = 1, learning_rate = 0.001 }\nround.participants = 2";
    sandbox.write(
        "images.toml",
        format!("rounds = 1\ndata = {{ {data}, augment = {{ crop = 3, flip = true }} }}\n{rest}"),
    );
    let presets = ["resnet20", "resnet18", "mobile", "lstm"];
    let own_losses = presets.map(|preset| {
        sandbox.ok(&format!("run images.toml --set model.preset={preset} --learners 1 --out {preset}"));
        sandbox.perf(preset, "loss")[1]
    });
    let check = format!(
        "import sys, native, torch, safetensors.torch
sys.path.insert(0, {:?})
from fedclock._presets import preset
x, y = map(torch.tensor, native.pixels(40, 2))
x = (x / 255 - torch.tensor([0.3, 0.4, 0.5]).view(3, 1, 1)) / 0.3
for name in {presets:?}:
    twin = preset(name, (3, 9, 10), 3, False).eval()
    twin.load_state_dict(safetensors.torch.load_file(name + '/model.safetensors'), strict=True)
    print(torch.nn.functional.cross_entropy(twin(x), y).item())",
        repository("python")
    );
    let twins_losses: Vec<f64> = python(&sandbox, &["-c", &check]).lines().map(|line| line.parse().unwrap()).collect();
    assert_close(&own_losses, &twins_losses, "the test loss");

    // A hook trains the twin, with its buffers. It also gets a built-in source's crops, whose padding is normalised.
    sandbox.ok(&format!("run images.toml --set model.preset=mobile {hook} --out hooked"));
    assert_close(&sandbox.perf("hooked", "loss"), &sandbox.perf("mobile", "loss"), "the test loss");
    let [hooked, plain] = ["hooked", "mobile"].map(|run| sandbox.column(&format!("{run}/rounds.csv"), "train_loss"));
    assert_close(&hooked, &plain, "the training loss");
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn what_the_native_engine_cannot_train_is_refused_or_left_to_pytorch() {
    let sandbox = sandbox();
    let run = format!("run words.toml {ONE_WORKER}");
    for (sets, message) in [
        ("model.python=native.py:BySize", "on batches of 11: the loss in evaluation is off by"),
        ("model.python=native.py:Hooked", "the gradient of `0.weight` is off by"),
        ("data.args.last_token=10", "an embedding has 10 rows, which count from 0, and the data has the token 10"),
        ("client={algorithm='python',python='native.py:Plain'}", "needs the model as a PyTorch module"),
    ] {
        sandbox.fails(&format!("{run} --set {sets} --out refused"), 2, message);
        assert!(!sandbox.path("refused").exists());
    }
    let lone = "while training client 1: a batch of one sample leaves a BatchNorm of this model only one value";
    sandbox.fails(&format!("{run} --set data.min_samples=1 --out lone"), 1, lone);

    let line = format!("{run} --set model.python=native.py:Running --set model.engine=auto --out auto");
    let line = format!("{line} --set data.partition=shards");
    let (code, log) = Process::start(&sandbox, &line).finish();
    assert!(code == Some(0) && log.matches("training in PyTorch, because").count() == 1, "{log}");
    assert!(log.contains("`cumsum` at ") && log.contains("(`return torch.cumsum("), "{log}");
    assert!(log.contains("data.partition has no effect, since the function in data.python divides"), "{log}");
    assert!(!device(&sandbox, "auto").contains("native"));
}

#[test]
fn settings_for_images_and_python_models_are_not_ignored_elsewhere() {
    let sandbox = Sandbox::new();
    let problem = "data.augment: needs images, but the data has 60 flat features";
    sandbox.fails("run small.toml --set data.augment.flip=true --out a", 2, problem);
    sandbox.fails("run small.toml --set data.augment.crop=128 --out a", 2, "must be from 0 to 127");
    let line = "run small.toml --set model.engine=native --set data.augment.crop=0 --set rounds=0 --out a";
    let (code, log) = Process::start(&sandbox, line).finish();
    assert!(code == Some(0) && log.contains("model.engine has no effect"), "{log}");
    assert!(!sandbox.text("a/config.toml").contains("augment"));
}
