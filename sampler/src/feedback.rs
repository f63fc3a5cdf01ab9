//! What a policy hears of the work that has ended.

use crate::{ClientId, Phases, VirtualTime};

/// How one launch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    Aggregated,
    /// It was still running at the staleness bound.
    Pruned,
    /// The client went offline.
    Dropped,
    /// Its delta was not finite.
    Diverged,
    /// The run ended first.
    Unfinished,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Aggregated => "aggregated",
            Self::Pruned => "pruned",
            Self::Dropped => "dropped",
            Self::Diverged => "diverged",
            Self::Unfinished => "unfinished",
        }
    }
}

/// One launch that has ended, as the server saw it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Feedback {
    pub client: ClientId,
    pub outcome: Outcome,
    /// The client's utility with noise; for a pruned client, the round's mean, if it had any update.
    pub utility: Option<f64>,
    /// Rounds between the launch and this outcome.
    pub staleness: u32,
    /// The mean training loss of an aggregated client.
    pub loss: Option<f64>,
    /// The Euclidean norm of an aggregated update, as the server received it.
    pub update_norm: Option<f64>,
    pub start: VirtualTime,
    /// When its update arrived, it went offline, or it was pruned.
    pub finish: VirtualTime,
    /// What each part took, if its update arrived.
    pub phases: Option<Phases>,
    /// The steps that it was given.
    pub steps: u32,
    /// The samples in each of those steps.
    pub batch_size: u32,
    /// The share of its update that the plan let it send, if the plan set one.
    pub keep: Option<f64>,
}

impl Feedback {
    pub fn new(client: ClientId, outcome: Outcome, utility: Option<f64>, staleness: u32) -> Self {
        Self {
            client,
            outcome,
            utility,
            staleness,
            loss: None,
            update_norm: None,
            start: VirtualTime::ZERO,
            finish: VirtualTime::ZERO,
            phases: None,
            steps: 0,
            batch_size: 0,
            keep: None,
        }
    }

    pub fn with_loss(self, loss: Option<f64>) -> Self {
        Self { loss, ..self }
    }

    /// How long it worked. If its update did not arrive, the whole launch would have taken longer.
    pub fn duration(&self) -> VirtualTime {
        self.finish - self.start
    }
}
