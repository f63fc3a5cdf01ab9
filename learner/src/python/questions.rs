//! The answers to the aggregator's [`fedclock_protocol::Questions`] about a Python model and its data.
//!
//! A worker holds whichever model it used last. So each request brings the initial weights, and the answers are the same
//! whenever they are asked for.

use super::Learner;
use super::data::Data;
use super::messages::{Averaged, Counted, Request};
use fedclock_base::{Error, Result};

impl Learner {
    /// The mean class number of each client's samples, in id order.
    pub(super) fn mean_labels(&mut self) -> Result<Vec<f32>> {
        let own = match &self.data {
            Data::BuiltIn(data) => return data.mean_labels(),
            Data::Own(own) => own,
        };
        let refuse = |reason: &str| {
            Error::Input(format!(
                "profiles.correlation needs class labels, and data.python gives none: {reason}\n\
                 Leave profiles.correlation out, or make each target a class number or a one-hot row"
            ))
        };
        let survey = self.data.test_batches(self.data.survey_rows());
        let reply = self.crew.ask_one(&Request::MeanLabels { weights: &self.model.weights, survey });
        let Averaged { means } = reply.map_err(|error| explained(error, refuse))?;
        if means.iter().all(|mean| mean.is_nan()) {
            return Err(refuse("every label is padding"));
        }
        Ok(own.places.iter().map(|&place| means[place as usize]).collect())
    }

    /// The cost of the forward pass of one sample, in millions of floating-point operations.
    pub(super) fn forward_mflop(&mut self) -> Result<f64> {
        let refuse = |reason: &str| {
            Error::Input(format!(
                "profiles.reference_mflop needs the cost of a forward pass, which cannot be counted for model.python: \
                 {reason}\nLeave profiles.reference_mflop out, and scale `computation` in the profiles yourself"
            ))
        };
        let survey = self.data.test_batches(self.data.survey_rows());
        let reply = self.crew.ask_one(&Request::CountFlops { weights: &self.model.weights, survey });
        let Counted { flops } = reply.map_err(|error| explained(error, refuse))?;
        if flops == 0.0 {
            return Err(refuse("PyTorch saw no matrix product and no convolution in it"));
        }
        Ok(flops / 1e6)
    }
}

/// Has `refuse` put a fault of the user's code into words. A worker that died is no such fault.
fn explained(error: Error, refuse: impl Fn(&str) -> Error) -> Error {
    match error {
        Error::Input(reason) => refuse(&reason),
        other => other,
    }
}
