//! The `fedclock` binary, driven as a user would drive it.

mod access;
mod arrays;
mod attached;
mod bad_input;
mod compare;
mod datasets;
mod devices;
mod encryption;
mod events;
mod fleet;
mod import;
mod learners;
mod library;
mod memory;
mod methods;
mod passport;
mod plans;
mod plot;
mod process;
mod profiles;
mod python;
mod pytorch;
mod resume;
mod runs;
mod scale;
mod settings;
mod shards;
mod shipped;
mod slurm;
mod stand_ins;
mod stored;
mod study;
mod view;
mod weights;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// The files that hold no wall-clock value.
const REPEATABLE: [&str; 6] =
    ["rounds.csv", "participation.csv", "clients.csv", "training_perf.json", "training_perf", "model.safetensors"];

/// A small experiment with stale work, drop-outs, noise and dropout.
const SMALL: &str = "
rounds = 6
data = { source = 'synthetic', clients = 150 }
model.layers = [{ type = 'linear', features = 21 }, { type = 'relu' }, { type = 'dropout' }, { type = 'linear', features = 10 }]
round = { participants = 13, overcommit = 2, staleness = 2 }
sampler = { policy = 'oort', noise = 0.5 }
server.optimizer = 'yogi'
profiles = { availability = 'generated', clock_factor = 300 }
eval.every = 4
";

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A public test file. They are kept outside the project.
fn shared(path: &str) -> PathBuf {
    std::env::var_os("FEDCLOCK_SHARED").map_or(repository("../shared"), PathBuf::from).join(path)
}

/// A working directory that holds `small.toml`.
struct Sandbox(tempfile::TempDir);

impl Sandbox {
    fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.write("small.toml", SMALL);
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    fn table(&self, name: &str) -> Vec<BTreeMap<String, String>> {
        csv::Reader::from_path(self.path(name)).unwrap().deserialize().map(Result::unwrap).collect()
    }

    fn column(&self, name: &str, column: &str) -> Vec<f64> {
        self.table(name).iter().filter_map(|row| row[column].parse().ok()).collect()
    }

    /// One figure of each evaluation of a run.
    fn perf(&self, run: &str, key: &str) -> Vec<f64> {
        let history = self.json(&format!("{run}/training_perf.json"));
        history["perf"].as_array().unwrap().iter().map(|point| point[key].as_f64().unwrap()).collect()
    }

    /// `line` is split at spaces. A word that starts with `@` is a path in the repository.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fedclock"));
        let words = line.split_whitespace().map(|word| word.strip_prefix('@').map_or(word.into(), repository));
        command.args(words).current_dir(&self.0).env("CUDA_VISIBLE_DEVICES", "");
        command.env("FEDCLOCK_CACHE", self.path("cache")).env("XDG_CONFIG_HOME", self.path("config"));
        command.env_remove("FEDCLOCK_TOKEN");
        command
    }

    /// Returns standard output.
    fn ok(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    fn fails(&self, line: &str, code: i32, message: &str) {
        let output = self.command(line).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        let as_expected = output.status.code() == Some(code) && stderr.matches(message).count() == 1;
        assert!(
            as_expected && !stderr.contains("panicked"),
            "{line}: {}, wanted {message:?} in {stderr}",
            output.status
        );
    }

    fn assert_same_bytes(&self, first: &str, second: &str) {
        for file in REPEATABLE {
            assert!(
                self.read(&format!("{first}/{file}")) == self.read(&format!("{second}/{file}")),
                "{second}/{file} differs"
            );
        }
    }
}
