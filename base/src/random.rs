use rand::SeedableRng;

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
