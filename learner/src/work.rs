//! The learner's worker thread. It starts a back end, and answers the aggregator's requests with it, one at a time.

use crate::backend::{Backend, Scores, Trained};
use crate::built_in::BuiltIn;
use crate::options::LearnerOptions;
use crate::python;
use crate::settings::Settings;
use fedclock_base::{Error, Result};
use fedclock_protocol::{Packed, Summary, ToAggregator, ToLearner};
use std::collections::BTreeSet;
use std::time::Instant;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

/// Answers the requests in order, until the connection has gone. The first request must bring the settings.
pub(crate) fn work(
    options: &LearnerOptions,
    mut requests: UnboundedReceiver<ToLearner>,
    replies: &UnboundedSender<Result<ToAggregator>>,
) -> Result<()> {
    let Some(ToLearner::Setup { settings, .. }) = requests.blocking_recv() else { return Err(unfitting_request()) };
    let backend = start_backend(Settings::parse(&settings)?, options)?;
    let summary = backend.summary();
    tracing::info!(device = summary.device, width = summary.width, "loaded the data");

    let mut reply = ToAggregator::Ready(summary.clone());
    let mut worker = Worker { backend, summary, versions: BTreeSet::new() };
    while replies.send(Ok(reply)).is_ok()
        && let Some(request) = requests.blocking_recv()
    {
        reply = worker.answer(request)?;
    }
    Ok(())
}

fn start_backend(settings: Settings, options: &LearnerOptions) -> Result<Box<dyn Backend>> {
    match settings.model.hook()? {
        Some(hook) => {
            let processes = if options.gpu.is_some() { 1 } else { options.threads };
            Ok(Box::new(python::Learner::start(settings, &hook, processes, options.gpu)?))
        }
        None => Ok(Box::new(BuiltIn::start(settings, options)?)),
    }
}

/// A back end, with what it takes to check a request before the back end sees it.
struct Worker {
    backend: Box<dyn Backend>,
    summary: Summary,
    /// The versions of the model that the back end has stored.
    versions: BTreeSet<u32>,
}

impl Worker {
    fn answer(&mut self, request: ToLearner) -> Result<ToAggregator> {
        match request {
            ToLearner::Describe => Ok(ToAggregator::Described(Box::new(self.backend.describe()))),
            ToLearner::Examine => Ok(ToAggregator::Examined(self.backend.findings())),
            ToLearner::Model { version, oldest, weights } => {
                require(weights.len() == self.summary.parameters as usize)?;
                self.versions.retain(|&kept| kept >= oldest);
                self.versions.insert(version);
                self.backend.store(version, oldest, weights)?;
                Ok(ToAggregator::Stored)
            }
            ToLearner::Train { jobs } => {
                require(!jobs.is_empty())?;
                require(jobs.iter().all(|job| self.versions.contains(&job.version) && self.is_eligible(job.client)))?;
                let began = Instant::now();
                let Trained { sum, reports } = self.backend.train(&jobs)?;
                Ok(ToAggregator::Trained { sum: Packed(sum), reports, busy_s: began.elapsed().as_secs_f64() })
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
