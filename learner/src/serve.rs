//! The learner's side of the conversation. The socket is served while another thread computes, so the learner keeps
//! sending heartbeats, and notices at once when the aggregator goes.

use crate::load::Meter;
use crate::work::work;
use fedclock_base::{Error, Result};
use fedclock_protocol::{
    HEARTBEAT, Hello, Receiver, SLOT_VARIABLE, Sender, Side, ToAggregator, ToLearner, Token, VERSION, encode, nonce,
    split,
};
use std::io;
use std::time::{Duration, Instant};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::timeout;

/// How long an aggregator may take over the handshake. It may be busy reading its profiles.
const HANDSHAKE: Duration = Duration::from_secs(120);

type Connection = (Sender<TcpStream>, Receiver<TcpStream>);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LearnerOptions {
    pub threads: usize,
    /// The visible GPU to compute on, in place of the CPU.
    pub gpu: Option<usize>,
    /// How long to keep trying if the aggregator is not listening yet, or has gone and may be resumed.
    pub patience: Duration,
}

impl Default for LearnerOptions {
    fn default() -> Self {
        Self { threads: fedclock_base::cores(), gpu: None, patience: Duration::ZERO }
    }
}

/// Why a conversation ended before its run did.
enum Parting {
    Lost(io::Error),
    /// Connecting again would not help.
    Final(Error),
}

impl From<io::Error> for Parting {
    fn from(cause: io::Error) -> Self {
        Self::Lost(cause)
    }
}

/// Works for the aggregator at `address` until its run is over.
pub async fn serve(address: &str, token: &Token, options: LearnerOptions) -> Result<()> {
    let (mut since, mut problem) = (Instant::now(), "cannot reach an aggregator");
    loop {
        let parting = match join(address, token).await {
            Err(parting) => parting,
            Ok(connection) => {
                let Err(parting) = work_for(connection, &options).await else { return Ok(()) };
                (since, problem) = (Instant::now(), "lost the aggregator");
                if matches!(parting, Parting::Lost(_)) && !options.patience.is_zero() {
                    tracing::warn!("{problem} at {address}; trying again for {} s", options.patience.as_secs());
                }
                parting
            }
        };
        match parting {
            Parting::Final(error) => return Err(error),
            Parting::Lost(_) if since.elapsed() < options.patience => {
                tokio::time::sleep(Duration::from_millis(100)).await
            }
            Parting::Lost(cause) => return Err(Error::Run(format!("{problem} at {address}: {cause}"))),
        }
    }
}

/// Connects, and exchanges proofs of the token. The settings can name code to run, so the aggregator needs one too.
async fn join(address: &str, token: &Token) -> Result<Connection, Parting> {
    let handshake = async {
        let stream = TcpStream::connect(address).await.map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidInput => {
                Parting::Final(Error::Input(format!("cannot connect to {address:?}: {cause}; give HOST:PORT")))
            }
            _ => cause.into(),
        })?;
        stream.set_nodelay(true)?;
        let (mut sender, mut receiver) = split(stream);
        let own = nonce().map_err(Parting::Final)?;
        let hello = Hello {
            protocol: VERSION,
            host: sysinfo::System::host_name().unwrap_or_default(),
            pid: std::process::id(),
            slot: std::env::var(SLOT_VARIABLE).ok().and_then(|slot| slot.parse().ok()),
            nonce: own.clone(),
        };
        sender.send(&encode(&ToAggregator::Hello(hello))).await?;
        if let ToLearner::Challenge { nonce } = listen(&mut receiver).await? {
            sender.send(&encode(&ToAggregator::Proof { proof: token.prove(Side::Learner, &nonce) })).await?;
            if let ToLearner::Welcome { proof } = listen(&mut receiver).await?
                && token.accepts(Side::Aggregator, &own, &proof)
            {
                return Ok((sender, receiver));
            }
        }
        Err(Parting::Final(Error::Input(format!("the aggregator at {address} did not prove that it knows the token"))))
    };
    timeout(HANDSHAKE, handshake).await.map_err(io::Error::from)?
}

/// The next message that is not a refusal.
async fn listen(receiver: &mut Receiver<TcpStream>) -> Result<ToLearner, Parting> {
    match receiver.receive().await? {
        ToLearner::Refused { reason } => {
            let reason = reason.replace(char::is_control, " ");
            Err(Parting::Final(Error::Input(format!("the aggregator refused: {reason}"))))
        }
        message => Ok(message),
    }
}

async fn work_for(connection: Connection, options: &LearnerOptions) -> Result<(), Parting> {
    let (requests, inbox) = mpsc::unbounded_channel();
    let (outbox, mut replies) = mpsc::unbounded_channel();
    let own = options.clone();
    std::thread::spawn(move || {
        if let Err(error) = work(&own, inbox, &outbox) {
            // This fails only when the connection has gone already.
            let _ = outbox.send(Err(error));
        }
    });
    let ended = converse(connection, requests, &mut replies, Meter::new(options.gpu)).await;
    // The worker must let go of a GPU before the process's exit shuts the driver down under it.
    let _ = timeout(HEARTBEAT, async { while options.gpu.is_some() && replies.recv().await.is_some() {} }).await;
    ended
}

async fn converse(
    (mut sender, mut receiver): Connection,
    requests: UnboundedSender<ToLearner>,
    replies: &mut UnboundedReceiver<Result<ToAggregator>>,
    mut meter: Meter,
) -> Result<(), Parting> {
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let reply = tokio::select! {
            biased;
            request = listen(&mut receiver) => {
                match request? {
                    ToLearner::Stop => return Ok(()),
                    // If the worker has stopped, its reason is waiting in `replies`.
                    request => drop(requests.send(request)),
                }
                continue;
            }
            _ = heartbeat.tick() => Ok(ToAggregator::Alive(meter.sample())),
            reply = replies.recv() => reply.unwrap_or_else(|| Err(Error::Run("the learner's worker crashed".into()))),
        };
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) => {
                let bad_input = matches!(error, Error::Input(_));
                // The error is this process's result whether or not the aggregator still hears it.
                let _ = sender.send(&encode(&ToAggregator::Failed { bad_input, message: error.to_string() })).await;
                // Leaving first could reset the connection before the reason has been read.
                let closed = async { while receiver.receive::<ToLearner>().await.is_ok() {} };
                let _ = timeout(HEARTBEAT, closed).await;
                return Err(Parting::Final(error));
            }
        };
        if let ToAggregator::Ready(summary) = &reply {
            receiver.allow_frames_of(summary.frame_bytes());
            // So that even a short run has a sample of its load.
            heartbeat.reset_after(HEARTBEAT / 8);
        }
        sender.send(&encode(&reply)).await?;
    }
}
