//! What the aggregator and a shard say to each other. A shard answers its requests one by one, in order.

use crate::engine::RoundConfig;
use crate::optimizer::ServerConfig;
use crate::rules::ClientUpdate;
use crate::slice::{Held, Step, Verdict};
use fedclock_base::Room;
use fedclock_protocol::{Message, Packed, ShardAddress, Tensor, TensorInfo};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum ToShard {
    /// Has it listen for learners. `is_public` says that they may be on other machines than the aggregator's.
    Listen {
        is_public: bool,
    },
    /// Has it forget all that it holds, and own that `range` of the flat model from now on.
    Assign {
        epoch: u64,
        range: Range<usize>,
        duties: Box<Duties>,
    },
    Put {
        held: Held,
        values: Arc<Packed<f32>>,
    },
    Get {
        held: Held,
    },
    Close(Closing),
    Ping,
    Refused {
        reason: String,
    },
    /// The run is over.
    Stop,
}

/// What a shard must know of its run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Duties {
    pub(crate) server: ServerConfig,
    pub(crate) round: RoundConfig,
    /// That of the clients' SGD.
    pub(crate) momentum: f64,
    pub(crate) tensors: Vec<TensorInfo>,
    /// The positions in `tensors` of those that stay on their client.
    pub(crate) local_tensors: Vec<usize>,
}

/// The end of a round, all of whose updates the learners have pushed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Closing {
    /// The number of the round's last tree of sums. Whatever is still pushed for it comes too late.
    pub(crate) last_tree: u64,
    /// There is none if the round leaves the model alone.
    pub(crate) step: Option<Step>,
    /// If the run has a rule, the updates for it in their order.
    pub(crate) updates: Vec<Pushed>,
}

/// All that a rule is told of an update, but for the values that a learner has pushed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pushed {
    pub(crate) client: u32,
    pub(crate) launch: u32,
    pub(crate) weight: f64,
    pub(crate) discount: f64,
    pub(crate) staleness: u32,
    pub(crate) steps: u32,
    pub(crate) loss: f64,
}

impl Pushed {
    pub(crate) fn new(update: &ClientUpdate, launch: u32) -> Self {
        let &ClientUpdate { client, weight, discount, staleness, steps, loss, .. } = update;
        Self { client: client.0, launch, weight, discount, staleness, steps, loss }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum FromShard {
    Listening {
        address: ShardAddress,
        room: Room,
    },
    Done,
    Values {
        values: Arc<Packed<f32>>,
    },
    Closed {
        verdict: Verdict,
    },
    /// A heartbeat, which answers nothing.
    Alive,
}

impl Message for ToShard {
    fn tensors(&mut self) -> Vec<Tensor<'_>> {
        match self {
            Self::Put { values, .. } => vec![Tensor::Shared(values)],
            _ => Vec::new(),
        }
    }
}

impl Message for FromShard {
    fn tensors(&mut self) -> Vec<Tensor<'_>> {
        match self {
            Self::Values { values } => vec![Tensor::Shared(values)],
            _ => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::optimizer::Part;
    use crate::privacy::RoundNoise;
    use fedclock_protocol::{Block, Route, ToLearner, encode};

    fn assert_survives(message: &impl Message) {
        fn read_as<M: Message>(_: &M, bytes: &[u8]) -> M {
            rmp_serde::from_slice(bytes).unwrap()
        }
        let frame = encode(message);
        assert_eq!(encode(&read_as(message, &frame.bytes()[4..])).bytes(), frame.bytes());
    }

    #[test]
    fn messages_with_addresses_configs_and_enums_survive_the_trip() {
        let address = ShardAddress("[::1]:7071".parse().unwrap());
        assert_survives(&FromShard::Listening { address, room: Room::default() });
        assert_survives(&FromShard::Closed { verdict: Verdict::ModelNotFinite });
        let server = toml::from_str("optimizer = 'yogi-oort'\naggregate = 'median'").unwrap();
        let duties =
            Duties { server, round: Default::default(), momentum: 0.5, tensors: vec![], local_tensors: vec![] };
        assert_survives(&ToShard::Assign { epoch: u64::MAX, range: 3..7, duties: duties.into() });
        assert_survives(&ToShard::Get { held: Held::Version(4) });
        assert_survives(&ToShard::Get { held: Held::Moments });
        let noise = Some(RoundNoise { seed: u64::MAX, round: 2, deviation: 0.1 });
        let step = Step { version: 2, oldest: 1, divisor: 3.0, parts: vec![Part { weight: 1.0, staleness: 0 }], noise };
        assert_survives(&ToShard::Close(Closing { last_tree: 5, step: Some(step), updates: Vec::new() }));
        assert_survives(&ToLearner::Push {
            route: Route { epoch: 1, addresses: vec![address] },
            block: Block { tree: 1, len: 4, orders: 2..4 },
            training: ToLearner::TrainOrders { orders: Vec::new() }.into(),
        });
    }
}
