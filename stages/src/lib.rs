//! The stages that an update passes between local training and aggregation: attack, compression and clipping.
//!
//! They are written once, for all back ends. Learners run them. The aggregator needs them too, to know an upload's size
//! at its launch, and to make the updates of attackers who look at the other updates. This crate serves only fedclock's
//! own crates.

mod attack;
mod compression;
mod layout;
mod local;
mod privacy;
mod transfers;

pub use attack::AttackConfig;
pub use compression::CompressionConfig;
pub use layout::Layout;
pub use local::{Algorithm, LocalOptimizer, LocalTraining};
pub use privacy::PrivacyConfig;
pub use transfers::Transfers;

use fedclock_base::{Error, Invalid, Purpose, Result, Unused, stream};
use serde::Deserialize;

/// What the learners' settings say of an update's way to the aggregator. Reading it passes over their other keys.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Stages {
    seed: u64,
    pub client: LocalTraining,
    pub attack: AttackConfig,
    pub compression: CompressionConfig,
    pub privacy: PrivacyConfig,
}

/// The launch that an update comes from.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub client: u32,
    /// How often the client was launched before. With the client, it keys the stages' random draws.
    pub launch: u32,
    pub is_attacker: bool,
    /// The share of the update that a plan lets it keep.
    pub keep: Option<f64>,
}

impl Stages {
    /// Reads the TOML that the aggregator sends to its learners.
    pub fn parse(learner_settings: &str) -> Result<Self> {
        toml::from_str(learner_settings).map_err(|cause| Error::Input(format!("unreadable settings: {cause}")))
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        self.attack.validate()?;
        self.compression.validate()?;
        self.privacy.validate()?;
        if !self.privacy.has_noise() {
            return Ok(());
        }
        if self.client.algorithm == Algorithm::Scaffold {
            let problem = "sends control variates that no noise covers, so no ε would hold; choose one of the two";
            return Err(Invalid::new("client.algorithm", format!("\"scaffold\" {problem}")));
        }
        if self.attack.is_alie() {
            let problem = "repeats the honest updates, so one client could move the sum by more than privacy.clip, and \
                           no ε would hold; choose another attack, or no noise";
            return Err(Invalid::new("attack.kind", format!("\"alie\" {problem}")));
        }
        Ok(())
    }

    /// `plans_may_compress` says whether the policy can give a launch its own `keep`.
    pub fn unused(&self, plans_may_compress: bool) -> Unused {
        let mut unused = self.attack.unused();
        unused.merge(self.compression.unused(plans_may_compress));
        unused.merge(self.privacy.unused());
        unused
    }

    /// Whether clients keep anything from one launch to the next.
    pub fn keeps_state(&self) -> bool {
        self.client.algorithm != Algorithm::Plain || !self.client.local.is_empty() || self.compression.error_feedback
    }

    /// How many numbers a client keeps: its local tensors, its control variate and its unsent error, in that order.
    pub fn state_len(&self, layout: &Layout) -> usize {
        let vectors =
            usize::from(self.client.algorithm == Algorithm::Scaffold) + usize::from(self.compression.error_feedback);
        layout.local_len() + vectors * layout.parameters()
    }

    /// Whether an update is just what training changed, unless a plan compresses it.
    pub fn is_plain(&self) -> bool {
        !self.keeps_state() && !self.attack.is_on() && !self.compression.is_on() && self.privacy.clip.is_none()
    }

    /// Turns the `delta` of the parameters in `layout` into what the client sends, and returns the norm of that.
    ///
    /// `norm` is that of `delta`, if it is known. With error feedback, `unsent` is what compression has left out so far.
    pub fn apply(
        &self,
        delta: &mut [f32],
        mut norm: Option<f64>,
        layout: &Layout,
        origin: Origin,
        unsent: Option<&mut [f32]>,
    ) -> f64 {
        let rng_for = |purpose| stream(self.seed, purpose, [origin.client.into(), origin.launch.into()]);
        if origin.is_attacker {
            self.attack.corrupt(delta, &mut rng_for(Purpose::AttackNoise));
            norm = None;
        }
        let compressor = self.compression.for_launch(origin.keep, delta.len());
        if compressor.is_some() || unsent.is_some() {
            compression::compress(compressor, delta, layout, unsent, &mut rng_for(Purpose::Compression));
            norm = None;
        }
        let norm = norm.unwrap_or_else(|| euclidean_norm(delta));
        let factor = self.privacy.clipping_factor(norm);
        if factor < 1.0 {
            scale(delta, factor as f32);
        }
        norm * factor
    }
}

pub fn euclidean_norm(values: &[f32]) -> f64 {
    // Several sums side by side let the compiler use vectors. No square of a float overflows a double.
    let mut sums = [0.0; 8];
    let (whole, rest) = values.as_chunks::<8>();
    for chunk in whole {
        for lane in 0..8 {
            sums[lane] += f64::from(chunk[lane]) * f64::from(chunk[lane]);
        }
    }
    let of_rest: f64 = rest.iter().map(|&value| f64::from(value) * f64::from(value)).sum();
    (sums.iter().sum::<f64>() + of_rest).sqrt()
}

pub fn scale(values: &mut [f32], factor: f32) {
    values.iter_mut().for_each(|value| *value *= factor);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::tests::layout_of;

    #[test]
    fn an_update_is_attacked_then_compressed_then_clipped() {
        let settings = "attack = { kind = 'sign-flip', scale = 2 }\ncompression = { upload = 'top-k', keep = 0.5 }\n\
                        privacy.clip = 5";
        let origin = Origin { client: 0, launch: 0, is_attacker: true, keep: None };
        let mut delta = [3.0, 1.0, -4.0, 2.0];
        // The attack gives −6, −2, 8, −4, and the two largest of those have the norm 10.
        let norm = Stages::parse(settings).unwrap().apply(&mut delta, Some(1.0), &layout_of(&[4]), origin, None);
        assert_eq!((delta, norm), ([-3.0, 0.0, 4.0, 0.0], 5.0));
    }
}
