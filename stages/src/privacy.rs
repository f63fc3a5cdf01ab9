//! The settings of differential privacy, and the clipping that bounds what one update can do.

use fedclock_base::{Invalid, Unused, check};
use serde::{Deserialize, Serialize};

/// The `[privacy]` section.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PrivacyConfig {
    /// The largest norm of an update. Without it the section is off.
    pub clip: Option<f64>,
    /// The noise's standard deviation, as a multiple of `clip`.
    pub noise_multiplier: Option<f64>,
    /// The ε of the whole run, from which the noise multiplier is worked out.
    pub epsilon: Option<f64>,
    pub delta: f64,
}

impl Default for PrivacyConfig {
    fn default() -> Self {
        Self { clip: None, noise_multiplier: None, epsilon: None, delta: 1e-6 }
    }
}

impl PrivacyConfig {
    /// The range of a noise multiplier other than 0.
    pub const LEAST_NOISE: f64 = 1e-3;
    pub const MOST_NOISE: f64 = 1e6;

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        check::between("privacy.clip", self.clip.unwrap_or(1.0), 1e-12, 1e12)?;
        check::positive("privacy.epsilon", self.epsilon.unwrap_or(1.0))?;
        check::positive("privacy.delta", self.delta)?;
        check::below_one("privacy.delta", self.delta)?;
        if let Some(multiplier) = self.noise_multiplier.filter(|&multiplier| multiplier != 0.0) {
            check::between("privacy.noise_multiplier", multiplier, Self::LEAST_NOISE, Self::MOST_NOISE)?;
        }
        if self.noise_multiplier.is_some() && self.epsilon.is_some() {
            return Err(Invalid::new("privacy.epsilon", "give `noise_multiplier` or `epsilon`, not both"));
        }
        if self.has_noise() && self.clip.is_none() {
            return Err(Invalid::new(self.noise_key(), "needs privacy.clip, since noise hides only a bounded update"));
        }
        Ok(())
    }

    pub(crate) fn unused(&self) -> Unused {
        let mut unused = Unused::default();
        if !self.has_noise() {
            unused.add(&["privacy.delta"], "there is no noise");
        }
        unused
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn has_noise(&self) -> bool {
        self.epsilon.is_some() || self.noise_multiplier.is_some_and(|multiplier| multiplier > 0.0)
    }

    /// The setting that asks for the noise.
    pub fn noise_key(&self) -> &'static str {
        if self.epsilon.is_some() { "privacy.epsilon" } else { "privacy.noise_multiplier" }
    }

    /// What an update of this norm is multiplied by.
    pub fn clipping_factor(&self, norm: f64) -> f64 {
        self.clip.map_or(1.0, |clip| (clip / norm).min(1.0))
    }
}
