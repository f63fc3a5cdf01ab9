//! The learners as one machine. Work goes out in aligned blocks to whoever is free, and a lost learner's block goes to
//! another, so no result depends on who did what.

mod connection;
mod members;

pub use members::Learners;

use fedclock_base::{ClientId, Error, Result};
use fedclock_protocol::{Description, Frame, Job, Packed, Report, SumTree, Summary, ToAggregator, ToLearner, encode};
use members::{Members, Reply};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

/// The most jobs in one request, which keeps its frame small.
const MAX_BLOCK: usize = 1 << 16;

/// What crossed the sockets.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Traffic {
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// For each model that a learner pulled: seconds from sending it until the learner had stored it.
    pub pulls_s: Vec<f64>,
    /// For each sum that a learner pushed: seconds from asking to having it, less the training.
    pub pushes_s: Vec<f64>,
}

pub(crate) struct Pool {
    members: Members,
    /// The live model versions, encoded.
    versions: BTreeMap<u32, Frame>,
    traffic: Traffic,
}

impl Pool {
    pub(crate) fn start(learners: Learners, settings: &str) -> Result<Self> {
        Ok(Self {
            members: Members::start(learners, settings)?,
            versions: BTreeMap::new(),
            traffic: Traffic::default(),
        })
    }

    pub(crate) async fn stop(self) {
        self.members.dismiss().await;
    }

    pub(crate) fn learners(&self) -> usize {
        self.members.ready.len()
    }

    pub(crate) fn take_traffic(&mut self) -> Traffic {
        std::mem::take(&mut self.traffic)
    }

    /// Waits for learners, and asks one of them about the data and the initial model.
    pub(crate) async fn describe(&mut self) -> Result<(Summary, Description)> {
        let summary = self.members.gather().await?;
        let mut answer = None;
        let accept = |_, reply| match reply {
            ToAggregator::Described(description) if fits(&description, &summary) => {
                answer.replace(*description).is_none()
            }
            _ => false,
        };
        self.scatter(1, |_| ToLearner::Describe, accept).await?;
        answer
            .map(|description| (summary, description))
            .ok_or_else(|| Error::Run("no learner described the data".into()))
    }

    /// Makes `weights` the model after round `version`, and forgets what no launch from round `oldest_launch` on needs.
    pub(crate) fn publish(&mut self, version: u32, oldest_launch: u32, weights: &Arc<Packed<f32>>) {
        let oldest = if oldest_launch > version { version } else { self.version_for(oldest_launch) };
        self.versions.retain(|&kept, _| kept >= oldest);
        self.versions.insert(version, encode(&ToLearner::Model { version, oldest, weights: weights.clone() }));
        self.members.ready.values_mut().for_each(|member| member.versions.retain(|&kept| kept >= oldest));
    }

    /// The model version that work launched in `round` starts from. A round with no update makes no version.
    pub(crate) fn version_for(&self, round: u32) -> u32 {
        *self.versions.range(..round).next_back().expect("a version lives as long as work that started from it").0
    }

    /// Σ weight × delta over `jobs`, empty if there are none, and each job's report.
    pub(crate) async fn train(&mut self, jobs: &[Job]) -> Result<(Vec<f32>, Vec<Option<Report>>)> {
        let parameters = self.members.summary.as_ref().map_or(0, |summary| summary.parameters as usize);
        let (mut tree, mut total, mut all) = (SumTree::new(jobs.len()), None, vec![None; jobs.len()]);
        let sane = |report: &Report| report.loss.is_finite() && (0.0..f64::INFINITY).contains(&report.utility);
        let accept = |block: Range<usize>, reply| match reply {
            ToAggregator::Trained { sum, reports, .. }
                if sum.len() == parameters && reports.len() == block.len() && reports.iter().flatten().all(sane) =>
            {
                all[block.clone()].copy_from_slice(&reports);
                total = tree.add_with(block, sum.0, |mut sum, other| {
                    sum.iter_mut().zip(other).for_each(|(sum, other)| *sum += other);
                    sum
                });
                true
            }
            _ => false,
        };
        self.scatter(jobs.len(), |block| ToLearner::Train { jobs: jobs[block].to_vec() }, accept).await?;
        Ok((total.unwrap_or_default(), all))
    }

    /// Each test sample's loss and rank under the latest model.
    pub(crate) async fn evaluate(&mut self) -> Result<Vec<(f32, u8)>> {
        let count = self.members.summary.as_ref().map_or(0, |summary| summary.test_samples as usize);
        let (version, mut scores) = (self.version_for(u32::MAX), vec![(0.0, 0); count]);
        let request =
            |block: Range<usize>| ToLearner::Evaluate { version, start: block.start as u32, end: block.end as u32 };
        let accept = |block: Range<usize>, reply| match reply {
            ToAggregator::Evaluated { losses, ranks, .. }
                if losses.len() == block.len() && ranks.len() == block.len() =>
            {
                scores.splice(block, losses.0.into_iter().zip(ranks.0));
                true
            }
            _ => false,
        };
        self.scatter(count, request, accept).await?;
        Ok(scores)
    }

    /// The latest model's loss on each client's own data.
    pub(crate) async fn probe(&mut self, clients: &[ClientId]) -> Result<Vec<f64>> {
        let (version, mut all) = (self.version_for(u32::MAX), vec![0.0; clients.len()]);
        let request =
            |block: Range<usize>| ToLearner::Probe { version, clients: clients[block].iter().map(|c| c.0).collect() };
        let accept = |block: Range<usize>, reply| match reply {
            ToAggregator::Probed { losses } if losses.len() == block.len() => {
                all.splice(block, losses.0.into_iter().map(f64::from));
                true
            }
            _ => false,
        };
        self.scatter(clients.len(), request, accept).await?;
        Ok(all)
    }

    /// Covers `0..len` with requests, and passes each reply to `accept` until it has taken one for every block.
    async fn scatter(
        &mut self,
        len: usize,
        request: impl Fn(Range<usize>) -> ToLearner,
        mut accept: impl FnMut(Range<usize>, ToAggregator) -> bool,
    ) -> Result<()> {
        let (blocks, mut next) = (SumTree::<()>::new(len), 0);
        // Each busy learner's block, and when it last heard or said something.
        let mut busy = BTreeMap::<_, (Range<usize>, Instant)>::new();
        let mut orphans = Vec::new();
        loop {
            orphans
                .extend(busy.extract_if(.., |id, _| !self.members.ready.contains_key(id)).map(|(_, (block, _))| block));
            if next == len && busy.is_empty() && orphans.is_empty() {
                return Ok(());
            }
            let widths: usize = self.members.ready.values().map(|member| member.width).sum();
            for (&id, member) in &mut self.members.ready {
                if busy.contains_key(&id) || next == len && orphans.is_empty() {
                    continue;
                }
                // Each takes its share of what is left, so blocks shrink and the learners finish together.
                let block = orphans.pop().unwrap_or_else(|| {
                    let share = ((len - next) * member.width).div_ceil(widths).max(member.width.next_power_of_two());
                    let block = blocks.block_from(next, share.min(MAX_BLOCK));
                    next = block.end;
                    block
                });
                let request = request(block.clone());
                let missing = versions_of(&request).into_iter().filter(|&version| member.versions.insert(version));
                for frame in missing.map(|version| self.versions[&version].clone()).chain([encode(&request)]) {
                    self.traffic.bytes_sent += frame.bytes().len() as u64;
                    // If the connection has gone, its farewell is on the way.
                    let _ = member.outbox.send(frame);
                }
                busy.insert(id, (block, Instant::now()));
            }
            let Some(Reply { id, message, at, bytes }) = self.members.next().await? else { continue };
            self.traffic.bytes_received += bytes;
            let Some((block, since)) = busy.get_mut(&id) else {
                self.members.expel(id);
                continue;
            };
            let waited_s = at.saturating_duration_since(std::mem::replace(since, at)).as_secs_f64();
            match message {
                ToAggregator::Stored => {
                    self.traffic.pulls_s.push(waited_s);
                    continue;
                }
                ToAggregator::Trained { busy_s, .. } => self.traffic.pushes_s.push((waited_s - busy_s).max(0.0)),
                _ => {}
            }
            if accept(block.clone(), message) {
                busy.remove(&id);
            } else {
                self.members.expel(id);
            }
        }
    }
}

fn versions_of(request: &ToLearner) -> BTreeSet<u32> {
    match request {
        ToLearner::Train { jobs } => jobs.iter().map(|job| job.version).collect(),
        ToLearner::Evaluate { version, .. } | ToLearner::Probe { version, .. } => [*version].into(),
        _ => BTreeSet::new(),
    }
}

fn fits(description: &Description, summary: &Summary) -> bool {
    let (clients, parameters) = (summary.clients as usize, summary.parameters as usize);
    let elements = description.tensors.iter().fold(0, |sum: usize, tensor| sum.saturating_add(tensor.elements()));
    [description.sizes.len(), description.work.len(), description.client_ids.as_ref().map_or(clients, Vec::len)]
        == [clients; 3]
        && [description.weights.len(), elements] == [parameters; 2]
        && [0, clients].contains(&description.divergence.len())
        && [0, summary.test_samples as usize].contains(&description.test_clients.len())
}
