//! Tells the user of parts of a method that come to nothing, where only the data or the rounds can show that.

use crate::experiment::Experiment;
use fedclock_stages::{Layout, Stages};
use tracing::warn;

/// So many rounds with too few updates are each named.
const NAMED_ROUNDS: u32 = 10;

/// `attackers` says of each client whether it attacks, and a round usually has `participants` updates.
pub(super) fn at_start(
    experiment: &Experiment,
    stages: &Stages,
    layout: &Layout,
    attackers: &[bool],
    participants: usize,
) {
    if stages.attack.is_on() && stages.attack.share > 0.0 && !attackers.contains(&true) {
        warn!("nobody attacks, since attack.share of {} clients rounds to none", attackers.len());
    }
    if experiment.own_rule.is_none() && experiment.server.rule().trims_nothing_of(participants) {
        warn!("\"trimmed-mean\" trims none of {participants} updates; raise server.trimmed-mean.share");
    }
    if stages.privacy.has_noise() && layout.shared_buffers().next().is_some() {
        warn!(
            "ε does not hold for the whole model, since its buffers, such as BatchNorm's statistics, get no noise; keep \
             them on their clients with client.local, or use GroupNorm"
        );
    }
}

/// What has been said so far.
#[derive(Default)]
pub(super) struct Warnings {
    short_rounds: u32,
    has_told_of_message: bool,
    has_told_of_reply: bool,
}

impl Warnings {
    pub(super) fn of_short_round(&mut self, round: u32, updates: usize, rule: &str, needed: usize) {
        self.short_rounds += 1;
        if self.short_rounds <= NAMED_ROUNDS {
            let last = if self.short_rounds == NAMED_ROUNDS { "; more such rounds will not be named" } else { "" };
            warn!(
                "round {round} leaves the model alone, since it has too few updates: {updates}, where the rule {rule:?} \
                 needs {needed}{last}"
            );
        }
    }

    pub(super) fn of_unheard_message(&mut self) {
        if !self.has_told_of_message {
            warn!("the rule's message reaches nobody, since client.algorithm is not \"python\"");
        }
        self.has_told_of_message = true;
    }

    pub(super) fn of_unheard_reply(&mut self) {
        if !self.has_told_of_reply {
            warn!(
                "what the client hook returns reaches nobody, since server.aggregate is not \"python\"; a client's \
                 update is the change that the hook makes to `model` in place"
            );
        }
        self.has_told_of_reply = true;
    }
}
