//! The `[sampler]` tables, after each system's client manager and its copy of `oort.py`.

use crate::import::draft::Draft;
use crate::import::system::System;

pub(super) fn translate(draft: &mut Draft) {
    draft.table("sampler");
    let is_oort = is_oort(draft);
    let prefers_leavers = draft.system == System::Refl && draft.number("avail_priority").is_some_and(|on| on >= 1.0);
    let pyramid = Pyramid::read(draft, is_oort);
    if pyramid.is_on() {
        draft.write("policy", "pyramid", "sample_mode, with PyramidFL's switches");
    } else if is_oort {
        if prefers_leavers {
            draft.differs(
                "with avail_priority, REFL gives Oort the clients that will soon go offline. Here it has all.",
            );
        }
        draft.write("policy", "oort", "sample_mode");
    } else if prefers_leavers {
        draft.write("policy", "refl", "avail_priority");
        // REFL picks a client again once this many rounds have passed, so it sits out one fewer.
        let rest = draft.number("prohibit_reselect").map(|rounds| (rounds - 1.0).max(0.0));
        draft.set_or("refl.rest", rest, "prohibit_reselect", 4.0);
    } else {
        draft.write("policy", "random", "sample_mode");
    }
    // FedScale's key of this name is for differential privacy.
    if draft.system == System::Oort {
        if is_oort {
            draft.carry_if_given("noise", "noise_factor");
        } else {
            draft.leave("noise_factor", "random sampling reads no utility");
        }
    }
    oort(draft);
    if pyramid.is_on() {
        pyramid.translate(draft);
    }
}

/// What a job turns on of the two things that PyramidFL adds to Oort.
struct Pyramid {
    drops: bool,
    adds_steps: bool,
}

impl Pyramid {
    fn read(draft: &mut Draft, is_oort: bool) -> Self {
        let mut is_on = |key: &str| {
            let is_on = draft.switch(key) == Some(true);
            if is_on && !is_oort {
                draft.leave(key, "the job does not sample with Oort");
                draft.differs(&format!(
                    "{key} is not carried over, since the policy `pyramid` always picks as Oort does."
                ));
            }
            is_on && is_oort
        };
        Self { drops: is_on("enable_dropout"), adds_steps: is_on("enable_adapt_local_epoch") }
    }

    fn is_on(&self) -> bool {
        self.drops || self.adds_steps
    }

    fn translate(&self, draft: &mut Draft) {
        draft.table("sampler.pyramid");
        if self.drops {
            draft.differs(
                "PyramidFL's uploads shrink by the share that is dropped. Here the indices of the rest count too.",
            );
            // Each of the two limits the other, so the one that leaves room for the other's default goes first.
            let mut shares = [("most_dropped", "dropout_high", 0.6), ("least_dropped", "dropout_low", 0.1)];
            if draft.number("dropout_high").is_some_and(|most| most < 0.1) {
                shares.reverse();
            }
            for (setting, key, default) in shares {
                draft.carry(setting, key, default);
            }
        } else {
            for (setting, key) in [("least_dropped", "dropout_low"), ("most_dropped", "dropout_high")] {
                draft.write(setting, 0, "enable_dropout is off");
                draft.leave(key, "enable_dropout is off");
            }
        }
        if self.adds_steps {
            draft.carry("fill", "adaptive_epoch_beta", 1);
        } else {
            draft.write("fill", 0, "enable_adapt_local_epoch is off");
            draft.leave("adaptive_epoch_beta", "enable_adapt_local_epoch is off");
        }
    }
}

/// Every `sample_mode` but exactly `oort` samples at random.
fn is_oort(draft: &mut Draft) -> bool {
    let system = draft.system;
    match draft.word("sample_mode").as_deref() {
        Some("oort") => true,
        Some("random") | None => false,
        Some(_) => {
            draft.leave("sample_mode", format!("{system} does not know it"));
            draft.ask(&format!(
                "the job's sample_mode is not `oort`, so {system} samples at random, and so does this config. If the \
                 job is a fork's, or says `kuiper` as Oort once did, choose `policy` yourself."
            ));
            false
        }
    }
}

fn oort(draft: &mut Draft) {
    let system = draft.system;
    draft.table("sampler.oort");
    exploration(draft);
    speed(draft);
    draft.carry("clip_quantile", "clip_bound", system.pick(0.98, 0.9));
    draft.carry("cut_off", "cut_off_util", system.pick(0.7, 0.05));
    draft.carry("window", "sample_window", 5);
    if let Some(rounds) = draft.number("blacklist_rounds").filter(|&rounds| rounds != -1.0) {
        draft.set("blacklist_after", rounds, "blacklist_rounds");
    }
}

fn exploration(draft: &mut Draft) {
    let system = draft.system;
    let default_floor = system.pick(0.2, 0.3);
    let start = draft.number("exploration_factor");
    let floor = draft.number("exploration_min");
    // The systems raise a share that is under its floor. fedclock does not, so the floor is written as the share.
    if start.unwrap_or(0.9) <= floor.unwrap_or(default_floor) {
        for key in ["exploration_factor", "exploration_decay"] {
            draft.leave(key, format!("{system} holds the share at exploration_min"));
        }
        if draft.set_or("exploration", floor, "exploration_min", default_floor) > 0.0 {
            draft.set_or("exploration_min", floor, "exploration_min", default_floor);
        }
        return;
    }
    draft.set_or("exploration", start, "exploration_factor", 0.9);
    if draft.carry("exploration_decay", "exploration_decay", system.pick(0.95, 0.98)) == 1.0 {
        draft.leave("exploration_min", "the share never falls");
    } else {
        draft.set_or("exploration_min", floor, "exploration_min", default_floor);
    }
}

/// The penalty for slow clients, and the pacer that moves its threshold.
fn speed(draft: &mut Draft) {
    if draft.carry("penalty", "round_penalty", 2) == 0.0 {
        for key in ["round_threshold", "pacer_delta", "pacer_step"] {
            draft.leave(key, "with a round_penalty of 0, speed does not count");
        }
        return;
    }
    // Any percentile from 100 on penalises nobody.
    let threshold = draft.number("round_threshold").map(|percentile| percentile.min(100.0));
    draft.set_or("threshold", threshold, "round_threshold", draft.system.pick(10.0, 30.0));
    if draft.carry("pacer_delta", "pacer_delta", 5) == 0.0 {
        draft.leave("pacer_step", "a pacer_delta of 0 turns the pacer off");
    } else {
        draft.carry("pacer_step", "pacer_step", 20);
    }
}
