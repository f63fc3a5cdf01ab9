//! Makes a [`Dataset`]: sets samples aside for evaluation, and divides the others among the clients.

use crate::config::{DataConfig, Normalize};
use crate::dataset::{Dataset, Training};
use crate::loaded::{Classes, Loaded, Owners};
use crate::partition::{self, Assignment};
use crate::samples::{Samples, Shape};
use crate::synthetic::{self, Population, Synthetic};
use crate::{flips, progress, sources};
use fedclock_base::{Error, Input, Invalid, Purpose, Result, Unused, stream};
use fedclock_protocol::MAX_TEST_SAMPLES;
use rand::seq::SliceRandom;

impl Dataset {
    /// Loads the data of a validated `config`, and adds the files that were read to `inputs`.
    pub fn load(config: &DataConfig, run_seed: u64, inputs: &mut Vec<Input>) -> Result<Self> {
        let seed = config.seed(run_seed);
        let Some(mut loaded) = sources::read(config, inputs)? else { return Self::synthetic(config, seed) };
        if let Some(shape) = config.shape() {
            loaded.reshape(shape)?;
        }
        let unused = config.unused_by(&loaded);
        warn_of_huge_label(&loaded.train);
        let mut held_out = None;
        if loaded.test.is_empty() {
            let share = config.holdout();
            let seed = config.holdout_seed(run_seed);
            let all = loaded.train.len();
            loaded.hold_out(share, seed)?;
            held_out = Some(share);
            progress::note(format_args!(
                "The data has no test split, so {} of its {all} samples are held out (data.holdout = {share}, seed \
                 {seed})",
                loaded.test.len()
            ));
        }
        let dataset = Self::stored(config, seed, loaded)?;
        Ok(Self { held_out, unused, ..dataset })
    }

    /// A data set of samples that the caller made. Their labels are only numbers, and `owners` names their clients.
    pub fn of_clients(
        config: &DataConfig,
        run_seed: u64,
        shape: Shape,
        train: Samples,
        test: Samples,
        owners: Owners,
    ) -> Result<Self> {
        let loaded = Loaded { shape, classes: Classes::Numbered, train, test, owners: Some(owners) };
        Self::stored(config, config.seed(run_seed), loaded)
    }

    /// The same for samples that name no clients, and so are divided as `config` says.
    pub fn of_pool(config: &DataConfig, run_seed: u64, shape: Shape, train: Samples, test: Samples) -> Result<Self> {
        let loaded = Loaded { shape, classes: Classes::Numbered, train, test, owners: None };
        Self::stored(config, config.seed(run_seed), loaded)
    }

    fn synthetic(config: &DataConfig, seed: u64) -> Result<Self> {
        let source = Synthetic::new(config.synthetic, seed);
        let Population { sizes, test, test_clients } = source.population(config.clients, config.validation);
        check_test_size(test.len())?;
        let shape = Shape::flat(synthetic::FEATURES);
        Ok(Self {
            shape,
            classes: synthetic::CLASSES,
            class_names: None,
            is_text: false,
            scaling: scaling(config, shape, &test)?,
            sizes,
            client_ids: None,
            test,
            test_clients,
            held_out: None,
            flipped: flips::choose_clients(config.flipped_clients, config.clients, seed),
            unused: Unused::default(),
            training: Training::OnDemand(source),
        })
    }

    fn stored(config: &DataConfig, seed: u64, mut loaded: Loaded) -> Result<Self> {
        // The classes are counted first, since a validation set takes the test set's place.
        let all_labels = loaded.train.labels.iter().chain(&loaded.test.labels);
        let numbered_classes = all_labels.max().map_or(0, |&largest| largest as usize + 1);
        let mut training_rows: Vec<u32> = (0..loaded.train.len() as u32).collect();
        if config.validation > 0.0 {
            set_validation_aside(&mut loaded, &mut training_rows, config.validation, seed);
        }
        check_test_size(loaded.test.len())?;

        let Loaded { shape, classes, mut train, test, owners } = loaded;
        let is_text = matches!(classes, Classes::Characters(_));
        let class_names = classes.into_names();
        let classes = class_names.as_ref().map_or(numbered_classes, Vec::len);
        let clients = owners.as_ref().map_or(config.clients, |owners| owners.ids.len());

        let mut assigned = match &owners {
            Some(owners) => {
                training_rows.into_iter().map(|row| Assignment { client: owners.train[row as usize], row }).collect()
            }
            None => partition::assign(config, seed, training_rows, &train.labels),
        };
        assigned.sort_unstable();
        let start_of = |client: u32| assigned.partition_point(|assignment| assignment.client < client);
        let starts: Vec<usize> = (0..=clients as u32).map(start_of).collect();
        let rows = assigned.iter().map(|assignment| assignment.row).collect();

        let flipped = flips::choose_clients(config.flipped_clients, clients, seed);
        for Assignment { client, row } in assigned {
            if flipped.binary_search(&client).is_ok() {
                flips::flip(&mut train.labels[row as usize], classes);
            }
        }

        Ok(Self {
            shape,
            classes,
            class_names,
            is_text,
            scaling: if is_text { vec![[1.0, 0.0]; shape.channels] } else { scaling(config, shape, &test)? },
            sizes: starts.array_windows().map(|[start, end]| (end - start) as u32).collect(),
            test,
            test_clients: owners.as_ref().map_or(Vec::new(), |owners| owners.test.clone()),
            client_ids: owners.map(|owners| owners.ids),
            held_out: None,
            flipped,
            unused: Unused::default(),
            training: Training::Stored { samples: train, rows, starts },
        })
    }
}

/// A label such as a year or a postcode would silently give the model a huge output layer.
fn warn_of_huge_label(train: &Samples) {
    const USUAL_CLASSES: usize = 1000;
    let largest = train.labels.iter().max().map_or(0, |&label| label as usize);
    if largest > train.len().max(USUAL_CLASSES) {
        tracing::warn!("labels count from 0, so the label {largest} makes more classes than there are samples");
    }
}

/// Takes a random `share` out of `training_rows`, and makes those samples the test set in place of the data's own.
fn set_validation_aside(loaded: &mut Loaded, training_rows: &mut Vec<u32>, share: f64, seed: u64) {
    let count = (share * training_rows.len() as f64).round() as usize;
    training_rows.shuffle(&mut stream(seed, Purpose::Validation, [0, 0]));
    let validation_rows = training_rows.split_off(training_rows.len() - count);
    training_rows.sort_unstable();
    loaded.test = loaded.train.select(&validation_rows);
    if let Some(owners) = &mut loaded.owners {
        owners.test = owners.of_training_rows(&validation_rows);
    }
}

fn check_test_size(samples: usize) -> Result<()> {
    match samples {
        0 => Err(Invalid::new("data.validation", "is too small to hold out any sample").into()),
        1..=MAX_TEST_SAMPLES => Ok(()),
        _ => Err(Error::Input(format!("there are {samples} test samples, and the limit is {MAX_TEST_SAMPLES}"))),
    }
}

/// Works out [`Dataset::scaling`]. Bytes are brought to the range 0 to 1 before `data.normalize` applies.
fn scaling(config: &DataConfig, shape: Shape, samples: &Samples) -> Result<Vec<[f32; 2]>> {
    let unit = if samples.features.are_bytes() { 1.0 / 255.0 } else { 1.0 };
    let Normalize { mean, std } = config.normalize.clone().unwrap_or(Normalize { mean: vec![0.0], std: vec![1.0] });
    for given in [mean.len(), std.len()] {
        if given != 1 && given != shape.channels {
            let problem = format!("has {given} values, but the data has {shape}; give 1 or {}", shape.channels);
            return Err(Invalid::new("data.normalize", problem).into());
        }
    }
    // A single value is repeated for every channel.
    let of_each_channel = mean.iter().cycle().zip(std.iter().cycle()).take(shape.channels);
    Ok(of_each_channel.map(|(mean, std)| [(unit / std) as f32, (-mean / std) as f32]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::Features;

    /// Sample `i` has the one feature `i`.
    fn dataset(settings: &str, labels: &[u32], owners: Option<Vec<u32>>) -> Result<Dataset> {
        let train = Samples::floats((0..labels.len()).map(|row| row as f32).collect(), 1, labels.to_vec());
        let owners = owners.map(|train| Owners { ids: vec!["a".into(), "b".into(), "c".into()], train, test: vec![] });
        let loaded =
            Loaded { shape: Shape::flat(1), classes: Classes::Numbered, test: train.select(&[0]), train, owners };
        Dataset::stored(&toml::from_str(settings).unwrap(), 1, loaded)
    }

    #[test]
    fn named_clients_are_kept_and_their_divergence_matches_the_formula() {
        let data = dataset("clients = 50", &[0, 1, 0, 1], Some(vec![0, 1, 1, 1])).unwrap();
        assert_eq!(data.sizes, [1, 3, 0]);
        assert_eq!(data.client_rows(1, vec![2, 0]).rows, [3, 1]);
        // H(3/4, 1/4) − 1/2, and H(5/12, 7/12) − (H(1/3, 2/3) + 1) / 2.
        let divergence = data.label_divergence();
        assert!((divergence[0] - 0.311_278).abs() < 1e-6 && (divergence[1] - 0.020_721).abs() < 1e-6);
        assert!(divergence[2].is_nan());
    }

    #[test]
    fn validation_samples_leave_training_and_replace_the_test_set() {
        let data = dataset("clients = 1\nvalidation = 0.2", &[0; 50], None).unwrap();
        let Features::Floats(held) = &data.test.features else { panic!() };
        let mut seen = data.client_rows(0, (0..40).collect()).rows;
        seen.extend(held.values().iter().map(|&value| value as u32));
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
