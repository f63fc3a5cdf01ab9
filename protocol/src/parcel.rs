//! Sends a message's long tensors ahead of it in pieces, so that neither end holds them a second time as a frame.

use crate::{Frame, Packed, encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use std::io;
use std::sync::Arc;

/// The floats in one piece. So many stay in the processor's cache on their way to the socket.
const PIECE_LEN: usize = 1 << 16;

/// A message that may hold tensors as long as the model.
pub trait Message: Serialize + DeserializeOwned {
    /// Those tensors, in an order that does not depend on their lengths.
    fn tensors(&mut self) -> Vec<Tensor<'_>>;
}

/// A place for a tensor in a [`Message`].
pub enum Tensor<'a> {
    Own(&'a mut Packed<f32>),
    Shared(&'a mut Arc<Packed<f32>>),
}

impl Tensor<'_> {
    fn take_if_long(self) -> Option<Arc<Packed<f32>>> {
        match self {
            Self::Own(values) if values.len() > PIECE_LEN => Some(Arc::new(std::mem::take(values))),
            Self::Shared(values) if values.len() > PIECE_LEN => Some(std::mem::take(values)),
            _ => None,
        }
    }

    fn put(&mut self, values: Vec<f32>) {
        match self {
            Self::Own(place) => **place = Packed(values),
            Self::Shared(place) => **place = Arc::new(Packed(values)),
        }
    }
}

/// A part of a tensor of the next message.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Piece<'a> {
    /// The tensor's position in [`Message::tensors`].
    tensor: usize,
    /// The floats in the whole tensor.
    len: usize,
    #[serde(serialize_with = "as_bin")]
    values: &'a [u8],
}

fn as_bin<S: Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// A message that is ready to be sent.
#[derive(Clone, Debug)]
pub struct Parcel {
    /// Each with its position in [`Message::tensors`].
    long_tensors: Vec<(usize, Arc<Packed<f32>>)>,
    /// The message, in which those tensors are empty.
    rest: Frame,
}

impl Parcel {
    pub fn of(mut message: impl Message) -> Self {
        let places = message.tensors().into_iter().enumerate();
        let long_tensors = places.filter_map(|(position, place)| Some((position, place.take_if_long()?))).collect();
        Self { long_tensors, rest: encode(&message) }
    }

    /// Its size, without the few bytes that frame each piece.
    pub fn bytes(&self) -> usize {
        let floats: usize = self.long_tensors.iter().map(|(_, values)| values.len()).sum();
        4 * floats + self.rest.bytes().len()
    }

    /// Each frame is made only when it is asked for.
    pub fn frames(&self) -> impl Iterator<Item = Frame> + Send {
        let pieces = self.long_tensors.iter().flat_map(|(tensor, whole)| {
            let piece = |values| Piece { tensor: *tensor, len: whole.len(), values: bytemuck::cast_slice(values) };
            whole.chunks(PIECE_LEN).map(move |values| encode(&piece(values)))
        });
        pieces.chain([self.rest.clone()])
    }
}

/// The tensors that have come ahead of the next message. Only the last one may still lack pieces.
#[derive(Default)]
pub(crate) struct Arrivals(Vec<Arrival>);

struct Arrival {
    position: usize,
    len: usize,
    values: Vec<f32>,
}

impl Arrivals {
    /// All the tensors of one message may have `most_bytes` together.
    pub(crate) fn add(&mut self, piece: &Piece, most_bytes: usize) -> io::Result<()> {
        if self.0.last().is_none_or(Arrival::is_whole) {
            let earlier: usize = self.0.iter().map(|arrival| arrival.len).sum();
            if piece.len <= PIECE_LEN || piece.len.saturating_add(earlier) > most_bytes / 4 {
                return Err(unfitting());
            }
            self.0.push(Arrival { position: piece.tensor, len: piece.len, values: Vec::with_capacity(piece.len) });
        }
        let arrival = self.0.last_mut().expect("one has been added");
        let (floats, stray_bytes) = piece.values.as_chunks::<4>();
        let is_of_that_tensor = (piece.tensor, piece.len) == (arrival.position, arrival.len);
        if !is_of_that_tensor || !stray_bytes.is_empty() || arrival.values.len() + floats.len() > arrival.len {
            return Err(unfitting());
        }
        arrival.values.extend(floats.iter().map(|&bytes| f32::from_le_bytes(bytes)));
        Ok(())
    }

    pub(crate) fn move_into(&mut self, message: &mut impl Message) -> io::Result<()> {
        let mut places = message.tensors();
        for arrival in self.0.drain(..) {
            let place = places.get_mut(arrival.position).filter(|_| arrival.is_whole());
            place.ok_or_else(unfitting)?.put(arrival.values);
        }
        Ok(())
    }
}

impl Arrival {
    fn is_whole(&self) -> bool {
        self.values.len() == self.len
    }
}

fn unfitting() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the pieces of a tensor do not fit their message or its limit")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Delivered, ToAggregator, split};

    fn delivered(sum_len: usize, control_len: usize) -> ToAggregator {
        let sum = (0..sum_len).map(|index| index as f32).collect();
        let control_change = (0..control_len).map(|index| -(index as f32)).collect();
        ToAggregator::Delivered(Delivered { sum, control_change, deliveries: vec![None], busy_s: 1.0 })
    }

    async fn receive(frames: &[Frame], most_bytes: usize) -> io::Result<ToAggregator> {
        let bytes: Vec<u8> = frames.iter().flat_map(Frame::bytes).copied().collect();
        let (_, mut receiver) = split(io::Cursor::new(bytes));
        receiver.allow_frames_of(most_bytes);
        receiver.receive_whole().await
    }

    #[tokio::test]
    async fn long_tensors_travel_in_small_frames_and_arrive_whole() {
        for (sum_len, control_len, count) in [(3, PIECE_LEN, 1), (0, PIECE_LEN + 1, 3), (2 * PIECE_LEN, 200_000, 7)] {
            let frames: Vec<Frame> = Parcel::of(delivered(sum_len, control_len)).frames().collect();
            assert_eq!(frames.len(), count);
            assert!(frames.iter().all(|frame| frame.bytes().len() < 4 * PIECE_LEN + 200));
            assert!(receive(&frames, 1 << 22).await.unwrap() == delivered(sum_len, control_len));
        }
    }

    #[tokio::test]
    async fn pieces_that_are_missing_misplaced_or_past_the_limit_are_errors() {
        let frames: Vec<Frame> = Parcel::of(delivered(2 * PIECE_LEN, 2 * PIECE_LEN)).frames().collect();
        let picked = |places: &[usize]| places.iter().map(|&place| frames[place].clone()).collect::<Vec<_>>();
        let without_a_place = [picked(&[0, 1]), vec![encode(&ToAggregator::Stored)]].concat();
        for (frames, most_bytes) in [
            (picked(&[0, 1, 2, 4]), 1 << 22),
            (picked(&[0, 2, 1, 3, 4]), 1 << 22),
            (without_a_place, 1 << 22),
            (picked(&[0, 1, 2, 3, 4]), 15 * PIECE_LEN),
        ] {
            assert!(receive(&frames, most_bytes).await.unwrap_err().to_string().contains("pieces of a tensor"));
        }
    }
}
