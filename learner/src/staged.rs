//! Trains orders whose updates pass the stages, or whose clients keep a state. It is the same for every back end.

use crate::backend::{Backend, Change, Course, Scores};
use crate::client::ClientConfig;
use crate::threads::{carry_up, lock};
use fedclock_base::{Error, Result};
use fedclock_protocol::{
    Broadcast, ClientState, Delivered, Delivery, Measured, Order, Packed, StagedOrder, SumTree, keep_freed_memory,
};
use fedclock_stages::{Algorithm, Layout, Origin, Stages, scale};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// The states and replies of one block must fit in a frame, beside its updates.
const MOST_HOOK_BYTES: usize = 1 << 30;

pub(crate) struct Staging {
    stages: Stages,
    layout: Layout,
    client: ClientConfig,
    /// The rows of each client's test samples, if clients have models of their own.
    test_rows: BTreeMap<u32, Vec<u32>>,
    /// The live versions of the model, if clients lay their local tensors over them.
    versions: BTreeMap<u32, Arc<Packed<f32>>>,
    broadcasts: BTreeMap<u32, Broadcast>,
}

/// The parts of [`ClientState::numbers`]. One that the method has no use for is empty.
struct Parts<'a> {
    local: &'a mut [f32],
    control: &'a mut [f32],
    unsent: &'a mut [f32],
}

impl Staging {
    /// `test_clients` has the client of each test sample.
    pub(crate) fn new(stages: Stages, layout: Layout, client: ClientConfig, test_clients: &[u32]) -> Self {
        let mut test_rows = BTreeMap::<u32, Vec<u32>>::new();
        for (row, &client) in (0..).zip(test_clients) {
            test_rows.entry(client).or_default().push(row);
        }
        Self { stages, layout, client, test_rows, versions: BTreeMap::new(), broadcasts: BTreeMap::new() }
    }

    /// Hears of a new version of the model, and forgets those below `oldest`.
    pub(crate) fn store(&mut self, version: u32, oldest: u32, weights: &Arc<Packed<f32>>) {
        self.versions.retain(|&kept, _| kept >= oldest);
        self.broadcasts.retain(|&kept, _| kept >= oldest);
        if self.layout.local_len() > 0 {
            self.versions.insert(version, weights.clone());
        }
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(crate) fn hear(&mut self, broadcast: Broadcast) {
        self.broadcasts.insert(broadcast.version, broadcast);
    }

    pub(crate) fn fits(&self, state: &ClientState) -> bool {
        [0, self.stages.state_len(&self.layout)].contains(&state.numbers.len())
    }

    /// Whether the broadcast that an order from `version` needs has come.
    pub(crate) fn is_ready_for(&self, version: u32) -> bool {
        self.broadcasts.get(&version).map_or(0, |broadcast| broadcast.control.len()) == self.control_len()
    }

    pub(crate) fn has_test_samples(&self, client: u32) -> bool {
        self.test_rows.contains_key(&client)
    }

    fn control_len(&self) -> usize {
        if self.stages.client.algorithm == Algorithm::Scaffold { self.layout.parameters() } else { 0 }
    }

    fn parts<'a>(&self, state: &'a mut ClientState) -> Parts<'a> {
        let (local, rest) = state.numbers.0.split_at_mut(self.layout.local_len());
        let (control, unsent) = rest.split_at_mut(self.control_len());
        Parts { local, control, unsent }
    }

    /// A client starts with the global model's local tensors, which no round changes, and with zeros for the rest.
    fn fill_if_new(&self, state: &mut ClientState, version: u32) {
        if state.numbers.is_empty() {
            for (_, range) in self.layout.local_tensors() {
                state.numbers.0.extend(&self.versions[&version][range]);
            }
            state.numbers.0.resize(self.stages.state_len(&self.layout), 0.0);
        }
    }

    /// Has the back end store `version` with a client's local tensors laid over it, and returns the number that it has
    /// there. Those numbers count down from the top, one for each `place`, so no real version has them.
    fn own_version(&self, backend: &mut dyn Backend, version: u32, state: &ClientState, place: usize) -> Result<u32> {
        if self.layout.local_len() == 0 || state.numbers.is_empty() {
            return Ok(version);
        }
        let mut weights = self.versions[&version].to_vec();
        let mut local = &state.numbers[..];
        for (_, range) in self.layout.local_tensors() {
            let values = local.split_off(..range.len()).expect("the state fits");
            weights[range].copy_from_slice(values);
        }
        let own = u32::MAX - place as u32;
        backend.store(own, 0, Arc::new(Packed(weights)))?;
        Ok(own)
    }

    pub(crate) fn train(
        &self,
        backend: &mut dyn Backend,
        mut orders: Vec<StagedOrder>,
        sends_each: bool,
    ) -> Result<Delivered> {
        keep_freed_memory();
        let began = Instant::now();
        let mut from_own_models = Vec::new();
        let mut states = Vec::new();
        for (place, staged) in orders.iter_mut().enumerate() {
            let mut order: Order = staged.order;
            let mut state = std::mem::take(&mut staged.state);
            order.job.version = self.own_version(backend, order.job.version, &state, place)?;
            self.fill_if_new(&mut state, staged.order.job.version);
            from_own_models.push(order);
            states.push(Mutex::new(state));
        }
        let block = Block {
            staging: self,
            orders: &orders,
            sends_each,
            states,
            deliveries: Mutex::new(vec![None; orders.len()]),
            tree: Mutex::new(SumTree::new(orders.len())),
            total: Mutex::default(),
        };
        backend.train_each(&from_own_models, &block)?;

        let Sums { updates, controls } = std::mem::take(&mut *lock(&block.total));
        let deliveries = std::mem::take(&mut *lock(&block.deliveries));
        let of_hooks = deliveries.iter().flatten().map(|delivery| delivery.state.own.len() + delivery.reply.len());
        if of_hooks.sum::<usize>() > MOST_HOOK_BYTES {
            let count = orders.len();
            return Err(Error::Input(format!(
                "client.python: the states and replies of {count} clients pass the limit of 1 GiB"
            )));
        }
        let busy_s = began.elapsed().as_secs_f64();
        Ok(Delivered { sum: Packed(updates), control_change: Packed(controls), deliveries, busy_s })
    }

    /// Scores each client's own model on its own test samples.
    pub(crate) fn evaluate(
        &self,
        backend: &mut dyn Backend,
        version: u32,
        clients: &[(u32, ClientState)],
    ) -> Result<Scores> {
        let mut all = Scores::default();
        for (client, state) in clients {
            let own_version = self.own_version(backend, version, state, 0)?;
            all.append(backend.evaluate_rows(own_version, &self.test_rows[client], &state.own)?);
        }
        Ok(all)
    }
}

/// What is added up over a block's orders. One that is not asked for is empty.
#[derive(Default)]
struct Sums {
    updates: Vec<f32>,
    controls: Vec<f32>,
}

/// A block of orders while the back end trains it.
struct Block<'a> {
    staging: &'a Staging,
    orders: &'a [StagedOrder],
    sends_each: bool,
    states: Vec<Mutex<ClientState>>,
    deliveries: Mutex<Vec<Option<Delivery>>>,
    tree: Mutex<SumTree<Sums>>,
    total: Mutex<Sums>,
}

impl Block<'_> {
    fn broadcast(&self, place: usize) -> Option<&Broadcast> {
        self.staging.broadcasts.get(&self.orders[place].order.job.version)
    }

    /// Brings the client's state up to date, and takes its update through the stages. It is `None` if that overflows.
    fn pass_stages(&self, place: usize, change: Change) -> Option<(Delivery, Sums)> {
        let Staging { stages, layout, client, .. } = self.staging;
        let StagedOrder { order: Order { job, work, .. }, keep, is_attacker, .. } = self.orders[place];
        let mut state = std::mem::take(&mut *lock(&self.states[place]));
        state.own = change.own_state;
        let Parts { local, control, unsent } = self.staging.parts(&mut state);
        keep_local_tensors(local, &change.values, layout);
        let mut update = layout.without_local(change.values);
        let delta = &mut update[..layout.parameters()];

        let mut sums = Sums::default();
        if let Some(server) = self.broadcast(place).filter(|_| !control.is_empty()) {
            sums.controls = renew_control(control, &server.control, delta, work.steps as f32 * client.rate(job.round));
        }
        let origin = Origin { client: job.client, launch: job.launch, is_attacker, keep };
        let known_norm = (layout.local_len() == 0).then_some(change.norm);
        let norm = stages.apply(delta, known_norm, layout, origin, (!unsent.is_empty()).then_some(unsent));
        if !(norm as f32 * job.weight.max(1.0)).is_finite() {
            return None;
        }
        if !self.sends_each {
            if job.weight != 1.0 {
                scale(&mut update, job.weight);
            }
            sums.updates = std::mem::take(&mut update);
        }
        let measured = Measured::new(change.report, norm);
        Some((Delivery { measured, update: Packed(update), state, reply: change.reply }, sums))
    }

    /// Adds an order's sums to those of the block.
    fn add(&self, place: usize, sums: Sums) {
        let add = |kept: &mut Sums, other: Sums| {
            kept.updates.iter_mut().zip(other.updates).for_each(|(sum, other)| *sum += other);
            kept.controls.iter_mut().zip(other.controls).for_each(|(sum, other)| *sum += other);
        };
        if let Some(total) = carry_up(&self.tree, place, sums, add) {
            *lock(&self.total) = total;
        }
    }
}

impl Course for Block<'_> {
    fn correction(&self, place: usize) -> Option<Vec<f32>> {
        let server = &self.broadcast(place)?.control;
        let mut state = lock(&self.states[place]);
        let own = self.staging.parts(&mut state).control;
        let difference = || server.iter().zip(own.iter()).map(|(server, own)| server - own).collect();
        (!server.is_empty()).then(|| self.staging.layout.spread(difference()))
    }

    fn for_hook(&self, place: usize) -> (Packed<u8>, Packed<u8>) {
        let message = self.broadcast(place).map(|broadcast| broadcast.message.clone());
        (lock(&self.states[place]).own.clone(), message.unwrap_or_default())
    }

    fn deliver(&self, place: usize, change: Option<Change>) {
        let Some((delivery, sums)) = change.and_then(|change| self.pass_stages(place, change)) else {
            let update_len = if self.sends_each { 0 } else { self.staging.layout.update_len() };
            let zeros = Sums { updates: vec![0.0; update_len], controls: vec![0.0; self.staging.control_len()] };
            return self.add(place, zeros);
        };
        lock(&self.deliveries)[place] = Some(delivery);
        self.add(place, sums);
    }
}

/// `change` is a flat model, with the parameters' delta and the buffers' values.
fn keep_local_tensors(mut local: &mut [f32], change: &[f32], layout: &Layout) {
    for (tensor, range) in layout.local_tensors() {
        let kept = local.split_off_mut(..range.len()).expect("the state fits");
        for (kept, &value) in kept.iter_mut().zip(&change[range]) {
            *kept = if tensor.is_buffer { value } else { *kept + value };
        }
    }
}

/// SCAFFOLD's cᵢ⁺ = cᵢ − c − Δ / (steps × rate). Returns cᵢ⁺ − cᵢ.
fn renew_control(own: &mut [f32], server: &[f32], delta: &[f32], steps_times_rate: f32) -> Vec<f32> {
    let renew = |((own, server), delta): ((&mut f32, &f32), &f32)| {
        let change = -server - delta / steps_times_rate;
        *own += change;
        change
    };
    own.iter_mut().zip(server).zip(delta).map(renew).collect()
}
