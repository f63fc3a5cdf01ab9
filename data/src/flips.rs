//! Label flipping: the clients that `data.flipped_clients` asks for train on labels that are all wrong.

use fedclock_base::{Purpose, stream};

/// Draws `share` of the clients. Returns their numbers in rising order.
pub(crate) fn choose_clients(share: f64, clients: usize, seed: u64) -> Vec<u32> {
    let count = (share * clients as f64).round() as usize;
    let mut rng = stream(seed, Purpose::Flips, [0, 0]);
    let drawn = rand::seq::index::sample(&mut rng, clients, count);
    let mut chosen: Vec<u32> = drawn.iter().map(|client| client as u32).collect();
    chosen.sort_unstable();
    chosen
}

/// Moves a label on to the next class, and that of the last class to the first.
pub(crate) fn flip(label: &mut u32, classes: usize) {
    *label = (*label + 1) % classes as u32;
}
