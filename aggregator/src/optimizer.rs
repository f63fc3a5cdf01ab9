//! How the global model moves, given a round's update.

use crate::engine::RoundConfig;
use crate::rules::{Choice, KrumConfig, RuleConfig, TrimmedMeanConfig};
use fedclock_base::{Invalid, Unused, check};
use fedclock_protocol::Packed;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::Arc;

/// The `[server]` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ServerConfig {
    optimizer: Kind,
    pub(crate) weighting: Weighting,
    /// Whether a stale update at once takes the steps of momentum that it has missed. By default it does under top-up.
    #[serde(rename = "catch_up")]
    catch_up: Option<bool>,
    aggregate: Choice,
    /// `FILE:CLASS` of the rule `python`.
    python: Option<PathBuf>,
    args: Option<toml::Table>,
    trimmed_mean: TrimmedMeanConfig,
    krum: KrumConfig,
    avg: Avg,
    momentum: Momentum,
    adagrad: Adagrad,
    adam: Adaptive,
    yogi: Adaptive,
    yogi_oort: YogiOort,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    #[default]
    Avg,
    Momentum,
    Adagrad,
    Adam,
    Yogi,
    YogiOort,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Weighting {
    #[default]
    Samples,
    Even,
}

/// Declares one optimiser's table: its keys, each with its default and its range check.
macro_rules! table {
    ($name:ident { $($key:ident: $default:literal, $check:ident;)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct $name {
            $($key: f64,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }

        impl $name {
            fn validate(&self, table: &str) -> Result<(), Invalid> {
                $(check::$check(&format!("server.{table}.{}", stringify!($key)), self.$key)?;)*
                Ok(())
            }
        }
    };
}

table!(Avg {
    learning_rate: 1.0, positive;
});
table!(Momentum {
    learning_rate: 1.0, positive;
    beta1: 0.9, below_one;
});
table!(Adagrad {
    learning_rate: 0.01, positive;
    tau: 1e-3, positive;
    beta1: 0.0, below_one;
    initial_v: 0.0, not_negative;
});
table!(Adaptive {
    learning_rate: 0.01, positive;
    tau: 1e-3, positive;
    beta1: 0.9, below_one;
    beta2: 0.99, below_one;
    initial_v: 0.0, not_negative;
});
table!(YogiOort {
    learning_rate: 5e-3, positive;
    tau: 1e-3, positive;
    beta1: 0.0, below_one;
    beta2: 0.999, below_one;
});

impl ServerConfig {
    /// The settings that name files, by key.
    pub fn paths_mut(&mut self) -> Vec<(&'static str, &mut PathBuf)> {
        self.python.iter_mut().map(|path| ("server.python", path)).collect()
    }

    /// The section without the user's rule, which a shard never runs.
    pub(crate) fn for_shards(&self) -> Self {
        Self { python: None, args: None, ..self.clone() }
    }

    pub(crate) fn rule(&self) -> RuleConfig<'_> {
        let Self { aggregate: choice, trimmed_mean, krum, .. } = *self;
        RuleConfig { choice, python: self.python.as_deref(), args: self.args.as_ref(), trimmed_mean, krum }
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        self.avg.validate("avg")?;
        self.momentum.validate("momentum")?;
        self.adagrad.validate("adagrad")?;
        self.adam.validate("adam")?;
        self.yogi.validate("yogi")?;
        self.yogi_oort.validate("yogi-oort")
    }

    pub(crate) fn unused(&self) -> Unused {
        let mut unused = Unused::default();
        let tables = ["avg", "momentum", "adagrad", "adam", "yogi", "yogi-oort"];
        unused.add_alternatives("server", "optimizer", self.optimizer_name(), &tables);
        if self.beta1() == 0.0 {
            unused.add(&["server.catch_up"], "the server optimiser has no momentum");
        }
        unused
    }

    /// The share of its momentum that the chosen optimiser keeps from one step to the next.
    fn beta1(&self) -> f64 {
        match self.optimizer {
            Kind::Avg => 0.0,
            Kind::Momentum => self.momentum.beta1,
            Kind::Adagrad => self.adagrad.beta1,
            Kind::Adam => self.adam.beta1,
            Kind::Yogi => self.yogi.beta1,
            Kind::YogiOort => self.yogi_oort.beta1,
        }
    }

    pub(crate) fn optimizer_name(&self) -> &'static str {
        match self.optimizer {
            Kind::Avg => "avg",
            Kind::Momentum => "momentum",
            Kind::Adagrad => "adagrad",
            Kind::Adam => "adam",
            Kind::Yogi => "yogi",
            Kind::YogiOort => "yogi-oort",
        }
    }
}

/// The updates that a round has accepted, added up.
pub(crate) struct Aggregate<'a> {
    /// The sum of their weighted deltas.
    pub(crate) sum: &'a [f32],
    /// The round's update is `sum / divisor`. It points the way that the clients moved.
    pub(crate) divisor: f64,
    pub(crate) parts: &'a [Part],
}

/// One of the updates in an [`Aggregate`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Part {
    /// What its delta was multiplied by.
    pub(crate) weight: f64,
    pub(crate) staleness: u32,
}

impl Aggregate<'_> {
    pub(crate) fn total_weight(&self) -> f64 {
        self.parts.iter().map(|part| part.weight).sum()
    }

    fn update(&self) -> impl Iterator<Item = f32> + Clone {
        self.sum.iter().map(|sum| sum / self.divisor as f32)
    }
}

pub(crate) struct Optimizer {
    config: ServerConfig,
    catches_up: bool,
    /// Each weight's m and then its v; empty before the first step.
    pub(crate) moments: Arc<Packed<f32>>,
}

impl Optimizer {
    pub(crate) fn new(config: &ServerConfig, round: &RoundConfig) -> Self {
        let catches_up = config.catch_up.unwrap_or(round.tops_up()) && config.beta1() > 0.0;
        Self { config: config.clone(), catches_up, moments: Arc::default() }
    }

    /// The moments of so many weights. If there are none yet, each pair starts as `first`.
    fn moments(&mut self, weights: usize, first: [f32; 2]) -> &mut [[f32; 2]] {
        if self.moments.is_empty() {
            self.moments = Packed(first.repeat(weights)).into();
        }
        Arc::make_mut(&mut self.moments).0.as_chunks_mut().0
    }

    pub(crate) fn step(&mut self, weights: &mut [f32], aggregate: &Aggregate) {
        let update = aggregate.update();
        match self.config.optimizer {
            Kind::Avg => {
                let rate = self.config.avg.learning_rate as f32;
                weights.iter_mut().zip(update).for_each(|(x, u)| *x += rate * u);
            }
            Kind::Momentum => {
                let Momentum { learning_rate, beta1 } = self.config.momentum;
                let remaining = self.share_left_for_momentum(aggregate);
                let [rate, keep, take] = [learning_rate, beta1, remaining].map(|x| x as f32);
                let missed = ((1.0 - remaining) / (1.0 - beta1)) as f32;
                let moments = self.moments(weights.len(), [0.0; 2]);
                for ((x, u), [m, _]) in weights.iter_mut().zip(update).zip(moments) {
                    *m = keep * *m + take * u;
                    *x += rate * (*m + missed * u);
                }
            }
            Kind::Adagrad => {
                let Adagrad { learning_rate, tau, beta1, initial_v } = self.config.adagrad;
                let settings = Adaptive { learning_rate, tau, beta1, beta2: 0.0, initial_v };
                self.adapt(settings, weights, aggregate, |_, square| square);
            }
            Kind::Adam => self.adapt(self.config.adam, weights, aggregate, |v, square| square - v),
            Kind::Yogi => self.adapt(self.config.yogi, weights, aggregate, yogi),
            Kind::YogiOort if self.moments.is_empty() => {
                self.moments = Arc::new(update.clone().flat_map(|u| [u, u * u]).collect());
                weights.iter_mut().zip(update).for_each(|(x, u)| *x += u);
            }
            Kind::YogiOort => {
                let YogiOort { learning_rate, tau, beta1, beta2 } = self.config.yogi_oort;
                self.adapt(Adaptive { learning_rate, tau, beta1, beta2, initial_v: 0.0 }, weights, aggregate, yogi);
            }
        }
    }

    /// The adaptive step, in which v moves by (1 − β₂) × `pull(v, u²)`.
    fn adapt(
        &mut self,
        settings: Adaptive,
        weights: &mut [f32],
        aggregate: &Aggregate,
        pull: impl Fn(f32, f32) -> f32,
    ) {
        let Adaptive { learning_rate, tau, beta1, beta2, initial_v } = settings;
        let remaining = self.share_left_for_momentum(aggregate);
        let [rate, tau, keep, pace] = [learning_rate, tau, beta1, 1.0 - beta2].map(|x| x as f32);
        let take = ((1.0 - beta1) * remaining) as f32;
        let missed = (1.0 - remaining) as f32;
        let moments = self.moments(weights.len(), [0.0, initial_v as f32]);
        for ((x, u), [m, v]) in weights.iter_mut().zip(aggregate.update()).zip(moments) {
            *m = keep * *m + take * u;
            *v += pace * pull(*v, u * u);
            *x += rate * (*m + missed * u) / (v.sqrt() + tau);
        }
    }

    /// Momentum spreads an update over this step and all later ones. Had an update come τ rounds ago, when it was due,
    /// only β₁^τ of it would be left to spread. To catch up, the rest is applied at once. Without that, the delay adds
    /// to the lag that momentum already has, and the model swings back and forth.
    fn share_left_for_momentum(&self, aggregate: &Aggregate) -> f64 {
        if !self.catches_up {
            return 1.0;
        }
        let left_of = |part: &Part| part.weight * libm::pow(self.config.beta1(), part.staleness.into());
        let share = aggregate.parts.iter().map(left_of).sum::<f64>() / aggregate.total_weight();
        // A steep discount can round every weight down to 0.
        if share.is_nan() { 1.0 } else { share }
    }
}

/// u² × sign(u² − v).
fn yogi(v: f32, square: f32) -> f32 {
    square * (f32::from(v < square) - f32::from(v > square))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a weight's path from 0 under the updates 2, −1 and 4, and its mirror image.
    fn assert_path(settings: &str, expected: [f32; 3]) {
        assert_late_path(settings, "", expected);
    }

    /// Of each update's weight, a third is fresh and the rest is two rounds late.
    fn assert_late_path(settings: &str, round: &str, expected: [f32; 3]) {
        let mut optimizer = Optimizer::new(&toml::from_str(settings).unwrap(), &toml::from_str(round).unwrap());
        let parts = [Part { weight: 1.0, staleness: 0 }, Part { weight: 2.0, staleness: 2 }];
        let mut weights = [0.0; 2];
        for (update, expected) in [2.0, -1.0, 4.0].into_iter().zip(expected) {
            optimizer
                .step(&mut weights, &Aggregate { sum: &[3.0 * update, -3.0 * update], divisor: 3.0, parts: &parts });
            assert!((weights[0] - expected).abs() < 1e-5 && weights[1] == -weights[0], "{weights:?} for {expected}");
        }
    }

    #[test]
    fn late_updates_catch_up_under_top_up_or_when_asked() {
        // (1 + 2 × 0.5²) / 3 = 1/2 of each update is left for the momentum, so m is 1, 0, 2.
        // The steps that it missed add up to (1 − 1/2) / (1 − 0.5) = 1 times the update.
        let momentum = "optimizer = 'momentum'\nmomentum.beta1 = 0.5";
        let top_up = "launch = 'top-up'";
        assert_late_path(momentum, top_up, [3.0, 2.0, 8.0]);
        assert_late_path(&format!("{momentum}\ncatch_up = true"), "", [3.0, 2.0, 8.0]);
        assert_late_path(&format!("{momentum}\ncatch_up = false"), top_up, [2.0, 2.0, 6.0]);
        // m: 1/2, 0, 1. With half the update: 3/2, −1/2, 3. v: 1, 1, 5.
        let yogi = "optimizer = 'yogi'\nyogi = { learning_rate = 3, tau = 0.5, beta1 = 0.5, beta2 = 0.75 }";
        assert_late_path(yogi, top_up, [3.0, 2.0, 2.0 + 9.0 / (5f32.sqrt() + 0.5)]);
    }

    #[test]
    fn avg_adds_the_scaled_update() {
        assert_path("", [2.0, 1.0, 5.0]);
        assert_path("avg.learning_rate = 0.5", [1.0, 0.5, 2.5]);
    }

    #[test]
    fn momentum_adagrad_and_adam_match_three_worked_steps() {
        // m: 2, 0, 4.
        assert_path("optimizer = 'momentum'\nmomentum = { learning_rate = 2, beta1 = 0.5 }", [4.0, 4.0, 12.0]);
        // v: 4, 5, 21.
        let second = 2.0 - 3.0 / (5f32.sqrt() + 1.0);
        let expected = [2.0, second, second + 12.0 / (21f32.sqrt() + 1.0)];
        assert_path("optimizer = 'adagrad'\nadagrad = { learning_rate = 3, tau = 1 }", expected);
        // m: 1, 0, 2. v: 1, 1, 4.75.
        let expected = [2.0, 2.0, 2.0 + 6.0 / (4.75f32.sqrt() + 0.5)];
        assert_path("optimizer = 'adam'\nadam = { learning_rate = 3, tau = 0.5, beta1 = 0.5, beta2 = 0.75 }", expected);
    }

    #[test]
    fn yogi_matches_three_worked_steps() {
        // m: 1, 0, 2. v: 0 + 4/4 = 1; unchanged, as it equals u²; 1 + 16/4 = 5.
        let settings = "optimizer = 'yogi'\n[yogi]\nlearning_rate = 3\ntau = 0.5\nbeta1 = 0.5\nbeta2 = 0.75\n";
        assert_path(settings, [3.0 / 1.5, 2.0, 2.0 + 6.0 / (5f32.sqrt() + 0.5)]);
        // From v = 10: 9, 8.75, 12.75.
        let expected = [3.0 / 3.5, 3.0 / 3.5, 3.0 / 3.5 + 6.0 / (12.75f32.sqrt() + 0.5)];
        assert_path(&format!("{settings}initial_v = 10"), expected);
    }

    #[test]
    fn oorts_yogi_takes_its_first_update_whole() {
        // m: 2, −1, 4. v: 4, 4 − 1/4, 3.75 + 16/4.
        let second = 2.0 - 3.0 / (3.75f32.sqrt() + 0.5);
        let settings = "optimizer = 'yogi-oort'\n[yogi-oort]\nlearning_rate = 3\ntau = 0.5\nbeta2 = 0.75";
        assert_path(settings, [2.0, second, second + 12.0 / (7.75f32.sqrt() + 0.5)]);
    }
}
