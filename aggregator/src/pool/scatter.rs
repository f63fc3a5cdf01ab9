//! Hands work out in aligned blocks to whoever is free. A block whose learner is lost, or takes far too long, goes to
//! another as well, and the first answer counts.

use super::Pool;
use super::connection::{LearnerId, Reply};
use fedclock_base::Result;
use fedclock_protocol::{SumTree, ToAggregator, ToLearner, encode};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

/// The most positions in one request, which keeps its frames small.
const MAX_BLOCK: usize = 1 << 16;
/// A block is overdue once it has been out for this long, and for three times as long as all the rest of the work took.
const OVERDUE: Duration = Duration::from_secs(2);

/// How often the user hears of a request that nobody has answered.
const REMINDER: Duration = Duration::from_secs(600);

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

impl Pool {
    /// Covers `0..len` with requests that start at multiples of `unit`, a power of two, and passes each reply to
    /// `accept` until it has taken one for every block.
    pub(super) async fn scatter(
        &mut self,
        len: usize,
        unit: usize,
        request: impl Fn(Range<usize>) -> ToLearner,
        mut accept: impl FnMut(Range<usize>, ToAggregator) -> bool,
    ) -> Result<()> {
        let blocks = SumTree::<()>::new(len);
        let mut next = 0;
        let mut owed = BTreeMap::<usize, Owed>::new();
        let mut errands = BTreeMap::<LearnerId, Errand>::new();
        let began = Instant::now();
        let mut overdue = OVERDUE;
        let mut reminder = REMINDER;
        while next < len || !owed.is_empty() {
            errands.retain(|id, _| self.members.ready.contains_key(id));
            let widths: usize = self.members.ready.values().map(|member| member.width).sum();
            let idle = self.members.ready.iter().filter(|(_, member)| !member.busy);
            for (id, width) in idle.map(|(&id, member)| (id, member.width)).collect::<Vec<_>>() {
                let orphan = |start: usize| errands.values().all(|errand| errand.block.start != start);
                let again = match next < len {
                    true if errands.len() >= owed.len() => None,
                    _ => owed
                        .iter()
                        .find(|&(&start, owed)| next == len && owed.sent.elapsed() > overdue || orphan(start)),
                };
                let block = if let Some((&start, owed)) = again {
                    tracing::info!("learner {id} takes over the block {start}..{}", owed.end);
                    start..owed.end
                } else if next < len {
                    // Each takes its share of what is left, so blocks shrink and the learners finish together.
                    let share = ((len - next) * width).div_ceil(widths).max(width.next_power_of_two());
                    let block = blocks.block_from(next, share.clamp(unit, MAX_BLOCK));
                    next = block.end;
                    block
                } else {
                    break;
                };
                owed.insert(block.start, Owed { end: block.end, sent: Instant::now() });
                errands
                    .insert(id, Errand { work: self.send(id, &request(block.clone())), block, since: Instant::now() });
            }
            if began.elapsed() > reminder {
                for member in self.members.ready.values().filter(|member| member.busy) {
                    let name = &member.identity.name;
                    let minutes = reminder.as_secs() / 60;
                    tracing::warn!(
                        "the {name} is alive but still working after {minutes} min; if it is stuck, kill it"
                    );
                }
                reminder += REMINDER;
            }
            // Heartbeats wake this loop too, so an overdue block is noticed within one of them.
            let Some(Reply { id, message, at, bytes }) = self.members.next().await? else { continue };
            self.traffic.bytes_received += bytes;
            let member = self.members.ready.get_mut(&id).expect("replies come from members");
            if member.busy && message == ToAggregator::Stored {
                let waited = errands.get_mut(&id).map(|errand| at - std::mem::replace(&mut errand.since, at));
                self.traffic.pulls_s.extend(waited.map(|waited| waited.as_secs_f64()));
                continue;
            }
            let asked = std::mem::take(&mut member.busy);
            match errands.remove(&id).filter(|errand| owed.contains_key(&errand.block.start)) {
                Some(Errand { block, work, since }) => {
                    member.done = [0, 1].map(|index| member.done[index] + work[index]);
                    if let ToAggregator::TrainedOrders { busy_s, .. } = message {
                        self.traffic.pushes_s.push(((at - since).as_secs_f64() - busy_s).max(0.0));
                    }
                    if accept(block.clone(), message) {
                        owed.remove(&block.start);
                        overdue = OVERDUE.max(3 * began.elapsed());
                    } else {
                        self.members.expel(id);
                    }
                }
                None if asked => tracing::info!("learner {id} answered after another had, which changes nothing"),
                None => self.members.expel(id),
            }
        }
        Ok(())
    }

    /// Sends `request`, after the model versions that it needs. Returns the jobs and samples that it trains.
    fn send(&mut self, id: LearnerId, request: &ToLearner) -> [u64; 2] {
        let member = self.members.ready.get_mut(&id).expect("requests go to members");
        let (versions, orders): (BTreeSet<u32>, &[_]) = match request {
            ToLearner::TrainOrders { orders } => (orders.iter().map(|order| order.job.version).collect(), orders),
            ToLearner::Evaluate { version, .. } | ToLearner::Probe { version, .. } => ([*version].into(), &[]),
            _ => Default::default(),
        };
        let missing = versions.into_iter().filter(|&version| member.versions.insert(version));
        for frame in missing.map(|version| self.versions[&version].clone()).chain([encode(request)]) {
            self.traffic.bytes_sent += frame.bytes().len() as u64;
            // If the connection has gone, its farewell is on the way.
            let _ = member.outbox.send(frame);
        }
        member.busy = true;
        [orders.len() as u64, orders.iter().map(|order| order.work.samples()).sum()]
    }
}
