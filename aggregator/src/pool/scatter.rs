//! Hands work out in aligned blocks to whoever is free. A block whose learner is lost, or takes far too long, goes to
//! another as well, and the first answer counts.

use super::Pool;
use super::connection::{LearnerId, Reply};
use fedclock_base::Result;
use fedclock_protocol::{Block, Delivered, Parcel, SumTree, ToAggregator, ToLearner};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

/// The most positions in one request, which keeps its frames small.
const MAX_BLOCK: usize = 1 << 16;
/// A block that carries clients' states or single updates has about this many bytes of them, so it stays in the cache.
const USUAL_PAYLOAD: usize = 1 << 22;
/// It may have this many, if fewer would leave some of a learner's threads idle.
const LARGEST_PAYLOAD: usize = 1 << 29;
/// A block is overdue once it has been out for this long, and for three times as long as all the rest of the work took.
const OVERDUE: Duration = Duration::from_secs(2);
/// How often the user hears of a request that nobody has answered.
const REMINDER: Duration = Duration::from_secs(600);

const UNFITTING: &str = "its reply did not fit the request";

/// How work is cut into blocks. No result depends on it.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    /// Each starts at a multiple of this power of two.
    unit: usize,
    /// The bytes that travel for each position, if they are many.
    payload: usize,
}

impl Blocks {
    pub(super) fn of_unit(unit: usize) -> Self {
        Self { unit, payload: 0 }
    }

    pub(crate) fn carrying(payload: usize) -> Self {
        Self { unit: 1, payload }
    }

    /// The most positions for a learner that runs `width` side by side.
    fn largest(self, width: usize) -> usize {
        let fitting_in = |bytes: usize| bytes.checked_div(self.payload).unwrap_or(MAX_BLOCK);
        fitting_in(USUAL_PAYLOAD)
            .max(width.next_power_of_two())
            .min(fitting_in(LARGEST_PAYLOAD))
            .clamp(self.unit, MAX_BLOCK)
    }

    /// How many a learner is given at once. With two, one block travels while the learner works on the other.
    fn depth(self) -> usize {
        if self.payload > 0 { 2 } else { 1 }
    }
}

/// A block that has gone out and has no answer yet.
struct Owed {
    end: usize,
    sent: Instant,
}

/// A learner's request within this scatter.
struct Errand {
    block: Range<usize>,
    /// Its jobs and samples.
    work: [u64; 2],
    /// When the learner last heard or said something.
    since: Instant,
}

/// Where one scatter stands.
struct Ledger {
    len: usize,
    /// The first position that has not gone out.
    next: usize,
    /// By the start of each block.
    owed: BTreeMap<usize, Owed>,
    /// Each learner answers its errands in their order.
    errands: BTreeMap<LearnerId, VecDeque<Errand>>,
    overdue: Duration,
}

impl Ledger {
    /// A block that must go out again: one whose learner is lost or, for a learner that `is_idle`, one that is overdue.
    fn block_to_repeat(&self, is_idle: bool) -> Option<Range<usize>> {
        let errands = || self.errands.values().flatten();
        let is_orphan = |start: usize| errands().all(|errand| errand.block.start != start);
        let is_overdue = |owed: &Owed| is_idle && self.next == self.len && owed.sent.elapsed() > self.overdue;
        if self.next < self.len && errands().count() >= self.owed.len() {
            return None;
        }
        let (&start, owed) = self.owed.iter().find(|&(&start, owed)| is_overdue(owed) || is_orphan(start))?;
        Some(start..owed.end)
    }

    /// The next block for a learner that has `width` of all the learners' `widths`.
    fn new_block(&mut self, blocks: Blocks, width: usize, widths: usize) -> Option<Range<usize>> {
        if self.next == self.len {
            return None;
        }
        // Each takes its share of what is left, so blocks shrink and the learners finish together.
        let share = ((self.len - self.next) * width).div_ceil(widths).max(width.next_power_of_two());
        let block = SumTree::<()>::new(self.len).block_from(self.next, share.clamp(blocks.unit, blocks.largest(width)));
        self.next = block.end;
        Some(block)
    }
}

impl Pool {
    /// Covers `0..len` with requests, and passes each reply to `accept` until it has taken one for every block.
    pub(crate) async fn scatter(
        &mut self,
        len: usize,
        blocks: Blocks,
        request: impl Fn(Range<usize>) -> Result<ToLearner>,
        mut accept: impl FnMut(Range<usize>, ToAggregator) -> Result<bool>,
    ) -> Result<()> {
        let mut ledger = Ledger { len, next: 0, owed: BTreeMap::new(), errands: BTreeMap::new(), overdue: OVERDUE };
        self.scatters += 1;
        let began = Instant::now();
        let mut reminder = REMINDER;
        while ledger.next < len || !ledger.owed.is_empty() {
            ledger.errands.retain(|id, _| self.members.ready.contains_key(id));
            for unanswered in 0..blocks.depth() {
                self.hand_out(&mut ledger, blocks, unanswered, &request)?;
            }
            if began.elapsed() > reminder {
                self.warn_of_those_still_working(reminder);
                reminder += REMINDER;
            }

            // Heartbeats wake this loop too, so an overdue block is noticed within one of them.
            let reply = tokio::select! {
                biased;
                loss = self.store.loss() => return Err(loss),
                reply = self.members.next() => reply?,
            };
            let Some(reply) = reply else { continue };
            let id = reply.id;
            let Some((block, message)) = self.answer_in(reply, &mut ledger) else { continue };
            if let ToAggregator::Skipped { reason } = message {
                // If every shard still answers, the fault is on this learner's side.
                self.store.check().await?;
                self.members.expel(id, &reason.replace(char::is_control, " "));
            } else if accept(block.clone(), message)? {
                ledger.owed.remove(&block.start);
                ledger.overdue = OVERDUE.max(3 * began.elapsed());
            } else {
                self.members.expel(id, UNFITTING);
            }
        }
        Ok(())
    }

    /// Gives a block to each learner that has just so many requests `unanswered`.
    fn hand_out(
        &mut self,
        ledger: &mut Ledger,
        blocks: Blocks,
        unanswered: usize,
        request: impl Fn(Range<usize>) -> Result<ToLearner>,
    ) -> Result<()> {
        let widths: usize = self.members.ready.values().map(|member| member.width).sum();
        let free = self.members.ready.iter().filter(|(_, member)| member.unanswered == unanswered);
        for (id, width) in free.map(|(&id, member)| (id, member.width)).collect::<Vec<_>>() {
            let repeated = ledger.block_to_repeat(unanswered == 0);
            repeated.iter().for_each(|block| tracing::info!("learner {id} takes over the block {block:?}"));
            let Some(block) = repeated.or_else(|| ledger.new_block(blocks, width, widths)) else { break };
            ledger.owed.insert(block.start, Owed { end: block.end, sent: Instant::now() });
            let in_tree = Block { tree: self.scatters, len: ledger.len, orders: block.clone() };
            let work = self.send(id, request(block.clone())?, in_tree)?;
            ledger.errands.entry(id).or_default().push_back(Errand { block, work, since: Instant::now() });
        }
        Ok(())
    }

    /// The block that `reply` answers, with its message, if that block is still owed.
    fn answer_in(&mut self, reply: Reply, ledger: &mut Ledger) -> Option<(Range<usize>, ToAggregator)> {
        let Reply { id, message, at, bytes } = reply;
        self.traffic.bytes_received += bytes;
        let member = self.members.ready.get_mut(&id).expect("replies come from members");
        if member.unanswered == 0 {
            self.members.expel(id, UNFITTING);
            return None;
        }
        let errands = ledger.errands.entry(id).or_default();
        // Its oldest requests may be from an earlier scatter.
        let is_of_this_scatter = errands.len() == member.unanswered;
        if message == ToAggregator::Stored {
            let waited = errands.front_mut().map(|errand| at - std::mem::replace(&mut errand.since, at));
            self.traffic.pulls_s.extend(waited.map(|waited| waited.as_secs_f64()));
            return None;
        }
        if matches!(message, ToAggregator::Skipped { .. }) {
            // It may lack a version that it was told to pull.
            member.versions.clear();
        }
        member.unanswered -= 1;
        let errand = errands.pop_front_if(|_| is_of_this_scatter);
        let Some(Errand { block, work, since }) = errand.filter(|errand| ledger.owed.contains_key(&errand.block.start))
        else {
            tracing::info!("learner {id} answered after another had, which changes nothing");
            return None;
        };
        errands.iter_mut().for_each(|next| next.since = at);
        member.done = [0, 1].map(|index| member.done[index] + work[index]);
        if let ToAggregator::TrainedOrders { busy_s, .. } | ToAggregator::Delivered(Delivered { busy_s, .. }) = message
        {
            self.traffic.pushes_s.push(((at - since).as_secs_f64() - busy_s).max(0.0));
        }
        Some((block, message))
    }

    fn warn_of_those_still_working(&self, after: Duration) {
        for member in self.members.ready.values().filter(|member| member.unanswered > 0) {
            let name = &member.identity.name;
            let minutes = after.as_secs() / 60;
            tracing::warn!("the {name} is alive but still working after {minutes} min; if it is stuck, kill it");
        }
    }

    /// Sends the `request` for a `block`, after the model versions that it needs. Returns the jobs and samples that it
    /// trains.
    fn send(&mut self, id: LearnerId, mut request: ToLearner, block: Block) -> Result<[u64; 2]> {
        let model_bytes = 4 * self.parameters() as u64;
        let member = self.members.ready.get_mut(&id).expect("requests go to members");
        let oldest = self.versions.first().copied().unwrap_or(0);
        let orders = request.orders();
        let mut messages = Vec::new();
        for version in request.versions().into_iter().filter(|&version| member.versions.insert(version)) {
            messages.push(self.store.delivery_of(version, oldest)?);
            messages.extend(self.broadcasts.get(&version).cloned().map(ToLearner::Broadcast));
        }
        if let Some(shards) = self.store.shards().filter(|_| !orders.is_empty()) {
            let sends_each = matches!(request, ToLearner::TrainStaged { sends_each: true, .. });
            self.traffic.bytes_received += model_bytes * if sends_each { orders.len() as u64 } else { 1 };
            request = ToLearner::Push { route: shards.route()?, block, training: Box::new(request) };
        }
        for message in messages.into_iter().chain([request]) {
            if matches!(message, ToLearner::Pull { .. }) {
                self.traffic.bytes_sent += model_bytes;
            }
            let parcel = Parcel::of(message);
            self.traffic.bytes_sent += parcel.bytes() as u64;
            // If the connection has gone, its farewell is on the way.
            let _ = member.outbox.send(parcel);
        }
        member.unanswered += 1;
        Ok([orders.len() as u64, orders.iter().map(|order| order.work.samples()).sum()])
    }
}
