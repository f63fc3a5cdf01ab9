//! What a policy decides: who is launched, with what work, and when the round closes.

use crate::{ClientId, VirtualTime};
use serde::{Deserialize, Serialize};

/// One client's launch. Whatever it leaves open is as the config has it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Assignment {
    pub client: ClientId,
    /// The number of local steps.
    pub steps: Option<u32>,
    /// The samples in each step. A client that holds fewer takes all that it has.
    pub batch_size: Option<u32>,
    /// What the update counts in the round's mean, in place of [`Client::weight`](crate::Client::weight).
    pub weight: Option<f64>,
    /// The share of its update's values that the client sends, above 0 and at most 1, in place of `compression.keep`.
    #[serde(default)]
    pub keep: Option<f64>,
}

impl Assignment {
    /// The client's usual launch.
    pub fn new(client: ClientId) -> Self {
        Self { client, steps: None, batch_size: None, weight: None, keep: None }
    }

    pub fn with_steps(self, steps: u32) -> Self {
        Self { steps: Some(steps), ..self }
    }

    pub fn with_batch_size(self, batch_size: u32) -> Self {
        Self { batch_size: Some(batch_size), ..self }
    }

    pub fn with_weight(self, weight: f64) -> Self {
        Self { weight: Some(weight), ..self }
    }

    pub fn with_keep(self, keep: f64) -> Self {
        Self { keep: Some(keep), ..self }
    }
}

impl From<ClientId> for Assignment {
    fn from(client: ClientId) -> Self {
        Self::new(client)
    }
}

/// A policy's answer to a [`Request`](crate::Request).
///
/// ```
/// use fedclock_sampler::{Assignment, ClientId, Plan, VirtualTime};
///
/// let longer = Assignment::new(ClientId(3)).with_steps(10);
/// let plan = Plan::new([longer, ClientId(7).into()]).with_deadline(VirtualTime::from_seconds(30.0));
/// assert_eq!(plan.clients(), [ClientId(3), ClientId(7)]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// Any number of distinct, available clients.
    pub assignments: Vec<Assignment>,
    /// The longest that the round may take from now. `round.deadline_s` still holds if it is shorter.
    pub deadline: Option<VirtualTime>,
    /// How many updates close the round, in place of `round.participants`. With 0 the round may launch nobody.
    pub wait_for: Option<usize>,
    #[serde(skip)]
    is_selection: bool,
}

impl Plan {
    /// A plan for these assignments, or for these clients with their usual work.
    pub fn new(assignments: impl IntoIterator<Item = impl Into<Assignment>>) -> Self {
        Self { assignments: assignments.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    pub fn with_deadline(self, deadline: VirtualTime) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    pub fn waiting_for(self, updates: usize) -> Self {
        Self { wait_for: Some(updates), ..self }
    }

    pub fn clients(&self) -> Vec<ClientId> {
        self.assignments.iter().map(|assignment| assignment.client).collect()
    }

    pub(crate) fn of_selection(clients: Vec<ClientId>) -> Self {
        Self { is_selection: true, ..Self::new(clients) }
    }

    /// Whether it is only the result of [`Sampler::select`](crate::Sampler::select), which must keep to its count.
    #[doc(hidden)]
    pub fn is_selection(&self) -> bool {
        self.is_selection
    }
}
