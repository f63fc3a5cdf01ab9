//! One Python process, which answers each request with one frame.
//!
//! The frames go over its standard input and output, which it moves out of reach before it runs any of the user's
//! code. It exits when its input closes, so it does not outlive this process however that ends.

use crate::PythonConfig;
use fedclock_base::{Error, Result, framed};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

/// Starts the last line before the frames. What is missing follows it, if anything is.
const GREETING: &str = "fedclock worker:";

/// One thread keeps sums in one order, a fixed hash seed keeps sets in one, and cuBLAS repeats itself only with this.
const ENVIRONMENT: [(&str, &str); 5] = [
    ("OMP_NUM_THREADS", "1"),
    ("MKL_NUM_THREADS", "1"),
    ("OPENBLAS_NUM_THREADS", "1"),
    ("PYTHONHASHSEED", "0"),
    ("CUBLAS_WORKSPACE_CONFIG", ":4096:8"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    Learner,
    Policy,
    Rule,
}

pub struct Worker {
    child: Child,
    replies: BufReader<ChildStdout>,
}

/// A message with its length in front.
pub fn frame(message: &impl Serialize) -> Result<Vec<u8>> {
    framed(message).ok_or_else(|| Error::Input("a message for Python is larger than the limit of 4 GiB".into()))
}

impl Worker {
    /// On Linux the worker also ends with the thread that calls this.
    pub fn start(config: &PythonConfig, role: Role) -> Result<Self> {
        let mut command = config.command("fedclock._worker")?;
        command.arg(match role {
            Role::Learner => "learner",
            Role::Policy => "policy",
            Role::Rule => "rule",
        });
        command.envs(ENVIRONMENT).stdin(Stdio::piped()).stdout(Stdio::piped());
        // Ctrl-C is for this process alone, which may still have requests to make.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let program = command.get_program().display().to_string();
        let mut child = command.spawn().map_err(|cause| Error::Input(format!("cannot start {program}: {cause}")))?;
        let replies = BufReader::new(child.stdout.take().expect("it is piped"));
        let mut worker = Self { child, replies };
        for line in worker.replies.by_ref().split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            match line.split_once(GREETING).map(|(_, missing)| missing.trim()) {
                Some("") => return Ok(worker),
                Some(missing) => return Err(Error::Input(missing.into())),
                // A script that wraps the interpreter may have something to say first.
                None => drop(writeln!(io::stderr(), "{line}")),
            }
        }
        let status = worker.end();
        Err(Error::Input(format!("{program} ended at once with {status}; is it Python 3.10 or later?")))
    }

    /// A fault in the user's code is an [`Error::Input`] with its traceback. A dead worker is an [`Error::Run`].
    pub fn call<R: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<R> {
        #[derive(Deserialize)]
        struct Failure {
            message: Option<String>,
        }
        let reply = self.exchange(&frame(request)?);
        let reply = reply.map_err(|_| Error::Run(format!("Python ended with {}", self.end())))?;
        let unreadable = |cause| Error::Run(format!("Python sent an unreadable message: {cause}"));
        match rmp_serde::from_slice::<Failure>(&reply).map_err(unreadable)?.message {
            Some(message) => Err(Error::Input(message)),
            None => rmp_serde::from_slice(&reply).map_err(unreadable),
        }
    }

    fn exchange(&mut self, request: &[u8]) -> io::Result<Vec<u8>> {
        self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(request)?;
        let mut length = [0; 4];
        self.replies.read_exact(&mut length)?;
        let mut reply = vec![0; u32::from_be_bytes(length) as usize];
        self.replies.read_exact(&mut reply)?;
        Ok(reply)
    }

    /// Closes its input and waits for it to go. Returns how it ended.
    fn end(&mut self) -> String {
        self.child.wait().map_or_else(|cause| cause.to_string(), |status| status.to_string())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.end();
    }
}
