//! What a shard holds, and how each request changes that. It has no sockets.

use super::messages::{Closing, Duties, FromShard, Pushed, ToShard};
use crate::optimizer::Optimizer;
use crate::rules::{Aggregation, ClientUpdate, Rule};
use crate::slice::{Held, Slice, Verdict, is_finite, part_within};
use fedclock_base::{ClientId, Error, Result};
use fedclock_protocol::{Block, SingleUpdate, SliceReply, SliceRequest, SumTree};
use fedclock_stages::Layout;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// It is empty until the aggregator assigns a slice.
#[derive(Default)]
pub(super) struct Holding(Option<Assigned>);

struct Assigned {
    epoch: u64,
    range: Range<usize>,
    duties: Duties,
    layout: Layout,
    slice: Slice,
    /// The trees up to this number belong to rounds that have closed.
    last_closed_tree: u64,
    /// What has been pushed in the present round: sums by the number of their tree, or updates by client and launch.
    sums: BTreeMap<u64, Sum>,
    singles: BTreeMap<(u32, u32), Vec<f32>>,
}

/// One tree of sums, as far as it has come.
struct Sum {
    tree: SumTree<Vec<f32>>,
    /// The first order of each block that is in it. Two learners may push the same block, and it must count once.
    blocks: BTreeSet<usize>,
    total: Option<Vec<f32>>,
}

impl Holding {
    pub(super) fn answer_aggregator(&mut self, request: ToShard) -> Result<FromShard> {
        match (request, &mut self.0) {
            (ToShard::Assign { epoch, range, duties }, _) => self.0 = Some(Assigned::new(epoch, range, *duties)),
            (ToShard::Ping, _) => {}
            (ToShard::Put { held, values }, Some(assigned)) => assigned.slice.put(held, values),
            (ToShard::Get { held }, Some(assigned)) => {
                let values = assigned.slice.get(held).ok_or_else(unfitting_request)?.clone();
                return Ok(FromShard::Values { values });
            }
            (ToShard::Close(closing), Some(assigned)) => {
                return Ok(FromShard::Closed { verdict: assigned.close(closing)? });
            }
            _ => return Err(unfitting_request()),
        }
        Ok(FromShard::Done)
    }

    /// There is no reply to a request that does not fit the run.
    pub(super) fn answer_learner(&mut self, request: SliceRequest) -> Option<SliceReply> {
        let (SliceRequest::Pull { epoch, .. }
        | SliceRequest::PushSum { epoch, .. }
        | SliceRequest::PushEach { epoch, .. }) = request;
        let Some(assigned) = self.0.as_mut().filter(|assigned| assigned.epoch == epoch) else {
            return Some(SliceReply::TooLate);
        };
        match request {
            SliceRequest::Pull { version, .. } => match assigned.slice.get(Held::Version(version)) {
                Some(weights) => Some(SliceReply::Weights { weights: weights.clone() }),
                None => Some(SliceReply::TooLate),
            },
            SliceRequest::PushSum { block, .. } | SliceRequest::PushEach { block, .. }
                if block.tree <= assigned.last_closed_tree =>
            {
                Some(SliceReply::TooLate)
            }
            SliceRequest::PushSum { block, sum, .. } => assigned.take_sum(block, sum.0),
            SliceRequest::PushEach { updates, .. } => assigned.take_singles(updates),
        }
    }
}

impl Assigned {
    fn new(epoch: u64, range: Range<usize>, duties: Duties) -> Self {
        Self {
            epoch,
            layout: Layout::new(&duties.tensors, &duties.local_tensors),
            slice: Slice::new(range.start, Optimizer::new(&duties.server, &duties.round)),
            range,
            duties,
            last_closed_tree: 0,
            sums: BTreeMap::new(),
            singles: BTreeMap::new(),
        }
    }

    fn take_sum(&mut self, block: Block, values: Vec<f32>) -> Option<SliceReply> {
        if values.len() != self.range.len() || block.orders.is_empty() || block.orders.end > block.len {
            return None;
        }
        let new_sum = || Sum { tree: SumTree::new(block.len), blocks: BTreeSet::new(), total: None };
        let sum = self.sums.entry(block.tree).or_insert_with(new_sum);
        if sum.blocks.insert(block.orders.start) {
            sum.total = sum.tree.add_vector(block.orders, values);
        }
        Some(SliceReply::Taken)
    }

    fn take_singles(&mut self, updates: Vec<SingleUpdate>) -> Option<SliceReply> {
        if updates.iter().any(|update| update.values.len() != self.range.len()) {
            return None;
        }
        self.singles.extend(updates.into_iter().map(|update| ((update.client, update.launch), update.values.0)));
        Some(SliceReply::Taken)
    }

    fn close(&mut self, Closing { last_tree, step, updates }: Closing) -> Result<Verdict> {
        self.last_closed_tree = last_tree;
        let sums = std::mem::take(&mut self.sums);
        let singles = std::mem::take(&mut self.singles);
        let Some(step) = step else { return Ok(Verdict::Sound) };
        let sum = match self.duties.server.rule().for_slices(self.duties.momentum) {
            None => self.add_trees(sums)?,
            Some(rule) => match self.ask_rule(rule, step.version, &updates, &singles)? {
                Some(sum) => sum,
                None => return Ok(Verdict::RuleNotFinite),
            },
        };
        Ok(self.slice.step(&step, sum, &self.layout))
    }

    /// A round has several trees if a client with a state is in it more than once. Their totals are added in turn.
    fn add_trees(&self, sums: BTreeMap<u64, Sum>) -> Result<Vec<f32>> {
        let totals: Option<Vec<Vec<f32>>> = sums.into_values().map(|sum| sum.total).collect();
        let add = |mut sum: Vec<f32>, later: Vec<f32>| {
            sum.iter_mut().zip(later).for_each(|(sum, value)| *sum += value);
            sum
        };
        let total = totals.ok_or_else(unfitting_request)?.into_iter().reduce(add);
        Ok(total.unwrap_or_else(|| vec![0.0; self.range.len()]))
    }

    /// The rule's update for the parameters, and then the weighted sum of the buffers. It is `None` if the rule's
    /// update is not finite.
    fn ask_rule(
        &self,
        mut rule: Box<dyn Rule>,
        number: u32,
        pushed: &[Pushed],
        singles: &BTreeMap<(u32, u32), Vec<f32>>,
    ) -> Result<Option<Vec<f32>>> {
        let end_of_parameters = self.layout.shared_parameters().last().map_or(0, |tensor| tensor.end);
        let parameters = part_within(0..end_of_parameters, &self.range).len();
        let mut sum = vec![0.0; self.range.len()];
        let mut updates = Vec::new();
        for &Pushed { client, launch, weight, discount, staleness, steps, loss } in pushed {
            let (delta, buffers) = singles.get(&(client, launch)).ok_or_else(unfitting_request)?.split_at(parameters);
            sum[parameters..].iter_mut().zip(buffers).for_each(|(sum, value)| *sum += weight as f32 * value);
            let client = ClientId(client);
            updates.push(ClientUpdate { client, weight, discount, staleness, steps, loss, delta, reply: &[] });
        }
        if parameters > 0 {
            let weights = &self.slice.latest()[..parameters];
            let update = rule.aggregate(&Aggregation { number, updates: &updates, weights, tensors: &[] })?;
            sum[..parameters].copy_from_slice(&update);
        }
        Ok(is_finite(&sum[..parameters]).then_some(sum))
    }
}

pub(super) fn unfitting_request() -> Error {
    Error::Run("the aggregator sent a request that does not fit this run".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slice::Step;
    use fedclock_protocol::{Packed, TensorInfo};

    const EPOCH: u64 = 9;

    /// It owns the second of two weights, which is 100.
    fn holding() -> Holding {
        let duties = Box::new(Duties {
            server: Default::default(),
            round: Default::default(),
            momentum: 0.0,
            tensors: vec![TensorInfo { shape: vec![2], ..TensorInfo::default() }],
            local_tensors: Vec::new(),
        });
        let mut holding = Holding::default();
        holding.answer_aggregator(ToShard::Assign { epoch: EPOCH, range: 1..2, duties }).unwrap();
        holding.answer_aggregator(ToShard::Put { held: Held::Version(0), values: Packed(vec![100.0]).into() }).unwrap();
        holding
    }

    /// Pushes the sum of one of the two orders of a `tree`.
    fn push(holding: &mut Holding, epoch: u64, tree: u64, order: usize, sum: &[f32]) -> Option<SliceReply> {
        let block = Block { tree, len: 2, orders: order..order + 1 };
        holding.answer_learner(SliceRequest::PushSum { epoch, block, sum: Packed(sum.to_vec()) })
    }

    fn close(holding: &mut Holding, version: u32, last_tree: u64) -> Result<FromShard> {
        let step = Some(Step { version, oldest: version, divisor: 2.0, parts: Vec::new(), noise: None });
        holding.answer_aggregator(ToShard::Close(Closing { last_tree, step, updates: Vec::new() }))
    }

    #[test]
    fn a_block_counts_once_and_late_or_foreign_pushes_not_at_all() {
        let holding = &mut holding();
        for order in [1, 1, 0, 0] {
            assert_eq!(push(holding, EPOCH, 1, order, &[[2.0], [4.0]][order]), Some(SliceReply::Taken));
        }
        assert_eq!(push(holding, EPOCH + 1, 2, 0, &[1000.0]), Some(SliceReply::TooLate));
        assert_eq!(push(holding, EPOCH, 2, 0, &[1000.0, 1000.0]), None);
        close(holding, 1, 1).unwrap();
        assert_eq!(push(holding, EPOCH, 1, 0, &[1000.0]), Some(SliceReply::TooLate));
        close(holding, 2, 1).unwrap();

        let mut pull = |version| holding.answer_learner(SliceRequest::Pull { epoch: EPOCH, version }).unwrap();
        assert_eq!(pull(2), SliceReply::Weights { weights: Packed(vec![100.0 + (2.0 + 4.0) / 2.0]).into() });
        assert_eq!(pull(0), SliceReply::TooLate);
    }

    #[test]
    fn a_round_does_not_close_while_a_block_is_missing() {
        let holding = &mut holding();
        push(holding, EPOCH, 1, 0, &[2.0]);
        assert!(close(holding, 1, 1).is_err());
    }
}
