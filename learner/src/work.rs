//! The thread that loads the workload and answers the aggregator's requests with a back end.

use crate::workload::Workload;
use crate::{LearnerOptions, cpu, cuda};
use fedclock_base::{Error, Result};
use fedclock_protocol::{Packed, Summary, ToAggregator, ToLearner};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::mpsc;

/// Answers requests in order, until there are no more.
pub(crate) fn work(
    options: &LearnerOptions,
    mut inbox: mpsc::UnboundedReceiver<ToLearner>,
    outbox: &mpsc::UnboundedSender<Result<ToAggregator>>,
) -> Result<()> {
    let out_of_turn = || Error::Run("the aggregator sent a request that does not fit this run".into());
    let Some(ToLearner::Setup { settings }) = inbox.blocking_recv() else { return Err(out_of_turn()) };
    let workload = Arc::new(Workload::load(&settings)?);
    let mut trainer = match options.gpu {
        Some(index) => cuda::trainer(workload.clone(), index)?,
        None => cpu::trainer(workload.clone(), options.threads),
    };
    tracing::info!(device = trainer.device(), width = trainer.width(), "loaded the data");
    let mut reply = ToAggregator::Ready(Summary {
        digest: workload.digest.clone(),
        device: trainer.device(),
        width: trainer.width() as u32,
        clients: workload.work.len() as u32,
        parameters: workload.model.parameters as u32,
        test_samples: workload.data.test.len() as u32,
        constant_bytes: 0,
    });
    let mut versions = BTreeSet::new();
    while outbox.send(Ok(reply)).is_ok()
        && let Some(request) = inbox.blocking_recv()
    {
        let eligible = |client: u32| workload.work.get(client as usize).is_some_and(|&work| work > 0);
        reply = match request {
            ToLearner::Describe => ToAggregator::Described(Box::new(workload.describe())),
            ToLearner::Model { version, oldest, weights } if weights.len() == workload.model.parameters => {
                versions.retain(|&kept| kept >= oldest);
                versions.insert(version);
                trainer.store(version, oldest, &weights)?;
                ToAggregator::Stored
            }
            ToLearner::Train { jobs }
                if !jobs.is_empty()
                    && jobs.iter().all(|job| versions.contains(&job.version) && eligible(job.client)) =>
            {
                let began = Instant::now();
                let trained = trainer.train(&jobs)?;
                let busy_s = began.elapsed().as_secs_f64();
                ToAggregator::Trained { sum: Packed(trained.sum), reports: trained.reports, busy_s }
            }
            ToLearner::Evaluate { version, start, end }
                if versions.contains(&version) && start < end && end as usize <= workload.data.test.len() =>
            {
                let (losses, ranks) = trainer.evaluate(version, start as usize..end as usize)?.into_iter().unzip();
                ToAggregator::Evaluated { losses: Packed(losses), ranks: Packed(ranks), metrics: Packed::default() }
            }
            ToLearner::Probe { version, clients }
                if versions.contains(&version) && clients.iter().all(|&c| eligible(c)) =>
            {
                let loss = |&client: &u32| {
                    let scores = trainer.score(version, &workload.data.probe_samples(client))?;
                    Ok((scores.iter().map(|score| f64::from(score.0)).sum::<f64>() / scores.len() as f64) as f32)
                };
                ToAggregator::Probed { losses: clients.iter().map(loss).collect::<Result<_>>()? }
            }
            _ => return Err(out_of_turn()),
        };
    }
    Ok(())
}
