//! Has the learners train and evaluate, with each client's state sent along and staged as it comes back.

use super::Method;
use crate::engine::Update;
use crate::evaluation::{Evaluator, Scores};
use crate::pool::{Blocks, Pool, is_sane};
use fedclock_base::Result;
use fedclock_protocol::{
    ClientState, Delivered, Delivery, Job, Measured, Order, Packed, StagedOrder, SumTree, ToAggregator, ToLearner,
    keep_freed_memory,
};
use fedclock_rundir::ClientStates;
use fedclock_stages::Algorithm;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

/// What a round's training gave. Lists have an entry for each update.
#[derive(Default)]
pub(crate) struct Gathered {
    /// `None` where the training diverged.
    pub(crate) measured: Vec<Option<Measured>>,
    /// Σ weight × update. It is empty if there was none, or if the updates came one by one or went to the shards.
    pub(super) sum: Vec<f32>,
    /// The updates, if they came one by one.
    pub(super) each: Vec<Sent>,
    pub(super) control_change: Vec<f32>,
    /// Whether the clients' hook returned anything.
    pub(super) has_replies: bool,
}

/// Its update is empty where the training diverged.
#[derive(Default)]
pub(super) struct Sent {
    pub(super) update: Vec<f32>,
    pub(super) reply: Vec<u8>,
}

impl Method {
    /// Whether the aggregator needs each update, and not only their sum.
    fn needs_each(&self) -> bool {
        self.rule.is_some() || self.stages.attack.is_alie()
    }

    /// About how large a client's state is.
    fn state_bytes(&self) -> usize {
        let has_hook = self.stages.client.algorithm == Algorithm::Python;
        let of_hook =
            if has_hook { (8 * self.layout.model_len()).max(self.states.largest_bytes() as usize) } else { 0 };
        // A learner lays local tensors over a whole model for each client.
        let of_own_model = if self.layout.local_len() > 0 { 4 * self.layout.model_len() } else { 0 };
        4 * self.stages.state_len(&self.layout) + of_hook + of_own_model
    }

    pub(crate) async fn gather(&mut self, pool: &mut Pool, updates: &[Update]) -> Result<Gathered> {
        let order_for = |update: &Update| {
            let launch = update.launch;
            let version = pool.version_for(launch.round);
            let weight = self.weight_of(update);
            Order::new(
                Job { client: launch.client.0, launch: launch.number, round: launch.round, version, weight },
                launch.work,
            )
        };
        let orders: Vec<Order> = updates.iter().map(order_for).collect();
        if self.stages.is_plain() && !self.needs_each() && updates.iter().all(|update| update.launch.keep.is_none()) {
            let (sum, measured) = pool.train(&orders).await?;
            return Ok(Gathered { measured, sum, ..Gathered::default() });
        }

        keep_freed_memory();
        let staged = |(&order, update): (&Order, &Update)| StagedOrder {
            order,
            keep: update.launch.keep,
            is_attacker: self.attackers[update.launch.client.index()],
            state: ClientState::default(),
        };
        let orders: Vec<StagedOrder> = orders.iter().zip(updates).map(staged).collect();
        let mut gathered = Gathered { measured: vec![None; orders.len()], ..Gathered::default() };
        if self.needs_each() && !pool.has_shards() {
            gathered.each = std::mem::take(&mut self.spare);
            gathered.each.resize_with(orders.len(), Sent::default);
            gathered.each.iter_mut().for_each(|sent| sent.update.clear());
        }
        self.states.discard_staged();
        for wave in waves(updates, self.stages.keeps_state()) {
            self.gather_wave(pool, &orders, &wave, &mut gathered).await?;
        }
        Ok(gathered)
    }

    /// Trains the `orders` at the places in `wave`, and adds what they give to `gathered`.
    async fn gather_wave(
        &mut self,
        pool: &mut Pool,
        orders: &[StagedOrder],
        wave: &[usize],
        gathered: &mut Gathered,
    ) -> Result<()> {
        let sends_each = self.needs_each();
        let update_len = self.layout.update_len();
        let blocks = Blocks::carrying(self.state_bytes() + if sends_each { 4 * update_len } else { 0 });
        // Updates that go to the shards are left out of the replies.
        let [each_len, sum_len] = match sends_each {
            _ if pool.has_shards() => [0, 0],
            true => [update_len, 0],
            false => [0, update_len],
        };
        let state_len = self.stages.state_len(&self.layout);
        let fits = |delivery: &Delivery| {
            is_sane(&delivery.measured)
                && delivery.update.len() == each_len
                && delivery.state.numbers.len() == state_len
        };
        let keeps_state = self.stages.keeps_state();
        let control_len = self.control.len();
        let states = RefCell::new(&mut self.states);
        let mut sums = SumTree::new(wave.len());
        let mut control_changes = SumTree::new(wave.len());

        let request = |block: Range<usize>| {
            let with_state = |&place: &usize| {
                let state = state_of(&states.borrow(), orders[place].order.job.client)?;
                Ok(StagedOrder { state, ..orders[place].clone() })
            };
            Ok(ToLearner::TrainStaged {
                orders: wave[block].iter().map(with_state).collect::<Result<_>>()?,
                sends_each,
            })
        };
        let accept = |block: Range<usize>, reply| {
            let ToAggregator::Delivered(Delivered { sum, control_change, deliveries, .. }) = reply else {
                return Ok(false);
            };
            let has_its_lengths =
                [sum.len(), control_change.len(), deliveries.len()] == [sum_len, control_len, block.len()];
            if !has_its_lengths || !deliveries.iter().flatten().all(fits) {
                return Ok(false);
            }
            for (&place, delivery) in wave[block.clone()].iter().zip(deliveries) {
                let Some(Delivery { measured, update, state, reply }) = delivery else { continue };
                gathered.measured[place] = Some(measured);
                gathered.has_replies |= !reply.is_empty();
                if let Some(sent) = gathered.each.get_mut(place) {
                    sent.update.extend_from_slice(&update);
                    sent.reply = reply.0;
                }
                if keeps_state {
                    let Job { client, launch, .. } = orders[place].order.job;
                    states.borrow_mut().stage(client, launch, &state.numbers, &state.own)?;
                }
            }
            add_total(&mut gathered.sum, sums.add_vector(block.clone(), sum.0));
            add_total(&mut gathered.control_change, control_changes.add_vector(block, control_change.0));
            Ok(true)
        };
        pool.scatter(wave.len(), blocks, request, accept).await
    }

    /// The scores of the test samples, each under the latest model as its own client has it.
    pub(crate) async fn evaluate_by_client(&mut self, pool: &mut Pool, evaluator: &Evaluator) -> Result<Scores> {
        self.states.discard_staged();
        let mut rows_by_client = BTreeMap::<u32, Vec<usize>>::new();
        for (row, &client) in evaluator.test_clients.iter().enumerate() {
            rows_by_client.entry(client).or_default().push(row);
        }
        let clients: Vec<(u32, Vec<usize>)> = rows_by_client.into_iter().collect();
        let version = pool.version_for(u32::MAX);
        let mut scores = Scores::zeros(&evaluator.measures, evaluator.test_clients.len());
        let request = |block: Range<usize>| {
            let with_state = |&(client, _): &(u32, _)| Ok((client, state_of(&self.states, client)?));
            Ok(ToLearner::EvaluateClients {
                version,
                clients: clients[block].iter().map(with_state).collect::<Result<_>>()?,
            })
        };
        let accept = |block: Range<usize>, reply| {
            let rows: Vec<usize> = clients[block].iter().flat_map(|(_, rows)| rows).copied().collect();
            Ok(scores.fill(rows.into_iter(), reply))
        };
        pool.scatter(clients.len(), Blocks::carrying(self.state_bytes()), request, accept).await?;
        Ok(scores)
    }
}

fn state_of(states: &ClientStates, client: u32) -> Result<ClientState> {
    let (numbers, own) = states.read(client)?;
    Ok(ClientState { numbers: Packed(numbers), own: Packed(own) })
}

/// Adds a wave's `total`, once it is complete, to that of the waves before.
fn add_total(so_far: &mut Vec<f32>, total: Option<Vec<f32>>) {
    match total {
        Some(total) if so_far.is_empty() => *so_far = total,
        Some(total) => so_far.iter_mut().zip(total).for_each(|(sum, value)| *sum += value),
        None => {}
    }
}

/// The places of the updates that can be trained at once, in turn. Under `async` a client can be in a step more than
/// once, and each of its launches starts from the state that the one before left.
fn waves(updates: &[Update], keeps_state: bool) -> Vec<Vec<usize>> {
    let mut waves: Vec<Vec<usize>> = Vec::new();
    let mut appearances = BTreeMap::new();
    for (place, update) in updates.iter().enumerate() {
        let earlier_appearances = appearances.entry(update.launch.client).or_insert(0);
        // Without a state, no launch has to wait for another.
        let wave = if keeps_state { *earlier_appearances } else { 0 };
        *earlier_appearances += 1;
        if wave == waves.len() {
            waves.push(Vec::new());
        }
        waves[wave].push(place);
    }
    waves
}
