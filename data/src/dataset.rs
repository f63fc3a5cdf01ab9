//! A data set that is ready for a run, and the ways to get at its clients' samples. The module `prepare` makes one.

use crate::divergence;
use crate::flips::flip;
use crate::samples::{Features, Samples, Shape};
use crate::synthetic::{SampleId, Synthetic};
use fedclock_base::Unused;
use std::borrow::Cow;

/// Above this many synthetic samples, making them all to count their labels would take longer than most runs.
const MAX_COUNTED_SAMPLES: u64 = 2_000_000;
/// This many samples are enough to rank a client by its loss.
const MAX_PROBE_SAMPLES: u64 = 1000;

/// The training samples of every client, and the samples that evaluations run on.
///
/// Clients are numbered from 0. A *position* counts within one client's samples, and a *row* within a table.
pub struct Dataset {
    pub shape: Shape,
    /// The number of classes.
    pub classes: usize,
    /// The name of each class, if the labels stand for more than numbers.
    pub class_names: Option<Vec<String>>,
    /// Whether a sample is a run of characters, each as its class, and its label is the character that comes next.
    pub is_text: bool,
    /// For each channel, `[factor, shift]`. The model sees factor × stored value + shift.
    pub scaling: Vec<[f32; 2]>,
    /// The number of training samples of each client.
    pub sizes: Vec<u32>,
    /// The id of each client, if the data names its clients.
    pub client_ids: Option<Vec<String>>,
    /// What evaluations run on: the test set, or the validation set in its place.
    pub test: Samples,
    /// The client of each sample in `test`. This is empty if the data does not say.
    pub test_clients: Vec<u32>,
    /// The share of the data that became the test set, if it had no test split.
    pub held_out: Option<f64>,
    /// The clients whose training labels are all wrong, in rising order.
    pub flipped: Vec<u32>,
    /// The settings that turned out to have no effect on this data.
    pub unused: Unused,
    pub(crate) training: Training,
}

/// Where the training samples are.
pub(crate) enum Training {
    /// They are all in one table, of which client `c` holds the rows `rows[starts[c]..starts[c + 1]]`.
    Stored { samples: Samples, rows: Vec<u32>, starts: Vec<usize> },
    /// They are made whenever they are needed.
    OnDemand(Synthetic),
}

/// Some samples of one client, as rows of a table. A row may come more than once.
pub struct ClientRows<'a> {
    /// The data set's own table, or one that was just made for these samples.
    pub samples: Cow<'a, Samples>,
    pub rows: Vec<u32>,
}

impl Dataset {
    /// The table that has every client's samples, unless they are made on demand.
    #[inline]
    pub fn stored_samples(&self) -> Option<&Samples> {
        match &self.training {
            Training::Stored { samples, .. } => Some(samples),
            Training::OnDemand(_) => None,
        }
    }

    /// The client's samples at these positions, in this order.
    pub fn client_rows(&self, client: u32, mut positions: Vec<u32>) -> ClientRows<'_> {
        match &self.training {
            Training::Stored { samples, rows, starts } => {
                let own_rows = &rows[starts[client as usize]..];
                // The vector is reused: each position gives way to its row.
                for position in &mut positions {
                    *position = own_rows[*position as usize];
                }
                ClientRows { samples: Cow::Borrowed(samples), rows: positions }
            }
            Training::OnDemand(source) => self.make_rows(source, client, positions),
        }
    }

    /// Makes the samples that were asked for, or all of the client's samples once if that is less work.
    fn make_rows(&self, source: &Synthetic, client: u32, positions: Vec<u32>) -> ClientRows<'_> {
        let size = self.sizes[client as usize];
        let id = |position| SampleId { client, position };
        let mut samples;
        let rows;
        if positions.len() < size as usize {
            rows = (0..positions.len() as u32).collect();
            samples = source.samples(positions.into_iter().map(id));
        } else {
            rows = positions;
            samples = source.samples((0..size).map(id));
        }
        if self.flipped.binary_search(&client).is_ok() {
            for label in &mut samples.labels {
                flip(label, self.classes);
            }
        }
        ClientRows { samples: Cow::Owned(samples), rows }
    }

    /// The client's samples at its [`probe_positions`].
    pub fn probe_samples(&self, client: u32) -> Samples {
        let positions = probe_positions(self.sizes[client as usize]);
        let ClientRows { samples, rows } = self.client_rows(client, positions);
        samples.select(&rows)
    }

    /// The labels of all the client's training samples.
    pub fn client_labels(&self, client: u32) -> Vec<u32> {
        let size = self.sizes[client as usize];
        let ClientRows { samples, rows } = self.client_rows(client, (0..size).collect());
        rows.into_iter().map(|row| samples.labels[row as usize]).collect()
    }

    /// The Jensen–Shannon divergence of each client's labels from all training labels, in bits. It is NaN for a client
    /// without samples. The list is empty if there are too many synthetic samples to count.
    pub fn label_divergence(&self) -> Vec<f32> {
        let total: u64 = self.sizes.iter().map(|&size| u64::from(size)).sum();
        if matches!(self.training, Training::OnDemand(_)) && total > MAX_COUNTED_SAMPLES {
            return Vec::new();
        }
        let mut labels = Vec::with_capacity(total as usize);
        for client in 0..self.sizes.len() as u32 {
            labels.extend(self.client_labels(client));
        }
        divergence::of_each_client(labels, &self.sizes, self.classes)
    }

    /// The share of the model's input that is exactly zero, judged by the first values of the training table.
    pub fn share_of_zeros(&self) -> f64 {
        const VALUES_LOOKED_AT: usize = 100_000;
        let Some(samples) = self.stored_samples() else { return 0.0 };
        // After a shift, a stored zero does not reach the model as one.
        if self.scaling.iter().any(|&[_, shift]| shift != 0.0) {
            return 0.0;
        }
        let is_zero: Vec<bool> = match &samples.features {
            Features::Bytes(table) => table.rows().flatten().take(VALUES_LOOKED_AT).map(|&value| value == 0).collect(),
            Features::Floats(table) => {
                table.rows().flatten().take(VALUES_LOOKED_AT).map(|&value| value == 0.0).collect()
            }
        };
        let zeros = is_zero.iter().filter(|&&zero| zero).count();
        zeros as f64 / is_zero.len() as f64
    }
}

/// The positions at which the loss of a client with `size` samples is measured: all of them, or for a large client
/// 1,000 evenly spaced ones.
pub fn probe_positions(size: u32) -> Vec<u32> {
    let size = u64::from(size);
    let count = size.min(MAX_PROBE_SAMPLES);
    (0..count).map(|pick| (pick * size / count) as u32).collect()
}
