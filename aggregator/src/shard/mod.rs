//! A shard: a server that owns one slice of the model and of the server optimiser's state.
//!
//! Learners pull their weights from the shards and push their updates to them. The aggregator only says when a round
//! closes. This file serves the sockets, and `holding` does the work.

mod holding;
mod messages;

pub(crate) use messages::{Closing, Duties, FromShard, Pushed, ToShard};

use fedclock_base::{Error, Result, Room};
use fedclock_protocol::{
    Door, HEARTBEAT, LARGEST_FRAME_BYTES, Link, Parcel, Parting, Receiver, Role, Sender, ShardAddress, Stream, Token,
    every_address_like, keep_serving,
};
use holding::{Holding, unfitting_request};
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

/// Where a shard listens, and how long it waits for its aggregator.
#[derive(Clone, Debug, Default)]
pub struct ShardOptions {
    /// `HOST:PORT`. The default is any free port, at the address by which the shard reaches the aggregator.
    pub listen: Option<String>,
    /// How long to keep trying if the aggregator is not listening yet, or has gone and may be resumed.
    pub patience: Duration,
}

/// Works as a shard for the aggregator at `address`, which is `HOST:PORT`, until its run is over.
pub async fn serve_shard(address: &str, token: &Token, options: &ShardOptions) -> Result<()> {
    let work_for_one_run = async |link| work_for(link, token, options).await;
    keep_serving(address, token, Role::Shard, options.patience, work_for_one_run).await
}

async fn work_for(link: Link, token: &Token, options: &ShardOptions) -> Result<(), Parting> {
    let Link { sender, mut receiver, own_address, .. } = link;
    receiver.allow_frames_of(LARGEST_FRAME_BYTES);
    let is_public = match next_request(&mut receiver).await? {
        Some(ToShard::Listen { is_public }) => is_public,
        Some(_) => return Err(Parting::Final(unfitting_request())),
        None => return Ok(()),
    };
    let (listener, address) = listen(options, own_address.ip(), is_public).await.map_err(Parting::Final)?;
    let (replies, outgoing) = mpsc::unbounded_channel();
    let _ = replies.send(FromShard::Listening { address, room: Room::here().map_err(Parting::Final)? });

    let holding = Arc::new(Mutex::new(Holding::default()));
    tokio::select! {
        biased;
        outcome = answer_aggregator(receiver, replies, &holding) => outcome,
        Err(cause) = send_with_heartbeats(sender, outgoing) => Err(cause.into()),
        never = admit_learners(Door::new(listener, token.clone(), Role::Shard), &holding) => match never {},
    }
}

/// A listener for learners, and the address to tell them. The aggregator reaches this shard at `own_host`.
async fn listen(options: &ShardOptions, own_host: IpAddr, is_public: bool) -> Result<(TcpListener, ShardAddress)> {
    // Learners on other machines cannot use a loopback address. They find this shard where they find the aggregator.
    let host = if own_host.is_loopback() && is_public { every_address_like(own_host) } else { own_host };
    let wanted = options.listen.clone().unwrap_or_else(|| SocketAddr::new(host, 0).to_string());
    let failed = |cause| Error::Input(format!("cannot listen on {wanted:?}: {cause}"));
    let listener = TcpListener::bind(&wanted).await.map_err(failed)?;
    let mut address = listener.local_addr().map_err(failed)?;
    if address.ip().is_unspecified() {
        address.set_ip(host);
    }
    Ok((listener, ShardAddress(address)))
}

/// It is `None` once the run is over.
async fn next_request(receiver: &mut Receiver<Stream>) -> Result<Option<ToShard>, Parting> {
    match receiver.receive_whole().await? {
        ToShard::Stop => Ok(None),
        ToShard::Refused { reason } => Err(Parting::refused(Role::Aggregator, &reason)),
        request => Ok(Some(request)),
    }
}

async fn answer_aggregator(
    mut receiver: Receiver<Stream>,
    replies: UnboundedSender<FromShard>,
    holding: &Arc<Mutex<Holding>>,
) -> Result<(), Parting> {
    while let Some(request) = next_request(&mut receiver).await? {
        let mut holding = holding.clone().lock_owned().await;
        // A step may take long, and the heartbeats must go on meanwhile.
        let answered = spawn_blocking(move || holding.answer_aggregator(request)).await;
        let reply = answered.unwrap_or_else(|_| Err(Error::Run("the shard crashed".into())));
        let _ = replies.send(reply.map_err(Parting::Final)?);
    }
    Ok(())
}

async fn send_with_heartbeats(
    mut sender: Sender<Stream>,
    mut replies: UnboundedReceiver<FromShard>,
) -> io::Result<Infallible> {
    loop {
        let message = timeout(HEARTBEAT, replies.recv()).await.ok().flatten().unwrap_or(FromShard::Alive);
        sender.send_whole(&Parcel::of(message)).await?;
    }
}

async fn admit_learners(mut door: Door, holding: &Arc<Mutex<Holding>>) -> Infallible {
    let mut learners = JoinSet::new();
    loop {
        let mut guest = door.next().await;
        while learners.try_join_next().is_some() {}
        if guest.role == Role::Learner {
            learners.spawn(answer_learner(guest.link, holding.clone()));
        } else {
            guest.refuse("this is a shard; connect to the aggregator".into()).await;
        }
    }
}

/// Serves one learner until its link ends or it breaks the protocol. The learner reports either to the aggregator.
async fn answer_learner(mut link: Link, holding: Arc<Mutex<Holding>>) -> Option<Infallible> {
    link.receiver.allow_frames_of(LARGEST_FRAME_BYTES);
    loop {
        let request = link.receiver.receive_whole().await.ok()?;
        let reply = holding.lock().await.answer_learner(request)?;
        link.sender.send_whole(&Parcel::of(reply)).await.ok()?;
    }
}
