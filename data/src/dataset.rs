//! Where samples come from, and which client holds which.

use crate::config::{DataConfig, Normalize, Source};
use crate::loaded::{Classes, Loaded, Owners};
use crate::samples::{Features, Samples, Shape};
use crate::sources::cifar::{self, Variant};
use crate::sources::{csv, idx, images, leaf, npz, parquet};
use crate::synthetic::{self, Synthetic};
use crate::{partition, progress};
use fedclock_base::{Error, Input, Invalid, Purpose, Result, Unused, stream};
use fedclock_protocol::MAX_TEST_SAMPLES;
use ndarray::Array2;
use rand::RngExt;
use rand::seq::SliceRandom;
use std::borrow::Cow;

/// Above this many synthetic samples, counting every label would take longer than most runs.
const DIVERGENCE_LIMIT: u64 = 2_000_000;
/// Enough samples to rank a client by its loss.
const PROBE_LIMIT: u64 = 1000;

enum Training {
    /// Client `c` holds the rows `members[starts[c]..starts[c + 1]]`.
    Stored {
        samples: Samples,
        members: Vec<u32>,
        starts: Vec<usize>,
    },
    OnDemand(Synthetic),
}

pub struct Dataset {
    pub shape: Shape,
    pub classes: usize,
    /// Only where the labels stand for more than numbers.
    pub class_names: Option<Vec<String>>,
    /// The features are the positions of characters in an alphabet of `classes`, and the label is the next one.
    pub is_text: bool,
    /// Per channel, `[a, b]` such that the model sees a × stored value + b.
    pub scaling: Vec<[f32; 2]>,
    pub sizes: Vec<u32>,
    pub client_ids: Option<Vec<String>>,
    /// What evaluations run on: the test set, or the validation set in its place.
    pub test: Samples,
    pub test_clients: Vec<u32>,
    /// The share of the data that became the test set, if it had none.
    pub held_out: Option<f64>,
    /// The clients whose training labels are all wrong, in rising order.
    pub flipped: Vec<u32>,
    /// The settings that turned out to have no effect on this data.
    pub unused: Unused,
    training: Training,
}

impl Dataset {
    pub fn load(config: &DataConfig, run_seed: u64, inputs: &mut Vec<Input>) -> Result<Self> {
        let seed = config.seed.unwrap_or(run_seed);
        let mut loaded = match (config.source, &config.path) {
            (Some(Source::Npz), Some(path)) => npz::read(path, inputs)?,
            (Some(Source::Leaf), Some(path)) => leaf::read(config, path, inputs)?,
            (Some(Source::Cifar10), Some(path)) => cifar::read(Variant::Ten, path, inputs)?,
            (Some(Source::Cifar100), Some(path)) => cifar::read(Variant::of_cifar100(config)?, path, inputs)?,
            (Some(Source::Parquet), Some(path)) => parquet::read(config, path, inputs)?,
            (Some(Source::Images), Some(path)) => images::read(config, path, inputs)?,
            (Some(Source::Csv), Some(path)) => csv::read(config, path, inputs)?,
            (Some(Source::Mnist | Source::FashionMnist), Some(path)) => idx::read(config.source_name(), path, inputs)?,
            (Some(Source::Mnist | Source::FashionMnist), None) => {
                idx::read(config.source_name(), &idx::locate(config.source_name())?, inputs)?
            }
            _ => return Self::synthetic(config, seed),
        };
        config.shape().map_or(Ok(()), |shape| loaded.reshape(shape))?;
        let unused = config.unused_by(&loaded);
        let (largest, count) =
            (loaded.train.labels.iter().max().map_or(0, |&label| label as usize), loaded.train.len());
        if largest > count.max(1000) {
            tracing::warn!("labels count from 0, so the label {largest} makes more classes than there are samples");
        }
        let held_out = (loaded.test.is_empty()).then(|| config.holdout());
        if let Some(share) = held_out {
            loaded.hold_out(share, seed)?;
            progress::note(format_args!(
                "The data has no test split, so {} of its {} samples are held out (data.holdout = {share}, seed {seed})",
                loaded.test.len(),
                loaded.test.len() + loaded.train.len()
            ));
        }
        Ok(Self { held_out, unused, ..Self::stored(config, seed, loaded)? })
    }

    fn synthetic(config: &DataConfig, seed: u64) -> Result<Self> {
        let source = Synthetic::new(config.synthetic, seed);
        let (sizes, test, test_clients) = source.split(config.clients, config.validation);
        let shape = Shape::flat(synthetic::FEATURES);
        check_test_size(test.len())?;
        Ok(Self {
            scaling: scaling(config, shape, &test)?,
            classes: synthetic::CLASSES,
            class_names: None,
            is_text: false,
            held_out: None,
            client_ids: None,
            unused: Unused::default(),
            flipped: choose_flipped(config, seed, sizes.len()),
            training: Training::OnDemand(source),
            shape,
            sizes,
            test,
            test_clients,
        })
    }

    /// Noise with five classes, for trying a back end: clients of these sizes, and `test` samples.
    pub fn random(shape: Shape, sizes: &[usize], test: usize) -> Result<Self> {
        let mut rng = stream(1, Purpose::Partition, [0, 0]);
        // A third of the values are zero if a sample's length is even, and none if it is odd.
        let shift = (shape.len() % 2) as f32 / 2.0;
        let mut samples = |count: usize| Samples {
            features: Features::Floats(Array2::from_shape_simple_fn((count, shape.len()), || {
                rng.random_range(-1.0..2.0f32).max(0.0) - shift
            })),
            labels: (0..count as u32).map(|row| (4 + 3 * row) % 5).collect(),
        };
        let owners: Vec<u32> = (0..).zip(sizes).flat_map(|(client, &size)| vec![client; size]).collect();
        let (train, test) = (samples(owners.len()), samples(test));
        let owners =
            Owners { ids: (0..sizes.len()).map(|id| id.to_string()).collect(), train: owners, test: Vec::new() };
        Self::stored(
            &DataConfig::default(),
            1,
            Loaded { shape, classes: Classes::Numbered, train, test, owners: Some(owners) },
        )
    }

    pub fn stored(config: &DataConfig, seed: u64, loaded: Loaded) -> Result<Self> {
        let Loaded { shape, classes, mut train, mut test, mut owners } = loaded;
        let is_text = matches!(classes, Classes::Characters(_));
        let class_names = classes.names();
        let largest = train.labels.iter().chain(&test.labels).max().map_or(0, |&label| label as usize + 1);
        let classes = class_names.as_ref().map_or(largest, Vec::len);
        let mut rows: Vec<u32> = (0..train.len() as u32).collect();
        if config.validation > 0.0 {
            rows.shuffle(&mut stream(seed, Purpose::Validation, [0, 0]));
            let held = rows.split_off(rows.len() - (config.validation * rows.len() as f64).round() as usize);
            rows.sort_unstable();
            test = train.select(&held);
            if let Some(owners) = &mut owners {
                owners.test = held.iter().map(|&row| owners.train[row as usize]).collect();
            }
        }
        check_test_size(test.len())?;
        let (clients, mut assigned) = match &owners {
            Some(owners) => (owners.ids.len(), rows.iter().map(|&row| (owners.train[row as usize], row)).collect()),
            None => (config.clients, partition::assign(config, seed, rows, &train.labels)),
        };
        assigned.sort_unstable();
        let flipped = choose_flipped(config, seed, clients);
        for &(_, row) in assigned.iter().filter(|(owner, _)| flipped.binary_search(owner).is_ok()) {
            flip(&mut train.labels[row as usize], classes);
        }
        let starts: Vec<usize> =
            (0..=clients as u32).map(|client| assigned.partition_point(|&(owner, _)| owner < client)).collect();
        let (client_ids, test_clients) = owners.map_or((None, Vec::new()), |owners| (Some(owners.ids), owners.test));
        Ok(Self {
            scaling: if is_text { vec![[1.0, 0.0]; shape.channels] } else { scaling(config, shape, &test)? },
            sizes: starts.array_windows().map(|[start, end]| (end - start) as u32).collect(),
            training: Training::Stored {
                samples: train,
                members: assigned.iter().map(|pair| pair.1).collect(),
                starts,
            },
            shape,
            classes,
            class_names,
            is_text,
            held_out: None,
            unused: Unused::default(),
            flipped,
            client_ids,
            test,
            test_clients,
        })
    }

    /// How much of the model's input is exactly zero, judged by the first training values.
    pub fn share_of_zeros(&self) -> f64 {
        const LOOK: usize = 100_000;
        let zeros: Vec<bool> = match self.stored_samples().map(|samples| &samples.features) {
            _ if self.scaling.iter().any(|&[_, shift]| shift != 0.0) => return 0.0,
            Some(Features::Bytes(table)) => table.iter().take(LOOK).map(|&x| x == 0).collect(),
            Some(Features::Floats(table)) => table.iter().take(LOOK).map(|&x| x == 0.0).collect(),
            None => return 0.0,
        };
        zeros.iter().filter(|&&zero| zero).count() as f64 / zeros.len() as f64
    }

    /// The table that every client's rows are in, unless samples are made on demand.
    pub fn stored_samples(&self) -> Option<&Samples> {
        match &self.training {
            Training::Stored { samples, .. } => Some(samples),
            Training::OnDemand(_) => None,
        }
    }

    /// Turns positions in a client's data into a table and rows of it.
    pub fn client_rows(&self, client: u32, mut order: Vec<u32>) -> (Cow<'_, Samples>, Vec<u32>) {
        let size = self.sizes[client as usize];
        match &self.training {
            Training::Stored { samples, members, starts } => {
                let members = &members[starts[client as usize]..];
                order.iter_mut().for_each(|place| *place = members[*place as usize]);
                (Cow::Borrowed(samples), order)
            }
            Training::OnDemand(source) => {
                // Only the samples that are needed are made, each once.
                let mut made: Vec<u32> = (0..size.min(order.len() as u32)).collect();
                if order.len() < size as usize {
                    std::mem::swap(&mut made, &mut order);
                }
                let mut samples = source.samples(made.into_iter().map(|place| (client, place)));
                if self.flipped.binary_search(&client).is_ok() {
                    samples.labels.iter_mut().for_each(|label| flip(label, self.classes));
                }
                (Cow::Owned(samples), order)
            }
        }
    }

    pub fn probe_samples(&self, client: u32) -> Samples {
        let (samples, rows) = self.client_rows(client, probe_rows(self.sizes[client as usize]));
        samples.select(&rows)
    }

    /// The Jensen–Shannon divergence of each client's labels from all training labels, in bits. NaN for an empty client.
    pub fn label_divergence(&self) -> Vec<f32> {
        let total: u64 = self.sizes.iter().map(|&size| u64::from(size)).sum();
        if matches!(self.training, Training::OnDemand(_)) && total > DIVERGENCE_LIMIT {
            return Vec::new();
        }
        let mut labels = Vec::new();
        for (client, &size) in (0..).zip(&self.sizes) {
            let (samples, rows) = self.client_rows(client, (0..size).collect());
            labels.extend(rows.iter().map(|&row| samples.labels[row as usize]));
        }
        let mut whole = vec![0.0; self.classes];
        labels.iter().for_each(|&label| whole[label as usize] += 1.0 / total as f64);
        let mut rest = &mut labels[..];
        let divergences = self.sizes.iter().map(|&size| {
            let own = rest.split_off_mut(..size as usize).expect("the sizes add up to the labels");
            own.sort_unstable();
            // Each class adds (p log(2p / (p + q)) + q log(2q / (p + q))) / 2, which is q / 2 where p is 0.
            let present = own.chunk_by(|a, b| a == b).map(|run| {
                let (p, q) = (run.len() as f64 / f64::from(size), whole[run[0] as usize]);
                p * libm::log2(2.0 * p / (p + q)) + q * libm::log2(2.0 * q / (p + q)) - q
            });
            if size == 0 { f32::NAN } else { ((1.0 + present.sum::<f64>()) / 2.0).max(0.0) as f32 }
        });
        divergences.collect()
    }
}

/// The positions on which a client's loss is judged: all of them, or [`PROBE_LIMIT`] evenly spaced ones.
pub fn probe_rows(size: u32) -> Vec<u32> {
    let (size, count) = (u64::from(size), PROBE_LIMIT.min(size.into()));
    (0..count).map(|i| (i * size / count) as u32).collect()
}

fn choose_flipped(config: &DataConfig, seed: u64, clients: usize) -> Vec<u32> {
    let count = (config.flipped_clients * clients as f64).round() as usize;
    let chosen = rand::seq::index::sample(&mut stream(seed, Purpose::Flips, [0, 0]), clients, count);
    let mut chosen: Vec<u32> = chosen.iter().map(|client| client as u32).collect();
    chosen.sort_unstable();
    chosen
}

/// Moves a label on to the next class, so that it is never right.
fn flip(label: &mut u32, classes: usize) {
    *label = (*label + 1) % classes as u32;
}

fn check_test_size(samples: usize) -> Result<()> {
    match samples {
        0 => Err(Invalid::new("data.validation", "is too small to hold out any sample").into()),
        1..=MAX_TEST_SAMPLES => Ok(()),
        _ => Err(Error::Input(format!("there are {samples} test samples, and the limit is {MAX_TEST_SAMPLES}"))),
    }
}

fn scaling(config: &DataConfig, shape: Shape, samples: &Samples) -> Result<Vec<[f32; 2]>> {
    let unit = if matches!(samples.features, Features::Bytes(_)) { 1.0 / 255.0 } else { 1.0 };
    let Normalize { mean, std } = config.normalize.clone().unwrap_or(Normalize { mean: vec![0.0], std: vec![1.0] });
    if let Some(given) = [mean.len(), std.len()].into_iter().find(|&given| given != 1 && given != shape.channels) {
        let problem = format!("has {given} values, but the data has {shape}; give 1 or {}", shape.channels);
        return Err(Invalid::new("data.normalize", problem).into());
    }
    let pairs = mean.iter().cycle().zip(std.iter().cycle()).take(shape.channels);
    Ok(pairs.map(|(mean, std)| [(unit / std) as f32, (-mean / std) as f32]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sample `i` has the one feature `i`.
    fn dataset(settings: &str, labels: &[u32], owners: Option<Vec<u32>>) -> Result<Dataset> {
        let features = Features::Floats(Array2::from_shape_fn((labels.len(), 1), |(row, _)| row as f32));
        let train = Samples { features, labels: labels.to_vec() };
        let owners = owners.map(|train| Owners { ids: vec!["a".into(), "b".into(), "c".into()], train, test: vec![] });
        let loaded =
            Loaded { shape: Shape::flat(1), classes: Classes::Numbered, test: train.select(&[0]), train, owners };
        Dataset::stored(&toml::from_str(settings).unwrap(), 1, loaded)
    }

    #[test]
    fn named_clients_are_kept_and_their_divergence_matches_the_formula() {
        let data = dataset("clients = 50", &[0, 1, 0, 1], Some(vec![0, 1, 1, 1])).unwrap();
        assert_eq!(data.sizes, [1, 3, 0]);
        assert_eq!(data.client_rows(1, vec![2, 0]).1, [3, 1]);
        // H(3/4, 1/4) − 1/2, and H(5/12, 7/12) − (H(1/3, 2/3) + 1) / 2.
        let divergence = data.label_divergence();
        assert!((divergence[0] - 0.311_278).abs() < 1e-6 && (divergence[1] - 0.020_721).abs() < 1e-6);
        assert!(divergence[2].is_nan());
    }

    #[test]
    fn validation_samples_leave_training_and_replace_the_test_set() {
        let data = dataset("clients = 1\nvalidation = 0.2", &[0; 50], None).unwrap();
        let Features::Floats(held) = &data.test.features else { panic!() };
        let mut seen = data.client_rows(0, (0..40).collect()).1;
        seen.extend(held.iter().map(|&value| value as u32));
        seen.sort_unstable();
        assert_eq!((data.sizes[0], seen), (40, (0..50).collect()));
        assert!(dataset("validation = 0.001", &[0; 50], None).is_err());
    }

    #[test]
    fn flipping_moves_every_training_label_of_its_share_of_clients_and_no_other() {
        let labels: Vec<u32> = (0..200).map(|row| row % 10).collect();
        let stored = |settings: &str| dataset(settings, &labels, None).unwrap();
        let on_demand = |settings: &str| Dataset::synthetic(&toml::from_str(settings).unwrap(), 1).unwrap();
        for load in [&stored as &dyn Fn(&str) -> Dataset, &on_demand] {
            let [clean, dirty] =
                [0.0, 0.3].map(|share| load(&format!("clients = 10\nvalidation = 0.1\nflipped_clients = {share}")));
            assert!(dirty.flipped.len() == 3 && clean.test == dirty.test);
            for client in 0..10 {
                let shift = u32::from(dirty.flipped.contains(&client));
                let expected = clean.probe_samples(client).labels.into_iter().map(|label| (label + shift) % 10);
                assert!(expected.eq(dirty.probe_samples(client).labels));
            }
        }
    }

    #[test]
    fn normalize_needs_one_value_or_one_a_channel() {
        assert_eq!(dataset("normalize = { mean = [1], std = [4] }", &[0], None).unwrap().scaling, [[0.25, -0.25]]);
        assert!(dataset("normalize = { mean = [1, 2], std = [4] }", &[0], None).is_err());
    }
}
