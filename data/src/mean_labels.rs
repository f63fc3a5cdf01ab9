//! The mean class number of each client's training samples.

use crate::dataset::{ClientRows, Dataset};
use crate::progress::in_parallel;
use fedclock_base::Result;

/// A synthetic sample gets its label from its features, so it must be made to be counted. At most about this many are
/// made, where a million clients hold some 400 million.
const MAX_MADE_SAMPLES: u64 = 16_000_000;
/// However many clients there are, each has this many of its samples counted.
const FEWEST_COUNTED: u32 = 16;
/// A thread takes this many clients at a time.
const CLIENTS_IN_A_TASK: usize = 256;

impl Dataset {
    /// The mean of the labels that each client trains on. It is NaN for a client without samples.
    ///
    /// If there are too many synthetic samples to make, each mean is that of the client's first ones. A client's samples
    /// are independent draws, so this estimate has no bias.
    pub fn mean_labels(&self) -> Result<Vec<f32>> {
        let most_counted = if self.stored_samples().is_some() { u32::MAX } else { most_made(&self.sizes) };
        let clients: Vec<u32> = (0..self.sizes.len() as u32).collect();
        let means = in_parallel("Averaging labels", clients.chunks(CLIENTS_IN_A_TASK), |clients| {
            Ok(clients.iter().map(|&client| self.mean_label(client, most_counted)).collect::<Vec<f32>>())
        })?;
        Ok(means.concat())
    }

    fn mean_label(&self, client: u32, most_counted: u32) -> f32 {
        let counted = self.sizes[client as usize].min(most_counted);
        let ClientRows { samples, rows } = self.client_rows(client, (0..counted).collect());
        let sum: u64 = rows.iter().map(|&row| u64::from(samples.labels[row as usize])).sum();
        (sum as f64 / f64::from(counted)) as f32
    }
}

/// The most samples that are made for any one of the synthetic clients that have these sizes.
fn most_made(sizes: &[u32]) -> u32 {
    let total: u64 = sizes.iter().map(|&size| u64::from(size)).sum();
    if total <= MAX_MADE_SAMPLES {
        return u32::MAX;
    }
    let even_share = MAX_MADE_SAMPLES / sizes.len() as u64;
    FEWEST_COUNTED.max(even_share as u32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Owners, Samples, Shape};

    #[test]
    fn stored_labels_are_averaged_by_client() {
        let train = Samples::floats(vec![0.0; 5], 1, vec![7, 0, 1, 2, 6]);
        let test = train.select(&[0]);
        let owners = Owners { ids: ["a", "b", "c"].map(Into::into).into(), train: vec![2, 0, 0, 2, 0], test: vec![] };
        let data = Dataset::of_clients(&Default::default(), 1, Shape::flat(1), train, test, owners).unwrap();
        let means = data.mean_labels().unwrap();
        assert_eq!([means[0], means[2]], [7.0 / 3.0, 4.5]);
        assert!(means[1].is_nan());
    }

    #[test]
    fn synthetic_means_are_those_of_the_flipped_labels_or_of_the_first_ones() {
        let config = toml::from_str("source = 'synthetic'\nclients = 300\nflipped_clients = 0.5").unwrap();
        let data = Dataset::load(&config, 1, &mut Vec::new()).unwrap();
        let mean = |labels: &[u32]| labels.iter().sum::<u32>() as f32 / labels.len() as f32;
        let means = data.mean_labels().unwrap();
        assert_eq!(means.len(), 300);
        for (client, actual) in (0..).zip(means) {
            let labels = data.client_labels(client);
            assert_eq!(actual, mean(&labels));
            assert_eq!(data.mean_label(client, 16), mean(&labels[..16]));
        }
    }

    #[test]
    fn only_a_large_population_is_estimated() {
        assert_eq!(most_made(&vec![400; 40_000]), u32::MAX);
        assert_eq!(most_made(&vec![400; 100_000]), 160);
        assert_eq!(most_made(&vec![400; 2_000_000]), 16);
    }
}
