//! Notices when work piles up, so that most updates are nearly as stale as the bound allows.

use super::{Round, RoundConfig};
use fedclock_sampler::Outcome;

/// The updates are judged after each so many rounds.
const WINDOW: u32 = 10;
/// An update is near the bound from this share of it on.
const NEAR: f64 = 0.75;

#[derive(Default)]
pub(super) struct PileUp {
    rounds: u32,
    updates: u64,
    near_the_bound: u64,
    has_warned: bool,
}

impl PileUp {
    /// Counts a round. The first time that most of a window's updates were near the bound, it returns a warning.
    pub(super) fn count(&mut self, round: &Round, config: &RoundConfig) -> Option<String> {
        let bound = config.staleness();
        if bound == 0 || self.has_warned {
            return None;
        }
        let near = (NEAR * f64::from(bound)).ceil() as u32;
        for ending in round.endings.iter().filter(|ending| ending.outcome == Outcome::Aggregated) {
            self.updates += 1;
            self.near_the_bound += u64::from(round.number - ending.launch.round >= near);
        }
        self.rounds += 1;
        if self.rounds < WINDOW {
            return None;
        }
        let Self { updates, near_the_bound, .. } = std::mem::take(self);
        self.has_warned = 2 * near_the_bound > updates;
        self.has_warned.then(|| {
            format!(
                "most updates arrive near the staleness bound of {bound}: in rounds {} to {}, {}% had a staleness of \
                 {near} or more. Such old updates can slow training or wreck it; {}",
                round.number + 1 - WINDOW,
                round.number,
                100 * near_the_bound / updates,
                config.remedy_for_pile_up(),
            )
        })
    }
}
