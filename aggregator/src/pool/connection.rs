//! Learners' sockets: the handshake, then frames out and events in.

use fedclock_base::{Error, Result};
use fedclock_protocol::{
    Frame, HANDSHAKE_FRAME_BYTES, HEARTBEAT, Hello, LARGEST_FRAME_BYTES, Load, MAX_CLIENTS, MAX_CONSTANT_BYTES,
    MAX_PARAMETERS, MAX_TEST_SAMPLES, Receiver, Sender, Side, Summary, ToAggregator, ToLearner, Token, VERSION, encode,
    nonce, split,
};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

/// A learner is dead after this many heartbeats' worth of silence.
const SILENT_BEATS: u32 = 15;
/// What a connection may take before it has proved the token: time for each of its two messages, and bytes.
const STRANGER_WAIT: Duration = Duration::from_secs(10);
const STRANGER_FRAME_BYTES: usize = 4 << 10;
/// The most such connections. A new one pushes out the oldest, so idle ones cannot keep a learner out.
const MAX_STRANGERS: usize = 256;
const MAX_LEARNERS: usize = 1024;

/// Learners are numbered from 1, in the order that they came.
pub(super) type LearnerId = u64;

pub(super) struct Identity {
    pub(super) id: LearnerId,
    /// For messages: its host and process.
    pub(super) name: String,
    pub(super) host: String,
    pub(super) slot: Option<usize>,
}

pub(super) struct Reply {
    pub(super) id: LearnerId,
    pub(super) message: ToAggregator,
    pub(super) at: Instant,
    pub(super) bytes: u64,
}

pub(super) enum Event {
    /// It has proved the token and is loading the data.
    Loading(Identity),
    Ready(LearnerId, Summary, UnboundedSender<Frame>),
    Reply(Reply),
    Alive(LearnerId, Load),
    /// It said why it gives up.
    Failed(LearnerId, Error),
    Lost(LearnerId, String),
    /// The last process of this command has ended in this way, and is not started again.
    Exited(usize, String),
}

/// What holds for every learner of a run.
#[derive(Clone)]
pub(super) struct Terms {
    /// The message that brings it the settings.
    pub(super) setup: Frame,
    /// Once it has proved the token and loaded the data, its frames may have any size.
    pub(super) has_large_frames: bool,
}

struct Connection {
    sender: Sender<TcpStream>,
    receiver: Receiver<TcpStream>,
    address: SocketAddr,
}

/// Serves every connection until this future is dropped.
pub(super) async fn accept(listener: TcpListener, token: Token, terms: Terms, events: UnboundedSender<Event>) {
    let mut greetings = JoinSet::new();
    let mut learners = JoinSet::new();
    let mut strangers = VecDeque::<AbortHandle>::new();
    let mut id = 0;
    loop {
        tokio::select! {
            biased;
            Some(greeted) = greetings.join_next() => {
                let Ok(Some((mut connection, hello))) = greeted else { continue };
                while learners.try_join_next().is_some() {}
                if learners.len() < MAX_LEARNERS {
                    id += 1;
                    learners.spawn(serve(connection, hello, id, terms.clone(), events.clone()));
                } else {
                    connection.refuse(format!("the run has its limit of {MAX_LEARNERS} learners")).await;
                }
            }
            accepted = listener.accept() => match accepted {
                Ok((stream, address)) => {
                    strangers.retain(|stranger| !stranger.is_finished());
                    strangers.push_back(greetings.spawn(greet(stream, address, token.clone())));
                    if strangers.len() > MAX_STRANGERS {
                        strangers.pop_front().inspect(|oldest| oldest.abort());
                    }
                }
                Err(cause) => {
                    tracing::warn!("cannot accept a learner: {cause}");
                    tokio::time::sleep(HEARTBEAT).await;
                }
            }
        }
    }
}

/// Returns the connection if it is a learner of this protocol that knows the token.
async fn greet(stream: TcpStream, address: SocketAddr, token: Token) -> Option<(Connection, Hello)> {
    // Without this a short request could wait for an acknowledgement, which costs only time.
    let _ = stream.set_nodelay(true);
    let (sender, mut receiver) = split(stream);
    receiver.allow_frames_of(STRANGER_FRAME_BYTES);
    let mut connection = Connection { sender, receiver, address };
    let Ok(Ok(ToAggregator::Hello(hello))) = timeout(STRANGER_WAIT, connection.receiver.receive()).await else {
        tracing::warn!("ignored a connection from {address}, which is not a learner");
        return None;
    };
    if hello.protocol != VERSION {
        let theirs = hello.protocol;
        let reason =
            format!("the learner speaks protocol {theirs} and the aggregator {VERSION}; use one build for both");
        connection.refuse(reason).await;
        return None;
    }
    let challenge = nonce().ok()?;
    connection.sender.send(&encode(&ToLearner::Challenge { nonce: challenge.clone() })).await.ok()?;
    match timeout(STRANGER_WAIT, connection.receiver.receive()).await.ok()? {
        Ok(ToAggregator::Proof { proof }) if token.accepts(Side::Learner, &challenge, &proof) => {
            let welcome = ToLearner::Welcome { proof: token.prove(Side::Aggregator, &hello.nonce) };
            connection.sender.send(&encode(&welcome)).await.ok()?;
            connection.receiver.allow_frames_of(HANDSHAKE_FRAME_BYTES);
            Some((connection, hello))
        }
        _ => {
            connection.refuse("the token is wrong; give the learner the aggregator's token".into()).await;
            None
        }
    }
}

async fn serve(mut connection: Connection, hello: Hello, id: LearnerId, terms: Terms, events: UnboundedSender<Event>) {
    let host: String = hello.host.chars().filter(|c| !c.is_control()).take(64).collect();
    let name = format!("learner on {host} at {} (process {})", connection.address, hello.pid);
    // Sending an event fails only once the pool has gone, and this task goes with it.
    let _ = events.send(Event::Loading(Identity { id, name, host, slot: hello.slot }));
    let Err(farewell) = connection.converse(id, &terms, &events).await;
    let _ = events.send(farewell);
}

impl Connection {
    async fn refuse(&mut self, reason: String) {
        tracing::warn!("refused {}: {reason}", self.address);
        let _ = self.sender.send(&encode(&ToLearner::Refused { reason })).await;
    }

    /// Ends with the event that says why.
    async fn converse(
        &mut self,
        id: LearnerId,
        terms: &Terms,
        events: &UnboundedSender<Event>,
    ) -> Result<Infallible, Event> {
        let broken = |cause: std::io::Error| Event::Lost(id, cause.to_string());
        self.sender.send(&terms.setup).await.map_err(broken)?;
        let summary = match next(&mut self.receiver, id, events).await?.message {
            ToAggregator::Ready(summary) if within_limits(&summary) => summary,
            _ => {
                let reason = "it did not report a workload within the limits";
                self.refuse(reason.into()).await;
                return Err(Event::Lost(id, reason.into()));
            }
        };
        self.receiver.allow_frames_of(if terms.has_large_frames { LARGEST_FRAME_BYTES } else { summary.frame_bytes() });
        let (outbox, mut frames) = mpsc::unbounded_channel();
        let _ = events.send(Event::Ready(id, summary, outbox));
        let writing = async {
            while let Some(frame) = frames.recv().await {
                self.sender.send(&frame).await.map_err(broken)?;
            }
            Err(Event::Lost(id, "it was dismissed".into()))
        };
        let reading = async {
            loop {
                let _ = events.send(Event::Reply(next(&mut self.receiver, id, events).await?));
            }
        };
        tokio::select! {
            biased;
            farewell = reading => farewell,
            farewell = writing => farewell,
        }
    }
}

fn within_limits(summary: &Summary) -> bool {
    [
        (summary.clients, 1..=MAX_CLIENTS),
        (summary.parameters, 1..=MAX_PARAMETERS),
        (summary.test_samples, 1..=MAX_TEST_SAMPLES),
        (summary.constant_bytes, 0..=MAX_CONSTANT_BYTES),
        (summary.width, 1..=1 << 20),
    ]
    .into_iter()
    .all(|(value, limits)| limits.contains(&(value as usize)))
}

/// The next message that is not a heartbeat.
///
/// Silence is counted in waits, not by the clock, so that suspending the aggregator does not kill its learners.
async fn next(
    receiver: &mut Receiver<TcpStream>,
    id: LearnerId,
    events: &UnboundedSender<Event>,
) -> Result<Reply, Event> {
    let mut silent = 0;
    while silent < SILENT_BEATS {
        let received = receiver.bytes_received();
        let pending = receiver.bytes_pending();
        match timeout(HEARTBEAT, receiver.receive()).await {
            Ok(Ok(ToAggregator::Alive(load))) => {
                silent = 0;
                let _ = events.send(Event::Alive(id, load));
            }
            Ok(Ok(ToAggregator::Failed { bad_input, message })) => {
                return Err(Event::Failed(id, if bad_input { Error::Input(message) } else { Error::Run(message) }));
            }
            Ok(Ok(message)) => {
                return Ok(Reply { id, message, at: Instant::now(), bytes: receiver.bytes_received() - received });
            }
            Ok(Err(cause)) => return Err(Event::Lost(id, cause.to_string())),
            Err(_) => silent = if receiver.bytes_pending() == pending { silent + 1 } else { 0 },
        }
    }
    Err(Event::Lost(id, format!("it was silent for {} s", (HEARTBEAT * SILENT_BEATS).as_secs())))
}
