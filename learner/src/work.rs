//! The learner's worker thread. It starts a back end, and answers the aggregator's requests with it, one at a time.

use crate::backend::{Backend, Scores, Trained};
use crate::built_in::BuiltIn;
use crate::engine::Engine;
use crate::options::LearnerOptions;
use crate::python;
use crate::settings::Settings;
use crate::shards::{Failure, Shards};
use crate::staged::Staging;
use fedclock_base::{Error, Result, Room};
use fedclock_protocol::{
    Block, Delivered, Footprint, MAX_WORK, Order, Packed, Questions, Route, SingleUpdate, StagedOrder, Summary,
    ToAggregator, ToLearner, Work,
};
use fedclock_stages::Layout;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

/// Answers the requests in order, until the connection has gone. The first request must bring the settings.
pub(crate) fn work(
    options: &LearnerOptions,
    shards: Shards,
    mut requests: UnboundedReceiver<ToLearner>,
    replies: &UnboundedSender<Result<ToAggregator>>,
) -> Result<()> {
    let Some(ToLearner::Setup { settings, .. }) = requests.blocking_recv() else { return Err(unfitting_request()) };
    let mut worker = Worker::start(Settings::parse(&settings)?, options, shards)?;
    tracing::info!(device = worker.summary.device, width = worker.summary.width, "loaded the data");

    let footprint = Footprint { room: Room::here()?, trainer: worker.backend.footprint() };
    // If the connection has gone, the loop below notices that.
    let _ = replies.send(Ok(ToAggregator::Footprint(footprint)));
    let mut reply = ToAggregator::Ready(worker.summary.clone());
    while replies.send(Ok(reply)).is_ok()
        && let Some(request) = requests.blocking_recv()
    {
        reply = worker.answer(request)?;
    }
    Ok(())
}

fn start_backend(settings: Settings, options: &LearnerOptions) -> Result<Box<dyn Backend>> {
    match Engine::choose(&settings)? {
        Engine::Native(workload) => Ok(Box::new(BuiltIn::start(*workload, &settings.python, options)?)),
        Engine::PyTorch { fallback } => {
            let processes = if options.gpu.is_some() { 1 } else { options.threads };
            Ok(Box::new(python::Learner::start(settings, processes, options.gpu)?.with_fallback(fallback)))
        }
    }
}

/// A back end, with what it takes to check a request before the back end sees it.
struct Worker {
    backend: Box<dyn Backend>,
    staging: Staging,
    summary: Summary,
    /// The largest batch that the model can train on, if there is a limit.
    batch_limit: Option<u32>,
    /// The versions of the model that the back end has stored.
    versions: BTreeSet<u32>,
    shards: Shards,
    /// The versions that could not be pulled from the shards.
    missed: BTreeMap<u32, Failure>,
}

impl Worker {
    fn start(settings: Settings, options: &LearnerOptions, shards: Shards) -> Result<Self> {
        let stages = settings.stages()?;
        let client = settings.client.clone();
        let mut backend = start_backend(settings, options)?;
        let findings = backend.findings(Questions::default())?;
        let layout = Layout::new(backend.tensors(), &findings.local_tensors);
        let test_clients = if findings.is_personal { backend.describe().test_clients } else { Packed::default() };
        Ok(Self {
            staging: Staging::new(stages, layout, client, &test_clients),
            summary: backend.summary(),
            batch_limit: findings.batch_limit,
            versions: BTreeSet::new(),
            backend,
            shards,
            missed: BTreeMap::new(),
        })
    }

    fn answer(&mut self, request: ToLearner) -> Result<ToAggregator> {
        if let Some(reason) = request.versions().iter().find_map(|version| self.missed.get(version)) {
            return Ok(ToAggregator::Skipped { reason: reason.clone() });
        }
        match request {
            ToLearner::Pull { route, version, oldest } => self.pull(&route, version, oldest),
            ToLearner::Push { route, block, training } => self.train_and_push(&route, &block, *training),
            ToLearner::Describe => Ok(ToAggregator::Described(Box::new(self.backend.describe()))),
            ToLearner::Examine(questions) => Ok(ToAggregator::Examined(self.backend.findings(questions)?)),
            ToLearner::Model { version, oldest, weights } => {
                require(weights.len() == self.summary.parameters as usize)?;
                self.versions.retain(|&kept| kept >= oldest);
                self.versions.insert(version);
                self.missed.retain(|&missed, _| missed >= oldest && missed != version);
                self.staging.store(version, oldest, &weights);
                self.backend.store(version, oldest, weights)?;
                Ok(ToAggregator::Stored)
            }
            ToLearner::TrainOrders { orders } => {
                require(!orders.is_empty())?;
                orders.iter().try_for_each(|order| self.check(order))?;
                let began = Instant::now();
                let Trained { sum, measured } = self.backend.train(&orders)?;
                Ok(ToAggregator::TrainedOrders { sum: Packed(sum), measured, busy_s: began.elapsed().as_secs_f64() })
            }
            ToLearner::Broadcast(broadcast) => {
                self.staging.hear(broadcast);
                Ok(ToAggregator::Stored)
            }
            ToLearner::TrainStaged { orders, sends_each } => {
                require(!orders.is_empty())?;
                orders.iter().try_for_each(|order| self.check_staged(order))?;
                Ok(ToAggregator::Delivered(self.staging.train(&mut *self.backend, orders, sends_each)?))
            }
            ToLearner::EvaluateClients { version, clients } => {
                require(self.versions.contains(&version))?;
                require(
                    clients
                        .iter()
                        .all(|(client, state)| self.staging.has_test_samples(*client) && self.staging.fits(state)),
                )?;
                let Scores { losses, ranks, metrics } = self.staging.evaluate(&mut *self.backend, version, &clients)?;
                Ok(ToAggregator::Evaluated { losses, ranks, metrics })
            }
            ToLearner::Evaluate { version, start, end } => {
                require(self.versions.contains(&version))?;
                require(start < end && end <= self.summary.test_samples)?;
                let Scores { losses, ranks, metrics } = self.backend.evaluate(version, start as usize..end as usize)?;
                Ok(ToAggregator::Evaluated { losses, ranks, metrics })
            }
            ToLearner::Probe { version, clients } => {
                require(self.versions.contains(&version))?;
                require(clients.iter().all(|&client| self.is_eligible(client)))?;
                Ok(ToAggregator::Probed { losses: self.backend.probe(version, &clients)? })
            }
            _ => Err(unfitting_request()),
        }
    }

    /// A failure is reported in answer to the request that needs the version, which follows at once.
    fn pull(&mut self, route: &Route, version: u32, oldest: u32) -> Result<ToAggregator> {
        match self.shards.pull(route, version) {
            Ok(weights) => self.answer(ToLearner::Model { version, oldest, weights: Packed(weights).into() }),
            Err(failure) => {
                self.missed.insert(version, failure);
                Ok(ToAggregator::Stored)
            }
        }
    }

    /// Answers `training` as usual, but takes the updates out of the reply and gives them to the shards.
    fn train_and_push(&mut self, route: &Route, block: &Block, training: ToLearner) -> Result<ToAggregator> {
        let orders = training.orders();
        let sends_each = matches!(training, ToLearner::TrainStaged { sends_each: true, .. });
        let mut reply = self.answer(training)?;
        let take_as_flat_model = |update: &mut Packed<f32>| self.staging.layout().spread(std::mem::take(update).0);
        let pushed = match &mut reply {
            ToAggregator::Delivered(Delivered { deliveries, .. }) if sends_each => {
                let mut updates = Vec::new();
                for (Order { job, .. }, delivery) in orders.iter().zip(deliveries) {
                    let Some(delivery) = delivery else { continue };
                    let values = Packed(take_as_flat_model(&mut delivery.update));
                    updates.push(SingleUpdate { client: job.client, launch: job.launch, values });
                }
                self.shards.push_each(route, block, &updates)
            }
            ToAggregator::TrainedOrders { sum, .. } | ToAggregator::Delivered(Delivered { sum, .. }) => {
                self.shards.push_sum(route, block, &take_as_flat_model(sum))
            }
            _ => return Err(unfitting_request()),
        };
        Ok(pushed.map_or_else(|reason| ToAggregator::Skipped { reason }, |()| reply))
    }

    fn check_staged(&self, staged: &StagedOrder) -> Result<()> {
        require(self.staging.fits(&staged.state) && self.staging.is_ready_for(staged.order.job.version))?;
        require(staged.keep.is_none_or(|keep| keep > 0.0 && keep <= 1.0))?;
        self.check(&staged.order)
    }

    /// Refuses an order that the back end cannot carry out.
    fn check(&self, order: &Order) -> Result<()> {
        let client = order.job.client;
        require(self.versions.contains(&order.job.version) && self.is_eligible(client))?;
        let Work { steps, batch_size, .. } = order.work;
        let size = self.backend.sizes()[client as usize];
        let largest_batch = size.min(self.batch_limit.unwrap_or(u32::MAX));
        if steps >= 1 && (1..=largest_batch).contains(&batch_size) && order.work.samples() <= MAX_WORK {
            return Ok(());
        }
        Err(Error::Run(format!(
            "the aggregator ordered {steps} steps of {batch_size} samples for client number {client}, which needs at \
             least 1 step, a batch of 1 to {largest_batch} and at most {MAX_WORK} samples in all"
        )))
    }

    /// Whether the client exists and may be sampled.
    fn is_eligible(&self, client: u32) -> bool {
        self.backend.work().get(client as usize).is_some_and(|&samples| samples > 0)
    }
}

fn require(request_fits: bool) -> Result<()> {
    if request_fits { Ok(()) } else { Err(unfitting_request()) }
}

fn unfitting_request() -> Error {
    Error::Run("the aggregator sent a request that does not fit this run".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::job;

    /// A worker that has stored the initial model as version 0.
    fn worker(settings: &str) -> Worker {
        let settings = Settings::parse(&format!("seed = 1\n{settings}")).unwrap();
        let shards = Shards::new(fedclock_protocol::Token::random().unwrap(), [127, 0, 0, 1].into());
        let mut worker = Worker::start(settings, &LearnerOptions::default(), shards).unwrap();
        let weights = worker.backend.describe().weights.into();
        worker.answer(ToLearner::Model { version: 0, oldest: 0, weights }).unwrap();
        worker
    }

    fn train(worker: &mut Worker, steps: u32, batch_size: u32) -> Result<ToAggregator> {
        let orders = vec![Order::new(job(0), Work::new(1, 1)), Order::new(job(1), Work::new(steps, batch_size))];
        worker.answer(ToLearner::TrainOrders { orders })
    }

    #[test]
    fn work_that_a_client_cannot_do_is_refused() {
        let mut worker = worker("data = { source = 'synthetic', clients = 2 }\nmodel.preset = 'logistic'");
        let size = worker.backend.sizes()[1];
        assert!(matches!(train(&mut worker, 1, size), Ok(ToAggregator::TrainedOrders { .. })));
        for (steps, batch_size) in [(0, 1), (1, 0), (1, size + 1), (25_000_001, 2), (u32::MAX, u32::MAX)] {
            let message = train(&mut worker, steps, batch_size).unwrap_err().to_string();
            assert!(message.contains(&format!("{steps} steps of {batch_size} samples for client number 1")));
        }
        worker.batch_limit = Some(3);
        assert!(train(&mut worker, 1, 3).is_ok());
        assert!(train(&mut worker, 1, 4).unwrap_err().to_string().contains("a batch of 1 to 3"));
    }
}
