//! Commands that run beside their test.

use crate::Sandbox;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Command, Stdio};

/// A process that is killed if its test fails, with its standard error to wait on.
pub(crate) struct Process(Child, BufReader<ChildStderr>);

impl Process {
    pub(crate) fn start(sandbox: &Sandbox, line: &str) -> Self {
        Self::spawn(&mut sandbox.command(line))
    }

    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        Self(child, stderr)
    }

    /// An aggregator of `small.toml`, and its address.
    pub(crate) fn aggregator(sandbox: &Sandbox, arguments: &str) -> (Self, String) {
        Self::aggregator_at(sandbox, "0", arguments)
    }

    /// As [`Self::aggregator`], with `listen` as its `--listen`.
    pub(crate) fn aggregator_at(sandbox: &Sandbox, listen: &str, arguments: &str) -> (Self, String) {
        let mut process = Self::start(sandbox, &format!("aggregator small.toml --listen {listen} {arguments}"));
        let address = process.wait_for("--connect ");
        (process, address)
    }

    pub(crate) fn id(&self) -> String {
        self.0.id().to_string()
    }

    /// Reads up to `text`, and returns the rest of its line.
    pub(crate) fn wait_for(&mut self, text: &str) -> String {
        let rest = |line: String| Some(line.split_once(text)?.1.to_owned());
        let found = self.1.by_ref().lines().map(Result::unwrap).find_map(rest);
        found.unwrap_or_else(|| panic!("it never printed {text:?}"))
    }

    /// The process id of the next learner that joins a run with `-v`.
    pub(crate) fn next_learner(&mut self) -> String {
        loop {
            if let Some(pid) = self.wait_for("(process ").strip_suffix(") joined") {
                return pid.to_owned();
            }
        }
    }

    /// The exit code and the rest of standard error, which closes only once every local learner has gone too.
    pub(crate) fn finish(&mut self) -> (Option<i32>, String) {
        let mut rest = String::new();
        self.1.read_to_string(&mut rest).unwrap();
        (self.0.wait().unwrap().code(), rest)
    }

    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        self.finish().0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[cfg(unix)]
pub(crate) fn kill(signal: &str, pid: &str) {
    assert!(Command::new("sh").arg("-c").arg(format!("kill -{signal} {pid}")).status().unwrap().success());
}
