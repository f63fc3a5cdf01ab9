//! Choosing a device. The sandbox hides any real GPU.

use crate::{Sandbox, stand_ins};
use std::collections::BTreeMap;
use std::process::Command;

#[test]
fn without_a_gpu_auto_takes_the_cpu_and_cuda_explains_itself() {
    let sandbox = Sandbox::new();
    let output = sandbox.command("run small.toml --device auto --out a").output().unwrap();
    let is_quiet = !String::from_utf8_lossy(&output.stderr).contains("Using the CPU");
    assert_eq!(is_quiet, !fedclock_learner::CudaSurvey::gpu_is_expected());
    assert!(sandbox.json("a/manifest.json")["device"].as_str().unwrap().starts_with("cpu"));
    sandbox.fails("run small.toml --device cuda --out b", 2, "--device cuda: the ");
    sandbox.fails("learner --connect 127.0.0.1:0 --device cuda", 2, "--device cuda: the ");
    let report = sandbox.ok("doctor");
    assert!(
        report.contains("none usable: the ") && report.contains("uses the CPU") && !sandbox.path("b").exists(),
        "{report}"
    );
}

const RUN: &str = "run @tests/fixtures/pytorch/rounds-stale/config.toml";

/// A sandbox whose commands find the stand-in driver, and whatever else is put in its folder `lib`.
struct Machine {
    sandbox: Sandbox,
    variables: BTreeMap<&'static str, String>,
}

impl Machine {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        stand_ins::install_driver(&sandbox.path("lib"));
        let mut machine = Self { sandbox, variables: BTreeMap::new() };
        machine.set("LD_LIBRARY_PATH", machine.path("lib"));
        machine.set("XDG_CACHE_HOME", machine.path("cache"));
        machine.set("FAKE_GPUS", "a");
        machine
    }

    /// One that sees only stand-ins for NVRTC, with these versions and architectures.
    fn with_nvrtc(copies: &[((i32, i32), &str)]) -> Self {
        let mut machine = Self::new();
        for &(version, architectures) in copies {
            let file = machine.sandbox.path(&format!("nvrtc/libnvrtc.so.{}", version.0));
            stand_ins::install_nvrtc(&file, version, architectures);
        }
        machine.set("FEDCLOCK_NVRTC", machine.path("nvrtc"));
        machine
    }

    fn path(&self, name: &str) -> String {
        self.sandbox.path(name).display().to_string()
    }

    fn set(&mut self, name: &'static str, value: impl ToString) -> &mut Self {
        self.variables.insert(name, value.to_string());
        self
    }

    /// Checks a command's exit code, and that its output has each of the messages.
    fn says(&self, line: &str, code: i32, messages: &[&str]) {
        let output = self.sandbox.command(line).envs(&self.variables).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let has_messages = messages.iter().all(|message| text.contains(message));
        let is_as_expected = output.status.code() == Some(code) && has_messages && !text.contains("panicked");
        assert!(is_as_expected, "{line}: wanted {messages:?} in {text}");
    }
}

// The architectures that these releases list, from sm_70 on.
const NVRTC_11_8: ((i32, i32), &str) = ((11, 8), "70,72,75,80,86,87,89,90");
const NVRTC_12_8: ((i32, i32), &str) = ((12, 8), "70,72,75,80,86,87,89,90,100,101,120");
const NVRTC_13_2: ((i32, i32), &str) = ((13, 2), "75,80,86,87,88,89,90,100,103,110,120,121");

#[test]
#[ignore = "needs g++ and NVRTC"]
fn on_a_fake_driver_working_gpus_of_one_kind_are_chosen_and_agree_with_the_cpu() {
    let mut machine = Machine::new();
    if let Ok(folders) = std::env::var("LD_LIBRARY_PATH") {
        machine.set("LD_LIBRARY_PATH", format!("{}:{folders}", machine.path("lib")));
    }
    let mut with_gpus = |gpus: &str, line: &str, code: i32, messages: &[&str]| {
        machine.set("FAKE_GPUS", gpus).says(line, code, messages)
    };
    with_gpus(
        "xab",
        "doctor",
        0,
        &["GPU 0      not usable", "disagrees with the CPU", "GPU 1      Fake a", "uses the GPUs [1]"],
    );
    with_gpus(
        "axba",
        &format!("{RUN} --out two"),
        0,
        &["Not using GPU 1", "Not using GPU 2", "2 learners on cuda (Fake a"],
    );
    with_gpus("a", &format!("{RUN} --device cuda --out one"), 0, &["1 learner on cuda"]);
    with_gpus("x", &format!("{RUN} --out cpu"), 0, &["Using the CPU, because no GPU works"]);
    with_gpus("x", &format!("{RUN} --device cuda"), 2, &["disagrees with the CPU"]);
    with_gpus("", &format!("{RUN} --device cuda"), 2, &["sees no GPU with CUDA_VISIBLE_DEVICES=\"\""]);

    let sandbox = &machine.sandbox;
    sandbox.assert_same_bytes("one", "two");
    let (on_gpu, on_cpu) = (sandbox.perf("one", "loss"), sandbox.perf("cpu", "loss"));
    assert!(
        on_gpu.len() == 2 && on_gpu.iter().zip(&on_cpu).all(|(a, b)| (a / b - 1.0).abs() < 1e-4),
        "{on_gpu:?} {on_cpu:?}"
    );
}

#[test]
#[ignore = "needs g++"]
fn a_model_that_is_longer_than_the_pinned_memory_is_copied_in_pieces() {
    let machine = Machine::with_nvrtc(&[NVRTC_13_2]);
    // The second layer has 9 MB. The check at the start compares all of it with the CPU's.
    let layers = [1500, 1500, 10].map(|features| format!("{{ type = 'linear', features = {features} }}")).join(", ");
    let data = "data = { source = 'synthetic', clients = 3 }\nround.participants = 1";
    machine.sandbox.write("wide.toml", format!("rounds = 0\n{data}\nmodel.layers = [{layers}]"));
    machine.says("run wide.toml --device cuda", 0, &["1 learner on cuda"]);
}

#[test]
#[ignore = "needs g++"]
fn the_toolkits_stub_does_not_hide_the_driver() {
    let mut machine = Machine::with_nvrtc(&[NVRTC_13_2]);
    machine.set("LD_LIBRARY_PATH", format!("{}:{}", machine.path("stubs"), machine.path("lib")));
    // Container images often add the second name.
    for name in ["libcuda.so", "libcuda.so.1"] {
        stand_ins::install_stub(&machine.sandbox.path("stubs").join(name));
        machine.says(&format!("{RUN} --out {name}"), 0, &["1 learner on cuda"]);
    }
}

#[test]
#[ignore = "needs g++, and a machine without NVIDIA's driver"]
fn every_command_says_why_a_driver_is_of_no_use() {
    let mut machine = Machine::with_nvrtc(&[NVRTC_13_2]);
    machine.set("FAKE_INIT_ERROR", 803).says(RUN, 0, &["Using the CPU, because", "803", "restart the machine"]);
    machine.set("FAKE_DRIVER", 10020).says(RUN, 0, &["Using the CPU, because", "runs only CUDA 10.2"]);

    stand_ins::install_incomplete_driver(&machine.sandbox.path("incomplete/libcuda.so.1"));
    machine.set("LD_LIBRARY_PATH", machine.path("incomplete"));
    machine.says(RUN, 0, &["Using the CPU, because", "lacks the function cuInit"]);

    stand_ins::install_stub(&machine.sandbox.path("stubs/libcuda.so"));
    machine.set("LD_LIBRARY_PATH", machine.path("stubs"));
    let messages = ["Using the CPU, because", "the CUDA toolkit's stub"];
    machine.says(RUN, 0, &messages);
    machine.says("compare small.toml --vary sampler.policy=random,oort --seeds 1", 0, &messages);
    machine.says("learner --connect 127.0.0.1:0 --patience 0", 1, &messages);
}

#[test]
#[ignore = "needs g++"]
fn the_newest_nvrtc_that_fits_the_driver_and_the_card_is_used() {
    let mut machine = Machine::with_nvrtc(&[NVRTC_11_8, NVRTC_12_8, NVRTC_13_2]);
    let cases = [
        (13000, 90, "sm_90-nvrtc13.2"),
        (12040, 90, "sm_90-nvrtc12.8"),
        (13000, 70, "sm_70-nvrtc12.8"),
        (11040, 80, "sm_80-nvrtc11.8"),
        (12090, 103, "sm_100-nvrtc12.8"),
    ];
    for (driver, architecture, kernels) in cases {
        machine.set("FAKE_DRIVER", driver).set("FAKE_ARCHITECTURE", architecture);
        machine.set("XDG_CACHE_HOME", machine.path(kernels));
        machine.says("learner --connect 127.0.0.1:0 --patience 0", 1, &["Computing on GPU 0"]);
        let cached = std::fs::read_dir(machine.path(&format!("{kernels}/fedclock/kernels"))).unwrap();
        let names: Vec<String> = cached.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
        assert!(!names.is_empty() && names.iter().all(|name| name.starts_with(kernels)), "{names:?} for {kernels}");
    }

    // A copy that cannot compile gives way to the next.
    std::fs::remove_file(machine.path("nvrtc/libnvrtc-builtins.so.13.2")).unwrap();
    machine.set("FAKE_DRIVER", 13000).says(RUN, 0, &["on cuda (Fake a, NVRTC 12.8)"]);
}

#[test]
#[ignore = "needs g++"]
fn where_no_nvrtc_fits_the_advice_names_one_that_does() {
    let mut machine = Machine::with_nvrtc(&[NVRTC_13_2]);
    let advice = "pip install --upgrade nvidia-cuda-nvrtc-cu12";
    machine.set("FAKE_DRIVER", 12040).says(RUN, 0, &["Using the CPU, because", "too new for this driver", advice]);
    machine.set("FAKE_DRIVER", 13000).set("FAKE_ARCHITECTURE", 70);
    machine.says(&format!("{RUN} --device cuda"), 2, &["cannot compile for sm_70", advice]);
    machine.set("FEDCLOCK_NVRTC", machine.path("nowhere"));
    machine.says(RUN, 0, &["Using the CPU, because", "libnvrtc, was not found", advice]);
}

#[test]
#[ignore = "needs g++ and Python"]
fn nvrtc_is_found_among_a_pythons_packages_without_importing_them() {
    let mut machine = Machine::new();
    let python = |program: &str, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    python("python3", &["-m", "venv", "--without-pip", &machine.path("env")]);
    let packages = python(&machine.path("env/bin/python"), &["-c", "import site; print(site.getsitepackages()[0])"]);
    std::fs::create_dir(format!("{packages}/torch")).unwrap();
    std::fs::write(format!("{packages}/torch/__init__.py"), "raise SystemExit('torch was imported')").unwrap();

    let layouts = [
        format!("{packages}/nvidia/cu13/lib/libnvrtc.so.13"),
        format!("{packages}/nvidia/cuda_nvrtc/lib/libnvrtc.so.11.2"),
        format!("{packages}/torch/lib/libnvrtc-672ee683.so.11.2"),
        machine.path("env/lib/libnvrtc.so.12"),
    ];
    // Each is newer than the one before, and than any real one on this machine.
    for (minor, file) in (1..).zip(layouts) {
        stand_ins::install_nvrtc(file.as_ref(), (98, minor), "90");
        let line = format!("{RUN} --set rounds=1 --set python.interpreter=env/bin/python");
        machine.says(&line, 0, &[&format!("on cuda (Fake a, NVRTC 98.{minor})")]);
    }
    machine.set("PATH", machine.path("env/bin")).says(RUN, 0, &["on cuda (Fake a, NVRTC 98.4)"]);
}

#[test]
#[ignore = "needs g++ and PyTorch"]
fn a_python_model_says_why_pytorch_leaves_a_gpu_unused() {
    let machine = Machine::new();
    let model = "import torch\ndef build(*args, **kwargs):\n    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.LazyLinear(10))";
    machine.sandbox.write("model.py", model);
    machine.sandbox.write("own.toml", "rounds = 0\ndata.source = 'synthetic'\nmodel.python = 'model.py:build'");
    machine.says("run own.toml --threads 1", 0, &["Using the CPU, because PyTorch ", "1 learner on cpu"]);
}

#[test]
#[ignore = "needs g++"]
fn the_load_of_a_gpu_is_recorded_as_far_as_nvml_knows_it() {
    let mut machine = Machine::with_nvrtc(&[NVRTC_13_2]);
    for (gpu, percent) in [("a", Some(40.0)), ("m", None)] {
        let line = format!("{RUN} --set rounds=1000000 --set stop.wall_s=3 --out {gpu}");
        machine.set("FAKE_GPUS", gpu).says(&line, 0, &["1 learner on cuda"]);
        let last = |column| machine.sandbox.column(&format!("{gpu}/learners.csv"), column).pop();
        assert_eq!((last("gpu_percent"), last("gpu_memory_mib")), (percent, Some(5.0)), "{gpu}");
    }
}
