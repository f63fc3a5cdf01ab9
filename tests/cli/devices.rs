//! Choosing a device. The sandbox hides any real GPU.

use crate::{Sandbox, repository};
use std::process::Command;

#[test]
fn without_a_gpu_auto_takes_the_cpu_and_cuda_explains_itself() {
    let sandbox = Sandbox::new();
    sandbox.ok("run small.toml --device auto --out a");
    assert!(sandbox.json("a/manifest.json")["device"].as_str().unwrap().starts_with("cpu"));
    sandbox.fails("run small.toml --device cuda --out b", 2, "--device cuda: the ");
    sandbox.fails("learner --connect 127.0.0.1:0 --device cuda", 2, "--device cuda: the ");
    let report = sandbox.ok("doctor");
    assert!(
        report.contains("none usable: the ") && report.contains("uses the CPU") && !sandbox.path("b").exists(),
        "{report}"
    );
}

/// Builds `libcuda.so` in the sandbox from `fake_driver.cpp`.
fn build_fake_driver(sandbox: &Sandbox) {
    let parts = [
        "host/cuda.h",
        "kernels/common.cu",
        "kernels/product.cu",
        "kernels/layers.cu",
        "kernels/weights.cu",
        "host/runtime.h",
    ];
    let read = |path: &str| std::fs::read_to_string(repository(path)).unwrap();
    let source =
        parts.map(|part| read(&format!("learner/src/cuda/{part}"))).concat() + &read("tests/cli/fake_driver.cpp");
    sandbox.write("driver.cpp", source);
    let flags = "-std=c++17 -O2 -shared -fPIC -U_FORTIFY_SOURCE driver.cpp -o libcuda.so";
    assert!(Command::new("g++").args(flags.split(' ')).current_dir(sandbox.path("")).status().unwrap().success());
}

#[test]
#[ignore = "needs g++ and NVRTC"]
fn on_a_fake_driver_working_gpus_of_one_kind_are_chosen_and_agree_with_the_cpu() {
    let sandbox = Sandbox::new();
    build_fake_driver(&sandbox);
    let libraries = format!("{}:{}", sandbox.path("").display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    let with_gpus = |gpus: &str, line: &str, code: i32, messages: &[&str]| {
        let environment = [("FAKE_GPUS", gpus), ("LD_LIBRARY_PATH", &libraries)];
        let output =
            sandbox.command(line).envs(environment).env("XDG_CACHE_HOME", sandbox.path("cache")).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.code() == Some(code) && messages.iter().all(|message| text.contains(message)),
            "{line}: {text}"
        );
    };
    let run = "run @tests/fixtures/pytorch/rounds-stale/config.toml";
    with_gpus(
        "xab",
        "doctor",
        0,
        &["GPU 0      not usable", "disagrees with the CPU", "GPU 1      Fake a", "uses the GPUs [1]"],
    );
    with_gpus(
        "axba",
        &format!("{run} --out two"),
        0,
        &["Not using GPU 1", "Not using GPU 2", "2 learners on cuda (Fake a"],
    );
    with_gpus("a", &format!("{run} --device cuda --out one"), 0, &["1 learner on cuda"]);
    with_gpus("x", &format!("{run} --out cpu"), 0, &["Using the CPU, because no GPU works"]);
    with_gpus("x", &format!("{run} --device cuda"), 2, &["disagrees with the CPU"]);
    with_gpus("", &format!("{run} --device cuda"), 2, &["sees no GPU with CUDA_VISIBLE_DEVICES=\"\""]);

    sandbox.assert_same_bytes("one", "two");
    let (on_gpu, on_cpu) = (sandbox.perf("one", "loss"), sandbox.perf("cpu", "loss"));
    assert!(
        on_gpu.len() == 2 && on_gpu.iter().zip(&on_cpu).all(|(a, b)| (a / b - 1.0).abs() < 1e-4),
        "{on_gpu:?} {on_cpu:?}"
    );
}
