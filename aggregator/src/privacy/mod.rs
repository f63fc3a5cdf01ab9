//! Differential privacy on the server's side: the noise on a round's sum, and the ε that has been spent so far.

mod accountant;

use accountant::Accountant;
use fedclock_base::{ClientId, Invalid, Purpose, Result, stream};
use fedclock_rundir::Noise;
use fedclock_stages::{Layout, PrivacyConfig};
use rand::RngExt;
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A run that adds noise.
pub(crate) struct Privacy {
    pub(crate) noise: Noise,
    deviation: f64,
    seed: u64,
    accountant: Accountant,
    pub(crate) ledger: Ledger,
}

/// How much of the noise's cover each client has used. A client with k updates in one step can move that step's sum
/// k times as far, which costs as much as k² steps with one update.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ledger(BTreeMap<ClientId, u64>);

/// The noise on one round's sum.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct RoundNoise {
    pub(crate) seed: u64,
    pub(crate) round: u32,
    pub(crate) deviation: f64,
}

impl RoundNoise {
    /// `sum` is the slice of a flat model from `first` on. Only the parameters that travel get noise.
    pub(crate) fn add_to(&self, sum: &mut [f32], first: usize, layout: &Layout) {
        let mut rng = stream(self.seed, Purpose::PrivacyNoise, [self.round.into(), 0]);
        let end = first + sum.len();
        // A normal draw takes a varying amount of its stream. So the draws before the slice are made too, and dropped.
        for index in layout.shared_parameters().flatten().take_while(|&index| index < end) {
            let noise = (self.deviation * rng.sample::<f64, _>(StandardNormal)) as f32;
            if index >= first {
                sum[index - first] += noise;
            }
        }
    }
}

impl Privacy {
    /// `None` if the config asks for no noise. `sampling_rate` is each client's chance to take part in a round, if that
    /// is an independent draw. A target ε is spread over `rounds`.
    pub(crate) fn new(
        config: &PrivacyConfig,
        sampling_rate: Option<f64>,
        rounds: u32,
        seed: u64,
    ) -> Result<Option<Self>> {
        let Some(clip) = config.clip.filter(|_| config.has_noise()) else { return Ok(None) };
        let rate = sampling_rate.unwrap_or(1.0);
        let multiplier = match config.epsilon {
            Some(target) => multiplier_for(target, rate, rounds, config.delta)?,
            None => config.noise_multiplier.expect("there is noise"),
        };
        let mut noise = Noise::default();
        noise.noise_multiplier = multiplier;
        noise.delta = config.delta;
        noise.sampling_rate = sampling_rate;
        let accountant = Accountant::new(multiplier, rate);
        Ok(Some(Self { noise, deviation: multiplier * clip, seed, accountant, ledger: Ledger::default() }))
    }

    pub(crate) fn noise_of(&self, round: u32) -> RoundNoise {
        RoundNoise { seed: self.seed, round, deviation: self.deviation }
    }

    /// Counts what a round costs the clients whose updates are in its sum.
    pub(crate) fn charge(&mut self, clients: impl Iterator<Item = ClientId>) {
        let mut updates = BTreeMap::<ClientId, u64>::new();
        clients.for_each(|client| *updates.entry(client).or_default() += 1);
        for (client, count) in updates {
            *self.ledger.0.entry(client).or_default() += count * count;
        }
    }

    /// The ε that holds for every client after so many `rounds`.
    pub(crate) fn epsilon(&self, rounds: u32) -> f64 {
        // A secret draw protects a client only if it pays for the rounds that it was not in too.
        let most_of_any_client = || self.ledger.0.values().copied().max().unwrap_or(0);
        let uses = if self.noise.sampling_rate.is_some() { rounds.into() } else { most_of_any_client() };
        self.accountant.epsilon(uses, self.noise.delta)
    }
}

/// The least noise multiplier, to a few digits, with which `rounds` rounds stay within the ε of `target`.
fn multiplier_for(target: f64, sampling_rate: f64, rounds: u32, delta: f64) -> Result<f64, Invalid> {
    let is_enough =
        |multiplier| Accountant::new(multiplier, sampling_rate).epsilon(rounds.max(1).into(), delta) <= target;
    let mut too_little = PrivacyConfig::LEAST_NOISE;
    let mut enough = PrivacyConfig::MOST_NOISE;
    if !is_enough(enough) {
        return Err(Invalid::new("privacy.epsilon", "is too small for any noise to reach; raise it, or privacy.delta"));
    }
    while enough > 1.0001 * too_little {
        let middle = (too_little * enough).sqrt();
        if is_enough(middle) {
            enough = middle;
        } else {
            too_little = middle;
        }
    }
    Ok(enough)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn privacy(settings: &str, sampling_rate: Option<f64>) -> Privacy {
        Privacy::new(&toml::from_str(settings).unwrap(), sampling_rate, 300, 1).unwrap().unwrap()
    }

    #[test]
    fn a_target_is_met_but_not_wasted() {
        for rate in [None, Some(0.05)] {
            let mut privacy = privacy("clip = 1\nepsilon = 3", rate);
            (1..=300).for_each(|_| privacy.charge([ClientId(0)].into_iter()));
            assert!((2.995..=3.0).contains(&privacy.epsilon(300)), "{}", privacy.epsilon(300));
        }
    }

    #[test]
    fn two_updates_in_one_step_cost_as_much_as_one_under_half_the_noise() {
        let mut twice = privacy("clip = 1\nnoise_multiplier = 4", None);
        assert_eq!(twice.epsilon(0), 0.0);
        twice.charge([3, 5, 3].map(ClientId).into_iter());
        let mut once = privacy("clip = 1\nnoise_multiplier = 2", None);
        once.charge([3].map(ClientId).into_iter());
        once.charge([4].map(ClientId).into_iter());
        assert!(twice.epsilon(1) > 2.0 && twice.epsilon(1) == once.epsilon(2));
    }
}
