//! A shard's socket: requests out, and each reply back to whoever asked.

use crate::shard::{FromShard, ToShard};
use fedclock_base::Room;
use fedclock_protocol::{Guest, LARGEST_FRAME_BYTES, Link, Parcel, Receiver, SILENCE, ShardAddress, Stream};
use std::convert::Infallible;
use std::io;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::sync::oneshot;

/// A reply that is on its way. It fails if the shard is lost first.
pub(super) type Answer = oneshot::Receiver<FromShard>;

/// A shard that has joined the run.
pub(super) struct Shard {
    pub(super) id: u64,
    /// For messages: its host and process.
    pub(super) name: String,
    pub(super) slot: Option<usize>,
    /// Where learners reach it.
    pub(super) address: ShardAddress,
    pub(super) room: Room,
    outbox: UnboundedSender<(Parcel, oneshot::Sender<FromShard>)>,
}

impl Shard {
    /// The request goes out whether or not its answer is awaited.
    pub(super) fn ask(&self, request: ToShard) -> Answer {
        let (reply_to, answer) = oneshot::channel();
        // If the connection has gone, news of that is on the way.
        let _ = self.outbox.send((Parcel::of(request), reply_to));
        answer
    }
}

pub(super) enum ShardEvent {
    Joined(Shard),
    Lost {
        id: u64,
        name: String,
        cause: String,
    },
    /// The last process of this command has ended in this way, and is not started again.
    Exited {
        command: usize,
        ending: String,
    },
}

/// `is_public` says whether the aggregator listens for other machines.
pub(super) async fn serve(guest: Guest, id: u64, is_public: bool, events: UnboundedSender<ShardEvent>) {
    let name = guest.name();
    let Err(cause) = converse(guest, id, is_public, &events).await;
    // Sending an event fails only once the pool has gone, and this task goes with it.
    let _ = events.send(ShardEvent::Lost { id, name, cause: cause.to_string() });
}

async fn converse(
    guest: Guest,
    id: u64,
    is_public: bool,
    events: &UnboundedSender<ShardEvent>,
) -> io::Result<Infallible> {
    let name = guest.name();
    let Link { mut sender, mut receiver, .. } = guest.link;
    receiver.allow_frames_of(LARGEST_FRAME_BYTES);
    sender.send_whole(&Parcel::of(ToShard::Listen { is_public })).await?;
    let FromShard::Listening { address, room } = next_reply(&mut receiver).await? else { return Err(unasked()) };
    let (outbox, mut requests) = mpsc::unbounded_channel();
    let _ = events.send(ShardEvent::Joined(Shard { id, name, slot: guest.hello.slot, address, room, outbox }));

    // Replies come in the order of their requests.
    let (expect, mut expected) = mpsc::unbounded_channel();
    let writing = async {
        while let Some((parcel, reply_to)) = requests.recv().await {
            let _ = expect.send(reply_to);
            sender.send_whole(&parcel).await?;
        }
        Err(io::Error::other("it was dismissed"))
    };
    let reading = async {
        loop {
            let reply = next_reply(&mut receiver).await?;
            // Whoever asked may have stopped waiting.
            let _ = expected.try_recv().or(Err(unasked()))?.send(reply);
        }
    };
    tokio::select! {
        biased;
        farewell = reading => farewell,
        farewell = writing => farewell,
    }
}

/// The next message that is not a heartbeat.
async fn next_reply(receiver: &mut Receiver<Stream>) -> io::Result<FromShard> {
    loop {
        match receiver.receive_unless_silent(SILENCE).await? {
            FromShard::Alive => {}
            reply => return Ok(reply),
        }
    }
}

fn unasked() -> io::Error {
    io::Error::other("its reply did not fit the request")
}
