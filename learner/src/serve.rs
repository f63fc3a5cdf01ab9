//! The learner's side of its conversation with the aggregator.
//!
//! A worker thread does the computing while this module serves the socket. So the learner keeps sending heartbeats
//! during a long job, and notices at once when the aggregator goes.

use crate::meter::Meter;
use crate::options::LearnerOptions;
use crate::shards::Shards;
use crate::work::work;
use fedclock_base::{Error, Result};
use fedclock_protocol::{
    HEARTBEAT, LARGEST_FRAME_BYTES, Link, Parcel, Parting, Role, ToAggregator, ToLearner, Token, encode, keep_serving,
};
use fedclock_stages::Stages;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{MissedTickBehavior, timeout};

/// Works as a learner for the aggregator at `address`, which is `HOST:PORT`, until its run is over.
///
/// Both sides must have the same `token`. If the aggregator is not there yet or goes away, this keeps trying for
/// [`LearnerOptions::patience`].
pub async fn serve(address: &str, token: &Token, options: LearnerOptions) -> Result<()> {
    let work_for_one_run = async |link| work_for(link, token, &options).await;
    keep_serving(address, token, Role::Learner, options.patience, work_for_one_run).await
}

/// Starts a worker thread for one connection, and serves that connection until it ends.
async fn work_for(connection: Link, token: &Token, options: &LearnerOptions) -> Result<(), Parting> {
    let (requests, workers_requests) = mpsc::unbounded_channel();
    let (workers_replies, mut replies) = mpsc::unbounded_channel();
    let workers_options = options.clone();
    let shards = Shards::new(token.clone(), connection.peer_address.ip());
    std::thread::spawn(move || {
        if let Err(error) = work(&workers_options, shards, workers_requests, &workers_replies) {
            // This fails only if the connection has gone already.
            let _ = workers_replies.send(Err(error));
        }
    });
    let outcome = relay(connection, requests, &mut replies, Meter::new(options.gpu)).await;
    if options.gpu.is_some() {
        // The worker must let go of the GPU before the process exits and shuts the driver down under it.
        let worker_ends = async { while replies.recv().await.is_some() {} };
        let _ = timeout(HEARTBEAT, worker_ends).await;
    }
    outcome
}

/// Passes requests to the worker and its replies to the aggregator, with heartbeats in between.
async fn relay(
    mut connection: Link,
    requests: UnboundedSender<ToLearner>,
    replies: &mut UnboundedReceiver<Result<ToAggregator>>,
    mut meter: Meter,
) -> Result<(), Parting> {
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut carries_states = false;
    loop {
        let message = tokio::select! {
            biased;
            request = connection.receiver.receive_whole() => {
                let request = request?;
                if let ToLearner::Setup { settings } = &request {
                    carries_states = Stages::parse(settings).is_ok_and(|stages| stages.keeps_state());
                }
                match request {
                    ToLearner::Stop => return Ok(()),
                    ToLearner::Refused { reason } => return Err(Parting::refused(Role::Aggregator, &reason)),
                    // Sending fails if the worker has stopped, and then its reason is waiting in `replies`.
                    request => drop(requests.send(request)),
                }
                continue;
            }
            _ = heartbeat.tick() => Ok(ToAggregator::Alive(meter.sample())),
            reply = replies.recv() => reply.unwrap_or_else(|| Err(Error::Run("the learner's worker crashed".into()))),
        };
        let message = match message {
            Ok(message) => message,
            Err(error) => {
                report_failure(connection, &error).await;
                return Err(Parting::Final(error));
            }
        };
        if let ToAggregator::Ready(summary) = &message {
            connection.receiver.allow_frames_of(if carries_states {
                LARGEST_FRAME_BYTES
            } else {
                summary.frame_bytes()
            });
            // An early heartbeat gives even a short run one sample of the learner's load.
            heartbeat.reset_after(HEARTBEAT / 8);
        }
        connection.sender.send_whole(&Parcel::of(message)).await?;
    }
}

/// Tells the aggregator why this learner stops. If the aggregator has gone, there is nothing more to do about it.
async fn report_failure(mut connection: Link, error: &Error) {
    let failed = ToAggregator::Failed { bad_input: matches!(error, Error::Input(_)), message: error.to_string() };
    let _ = connection.sender.send(&encode(&failed)).await;
    // Closing first could reset the connection before the reason has been read, so the aggregator is left to close it.
    let aggregator_closes = async { while connection.receiver.receive_whole::<ToLearner>().await.is_ok() {} };
    let _ = timeout(HEARTBEAT, aggregator_closes).await;
}
