//! The figures of one evaluation, as histories and checkpoints hold them.

use serde::{Deserialize, Deserializer, Serialize};

/// How the global model did on the test data after some round.
///
/// A model that scores no classes, such as a regression, has no accuracies. Its `top_1` and `top_5` are NaN, and files
/// leave them out. [`Self::accuracy`] gives an `Option` instead.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The round after which the model was evaluated. Round 0 stands for the untrained model.
    pub round: u32,
    /// The virtual clock at the close of that round, in seconds.
    pub clock: f64,
    /// The percentage of test samples whose label the model ranks first.
    #[serde(default = "absent", deserialize_with = "number_or_null", skip_serializing_if = "is_absent")]
    pub top_1: f64,
    /// The percentage of test samples whose label the model ranks among the first five.
    #[serde(default = "absent", deserialize_with = "number_or_null", skip_serializing_if = "is_absent")]
    pub top_5: f64,
    /// The mean loss of the test samples. It is not finite if the model has diverged.
    #[serde(default = "absent", deserialize_with = "number_or_null")]
    pub loss: f64,
    /// With `eval.per_client`, the standard deviation of the clients' own top-1 accuracies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_spread: Option<f64>,
    /// With `eval.per_client`, the mean top-1 accuracy of the worst tenth of the clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_worst_decile: Option<f64>,
}

pub(crate) fn absent() -> f64 {
    f64::NAN
}

pub(crate) fn is_absent(figure: &f64) -> bool {
    figure.is_nan()
}

/// JSON has `null` for a number that is not finite.
fn number_or_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_else(absent))
}

impl Evaluation {
    /// An evaluation that has no figure but its loss.
    #[doc(hidden)]
    pub fn of_loss(round: u32, clock: f64, loss: f64) -> Self {
        Self { round, clock, top_1: absent(), top_5: absent(), loss, client_spread: None, client_worst_decile: None }
    }

    /// The top-1 accuracy in percent, if the model has one.
    pub fn accuracy(&self) -> Option<f64> {
        Some(self.top_1).filter(|top_1| !is_absent(top_1))
    }

    /// The loss, if it is finite.
    pub fn finite_loss(&self) -> Option<f64> {
        Some(self.loss).filter(|loss| loss.is_finite())
    }
}
