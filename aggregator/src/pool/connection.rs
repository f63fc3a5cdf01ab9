//! Learners' sockets: frames out, and events in.

use super::shard_connection::{self, ShardEvent};
use fedclock_base::{Error, Result};
use fedclock_protocol::{
    Door, Footprint, Frame, Guest, LARGEST_FRAME_BYTES, Link, Load, MAX_CLIENTS, MAX_CONSTANT_BYTES, MAX_PARAMETERS,
    MAX_TEST_SAMPLES, Parcel, Receiver, Role, SILENCE, Stream, Summary, ToAggregator,
};
use std::convert::Infallible;
use std::time::Instant;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;

/// The most learners, and the most shards.
const MAX_GUESTS: usize = 1024;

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

/// A learner that has loaded the data.
pub(super) struct Readiness {
    pub(super) summary: Summary,
    pub(super) footprint: Footprint,
    pub(super) outbox: UnboundedSender<Parcel>,
}

pub(super) enum Event {
    /// It has proved the token and is loading the data.
    Loading(Identity),
    Ready(LearnerId, Box<Readiness>),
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

/// How the run takes in shards, if it has any.
pub(super) struct ShardTerms {
    pub(super) events: UnboundedSender<ShardEvent>,
    /// Whether the aggregator listens for other machines.
    pub(super) is_public: bool,
}

/// Serves every connection until this future is dropped.
pub(super) async fn accept(
    mut door: Door,
    terms: Terms,
    events: UnboundedSender<Event>,
    for_shards: Option<ShardTerms>,
) {
    let mut learners = JoinSet::new();
    let mut shards = JoinSet::new();
    let mut last_learner = 0;
    let mut last_shard = 0;
    loop {
        let mut guest = door.next().await;
        let role = guest.role;
        let served = if role == Role::Shard { &mut shards } else { &mut learners };
        while served.try_join_next().is_some() {}
        if served.len() >= MAX_GUESTS {
            guest.refuse(format!("the run has its limit of {MAX_GUESTS} {role}s")).await;
        } else if role != Role::Shard {
            last_learner += 1;
            served.spawn(serve(guest, last_learner, terms.clone(), events.clone()));
        } else if let Some(ShardTerms { events, is_public }) = &for_shards {
            last_shard += 1;
            served.spawn(shard_connection::serve(guest, last_shard, *is_public, events.clone()));
        } else {
            guest.refuse("the run has no shards; start the aggregator with --shards N".into()).await;
        }
    }
}

async fn serve(mut guest: Guest, id: LearnerId, terms: Terms, events: UnboundedSender<Event>) {
    let identity = Identity { id, name: guest.name(), host: guest.host(), slot: guest.hello.slot };
    // Sending an event fails only once the pool has gone, and this task goes with it.
    let _ = events.send(Event::Loading(identity));
    let Err(farewell) = converse(&mut guest, id, &terms, &events).await;
    let _ = events.send(farewell);
}

/// Ends with the event that says why.
async fn converse(
    guest: &mut Guest,
    id: LearnerId,
    terms: &Terms,
    events: &UnboundedSender<Event>,
) -> Result<Infallible, Event> {
    let broken = |cause: std::io::Error| Event::Lost(id, cause.to_string());
    guest.link.sender.send(&terms.setup).await.map_err(broken)?;
    let mut footprint = Footprint::default();
    let summary = loop {
        match next(&mut guest.link.receiver, id, events).await?.message {
            ToAggregator::Footprint(told) => footprint = told,
            ToAggregator::Ready(summary) if within_limits(&summary) => break summary,
            _ => {
                let reason = "it did not report a workload within the limits";
                guest.refuse(reason.into()).await;
                return Err(Event::Lost(id, reason.into()));
            }
        }
    };
    let Link { sender, receiver, .. } = &mut guest.link;
    receiver.allow_frames_of(if terms.has_large_frames { LARGEST_FRAME_BYTES } else { summary.frame_bytes() });
    let (outbox, mut parcels) = mpsc::unbounded_channel();
    let _ = events.send(Event::Ready(id, Box::new(Readiness { summary, footprint, outbox })));
    let writing = async {
        while let Some(parcel) = parcels.recv().await {
            sender.send_whole(&parcel).await.map_err(broken)?;
        }
        Err(Event::Lost(id, "it was dismissed".into()))
    };
    let reading = async {
        loop {
            let _ = events.send(Event::Reply(next(receiver, id, events).await?));
        }
    };
    tokio::select! {
        biased;
        farewell = reading => farewell,
        farewell = writing => farewell,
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
async fn next(receiver: &mut Receiver<Stream>, id: LearnerId, events: &UnboundedSender<Event>) -> Result<Reply, Event> {
    loop {
        let received = receiver.bytes_received();
        match receiver.receive_unless_silent(SILENCE).await {
            Ok(ToAggregator::Alive(load)) => drop(events.send(Event::Alive(id, load))),
            Ok(ToAggregator::Failed { bad_input, message }) => {
                return Err(Event::Failed(id, if bad_input { Error::Input(message) } else { Error::Run(message) }));
            }
            Ok(message) => {
                return Ok(Reply { id, message, at: Instant::now(), bytes: receiver.bytes_received() - received });
            }
            Err(cause) => return Err(Event::Lost(id, cause.to_string())),
        }
    }
}
