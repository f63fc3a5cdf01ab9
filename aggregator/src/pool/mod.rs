//! The learners and the shards as one machine. No result depends on who did what.

mod connection;
mod global_model;
mod members;
mod processes;
mod scatter;
mod shard_connection;
mod shards;
mod store;

pub(crate) use global_model::Floats;
pub(crate) use members::Beat;
pub use members::Learners;
pub(crate) use scatter::Blocks;

use crate::evaluation::{Measures, Scores};
use crate::experiment::Experiment;
use crate::memory::Cast;
use crate::optimizer::Optimizer;
use crate::slice::{Slice, Verdict};
use fedclock_base::{ClientId, Error, Result, Room};
use fedclock_protocol::{
    Broadcast, Description, EVALUATION_BATCH, Findings, MAX_METRICS, Measured, Order, Questions, SumTree, Summary,
    ToAggregator, ToLearner,
};
use members::Members;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use store::Store;

/// What crossed the learners' sockets, to and from the aggregator and its shards. It is not the clients' simulated traffic.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Traffic {
    /// The bytes that went to the learners.
    pub bytes_sent: u64,
    /// The bytes that came from them.
    pub bytes_received: u64,
    /// For each model that a learner pulled: seconds from sending it until the learner had stored it.
    pub pulls_s: Vec<f64>,
    /// For each sum that a learner pushed: seconds from asking to having it, less the training.
    pub pushes_s: Vec<f64>,
}

/// What the learners have loaded.
pub(crate) struct Survey {
    /// The sizes and the device, on which all learners agree.
    pub(crate) summary: Summary,
    /// The clients and the initial model.
    pub(crate) description: Description,
    /// What loading showed of the settings and the model.
    pub(crate) findings: Findings,
}

pub(crate) struct Pool {
    members: Members,
    store: Store,
    /// The live model versions. Each has the number of the round that made it.
    versions: BTreeSet<u32>,
    /// What goes to the clients with each of them, if anything does.
    broadcasts: BTreeMap<u32, Broadcast>,
    /// How often work has been handed out. The shards know each tree of sums by this number.
    scatters: u64,
    traffic: Traffic,
}

impl Pool {
    pub(crate) fn start(learners: Learners, experiment: &Experiment) -> Result<Self> {
        let (members, shards) = Members::start(learners, &experiment.learner_settings, experiment.has_large_frames())?;
        let store = match shards {
            Some(shards) => Store::Sharded { shards: Box::new(shards), verdict: Verdict::Sound },
            None => {
                let optimizer = Optimizer::new(&experiment.server, &experiment.round_in_effect());
                Store::Here { slice: Box::new(Slice::new(0, optimizer)), verdict: Verdict::Sound }
            }
        };
        let (versions, broadcasts, traffic) = Default::default();
        Ok(Self { members, store, versions, broadcasts, scatters: 0, traffic })
    }

    /// Ends the local learners and shards, and the others too if the run is over `for_good`.
    pub(crate) async fn stop(self, for_good: bool) {
        if let Store::Sharded { shards, .. } = self.store {
            shards.dismiss(for_good).await;
        }
        self.members.dismiss(for_good).await;
    }

    pub(crate) fn has_shards(&self) -> bool {
        matches!(self.store, Store::Sharded { .. })
    }

    /// Whether a shard has been lost, and a part of the model with it.
    pub(crate) fn has_lost_a_slice(&self) -> bool {
        matches!(&self.store, Store::Sharded { shards, .. } if shards.has_lost_a_slice())
    }

    /// The length of the flat model, once a learner has told it.
    fn parameters(&self) -> usize {
        self.members.summary.as_ref().map_or(0, |summary| summary.parameters as usize)
    }

    pub(crate) fn take_beats(&mut self) -> Vec<Beat> {
        std::mem::take(&mut self.members.beats)
    }

    pub(crate) fn learners(&self) -> usize {
        self.members.ready.len()
    }

    pub(crate) fn take_traffic(&mut self) -> Traffic {
        std::mem::take(&mut self.traffic)
    }

    /// Waits for learners, and for a shard for each slice.
    pub(crate) async fn gather(&mut self) -> Result<Summary> {
        let summary = self.members.gather().await?;
        self.gather_shards().await?;
        Ok(summary)
    }

    async fn gather_shards(&mut self) -> Result<()> {
        match self.store.shards() {
            Some(shards) => shards.gather().await,
            None => Ok(()),
        }
    }

    /// The processes that have gathered, and the memory that each has.
    pub(crate) fn cast(&mut self) -> Result<Cast> {
        Ok(Cast {
            aggregator: Room::here()?,
            learners: self.members.ready.values().map(|member| (member.width, member.footprint.clone())).collect(),
            shards: self.store.shards().map_or(Vec::new(), |shards| shards.rooms()),
        })
    }

    /// Asks the learners about the data and the initial model, of which they have given the `summary`.
    pub(crate) async fn survey(&mut self, summary: Summary, questions: Questions) -> Result<Survey> {
        let description_in = |reply| match reply {
            ToAggregator::Described(description) if fits(&description, &summary) => Some(*description),
            _ => None,
        };
        let description = self.ask_one(|| ToLearner::Describe, description_in).await?;
        let findings_in = |reply| match reply {
            ToAggregator::Examined(findings) if names_known_clients(&findings, &summary) => Some(findings),
            _ => None,
        };
        let findings = self.ask_one(|| ToLearner::Examine(questions), findings_in).await?;
        // A shard may have been lost meanwhile. It held nothing yet, so another can simply take its place.
        self.gather_shards().await?;
        Ok(Survey { summary, description, findings })
    }

    /// Puts a question that any learner can answer. `answer_in` takes the answer out of a reply, if the reply is one.
    async fn ask_one<T>(
        &mut self,
        question: impl Fn() -> ToLearner,
        answer_in: impl Fn(ToAggregator) -> Option<T>,
    ) -> Result<T> {
        let mut answer = None;
        let accept = |_, reply| {
            answer = answer_in(reply);
            Ok(answer.is_some())
        };
        self.scatter(1, Blocks::of_unit(1), |_| Ok(question()), accept).await?;
        answer.ok_or_else(|| Error::Run("no learner described the data and the model".into()))
    }

    /// Σ weight × delta over `orders`, and what each order measured. The sum is empty if there are none, or if the
    /// shards have it.
    pub(crate) async fn train(&mut self, orders: &[Order]) -> Result<(Vec<f32>, Vec<Option<Measured>>)> {
        let sum_len = if self.has_shards() { 0 } else { self.parameters() };
        let mut tree = SumTree::new(orders.len());
        let mut total = None;
        let mut all = vec![None; orders.len()];
        let accept = |block: Range<usize>, reply| match reply {
            ToAggregator::TrainedOrders { sum, measured, .. }
                if sum.len() == sum_len && measured.len() == block.len() && measured.iter().flatten().all(is_sane) =>
            {
                all[block.clone()].copy_from_slice(&measured);
                total = tree.add_vector(block, sum.0);
                Ok(true)
            }
            _ => Ok(false),
        };
        let request = |block: Range<usize>| Ok(ToLearner::TrainOrders { orders: orders[block].to_vec() });
        self.scatter(orders.len(), Blocks::of_unit(1), request, accept).await?;
        Ok((total.unwrap_or_default(), all))
    }

    /// The latest model's scores on the test samples.
    pub(crate) async fn evaluate(&mut self, measures: &Measures) -> Result<Scores> {
        let count = self.members.summary.as_ref().map_or(0, |summary| summary.test_samples as usize);
        let version = self.version_for(u32::MAX);
        let mut all = Scores::zeros(measures, count);
        let request =
            |block: Range<usize>| Ok(ToLearner::Evaluate { version, start: block.start as u32, end: block.end as u32 });
        let accept = |block: Range<usize>, reply| Ok(all.fill(block, reply));
        self.scatter(count, Blocks::of_unit(EVALUATION_BATCH), request, accept).await?;
        Ok(all)
    }

    /// The latest model's loss on each client's own data.
    pub(crate) async fn probe(&mut self, clients: &[ClientId]) -> Result<Vec<f64>> {
        let version = self.version_for(u32::MAX);
        let mut all = vec![0.0; clients.len()];
        let request = |block: Range<usize>| {
            Ok(ToLearner::Probe { version, clients: clients[block].iter().map(|c| c.0).collect() })
        };
        let accept = |block: Range<usize>, reply| match reply {
            ToAggregator::Probed { losses } if losses.len() == block.len() => {
                all.splice(block, losses.0.into_iter().map(f64::from));
                Ok(true)
            }
            _ => Ok(false),
        };
        self.scatter(clients.len(), Blocks::of_unit(1), request, accept).await?;
        Ok(all)
    }
}

pub(crate) fn is_sane(measured: &Measured) -> bool {
    let sizes = 0.0..f64::INFINITY;
    measured.report.loss.is_finite()
        && sizes.contains(&measured.report.utility)
        && sizes.contains(&measured.update_norm)
}

fn names_known_clients(findings: &Findings, summary: &Summary) -> bool {
    findings.test_set.iter().all(|test_set| test_set.clients.iter().all(|&client| client < summary.clients))
}

fn fits(description: &Description, summary: &Summary) -> bool {
    let clients = summary.clients as usize;
    let parameters = summary.parameters as usize;
    let elements = description.tensors.iter().fold(0, |sum: usize, tensor| sum.saturating_add(tensor.elements()));
    [description.sizes.len(), description.work.len(), description.client_ids.as_ref().map_or(clients, Vec::len)]
        == [clients; 3]
        && [description.weights.len(), elements] == [parameters; 2]
        && [0, clients].contains(&description.divergence.len())
        && [0, summary.test_samples as usize].contains(&description.test_clients.len())
        && description.metrics.len() <= MAX_METRICS
}
