//! The listening side of a link. It lets in those who know the token, and keeps strangers from crowding them out.

use super::{Link, Opening, Role, leaves_loopback, tls};
use crate::{HANDSHAKE_FRAME_BYTES, HEARTBEAT, Hello, Side, ToAggregator, ToLearner, Token, VERSION, encode, nonce};
use fedclock_base::printable_host;
use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

/// How long a connection may take to prove the token.
const STRANGER_WAIT: Duration = Duration::from_secs(20);
/// The most connections that have not proved it. A new one pushes out the oldest.
const MAX_STRANGERS: usize = 256;

/// `0.0.0.0` if `one` is an IPv4 address, and otherwise `::`. A listener there is reached at all the machine's addresses.
pub fn every_address_like(one: IpAddr) -> IpAddr {
    if one.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

pub struct Door {
    listener: TcpListener,
    token: Token,
    /// Whose door it is.
    owner: Role,
    greetings: JoinSet<Option<Guest>>,
    strangers: VecDeque<AbortHandle>,
}

/// A process that has proved the token.
pub struct Guest {
    pub link: Link,
    pub role: Role,
    pub hello: Hello,
}

impl Guest {
    /// Its host's name, made safe to print.
    pub fn host(&self) -> String {
        printable_host(&self.hello.host)
    }

    /// What messages call it.
    pub fn name(&self) -> String {
        let secrecy = if self.link.is_encrypted() { " over TLS" } else { "" };
        let Self { role, link, hello } = self;
        format!("{role} on {} at {}{secrecy} (process {})", self.host(), link.peer_address, hello.pid)
    }

    pub async fn refuse(&mut self, reason: String) {
        tracing::warn!("refused {}: {reason}", self.link.peer_address);
        // If it has gone already, there is nobody to tell.
        let _ = self.link.sender.send(&encode(&ToLearner::Refused { reason })).await;
    }
}

impl Door {
    pub fn new(listener: TcpListener, token: Token, owner: Role) -> Self {
        Self { listener, token, owner, greetings: JoinSet::new(), strangers: VecDeque::new() }
    }

    /// Waits for the next guest. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Guest {
        loop {
            tokio::select! {
                biased;
                Some(greeted) = self.greetings.join_next() => {
                    if let Ok(Some(guest)) = greeted {
                        return guest;
                    }
                }
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, address)) => self.begin_greeting(stream, address),
                    Err(cause) => {
                        tracing::warn!("cannot accept a connection: {cause}");
                        tokio::time::sleep(HEARTBEAT).await;
                    }
                }
            }
        }
    }

    fn begin_greeting(&mut self, stream: TcpStream, address: SocketAddr) {
        let token = self.token.clone();
        let owner = self.owner;
        let greeting = async move {
            let greeted = timeout(STRANGER_WAIT, greet(stream, leaves_loopback(address), &token, owner)).await;
            greeted.unwrap_or_else(|elapsed| Err(elapsed.into())).unwrap_or_else(|cause| {
                tracing::warn!("ignored a connection from {address}, which is not a learner or a shard: {cause}");
                None
            })
        };
        self.strangers.retain(|stranger| !stranger.is_finished());
        self.strangers.push_back(self.greetings.spawn(greeting));
        if self.strangers.len() > MAX_STRANGERS {
            self.strangers.pop_front().inspect(|oldest| oldest.abort());
        }
    }
}

/// Takes a connection through the handshake. It gives `None` if it has told the other side why that is refused.
pub(super) async fn greet(
    stream: TcpStream,
    must_encrypt: bool,
    token: &Token,
    owner: Role,
) -> io::Result<Option<Guest>> {
    let Some(mut link) = open(stream, must_encrypt, owner).await? else { return Ok(None) };
    let mut guest = match link.receiver.receive().await? {
        ToAggregator::Hello(hello) => Guest { link, role: Role::Learner, hello },
        ToAggregator::ShardHello(hello) => Guest { link, role: Role::Shard, hello },
        _ => return Err(no_hello()),
    };
    let Guest { link, role, hello } = &mut guest;
    let token = token.for_session(&link.binding);
    let challenge = nonce().map_err(io::Error::other)?;
    link.sender.send(&encode(&ToLearner::Challenge { nonce: challenge.clone() })).await?;
    let is_proved = match link.receiver.receive().await? {
        ToAggregator::Proof { proof } => token.accepts(Side::Learner, &challenge, &proof),
        _ => false,
    };
    if !is_proved {
        let other_cause = if link.is_encrypted() { ". If it has that, someone is intercepting the link" } else { "" };
        let reason = format!("the token is wrong; give the {role} the {owner}'s token{other_cause}");
        guest.refuse(reason).await;
        return Ok(None);
    }
    let proof = token.prove(Side::Aggregator, &hello.nonce);
    link.sender.send(&encode(&ToLearner::Welcome { proof })).await?;
    link.receiver.allow_frames_of(HANDSHAKE_FRAME_BYTES);
    Ok(Some(guest))
}

/// Checks the other side's version, and starts TLS if either side wants it.
async fn open(mut stream: TcpStream, must_encrypt: bool, owner: Role) -> io::Result<Option<Link>> {
    // Without this a short request could wait for an acknowledgement.
    stream.set_nodelay(true)?;
    let Opening::Hello { protocol, encrypts } = Opening::read(&mut stream).await? else { return Err(no_hello()) };
    if protocol != VERSION {
        let reason = format!("the {owner} speaks protocol {VERSION} and not {protocol}; use one build for both");
        tracing::warn!("refused {}: {reason}", stream.peer_addr()?);
        Opening::Refused { reason }.write(&mut stream).await?;
        return Ok(None);
    }
    let encrypts = encrypts || must_encrypt;
    Opening::Agreed { encrypts }.write(&mut stream).await?;
    let link = if encrypts { Link::encrypted(tls::accept(stream).await?)? } else { Link::plain(stream)? };
    Ok(Some(link))
}

fn no_hello() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it did not say hello")
}
