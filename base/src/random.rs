use rand::{Rng as _, SeedableRng};

/// A generator whose output is the same on every platform.
pub type Rng = rand_chacha::ChaCha8Rng;

/// What a random stream is for. The numbers are part of every result, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    Capacity = 1,
    Availability = 2,
    Sampling = 3,
    UtilityNoise = 4,
    Partition = 5,
    Validation = 6,
    InitialWeights = 7,
    Batches = 8,
    Dropout = 9,
    SyntheticSizes = 10,
    SyntheticClient = 11,
    SyntheticSample = 12,
    StandIn = 13,
    Flips = 14,
    HoldOut = 15,
    Jitter = 16,
    Dealing = 17,
    Attackers = 18,
    AttackNoise = 19,
    Compression = 20,
    PrivacyNoise = 21,
    Aggregation = 22,
    TestDealing = 23,
    Augmentation = 24,
}

/// The stream for one seed, purpose and key, such as `[round, 0]` or `[client, launch]`.
///
/// Streams are independent, so using one never shifts another.
pub fn stream(seed: u64, purpose: Purpose, key: [u64; 2]) -> Rng {
    let mut bytes = [0; 32];
    for (slot, word) in bytes.chunks_exact_mut(8).zip([seed, purpose as u64, key[0], key[1]]) {
        slot.copy_from_slice(&word.to_le_bytes());
    }
    Rng::from_seed(bytes)
}

/// One step of a Fisher–Yates shuffle: swaps one of the `items` from `place` on into that place, and returns it.
///
/// It is written out so that neither a new version of `rand` nor a program in another language can change the draw.
#[doc(hidden)]
#[inline]
pub fn shuffle_step(items: &mut [u32], place: usize, rng: &mut Rng) -> u32 {
    // The high half of this product is a number below `remaining`.
    let remaining = items.len() - place;
    let ahead = (u128::from(rng.next_u64()) * remaining as u128) >> 64;
    items.swap(place, place + ahead as usize);
    items[place]
}
