//! The `[client]` section of a config: how much a client trains when it is launched, and by which method.

use fedclock_base::{Invalid, Unused, check};
use fedclock_protocol::{TensorInfo, Work, WorkRule};
use fedclock_python::Hook;
use fedclock_stages::{Algorithm, LocalOptimizer};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use wildmatch::WildMatch;

/// PyTorch's defaults for Adam and AdamW.
pub(crate) const ADAM_BETAS: [f64; 2] = [0.9, 0.999];
pub(crate) const ADAM_EPSILON: f64 = 1e-8;

/// The `[client]` section of a config: how a client trains when it is launched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientConfig {
    /// The number of batches in a launch. It is an error to give `epochs` too.
    steps: Option<u32>,
    /// The number of passes over the client's data in a launch.
    epochs: Option<u32>,
    batch_size: u32,
    learning_rate: f64,
    pub(crate) momentum: f64,
    pub(crate) weight_decay: f64,
    /// The strength of FedProx's pull towards the global model.
    pub(crate) proximal_mu: f64,
    /// A gradient with a larger norm is scaled down to this one.
    pub(crate) clip_norm: Option<f64>,
    decay: Option<Decay>,
    optimizer: Option<LocalOptimizer>,
    algorithm: Option<Algorithm>,
    /// `FILE:CLASS` of the algorithm `python`.
    python: Option<PathBuf>,
    args: Option<toml::Table>,
    /// Patterns of the names of the tensors that stay on their client.
    local: Option<Vec<String>>,
}

/// The learning rate is multiplied by `factor` after each `every` rounds, until it reaches `floor`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Decay {
    factor: f64,
    every: u32,
    floor: f64,
}

impl Default for ClientConfig {
    fn default() -> Self {
        Self {
            steps: None,
            epochs: None,
            batch_size: WorkRule::DEFAULT_BATCH_SIZE,
            learning_rate: 0.05,
            momentum: 0.0,
            weight_decay: 0.0,
            proximal_mu: 0.0,
            clip_norm: None,
            decay: None,
            optimizer: None,
            algorithm: None,
            python: None,
            args: None,
            local: None,
        }
    }
}

impl Default for Decay {
    fn default() -> Self {
        Self { factor: 0.95, every: 1, floor: 0.0 }
    }
}

impl ClientConfig {
    /// Writes out the defaults that depend on other settings.
    pub fn fill_defaults(&mut self) {
        if self.epochs.is_none() {
            self.steps.get_or_insert(WorkRule::DEFAULT_STEPS);
        }
    }

    /// The settings that name files, by key.
    pub fn paths_mut(&mut self) -> Vec<(&'static str, &mut PathBuf)> {
        self.python.iter_mut().map(|path| ("client.python", path)).collect()
    }

    pub(crate) fn optimizer(&self) -> LocalOptimizer {
        self.optimizer.unwrap_or_default()
    }

    /// The user's hook, if it is the chosen algorithm.
    pub(crate) fn hook(&self) -> Result<Option<Hook>, Invalid> {
        match (self.algorithm, Hook::new("client", self.python.as_deref(), self.args.as_ref())?) {
            (Some(Algorithm::Python), None) => {
                Err(Invalid::new("client.python", "is missing; name the hook's class, as \"method.py:Client\""))
            }
            (Some(Algorithm::Python), hook) => Ok(hook),
            // A file may keep its hook beside a named algorithm, for a comparison. Beside none it is an oversight.
            (None, Some(_)) => {
                Err(Invalid::new("client.python", "has no use without client.algorithm; set that to \"python\""))
            }
            _ => Ok(None),
        }
    }

    /// Whether clients may come to have models of their own.
    pub(crate) fn may_be_personal(&self) -> bool {
        self.algorithm == Some(Algorithm::Python) || self.local.as_ref().is_some_and(|patterns| !patterns.is_empty())
    }

    /// The positions of the `tensors` that stay on their client.
    pub(crate) fn local_tensors(&self, tensors: &[TensorInfo]) -> Result<Vec<usize>, Invalid> {
        let mut is_local = vec![false; tensors.len()];
        for pattern in self.local.iter().flatten() {
            let matcher = WildMatch::new(pattern);
            let matches =
                |tensor: &TensorInfo| tensor.aliases.iter().chain([&tensor.name]).any(|name| matcher.matches(name));
            if !tensors.iter().any(matches) {
                let last_names: Vec<&str> =
                    tensors[tensors.len().saturating_sub(12)..].iter().map(|tensor| &*tensor.name).collect();
                let problem =
                    format!("{pattern:?} matches no tensor that training changes; their names end with {last_names:?}");
                return Err(Invalid::new("client.local", problem));
            }
            is_local.iter_mut().zip(tensors).for_each(|(is_local, tensor)| *is_local |= matches(tensor));
        }
        if tensors.iter().zip(&is_local).all(|(tensor, &is_local)| is_local || tensor.is_buffer) {
            return Err(Invalid::new("client.local", "matches every parameter, which leaves nothing to aggregate"));
        }
        Ok((0..tensors.len()).filter(|&position| is_local[position]).collect())
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        self.hook()?;
        if self.steps.is_some() && self.epochs.is_some() {
            return Err(Invalid::new("client.epochs", "give `steps` or `epochs`, not both"));
        }
        check::between("client.steps", self.steps.unwrap_or(1), 1, 1_000_000)?;
        check::between("client.epochs", self.epochs.unwrap_or(1), 1, 1_000_000)?;
        check::between("client.batch_size", self.batch_size, 1, 1_000_000_000)?;
        check::positive("client.learning_rate", self.learning_rate)?;
        check::below_one("client.momentum", self.momentum)?;
        check::not_negative("client.weight_decay", self.weight_decay)?;
        check::not_negative("client.proximal_mu", self.proximal_mu)?;
        check::positive("client.clip_norm", self.clip_norm.unwrap_or(1.0))?;
        let decay = self.decay.unwrap_or_default();
        check::positive("client.decay.factor", decay.factor)?;
        check::between("client.decay.factor", decay.factor, 0.0, 1.0)?;
        check::between("client.decay.every", decay.every, 1, 1_000_000_000)?;
        check::not_negative("client.decay.floor", decay.floor)
    }

    /// The settings that have no effect, given the others.
    pub(crate) fn unused(&self) -> Unused {
        let mut unused = Unused::default();
        if self.optimizer() != LocalOptimizer::Sgd {
            unused.add(&["client.momentum"], "only the optimiser \"sgd\" has that setting");
        }
        if self.algorithm != Some(Algorithm::Python) {
            unused.add(&["client.python", "client.args"], "client.algorithm is not \"python\"");
        }
        if self.steps == Some(1) && self.algorithm != Some(Algorithm::Python) {
            // The first step has no velocity yet, and starts at the global model.
            unused.add(&["client.momentum", "client.proximal_mu"], "client.steps is 1");
        }
        if let Some(Decay { factor, floor, .. }) = self.decay {
            if factor == 1.0 {
                unused.add(&["client.decay.every", "client.decay.floor"], "client.decay.factor is 1");
            } else if floor >= self.learning_rate {
                let reason = "client.learning_rate starts at or below client.decay.floor";
                unused.add(&["client.decay.factor", "client.decay.every"], reason);
            }
        }
        unused
    }

    /// The work of a client that holds `size` samples, if no policy plans it.
    pub(crate) fn schedule(&self, size: u32) -> Work {
        WorkRule::new(self.steps, self.epochs, self.batch_size).work(size)
    }

    /// The learning rate of work that is launched in `round`. Rounds count from 1.
    pub(crate) fn rate(&self, round: u32) -> f32 {
        let Some(Decay { factor, every, floor }) = self.decay else { return self.learning_rate as f32 };
        let decays = round.saturating_sub(1) / every;
        let decayed = self.learning_rate * libm::pow(factor, decays.into());
        // The floor only stops the decay. It never raises a rate that starts below it.
        let lowest = floor.min(self.learning_rate);
        decayed.max(lowest) as f32
    }

    /// The same options with another learning rate.
    pub(crate) fn at_rate(&self, learning_rate: f64) -> Self {
        Self { learning_rate, ..self.clone() }
    }

    /// Whether a step is just `w -= rate × gradient`, which a back end can fuse into the backward pass.
    pub(crate) fn is_plain_sgd(&self) -> bool {
        let has_no_terms = self.momentum == 0.0 && self.weight_decay == 0.0 && self.proximal_mu == 0.0;
        self.optimizer() == LocalOptimizer::Sgd && has_no_terms && self.clip_norm.is_none()
    }

    /// The weight decay that is a term of the gradient, and that which AdamW applies to the weights directly.
    pub(crate) fn coupled_and_decoupled_decay(&self) -> [f32; 2] {
        let decay = self.weight_decay as f32;
        if self.optimizer() == LocalOptimizer::AdamW { [0.0, decay] } else { [decay, 0.0] }
    }
}

/// What Adam divides its first moment by in step number `index`, and what it divides the root of its second moment by.
pub(crate) fn adam_bias_corrections(index: usize) -> [f32; 2] {
    let [first, second] = ADAM_BETAS.map(|beta| 1.0 - libm::pow(beta, (index + 1) as f64));
    [first as f32, second.sqrt() as f32]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(text: &str) -> ClientConfig {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn small_clients_shrink_the_batch_and_epochs_round_up() {
        assert_eq!(config("steps = 4").schedule(7), Work::new(4, 7));
        assert_eq!(config("epochs = 2").schedule(41), Work::new(6, 20));
    }

    #[test]
    fn the_rate_decays_in_stages_to_its_floor() {
        let config = config("learning_rate = 0.8\ndecay = { factor = 0.5, every = 2, floor = 0.15 }");
        assert_eq!([1, 2, 3, 4, 5, 6, 7, 900].map(|r| config.rate(r)), [0.8, 0.8, 0.4, 0.4, 0.2, 0.2, 0.15, 0.15]);
    }
}
