use bytes::Bytes;
use fedclock_base::framed;
use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

/// The cap on a frame until the size of the run is known. The codec reserves whatever length a peer announces.
pub const HANDSHAKE_FRAME_BYTES: usize = 1 << 20;
/// The cap on a frame of a run whose frames carry clients' states or single updates, which have no size fixed in advance.
pub const LARGEST_FRAME_BYTES: usize = u32::MAX as usize;

/// An encoded message with its length in front. Clones share the bytes, so a model is encoded once for all learners.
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

/// Splits a connection into halves that can wait at the same time.
pub fn split<T: AsyncRead + AsyncWrite>(stream: T) -> (Sender<T>, Receiver<T>) {
    let (read, write) = tokio::io::split(stream);
    let codec = LengthDelimitedCodec::builder().max_frame_length(HANDSHAKE_FRAME_BYTES).new_codec();
    (Sender(write), Receiver { frames: FramedRead::new(read, codec), consumed: 0 })
}

pub struct Sender<T>(WriteHalf<T>);

impl<T: AsyncWrite> Sender<T> {
    pub async fn send(&mut self, frame: &Frame) -> io::Result<()> {
        self.0.write_all(&frame.0).await
    }
}

pub struct Receiver<T> {
    frames: FramedRead<ReadHalf<T>, LengthDelimitedCodec>,
    consumed: u64,
}

impl<T: AsyncRead> Receiver<T> {
    pub fn allow_frames_of(&mut self, bytes: usize) {
        self.frames.decoder_mut().set_max_frame_length(bytes);
    }

    /// The next message; a closed connection is an error. Nothing is lost if the future is dropped.
    pub async fn receive<M: DeserializeOwned>(&mut self) -> io::Result<M> {
        let closed = || io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed");
        let frame = self.frames.next().await.ok_or_else(closed)??;
        self.consumed += 4 + frame.len() as u64;
        let mut decoder = rmp_serde::Deserializer::from_read_ref(&frame);
        decoder.set_max_depth(16);
        M::deserialize(&mut decoder)
            .map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, format!("unreadable message: {cause}")))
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
