//! A learner's links to the shards, from which it pulls the model and to which it pushes its updates.
//!
//! The worker thread waits for each transfer. It talks to all shards at once, so the learner's own link is the limit.

use fedclock_protocol::{
    Block, HEARTBEAT, LARGEST_FRAME_BYTES, Link, Packed, Parcel, Parting, Role, Route, SILENCE, SingleUpdate,
    SliceReply, SliceRequest, Token, join, slice_of,
};
use futures_util::future::join_all;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

/// The aggregator should be the first to notice that a shard has gone silent, so a learner waits longer.
const PATIENCE: Duration = SILENCE.saturating_mul(2);

/// Why a transfer did not take place, in words.
pub(crate) type Failure = String;

pub(crate) struct Shards {
    token: Token,
    /// The aggregator's host, as this learner reaches it.
    aggregator: IpAddr,
    route: Route,
    /// One for each address of the route.
    lines: Vec<Line>,
    /// A run without shards never needs it.
    runtime: Option<Runtime>,
}

/// The way to one shard. Its link is made when it is first needed.
struct Line {
    address: SocketAddr,
    link: Option<Link>,
}

impl Shards {
    pub(crate) fn new(token: Token, aggregator: IpAddr) -> Self {
        Self { token, aggregator, route: Route::default(), lines: Vec::new(), runtime: None }
    }

    /// The flat model of that `version`.
    pub(crate) fn pull(&mut self, route: &Route, version: u32) -> Result<Vec<f32>, Failure> {
        let replies = self.ask_all(route, |_| SliceRequest::Pull { epoch: route.epoch, version })?;
        let slices = replies.iter().map(|reply| match reply {
            SliceReply::Weights { weights } => Ok(&weights[..]),
            _ => Err(format!("a shard does not have version {version} of the model")),
        });
        Ok(slices.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// `sum` is a flat model.
    pub(crate) fn push_sum(&mut self, route: &Route, block: &Block, sum: &[f32]) -> Result<(), Failure> {
        self.push(route, |shard| SliceRequest::PushSum {
            epoch: route.epoch,
            block: block.clone(),
            sum: cut(sum, shard, route),
        })
    }

    /// Each of the `updates` is a flat model.
    pub(crate) fn push_each(&mut self, route: &Route, block: &Block, updates: &[SingleUpdate]) -> Result<(), Failure> {
        self.push(route, |shard| {
            let slice = |whole: &SingleUpdate| SingleUpdate { values: cut(&whole.values, shard, route), ..*whole };
            let updates = updates.iter().map(slice).collect();
            SliceRequest::PushEach { epoch: route.epoch, block: block.clone(), updates }
        })
    }

    fn push(&mut self, route: &Route, request: impl Fn(usize) -> SliceRequest) -> Result<(), Failure> {
        let is_taken = self.ask_all(route, request)?.iter().all(|reply| *reply == SliceReply::Taken);
        if is_taken { Ok(()) } else { Err("a shard did not take its updates".into()) }
    }

    /// Sends each shard the request for its number, and returns their replies in order.
    fn ask_all(&mut self, route: &Route, request: impl Fn(usize) -> SliceRequest) -> Result<Vec<SliceReply>, Failure> {
        if self.route != *route {
            self.route = route.clone();
            self.lines = route.addresses.iter().map(|&address| Line::to(address.0, self.aggregator)).collect();
        }
        let runtime = match &mut self.runtime {
            Some(runtime) => runtime,
            empty => {
                let runtime = Builder::new_current_thread().enable_all().build();
                empty.insert(runtime.map_err(|cause| format!("it cannot start a runtime: {cause}"))?)
            }
        };
        let lines = self.lines.iter_mut().enumerate();
        let exchanges = lines.map(|(shard, line)| line.ask(Parcel::of(request(shard)), &self.token));
        runtime.block_on(join_all(exchanges)).into_iter().collect()
    }
}

fn cut(flat: &[f32], shard: usize, route: &Route) -> Packed<f32> {
    Packed(flat[slice_of(flat.len(), shard, route.addresses.len())].to_vec())
}

impl Line {
    fn to(mut address: SocketAddr, aggregator: IpAddr) -> Self {
        if address.ip().is_unspecified() {
            address.set_ip(aggregator);
        }
        Self { address, link: None }
    }

    async fn ask(&mut self, request: Parcel, token: &Token) -> Result<SliceReply, Failure> {
        let outcome = match self.try_to_ask(&request, token).await {
            // A link may break while it is idle. Asking twice does no harm.
            Err(Parting::Lost(cause)) if cause.kind() != io::ErrorKind::TimedOut => {
                self.try_to_ask(&request, token).await
            }
            outcome => outcome,
        };
        outcome.map_err(|parting| match parting {
            Parting::Lost(cause) => format!("it cannot reach the shard at {}: {cause}", self.address),
            Parting::Final(error) => error.to_string(),
        })
    }

    /// The link is kept only if the exchange succeeds.
    async fn try_to_ask(&mut self, request: &Parcel, token: &Token) -> Result<SliceReply, Parting> {
        let mut link = match self.link.take() {
            Some(link) => link,
            None => {
                let address = self.address.to_string();
                let joining = join(&address, token, Role::Learner, Role::Shard);
                patiently(joining).await??
            }
        };
        link.receiver.allow_frames_of(LARGEST_FRAME_BYTES);
        for frame in request.frames() {
            patiently(link.sender.send(&frame)).await??;
        }
        let reply = link.receiver.receive_unless_silent(PATIENCE).await?;
        self.link = Some(link);
        Ok(reply)
    }
}

/// Gives `work` the time of [`PATIENCE`]. That is counted in short waits, so a job that was suspended loses none of it.
async fn patiently<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let mut work = pin!(work);
    for _ in 0..PATIENCE.as_secs() / HEARTBEAT.as_secs() {
        if let Ok(outcome) = timeout(HEARTBEAT, &mut work).await {
            return Ok(outcome);
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}
