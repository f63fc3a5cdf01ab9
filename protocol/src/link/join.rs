//! The connecting side of a link.

use super::{Link, Opening, Role, leaves_loopback, tls};
use crate::{
    HANDSHAKE_FRAME_BYTES, Hello, SLOT_VARIABLE, Side, ToAggregator, ToLearner, Token, VERSION, encode, nonce,
};
use fedclock_base::{Error, Result, host_name};
use std::io;
use std::time::{Duration, Instant};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// How long the listening side may take over the handshake. An aggregator may be busy reading its profiles.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(120);
/// The pause between two attempts to connect.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Why a link could not be made, or ended before its run did.
#[derive(Debug)]
pub enum Parting {
    /// The network failed or the other side is not there, so trying again may help.
    Lost(io::Error),
    /// Trying again would not help.
    Final(Error),
}

impl Parting {
    /// `peer` has refused this process for that `reason`.
    pub fn refused(peer: Role, reason: &str) -> Self {
        Self::Final(Error::Input(format!("the {peer} refused: {}", reason.replace(char::is_control, " "))))
    }
}

impl From<io::Error> for Parting {
    fn from(cause: io::Error) -> Self {
        Self::Lost(cause)
    }
}

/// Joins the aggregator at `address` as a learner or a shard, and has `serve` work for it until its run is over. If
/// the aggregator is not there yet or goes away, this keeps trying for as long as `patience` lasts.
pub async fn keep_serving(
    address: &str,
    token: &Token,
    own_role: Role,
    patience: Duration,
    mut serve: impl AsyncFnMut(Link) -> Result<(), Parting>,
) -> Result<()> {
    let mut waiting_since = Instant::now();
    let mut problem = "cannot reach an aggregator";
    loop {
        let parting = match join(address, token, own_role, Role::Aggregator).await {
            Err(parting) => parting,
            Ok(link) => {
                let Err(parting) = serve(link).await else { return Ok(()) };
                waiting_since = Instant::now();
                problem = "lost the aggregator";
                if let Parting::Lost(cause) = &parting
                    && !patience.is_zero()
                {
                    tracing::warn!("{problem} at {address}: {cause}; trying again for {} s", patience.as_secs());
                }
                parting
            }
        };
        match parting {
            Parting::Final(error) => return Err(error),
            Parting::Lost(cause) if waiting_since.elapsed() >= patience => {
                return Err(Error::Run(format!("{problem} at {address}: {cause}")));
            }
            Parting::Lost(_) => tokio::time::sleep(RETRY_PAUSE).await,
        }
    }
}

/// Makes a link to the `peer` at `address`. That must prove the token too, because a run's settings can name code.
pub async fn join(address: &str, token: &Token, own_role: Role, peer: Role) -> Result<Link, Parting> {
    let handshake = async {
        let stream = connect(address).await?;
        let must_encrypt = leaves_loopback(stream.peer_addr()?);
        let mut link = open(stream, must_encrypt, peer).await?;
        exchange_proofs(&mut link, token, own_role, peer).await?;
        Ok(link)
    };
    timeout(HANDSHAKE_LIMIT, handshake).await.map_err(io::Error::from)?
}

async fn connect(address: &str) -> Result<TcpStream, Parting> {
    TcpStream::connect(address).await.map_err(|cause| {
        if cause.kind() == io::ErrorKind::InvalidInput {
            Parting::Final(Error::Input(format!("cannot connect to {address:?}: {cause}; give HOST:PORT")))
        } else {
            Parting::Lost(cause)
        }
    })
}

/// Tells the other side this build's version, and starts TLS if either side wants it.
pub(super) async fn open(mut stream: TcpStream, must_encrypt: bool, peer: Role) -> Result<Link, Parting> {
    stream.set_nodelay(true)?;
    Opening::Hello { protocol: VERSION, encrypts: must_encrypt }.write(&mut stream).await?;
    let problem = match Opening::read(&mut stream).await? {
        Opening::Agreed { encrypts: true } => return Ok(Link::encrypted(tls::connect(stream).await?)?),
        Opening::Agreed { encrypts: false } if !must_encrypt => return Ok(Link::plain(stream)?),
        Opening::Refused { reason } => return Err(Parting::refused(peer, &reason)),
        Opening::Agreed { .. } => "declined to encrypt a link that leaves this machine",
        Opening::Hello { .. } => "does not speak fedclock's protocol",
    };
    Err(Parting::Final(Error::Input(format!("the {peer} at {} {problem}", stream.peer_addr()?))))
}

/// Each side sends a random nonce, and the other answers with a proof that takes the token to make.
pub(super) async fn exchange_proofs(link: &mut Link, token: &Token, own_role: Role, peer: Role) -> Result<(), Parting> {
    let address = link.peer_address;
    let unproved = |answer| match answer {
        ToLearner::Refused { reason } => Parting::refused(peer, &reason),
        _ => Parting::Final(Error::Input(format!("the {peer} at {address} did not prove that it knows the token"))),
    };
    let token = token.for_session(&link.binding);
    let own_nonce = nonce().map_err(Parting::Final)?;
    let hello = Hello {
        protocol: VERSION,
        host: host_name(),
        pid: std::process::id(),
        slot: std::env::var(SLOT_VARIABLE).ok().and_then(|slot| slot.parse().ok()),
        nonce: own_nonce.clone(),
    };
    let hello = if own_role == Role::Shard { ToAggregator::ShardHello(hello) } else { ToAggregator::Hello(hello) };
    link.sender.send(&encode(&hello)).await?;

    let proof = match link.receiver.receive().await? {
        ToLearner::Challenge { nonce } => token.prove(Side::Learner, &nonce),
        other => return Err(unproved(other)),
    };
    link.sender.send(&encode(&ToAggregator::Proof { proof })).await?;
    match link.receiver.receive().await? {
        ToLearner::Welcome { proof } if token.accepts(Side::Aggregator, &own_nonce, &proof) => {
            link.receiver.allow_frames_of(HANDSHAKE_FRAME_BYTES);
            Ok(())
        }
        other => Err(unproved(other)),
    }
}
