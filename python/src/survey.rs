//! What an interpreter has to offer.

use crate::PythonConfig;
use fedclock_base::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Survey {
    pub executable: String,
    pub version: String,
    /// The packages that workers use, each with its version if it is installed.
    pub packages: Vec<(String, Option<String>)>,
}

impl PythonConfig {
    pub fn survey(&self) -> Result<Survey> {
        self.ask("packages")
    }

    /// The name of each GPU that PyTorch sees.
    pub fn torch_gpus(&self) -> Result<Vec<String>> {
        self.ask("gpus")
    }

    fn ask<T: DeserializeOwned>(&self, question: &str) -> Result<T> {
        let mut command = self.command("fedclock._survey")?;
        let output = command.arg(question).output();
        let failed = |cause: String| Error::Input(format!("{} failed: {cause}", command.get_program().display()));
        let output = output.map_err(|cause| failed(cause.to_string()))?;
        let last_line = |bytes: &[u8]| String::from_utf8_lossy(bytes).lines().last().map(str::to_owned);
        serde_json::from_str(&last_line(&output.stdout).unwrap_or_default())
            .map_err(|_| failed(last_line(&output.stderr).unwrap_or(output.status.to_string())))
    }
}
