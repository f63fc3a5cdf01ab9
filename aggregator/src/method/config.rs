//! What the settings of the stages, the rule, the policy and the rounds mean for each other.

use crate::experiment::Experiment;
use crate::optimizer::Weighting;
use crate::rules::{Choice, RuleConfig};
use fedclock_base::{Invalid, Result, Unused};
use fedclock_stages::Stages;

impl Experiment {
    pub(crate) fn stages(&self) -> Result<Stages> {
        Stages::parse(&self.learner_settings)
    }

    /// The value of `server.aggregate`, or the name of the program's own rule.
    pub(crate) fn rule_name(&self) -> &str {
        self.own_rule.as_ref().map_or(self.server.rule().name(), |rule| rule.name())
    }

    /// Whether each client is in each round's sum by a secret draw of its own, which adds to its privacy.
    pub(crate) fn samples_independently(&self) -> bool {
        self.built_in_policy() == Some("poisson") && self.round.is_fresh_each_round()
    }

    /// Whether the method needs each update, and not only their sum.
    pub(crate) fn needs_each_update(&self) -> bool {
        self.rule_name() != "mean" || self.stages().is_ok_and(|stages| stages.attack.is_alie())
    }

    /// Whether frames carry clients' states or single updates, and so have no size that is fixed in advance.
    pub(crate) fn has_large_frames(&self) -> bool {
        self.needs_each_update() || self.stages().is_ok_and(|stages| stages.keeps_state())
    }

    /// Why all updates count alike whatever their weights, if they do.
    pub(crate) fn why_weights_are_ignored(&self) -> Option<String> {
        if self.own_rule.is_none() && self.server.rule().is_robust() {
            return Some(format!("the rule {:?} counts all updates alike", self.rule_name()));
        }
        self.clips_the_mean().then(|| "under privacy.clip all updates count alike".to_owned())
    }

    fn clips_the_mean(&self) -> bool {
        self.rule_name() == "mean" && self.stages().is_ok_and(|stages| stages.privacy.clip.is_some())
    }

    /// Refuses a method whose parts cannot work together.
    pub(crate) fn validate_method(&self) -> Result<(), Invalid> {
        if self.own_rule.is_none() {
            // The user's own policy may wait for more updates than the config does.
            let usual_updates = self.built_in_policy().map(|_| self.round.participants());
            self.server.rule().validate(usual_updates)?;
        }
        // The learners report settings that cannot be read.
        let Ok(stages) = self.stages() else { return Ok(()) };
        stages.validate()?;
        if stages.privacy.has_noise() && self.rule_name() != "mean" {
            let problem = format!(
                "{:?} cannot be used with {}: the noise is sized for what one client can do to a sum, so no ε would \
                 hold. Use \"mean\", or privacy.clip without noise",
                self.rule_name(),
                stages.privacy.noise_key(),
            );
            return Err(Invalid::new("server.aggregate", problem));
        }
        if stages.privacy.epsilon.is_some() && self.round.is_async() {
            let problem = "cannot be planned under round.mode = \"async\", where a client may be in a step any number \
                           of times; give privacy.noise_multiplier, and the run reports its ε";
            return Err(Invalid::new("privacy.epsilon", problem));
        }
        if self.built_in_policy() == Some("pyramid") && !stages.compression.takes_keep() {
            let problem =
                "\"quantize\" sends every value, but the policy \"pyramid\" plans a share to drop; use \"top-k\"";
            return Err(Invalid::new("compression.upload", problem));
        }
        Ok(())
    }

    /// Refuses a method that needs whole updates in one place, since each shard gets only a slice of them.
    pub(crate) fn validate_for_shards(&self) -> Result<(), Invalid> {
        let refusal = |key: &str, name: &str, need: &str| {
            let problem = format!(
                "{name:?} cannot work with more than one shard. It {need}, and a shard has only a slice of each \
                 update. Leave out --shards, which changes no result"
            );
            Err(Invalid::new(key, problem))
        };
        let need = match self.server.rule().choice {
            _ if self.own_rule.is_some() => Some("is given whole updates"),
            Choice::Python => Some("is given whole updates"),
            Choice::Krum | Choice::GeometricMedian => Some("measures distances between whole updates"),
            Choice::Mean | Choice::Fednova | Choice::Median | Choice::TrimmedMean => None,
        };
        if let Some(need) = need {
            return refusal("server.aggregate", self.rule_name(), need);
        }
        if self.stages().is_ok_and(|stages| stages.attack.is_alie()) {
            return refusal("attack.kind", "alie", "makes whole updates out of the honest ones");
        }
        Ok(())
    }

    /// The settings that the method leaves without effect.
    pub(crate) fn unused_by_method(&self) -> Unused {
        let mut unused = RuleConfig::unused_by_others(self.rule_name());
        if let Ok(stages) = self.stages() {
            unused.merge(stages.unused(self.policy_may_compress()));
            if !stages.compression.is_shortened_by(self.sampler.least_keep_of_cadence()) {
                unused.add(&["sampler.cadence.least_keep"], "it would shorten no upload under this [compression]");
            }
        }
        if self.server.weighting == Weighting::Even {
            unused.add(&["sampler.cadence.cap_weights"], "server.weighting is \"even\"");
        }
        if let Some(reason) = self.why_weights_are_ignored() {
            unused.add(&["server.weighting", "sampler.cadence.cap_weights"], &reason);
            if self.clips_the_mean() {
                unused.add(&["round.stale_exponent", "round.divide_by"], reason);
            }
        }
        unused
    }
}
