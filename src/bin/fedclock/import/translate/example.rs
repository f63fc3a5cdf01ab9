//! The two examples of FedScale's whose keys its usual executor does not read: differential privacy and poisoning.

use super::round;
use crate::import::draft::Draft;
use crate::import::system::System;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Example {
    Privacy,
    Poisoning,
}

impl Example {
    /// The example whose executor the job starts. If it names no executor, its keys tell.
    pub(super) fn of(draft: &Draft) -> Option<Self> {
        let is_meant = |folder: &str, keys: &[&str]| match draft.job.text_beside("executor_entry") {
            Some(executor) => {
                let folders = [draft.job.text_beside("exp_path").unwrap_or_default(), executor];
                folders.iter().any(|path| path.contains(folder))
            }
            None => keys.iter().any(|key| draft.job.has(key)),
        };
        if draft.system != System::FedScale {
            None
        } else if is_meant("differential_privacy", &["clip_threshold", "noise_factor", "target_delta"]) {
            Some(Self::Privacy)
        } else {
            is_meant("poisoning_setting", &["malicious_factor"]).then_some(Self::Poisoning)
        }
    }
}

/// Adds the poisoned clients to the `[data]` table.
pub(super) fn poisoning(draft: &mut Draft) {
    let Some(one_in) = draft.number("malicious_factor") else { return };
    if one_in < 2.0 {
        draft.leave("malicious_factor", "it leaves no honest client");
        draft.ask("the job's malicious_factor is not carried over. Set `flipped_clients` to a share or a count.");
    } else if draft.set("flipped_clients", 1.0 / one_in, "malicious_factor").is_some() {
        draft.differs(
            "FedScale's poisoned clients each shuffle the classes their own way, and all clients clip their updates. \
             Here each label moves on to the next class; see [attack] and privacy.clip for more.",
        );
    }
}

/// Writes the `[privacy]` table.
pub(super) fn privacy(draft: &mut Draft) {
    draft.table("privacy");
    draft.carry("clip", "clip_threshold", 3.0);
    let of_each_client = draft.number("noise_factor").unwrap_or(0.1);
    let participants = round::participants(draft).map_or(1.0, |participants| participants.count);
    let multiplier = (of_each_client * participants.sqrt() * 1e6).round() / 1e6;
    if draft.set("noise_multiplier", multiplier, "noise_factor").is_none_or(|multiplier| multiplier == 0.0) {
        draft.leave("target_delta", "there is no noise");
        return;
    }
    draft.differs(
        "in FedScale each client adds its own noise. Here the server adds as much as they do together, which is \
         noise_factor times the root of the number of participants.",
    );
    draft.carry("delta", "target_delta", 1e-4);
}
