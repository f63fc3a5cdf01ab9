//! Clients that send harmful updates on purpose.

use crate::{euclidean_norm, scale};
use fedclock_base::{Invalid, Purpose, Rng, Unused, check, shuffle_step, stream};
use rand::RngExt;
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};

/// The `[attack]` section.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AttackConfig {
    kind: Kind,
    /// The share of the clients that attack.
    pub share: f64,
    scale: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    None,
    SignFlip,
    Noise,
    /// "A little is enough": stay within the spread of the honest updates, but all on one side of their mean.
    Alie,
}

impl Default for AttackConfig {
    fn default() -> Self {
        Self { kind: Kind::None, share: 0.2, scale: 1.0 }
    }
}

impl AttackConfig {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        check::between("attack.share", self.share, 0.0, 1.0)?;
        check::between("attack.scale", self.scale, 0.0, 1e12)
    }

    pub(crate) fn unused(&self) -> Unused {
        let mut unused = Unused::default();
        if !self.is_on() {
            unused.add(&["attack.share", "attack.scale"], "attack.kind is \"none\"");
        } else if self.share == 0.0 {
            unused.add(&["attack.kind", "attack.scale"], "attack.share is 0");
        }
        unused
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_on(&self) -> bool {
        self.kind != Kind::None
    }

    pub fn is_alie(&self) -> bool {
        self.kind == Kind::Alie
    }

    /// For each of `clients` clients, whether it attacks. A larger share only adds to those of a smaller one.
    pub fn attackers(&self, seed: u64, clients: usize) -> Vec<bool> {
        let mut attacks = vec![false; clients];
        if self.is_on() {
            let mut rng = stream(seed, Purpose::Attackers, [0, 0]);
            let mut order: Vec<u32> = (0..clients as u32).collect();
            for place in 0..(self.share * clients as f64).round() as usize {
                attacks[shuffle_step(&mut order, place, &mut rng) as usize] = true;
            }
        }
        attacks
    }

    /// Replaces an attacker's honest `delta`, if the attack needs nothing else.
    pub(crate) fn corrupt(&self, delta: &mut [f32], rng: &mut Rng) {
        match self.kind {
            Kind::SignFlip => scale(delta, -self.scale as f32),
            Kind::Noise => {
                let wanted_norm = self.scale * euclidean_norm(delta);
                delta.fill_with(|| rng.sample(StandardNormal));
                scale(delta, (wanted_norm / euclidean_norm(delta)) as f32);
            }
            Kind::None | Kind::Alie => {}
        }
    }

    /// What the attackers send under `alie`: the mean of the `honest` deltas less `scale` standard deviations.
    pub fn alie(&self, honest: &[&[f32]]) -> Vec<f32> {
        let count = honest.len() as f64;
        let crafted = |index: usize| {
            let values = honest.iter().map(|delta| f64::from(delta[index]));
            let mean = values.clone().sum::<f64>() / count;
            let variance = values.map(|value| (value - mean) * (value - mean)).sum::<f64>() / count;
            (mean - self.scale * variance.sqrt()) as f32
        };
        (0..honest[0].len()).map(crafted).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attack(settings: &str) -> AttackConfig {
        toml::from_str(settings).unwrap()
    }

    #[test]
    fn every_attack_meets_the_same_attackers() {
        let tenth = attack("kind = 'noise'\nshare = 0.1").attackers(1, 200);
        let fifth = attack("kind = 'alie'").attackers(1, 200);
        assert_eq!([&tenth, &fifth].map(|attacks| attacks.iter().filter(|&&attacks| attacks).count()), [20, 40]);
        assert!(tenth.iter().zip(&fifth).all(|(of_tenth, of_fifth)| of_tenth <= of_fifth));
        assert_ne!(fifth, attack("kind = 'alie'").attackers(2, 200));
    }

    #[test]
    fn noise_has_the_scaled_norm_and_nothing_of_the_delta() {
        let mut delta = vec![0.01; 10_000];
        attack("kind = 'noise'\nscale = 3").corrupt(&mut delta, &mut stream(1, Purpose::AttackNoise, [0, 0]));
        assert!((euclidean_norm(&delta) - 3.0).abs() < 1e-5);
        // The sum has a standard deviation of 3, where the honest one was 100.
        assert!(delta.iter().sum::<f32>().abs() < 10.0);
    }

    #[test]
    fn alie_stays_below_the_honest_mean_by_its_deviations() {
        assert_eq!(attack("kind = 'alie'\nscale = 1.5").alie(&[&[1.0, 7.0], &[5.0, 7.0]]), [0.0, 7.0]);
    }
}
