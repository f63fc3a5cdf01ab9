//! The keys of `[client]` that matter beyond a client's own training.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct LocalTraining {
    pub algorithm: Algorithm,
    /// Patterns of the names of the tensors that stay on their client.
    pub local: Vec<String>,
    optimizer: LocalOptimizer,
    momentum: f64,
}

/// What a client does around the steps of its optimiser.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    #[default]
    Plain,
    Scaffold,
    /// The user's own hook.
    Python,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LocalOptimizer {
    #[default]
    Sgd,
    Adam,
    AdamW,
}

impl LocalTraining {
    /// SGD's momentum, which is 0 under another optimiser.
    pub fn momentum(&self) -> f64 {
        if self.optimizer == LocalOptimizer::Sgd { self.momentum } else { 0.0 }
    }
}
