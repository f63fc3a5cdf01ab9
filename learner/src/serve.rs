//! The learner's side of its conversation with the aggregator.
//!
//! A worker thread does the computing while this module serves the socket. So the learner keeps sending heartbeats
//! during a long job, and notices at once when the aggregator goes.

use crate::handshake::{Connection, Parting, join, listen};
use crate::meter::Meter;
use crate::options::LearnerOptions;
use crate::work::work;
use fedclock_base::{Error, Result};
use fedclock_protocol::{HEARTBEAT, LARGEST_FRAME_BYTES, ToAggregator, ToLearner, Token, encode};
use fedclock_stages::Stages;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{MissedTickBehavior, timeout};

/// The pause between two attempts to connect.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Works as a learner for the aggregator at `address`, which is `HOST:PORT`, until its run is over.
///
/// Both sides must have the same `token`. If the aggregator is not there yet or goes away, this keeps trying for
/// [`LearnerOptions::patience`].
pub async fn serve(address: &str, token: &Token, options: LearnerOptions) -> Result<()> {
    let mut waiting_since = Instant::now();
    let mut problem = "cannot reach an aggregator";
    loop {
        let parting = match join(address, token).await {
            Err(parting) => parting,
            Ok(connection) => {
                let Err(parting) = work_for(connection, &options).await else { return Ok(()) };
                waiting_since = Instant::now();
                problem = "lost the aggregator";
                if matches!(parting, Parting::Lost(_)) && !options.patience.is_zero() {
                    tracing::warn!("{problem} at {address}; trying again for {} s", options.patience.as_secs());
                }
                parting
            }
        };
        match parting {
            Parting::Final(error) => return Err(error),
            Parting::Lost(cause) if waiting_since.elapsed() >= options.patience => {
                return Err(Error::Run(format!("{problem} at {address}: {cause}")));
            }
            Parting::Lost(_) => tokio::time::sleep(RETRY_PAUSE).await,
        }
    }
}

/// Starts a worker thread for one connection, and serves that connection until it ends.
async fn work_for(connection: Connection, options: &LearnerOptions) -> Result<(), Parting> {
    let (requests, workers_requests) = mpsc::unbounded_channel();
    let (workers_replies, mut replies) = mpsc::unbounded_channel();
    let workers_options = options.clone();
    std::thread::spawn(move || {
        if let Err(error) = work(&workers_options, workers_requests, &workers_replies) {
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
    mut connection: Connection,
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
            request = listen(&mut connection.receiver) => {
                let request = request?;
                if let ToLearner::Setup { settings } = &request {
                    carries_states = Stages::parse(settings).is_ok_and(|stages| stages.keeps_state());
                }
                match request {
                    ToLearner::Stop => return Ok(()),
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
        connection.sender.send(&encode(&message)).await?;
    }
}

/// Tells the aggregator why this learner stops. If the aggregator has gone, there is nothing more to do about it.
async fn report_failure(mut connection: Connection, error: &Error) {
    let failed = ToAggregator::Failed { bad_input: matches!(error, Error::Input(_)), message: error.to_string() };
    let _ = connection.sender.send(&encode(&failed)).await;
    // Closing first could reset the connection before the reason has been read, so the aggregator is left to close it.
    let aggregator_closes = async { while connection.receiver.receive::<ToLearner>().await.is_ok() {} };
    let _ = timeout(HEARTBEAT, aggregator_closes).await;
}
