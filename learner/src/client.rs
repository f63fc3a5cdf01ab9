//! The `[client]` section of a config: how much a client trains when it is launched, and with which form of SGD.

use fedclock_base::{Invalid, Unused, check};
use fedclock_protocol::{Work, WorkRule};
use serde::{Deserialize, Serialize};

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

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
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
        if self.steps == Some(1) {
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
        self.momentum == 0.0 && self.weight_decay == 0.0 && self.proximal_mu == 0.0 && self.clip_norm.is_none()
    }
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
