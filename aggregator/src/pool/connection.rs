//! One learner's socket: the handshake, then frames out and events in.

use fedclock_base::{Error, Result};
use fedclock_protocol::{
    Frame, HEARTBEAT, MAX_CLIENTS, MAX_PARAMETERS, MAX_TEST_SAMPLES, Receiver, Sender, Summary, ToAggregator,
    ToLearner, VERSION, encode, split,
};
use std::time::Instant;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;

/// A learner is dead after this many heartbeats' worth of silence.
const SILENT_BEATS: u32 = 15;

/// Connections are numbered in the order that they came.
pub(super) type LearnerId = u64;

pub(super) enum Event {
    /// It has said hello and is loading the data.
    Loading(LearnerId),
    Ready {
        id: LearnerId,
        name: String,
        summary: Summary,
        outbox: UnboundedSender<Frame>,
    },
    Reply {
        id: LearnerId,
        message: ToAggregator,
        at: Instant,
        bytes: u64,
    },
    Left {
        id: LearnerId,
        name: String,
        error: Error,
    },
    /// A local learner process has ended, in this way.
    Exited(String),
}

/// Serves every connection until this future is dropped.
pub(super) async fn accept(listener: TcpListener, setup: Frame, events: UnboundedSender<Event>) {
    let mut connections = JoinSet::new();
    for id in 0.. {
        match listener.accept().await {
            Ok((stream, address)) => {
                drop(connections.spawn(serve(id, address.to_string(), stream, setup.clone(), events.clone())))
            }
            Err(cause) => {
                tracing::warn!("cannot accept a learner: {cause}");
                tokio::time::sleep(HEARTBEAT).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn serve(id: LearnerId, address: String, stream: TcpStream, setup: Frame, events: UnboundedSender<Event>) {
    // Without this a short request could wait for an acknowledgement, which costs only time.
    let _ = stream.set_nodelay(true);
    let (mut sender, mut receiver) = split(stream);
    let name = match next(&mut receiver).await {
        Ok(ToAggregator::Hello { protocol: VERSION, pid }) => format!("learner at {address} (process {pid})"),
        Ok(ToAggregator::Hello { protocol, .. }) => {
            let reason =
                format!("the learner speaks protocol {protocol} and the aggregator {VERSION}; use one build for both");
            tracing::warn!("refused {address}: {reason}");
            return drop(sender.send(&encode(&ToLearner::Refused { reason })).await);
        }
        _ => return tracing::warn!("ignored a connection from {address}, which is not a learner"),
    };
    // Sending an event fails only once the pool has gone, and this task goes with it.
    let _ = events.send(Event::Loading(id));
    let Err(error) = converse(id, &name, (&mut sender, &mut receiver), &setup, &events).await;
    let _ = events.send(Event::Left { id, name, error });
}

async fn converse(
    id: LearnerId,
    name: &str,
    (sender, receiver): (&mut Sender<TcpStream>, &mut Receiver<TcpStream>),
    setup: &Frame,
    events: &UnboundedSender<Event>,
) -> Result<std::convert::Infallible> {
    let broken = |cause: std::io::Error| Error::Run(cause.to_string());
    sender.send(setup).await.map_err(broken)?;
    let summary = match next(receiver).await? {
        ToAggregator::Ready(summary) if within_limits(&summary) => summary,
        _ => return Err(Error::Run("it did not report a workload within the limits".into())),
    };
    receiver.allow_frames_of(summary.frame_bytes());
    let (outbox, mut frames) = mpsc::unbounded_channel();
    let _ = events.send(Event::Ready { id, name: name.to_owned(), summary, outbox });
    let writing = async {
        while let Some(frame) = frames.recv().await {
            sender.send(&frame).await.map_err(broken)?;
        }
        Err(Error::Run("it was dismissed".into()))
    };
    let reading = async {
        loop {
            let before = receiver.bytes_received();
            let message = next(receiver).await?;
            let _ = events.send(Event::Reply {
                id,
                message,
                at: Instant::now(),
                bytes: receiver.bytes_received() - before,
            });
        }
    };
    tokio::select! {
        biased;
        error = reading => error,
        error = writing => error,
    }
}

fn within_limits(summary: &Summary) -> bool {
    [
        (summary.clients, MAX_CLIENTS),
        (summary.parameters, MAX_PARAMETERS),
        (summary.test_samples, MAX_TEST_SAMPLES),
        (summary.width, 1 << 20),
    ]
    .into_iter()
    .all(|(value, limit)| (1..=limit).contains(&(value as usize)))
}

/// The next message that is not a heartbeat.
///
/// Silence is counted in waits, not by the clock, so that suspending the aggregator does not kill its learners.
async fn next(receiver: &mut Receiver<TcpStream>) -> Result<ToAggregator> {
    let mut silent = 0;
    while silent < SILENT_BEATS {
        let before = receiver.bytes_pending();
        match tokio::time::timeout(HEARTBEAT, receiver.receive()).await {
            Ok(Ok(ToAggregator::Alive)) => silent = 0,
            Ok(Ok(ToAggregator::Failed { bad_input: true, message })) => return Err(Error::Input(message)),
            Ok(Ok(ToAggregator::Failed { message, .. })) => return Err(Error::Run(message)),
            Ok(Ok(message)) => return Ok(message),
            Ok(Err(cause)) => return Err(Error::Run(cause.to_string())),
            Err(_) => silent = if receiver.bytes_pending() == before { silent + 1 } else { 0 },
        }
    }
    Err(Error::Run(format!("it was silent for {} s", (HEARTBEAT * SILENT_BEATS).as_secs())))
}
