//! A link is a connection whose two ends have proved to each other that they know the run's token.
//!
//! - `join` is the side that connects: a learner, or a shard.
//! - `door` is the side that listens: an aggregator, or a shard.
//! - `tls` encrypts a link that leaves loopback.

mod door;
mod join;
#[cfg(test)]
mod tests;
mod tls;

pub use door::{Door, Guest, every_address_like};
pub use join::{Parting, join, keep_serving};

use crate::{Receiver, Sender, encode, split};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::io;
use std::net::SocketAddr;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

/// The cap on a frame until the token is proved.
const STRANGER_FRAME_BYTES: usize = 4 << 10;

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// The kinds of process in a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Aggregator,
    Learner,
    Shard,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Aggregator => "aggregator",
            Self::Learner => "learner",
            Self::Shard => "shard",
        })
    }
}

pub struct Link {
    pub sender: Sender<Stream>,
    pub receiver: Receiver<Stream>,
    pub own_address: SocketAddr,
    pub peer_address: SocketAddr,
    /// The secret of the TLS session. It is empty if the link is not encrypted.
    binding: Vec<u8>,
}

impl Link {
    fn plain(stream: TcpStream) -> io::Result<Self> {
        Self::over(Either::Left(stream), Vec::new())
    }

    fn encrypted(session: tls::Session) -> io::Result<Self> {
        Self::over(Either::Right(Box::new(session.stream)), session.binding)
    }

    fn over(stream: Stream, binding: Vec<u8>) -> io::Result<Self> {
        let socket = match &stream {
            Either::Left(socket) => socket,
            Either::Right(session) => session.get_ref().0,
        };
        let own_address = socket.local_addr()?;
        let peer_address = socket.peer_addr()?;
        let (sender, mut receiver) = split(stream);
        receiver.allow_frames_of(STRANGER_FRAME_BYTES);
        Ok(Self { sender, receiver, own_address, peer_address, binding })
    }

    pub fn is_encrypted(&self) -> bool {
        !self.binding.is_empty()
    }
}

/// Whether a connection with `peer` must be encrypted.
fn leaves_loopback(peer: SocketAddr) -> bool {
    !peer.ip().to_canonical().is_loopback()
}

/// The first frame in each direction, which is never encrypted. Every version of fedclock can read a `hello` and a
/// `refused`, so any two can tell the user that they differ.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Opening {
    Hello {
        #[serde(default)]
        protocol: u32,
        #[serde(default)]
        encrypts: bool,
    },
    /// The link is encrypted from here on if either side asks for that.
    Agreed {
        encrypts: bool,
    },
    Refused {
        reason: String,
    },
}

impl Opening {
    async fn write(&self, stream: &mut TcpStream) -> io::Result<()> {
        stream.write_all(encode(self).bytes()).await
    }

    /// Reads not a byte past the frame, because what follows may be TLS.
    async fn read(stream: &mut TcpStream) -> io::Result<Self> {
        let unreadable = || io::Error::new(io::ErrorKind::InvalidData, "it does not speak fedclock's protocol");
        let len = stream.read_u32().await? as usize;
        if len > STRANGER_FRAME_BYTES {
            return Err(unreadable());
        }
        let mut frame = vec![0; len];
        stream.read_exact(&mut frame).await?;
        crate::wire::decode(&frame).or(Err(unreadable()))
    }
}
