//! The `[server]` tables, after each system's aggregator and its `yogi.py`.

use super::example::Example;
use crate::import::draft::Draft;
use crate::import::system::System;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum GradientPolicy {
    Average,
    Proximal,
    Yogi,
}

impl GradientPolicy {
    /// Each system compares the word exactly, and averages for any that it does not know.
    pub(super) fn read(draft: &mut Draft) -> Self {
        let system = draft.system;
        let Some(word) = draft.word("gradient_policy") else { return Self::Average };
        match (system, &*word) {
            (System::Oort | System::Refl, "yogi") | (System::FedScale, "fed-yogi") => return Self::Yogi,
            (System::Refl, "prox") | (System::FedScale, "fed-prox") => return Self::Proximal,
            (_, "avg" | "fedavg" | "fed-avg") => {}
            (System::FedScale, "q-fedavg") | (System::Refl, "qfedavg") => {
                draft.leave("gradient_policy", "fedclock has no such optimiser");
                draft.leave("qfed_q", "fedclock has no such optimiser");
                draft.ask("q-FedAvg is not built in, and [server] has plain averaging in its place.");
            }
            _ => {
                let known = match system {
                    System::Oort => "Oort knows only `yogi`, and turns FedProx on with proxy_avg",
                    System::FedScale => "FedScale knows only `fed-yogi`, `fed-prox` and `q-fedavg`",
                    System::Refl => "REFL knows only `yogi`, `prox` and `qfedavg`",
                };
                draft.leave("gradient_policy", format!("{system} does not know it"));
                draft.ask(&format!(
                    "{known}. For the job's gradient_policy it runs plain averaging, and so does this config. If the \
                     job is for a fork or another release, set Yogi or FedProx up yourself (docs/config.md)."
                ));
            }
        }
        Self::Average
    }
}

pub(super) fn translate(draft: &mut Draft, policy: GradientPolicy, example: Option<Example>) {
    let system = draft.system;
    draft.table("server");
    // REFL's Yogi takes its first step whole, as Oort's does.
    let (yogi, yogi_table) = match system {
        System::Oort | System::Refl => ("yogi-oort", "server.yogi-oort"),
        System::FedScale => ("yogi", "server.yogi"),
    };
    draft.write("optimizer", if policy == GradientPolicy::Yogi { yogi } else { "avg" }, "gradient_policy");
    // Clipped updates count alike anyway.
    if example != Some(Example::Privacy) {
        weighting(draft);
    }

    draft.table(yogi_table);
    draft.carry("learning_rate", "yogi_eta", system.pick(5e-3, 3e-3));
    let tau = draft.carry("tau", "yogi_tau", system.pick(1e-3, 1e-8));
    if system == System::Oort {
        // Oort names the betas the other way round, and its -1 means no momentum.
        let momentum = draft.number("yogi_beta2").map(|beta| if beta == -1.0 { 0.0 } else { beta });
        draft.set_or("beta1", momentum, "yogi_beta2", 0.0);
        draft.carry("beta2", "yogi_beta", 0.999);
    } else {
        draft.carry("beta1", "yogi_beta", 0.9);
        draft.carry("beta2", "yogi_beta2", 0.99);
    }
    if system == System::FedScale {
        draft.write("initial_v", tau, "FedScale starts v at tau");
    }
}

fn weighting(draft: &mut Draft) {
    if draft.system != System::Oort {
        draft.write_fixed("weighting", "even");
        return;
    }
    match draft.switch("is_even_avg") {
        Some(is_even) => draft.write("weighting", if is_even { "even" } else { "samples" }, "is_even_avg"),
        None => draft.write("weighting", "even", "Oort's default"),
    }
}
