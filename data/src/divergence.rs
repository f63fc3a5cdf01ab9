//! How far each client's mix of labels is from that of the whole data set, as a Jensen–Shannon divergence.

/// The divergence of each client in bits, from 0 to 1. It is NaN for a client without samples.
///
/// `labels` has the labels of all clients, one client after another, and `sizes` says how many each client has.
pub(crate) fn of_each_client(mut labels: Vec<u32>, sizes: &[u32], classes: usize) -> Vec<f32> {
    let share_of_one_sample = 1.0 / labels.len() as f64;
    let mut overall_shares = vec![0.0; classes];
    for &label in &labels {
        overall_shares[label as usize] += share_of_one_sample;
    }
    let mut divergences = Vec::with_capacity(sizes.len());
    let mut rest = &mut labels[..];
    for &size in sizes {
        let own = rest.split_off_mut(..size as usize).expect("the sizes add up to the labels");
        own.sort_unstable();
        divergences.push(jensen_shannon(own, &overall_shares));
    }
    divergences
}

/// A class that has the share p at the client and q overall adds (p log(2p / (p + q)) + q log(2q / (p + q))) / 2.
///
/// That is q / 2 for a class that the client lacks, and the q of all classes add up to 1. So the sum starts from 1 / 2,
/// and only the client's own classes are visited, each to put its real term in place of q / 2.
fn jensen_shannon(sorted_labels: &[u32], overall_shares: &[f64]) -> f32 {
    if sorted_labels.is_empty() {
        return f32::NAN;
    }
    let mut corrections = 0.0;
    for class in sorted_labels.chunk_by(|a, b| a == b) {
        let p = class.len() as f64 / sorted_labels.len() as f64;
        let q = overall_shares[class[0] as usize];
        corrections += p * libm::log2(2.0 * p / (p + q)) + q * libm::log2(2.0 * q / (p + q)) - q;
    }
    // Rounding can take a divergence of 0 just below it.
    f64::max((1.0 + corrections) / 2.0, 0.0) as f32
}
