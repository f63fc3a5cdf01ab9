//! The learner's side of the conversation. The socket is served while another thread computes, so the learner keeps
//! sending heartbeats, and leaves at once when the aggregator goes.

use crate::work::work;
use fedclock_base::{Error, Result};
use fedclock_protocol::{HEARTBEAT, ToAggregator, ToLearner, VERSION, encode, split};
use std::time::{Duration, Instant};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LearnerOptions {
    pub threads: usize,
    /// The visible GPU to compute on, in place of the CPU.
    pub gpu: Option<usize>,
    /// How long to keep trying if the aggregator is not listening yet.
    pub patience: Duration,
}

impl Default for LearnerOptions {
    fn default() -> Self {
        Self { threads: fedclock_base::cores(), gpu: None, patience: Duration::ZERO }
    }
}

/// Works for the aggregator at `address` until its run is over.
pub async fn serve(address: &str, options: LearnerOptions) -> Result<()> {
    let (mut sender, mut receiver) = split(connect(address, options.patience).await?);
    let lost = |cause| Error::Run(format!("lost the aggregator at {address}: {cause}"));
    sender.send(&encode(&ToAggregator::Hello { protocol: VERSION, pid: std::process::id() })).await.map_err(lost)?;

    let (requests, inbox) = mpsc::unbounded_channel();
    let (outbox, mut replies) = mpsc::unbounded_channel();
    let on_gpu = options.gpu.is_some();
    std::thread::spawn(move || {
        if let Err(error) = work(&options, inbox, &outbox) {
            // This fails only when the connection has gone already.
            let _ = outbox.send(Err(error));
        }
    });
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let reply = tokio::select! {
            biased;
            request = receiver.receive() => {
                match request.map_err(lost)? {
                    ToLearner::Stop => break,
                    ToLearner::Refused { reason } => return Err(Error::Input(format!("the aggregator refused: {reason}"))),
                    // If the worker has stopped, its reason is waiting in `replies`.
                    request => drop(requests.send(request)),
                }
                continue;
            }
            reply = replies.recv() => reply.unwrap_or_else(|| Err(Error::Run("the learner's worker crashed".into()))),
            _ = heartbeat.tick() => Ok(ToAggregator::Alive),
        };
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) => {
                let bad_input = matches!(error, Error::Input(_));
                // The error is this process's result whether or not the aggregator still hears it.
                let _ = sender.send(&encode(&ToAggregator::Failed { bad_input, message: error.to_string() })).await;
                // Leaving first could reset the connection before the reason has been read.
                let closed = async { while receiver.receive::<ToLearner>().await.is_ok() {} };
                let _ = tokio::time::timeout(HEARTBEAT, closed).await;
                return Err(error);
            }
        };
        if let ToAggregator::Ready(summary) = &reply {
            receiver.allow_frames_of(summary.frame_bytes());
        }
        sender.send(&encode(&reply)).await.map_err(lost)?;
    }
    // The worker must let go of a GPU before the process's exit shuts the driver down under it.
    drop(requests);
    let _ = tokio::time::timeout(HEARTBEAT, async { while on_gpu && replies.recv().await.is_some() {} }).await;
    Ok(())
}

async fn connect(address: &str, patience: Duration) -> Result<TcpStream> {
    let began = Instant::now();
    loop {
        match TcpStream::connect(address).await.and_then(|stream| stream.set_nodelay(true).map(|()| stream)) {
            Ok(stream) => return Ok(stream),
            Err(cause) if cause.kind() == std::io::ErrorKind::InvalidInput => {
                return Err(Error::Input(format!("cannot connect to {address:?}: {cause}; give HOST:PORT")));
            }
            Err(_) if began.elapsed() < patience => tokio::time::sleep(Duration::from_millis(100)).await,
            Err(cause) => return Err(Error::Run(format!("cannot reach an aggregator at {address}: {cause}"))),
        }
    }
}
