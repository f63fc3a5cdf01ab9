use crate::parcel::{Arrivals, Piece};
use crate::{HEARTBEAT, Message, Parcel};
use bytes::{Bytes, BytesMut};
use fedclock_base::framed;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

/// The cap on a frame until the size of the run is known. The codec reserves whatever length a peer announces.
pub const HANDSHAKE_FRAME_BYTES: usize = 1 << 20;
/// The cap on a frame of a run whose frames carry clients' states or single updates, which have no size fixed in advance.
pub const LARGEST_FRAME_BYTES: usize = u32::MAX as usize;

/// The buffer that a larger frame was read into is not kept for the next one.
const KEPT_BUFFER_BYTES: usize = 16 << 20;

/// An encoded message with its length in front. Clones share the bytes.
#[derive(Clone, Debug)]
pub struct Frame(Bytes);

impl Frame {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

pub fn encode(message: &impl Serialize) -> Frame {
    Frame(framed(message).expect("the limits on clients and parameters keep frames under 4 GiB").into())
}

pub(crate) fn decode<'a, M: Deserialize<'a>>(frame: &'a [u8]) -> io::Result<M> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(frame);
    decoder.set_max_depth(16);
    M::deserialize(&mut decoder)
        .map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, format!("unreadable message: {cause}")))
}

/// Splits a connection into halves that can wait at the same time.
pub fn split<T: AsyncRead + AsyncWrite>(stream: T) -> (Sender<T>, Receiver<T>) {
    let (read, write) = tokio::io::split(stream);
    let codec = LengthDelimitedCodec::builder().max_frame_length(HANDSHAKE_FRAME_BYTES).new_codec();
    (Sender(write), Receiver { frames: FramedRead::new(read, codec), consumed: 0, arrivals: Arrivals::default() })
}

pub struct Sender<T>(WriteHalf<T>);

impl<T: AsyncWrite> Sender<T> {
    pub async fn send(&mut self, frame: &Frame) -> io::Result<()> {
        self.0.write_all(&frame.0).await?;
        self.0.flush().await
    }

    #[doc(hidden)]
    pub async fn send_whole(&mut self, parcel: &Parcel) -> io::Result<()> {
        for frame in parcel.frames() {
            self.send(&frame).await?;
        }
        Ok(())
    }
}

pub struct Receiver<T> {
    frames: FramedRead<ReadHalf<T>, LengthDelimitedCodec>,
    consumed: u64,
    arrivals: Arrivals,
}

impl<T: AsyncRead> Receiver<T> {
    pub fn allow_frames_of(&mut self, bytes: usize) {
        self.frames.decoder_mut().set_max_frame_length(bytes);
    }

    /// The next message; a closed connection is an error. Nothing is lost if the future is dropped.
    pub async fn receive<M: DeserializeOwned>(&mut self) -> io::Result<M> {
        decode(&self.next_frame().await?)
    }

    /// As [`Self::receive`], for a message that was sent as a [`Parcel`].
    #[doc(hidden)]
    pub async fn receive_whole<M: Message>(&mut self) -> io::Result<M> {
        loop {
            let frame = self.next_frame().await?;
            let Ok(piece) = decode::<Piece>(&frame) else {
                let mut message = decode(&frame)?;
                self.arrivals.move_into(&mut message)?;
                return Ok(message);
            };
            self.arrivals.add(&piece, self.frames.decoder().max_frame_length())?;
        }
    }

    /// As [`Self::receive_whole`], but it fails once not a byte has come for the time of `silence`.
    ///
    /// That time is counted in short waits and not by the clock, so a process that was suspended blames nobody for it.
    #[doc(hidden)]
    pub async fn receive_unless_silent<M: Message>(&mut self, silence: Duration) -> io::Result<M> {
        let progress = |this: &Self| this.consumed + this.bytes_pending() as u64;
        let mut silent_for = Duration::ZERO;
        while silent_for < silence {
            let before = progress(self);
            if let Ok(message) = timeout(HEARTBEAT, self.receive_whole()).await {
                return message;
            }
            silent_for = if progress(self) == before { silent_for + HEARTBEAT } else { Duration::ZERO };
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("it was silent for {} s", silence.as_secs())))
    }

    async fn next_frame(&mut self) -> io::Result<BytesMut> {
        let frame = match self.frames.next().await {
            Some(Err(cause)) if cause.kind() == io::ErrorKind::UnexpectedEof => return Err(closed()),
            Some(frame) => frame?,
            None => return Err(closed()),
        };
        self.consumed += 4 + frame.len() as u64;
        if frame.len() > KEPT_BUFFER_BYTES {
            let buffer = self.frames.read_buffer_mut();
            *buffer = BytesMut::from(&buffer[..]);
        }
        Ok(frame)
    }

    /// The size of all the frames received so far.
    pub fn bytes_received(&self) -> u64 {
        self.consumed
    }

    /// How much of the next frame has come, which shows that a slow peer is not a silent one.
    pub fn bytes_pending(&self) -> usize {
        self.frames.read_buffer().len()
    }
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Packed, ToAggregator, ToLearner};

    async fn receive(bytes: &[u8]) -> io::Result<ToAggregator> {
        split(io::Cursor::new(bytes.to_vec())).1.receive().await
    }

    #[test]
    fn a_frame_is_a_big_endian_length_and_a_map_with_little_endian_tensors() {
        let model = ToLearner::Model { version: 3, oldest: 2, weights: Packed(vec![1.0, -2.0]).into() };
        let expected = b"\0\0\0\x2f\x84\xa4type\xa5model\xa7version\x03\xa6oldest\x02\
                         \xa7weights\xc4\x08\0\0\x80\x3f\0\0\0\xc0";
        assert_eq!(encode(&model).bytes(), expected);
    }

    #[tokio::test]
    async fn messages_survive_the_trip() {
        let reports = vec![None, Some(crate::Report { loss: 0.1, utility: 7.0 })];
        let message = ToAggregator::Trained { sum: Packed(vec![0.5, f32::MIN_POSITIVE]), reports, busy_s: 1.0 };
        assert_eq!(receive(encode(&message).bytes()).await.unwrap(), message);
    }

    #[tokio::test]
    async fn oversized_truncated_and_garbled_frames_are_errors() {
        for (bytes, cause) in [
            (&b"\xff\xff\xff\xff"[..], "too big"),
            (b"\0\0\0\x09\x81", "remaining"),
            (b"\0\0\0\x02hi", "unreadable"),
            (b"\0\0\0\x24\x83\xa4type\xa9evaluated\xa6losses\xc4\x01x\xa5ranks\xc4\x00\0\0", "4-byte"),
            (b"", "closed"),
        ] {
            let error = receive(bytes).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
