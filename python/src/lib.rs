//! Starts the user's Python interpreter, and talks to the workers that run their models, data and policies.
//!
//! The `fedclock` Python package beside this crate is compiled into it and handed to the interpreter, so it need not
//! be installed and is never of another version.

mod hook;
mod survey;
mod worker;

pub use hook::{Hook, source_input};
pub use survey::Survey;
pub use worker::{Role, Worker, frame};

use fedclock_base::{Error, Result};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::process::Command;

macro_rules! sources {
    ($($module:literal),*) => { [$(($module, include_str!(concat!("../fedclock/", $module, ".py")))),*] };
}

/// The modules of the package, but for `__main__` and `_store`, which no worker imports.
const SOURCES: &[(&str, &str)] = &sources!(
    "__init__",
    "_channel",
    "_client",
    "_commands",
    "_data",
    "_errors",
    "_figures",
    "_fingerprint",
    "_flops",
    "_integrity",
    "_kept",
    "_labels",
    "_layout",
    "_launches",
    "_learner",
    "_mean_labels",
    "_model",
    "_native",
    "_objective",
    "_optimizer",
    "_policy",
    "_presets",
    "_process",
    "_progress",
    "_restore",
    "_rule",
    "_scores",
    "_selection",
    "_settings",
    "_survey",
    "_tables",
    "_trace",
    "_trace_elementwise",
    "_trace_graph",
    "_trace_index",
    "_trace_layers",
    "_trace_place",
    "_trace_record",
    "_trace_replay",
    "_twin",
    "_user",
    "_values",
    "_variants",
    "_weights",
    "_worker",
    "wandb_export"
);

/// Names the interpreter for a config that names none. `fedclock.run` sets it to the Python that it was called from,
/// which so stays out of the run's `config.toml`.
const INTERPRETER_VARIABLE: &str = "FEDCLOCK_PYTHON";

const USUAL_NAMES: [&str; 2] = ["python3", "python"];

/// The `[python]` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PythonConfig {
    interpreter: Option<PathBuf>,
}

impl PythonConfig {
    /// Whether the config leaves the choice of an interpreter to fedclock.
    pub fn is_default(&self) -> bool {
        self.interpreter.is_none()
    }

    /// The settings that name files, by key. A bare name is no file: it is looked up on `PATH`.
    pub fn paths_mut(&mut self) -> Vec<(&'static str, &mut PathBuf)> {
        let path = self.interpreter.iter_mut().filter(|path| path.components().count() > 1);
        path.map(|path| ("python.interpreter", path)).collect()
    }

    /// As `python -m module`, for a module of the `fedclock` package.
    pub fn command(&self, module: &str) -> Result<Command> {
        let mut command = Command::new(self.locate()?);
        command.args(["-c", "import os; exec(os.environ.pop('FEDCLOCK_BOOT'))", module]);
        command.env("FEDCLOCK_BOOT", include_str!("boot.py")).env_remove("FEDCLOCK_TOKEN");
        command.envs(SOURCES.iter().map(|(module, source)| (format!("FEDCLOCK_SOURCE_{module}"), source)));
        Ok(command)
    }

    /// Finds the interpreter. It is the first of these that there is: the one that the config names, the one that
    /// `FEDCLOCK_PYTHON` names, that of the environment which this program is installed in, and the one on `PATH`.
    fn locate(&self) -> Result<PathBuf> {
        if let Some(name) = &self.interpreter {
            return named_interpreter("python.interpreter", name);
        }
        if let Some(name) = std::env::var_os(INTERPRETER_VARIABLE).filter(|name| !name.is_empty()) {
            return named_interpreter(INTERPRETER_VARIABLE, name.as_ref());
        }
        if let Some(interpreter) = std::env::current_exe().ok().and_then(|program| interpreter_beside(&program)) {
            return Ok(interpreter);
        }
        USUAL_NAMES.iter().find_map(|name| which::which(name).ok()).ok_or_else(|| {
            Error::Input(
                "there is no python3 or python on PATH; install Python 3.10 or later, or set python.interpreter".into(),
            )
        })
    }
}

/// Finds the program `name`, which is a path or a name on `PATH`. The error blames `setting`.
fn named_interpreter(setting: &str, name: &Path) -> Result<PathBuf> {
    which::which(name).map_err(|_| {
        Error::Input(format!(
            "{setting}: there is no program {}; name the interpreter itself, such as .venv/bin/python",
            name.display()
        ))
    })
}

/// The interpreter of the venv or conda environment that `program` is installed in, whether or not that is activated.
///
/// A folder such as `/usr/local/bin` is no such environment, and a Python in it must not beat the one on `PATH`.
fn interpreter_beside(program: &Path) -> Option<PathBuf> {
    let programs = program.parent()?;
    let environment = programs.parent()?;
    if !environment.join("pyvenv.cfg").exists() && !environment.join("conda-meta").exists() {
        return None;
    }
    USUAL_NAMES.iter().find_map(|name| which::which(programs.join(name)).ok())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_python_beside_the_program_counts_only_inside_an_environment() {
        let folder = tempfile::tempdir().unwrap();
        let programs = folder.path().join("bin");
        std::fs::create_dir(&programs).unwrap();
        // A venv's Python is a link, and works as that venv's only when it is called by the link's name.
        std::os::unix::fs::symlink("/bin/sh", programs.join("python3")).unwrap();
        assert_eq!(interpreter_beside(&programs.join("fedclock")), None);

        std::fs::write(folder.path().join("pyvenv.cfg"), "").unwrap();
        assert_eq!(interpreter_beside(&programs.join("fedclock")), Some(programs.join("python3")));
    }
}
