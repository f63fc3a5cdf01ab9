//! The messages' parts for methods that go beyond the plain mean: stages, clients' state, and rules that need each update.

use crate::{Measured, Order, Packed};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// What a client keeps from one launch to the next. It is empty before the client's first aggregated update.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientState {
    /// Its local tensors, its control variate and its unsent error, as far as the method has them.
    pub numbers: Packed<f32>,
    /// What the user's hook keeps.
    pub own: Packed<u8>,
}

/// What the server sends to the clients along with one version of the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Broadcast {
    pub version: u32,
    /// SCAFFOLD's control variate.
    pub control: Arc<Packed<f32>>,
    /// From the user's rule, for the user's hook.
    pub message: Packed<u8>,
}

/// An order whose update passes the stages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StagedOrder {
    pub order: Order,
    /// The share of the update that a plan lets it keep.
    pub keep: Option<f64>,
    pub is_attacker: bool,
    pub state: ClientState,
}

/// What came of a [`StagedOrder`] that did not diverge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub measured: Measured,
    /// The unweighted update, if each was asked for. It has the parameters' delta and then the buffers' values.
    pub update: Packed<f32>,
    pub state: ClientState,
    /// From the user's hook, for the user's rule.
    pub reply: Packed<u8>,
}

/// The answer to a block of [`StagedOrder`]s.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivered {
    /// Σ weight × update, unless each update was asked for.
    pub sum: Packed<f32>,
    /// The sum of the changes in the clients' control variates, if they have any.
    pub control_change: Packed<f32>,
    /// One for each order, or nil where the training diverged.
    pub deliveries: Vec<Option<Delivery>>,
    pub busy_s: f64,
}

/// Readies this process for a stream of states or single updates, each of which is allocated and soon freed.
///
/// The GNU allocator would hand that memory back to the system each time, and fetching it again costs more than copying
/// into it. Once the allocator has seen one large block freed, it keeps up to twice that much.
pub fn keep_freed_memory() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| drop(std::hint::black_box(Vec::<u8>::with_capacity(30 << 20))));
}
