use crate::limits::{MAX_CLASSES, MAX_VALUES};
use crate::samples::Shape;
use crate::sources::cifar::Variant;
use crate::sources::idx;
use crate::sources::images::Canvas;
use fedclock_base::{Error, IdKey, Invalid, Result, check};
use fedclock_protocol::MAX_CLIENTS;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;

const HOLDOUT: f64 = 0.1;

/// The `[data]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DataConfig {
    pub(crate) source: Option<Source>,
    pub path: Option<PathBuf>,
    pub(crate) test_path: Option<PathBuf>,
    pub(crate) client_map: Option<PathBuf>,
    /// `FILE:FUNCTION` of the user's own data, in place of a source.
    pub python: Option<PathBuf>,
    /// Keyword arguments for the function in `python`.
    pub args: Option<toml::Table>,
    shape: Option<Vec<usize>>,
    pub(crate) label_column: Option<String>,
    pub(crate) client_column: Option<String>,
    pub(crate) feature_columns: Option<Vec<String>>,
    pub(crate) ignore_columns: Option<Vec<String>>,
    pub(crate) classes: Option<Vec<String>>,
    pub clients: usize,
    pub(crate) partition: Partition,
    pub(crate) concentration: f64,
    pub(crate) shards_per_client: usize,
    min_samples: u32,
    max_samples: Option<u32>,
    pub seed: Option<u64>,
    holdout: Option<f64>,
    pub validation: f64,
    pub flipped_clients: f64,
    pub normalize: Option<Normalize>,
    pub(crate) synthetic: SyntheticConfig,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Source {
    Synthetic,
    Mnist,
    FashionMnist,
    Cifar10,
    Cifar100,
    Npz,
    Leaf,
    Csv,
    Parquet,
    Images,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Partition {
    Iid,
    Dirichlet,
    Shards,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Normalize {
    pub(crate) mean: Vec<f64>,
    pub(crate) std: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SyntheticConfig {
    pub(crate) alpha: f64,
    pub(crate) beta: f64,
    pub(crate) iid: bool,
}

impl Default for DataConfig {
    fn default() -> Self {
        Self {
            source: None,
            path: None,
            test_path: None,
            client_map: None,
            python: None,
            args: None,
            shape: None,
            label_column: None,
            client_column: None,
            feature_columns: None,
            ignore_columns: None,
            classes: None,
            clients: 100,
            partition: Partition::Iid,
            concentration: 0.5,
            shards_per_client: 2,
            min_samples: 1,
            max_samples: None,
            seed: None,
            holdout: None,
            validation: 0.0,
            flipped_clients: 0.0,
            normalize: None,
            synthetic: SyntheticConfig::default(),
        }
    }
}

impl Default for SyntheticConfig {
    fn default() -> Self {
        Self { alpha: 1.0, beta: 1.0, iid: false }
    }
}

impl DataConfig {
    pub fn source_name(&self) -> &'static str {
        match self.source {
            None if self.python.is_some() => "python",
            Some(Source::Synthetic) | None => "synthetic",
            Some(Source::Mnist) => "mnist",
            Some(Source::FashionMnist) => "fashion-mnist",
            Some(Source::Cifar10) => "cifar10",
            Some(Source::Cifar100) => "cifar100",
            Some(Source::Npz) => "npz",
            Some(Source::Leaf) => "leaf",
            Some(Source::Csv) => "csv",
            Some(Source::Parquet) => "parquet",
            Some(Source::Images) => "images",
        }
    }

    /// The settings that name files, by key.
    pub fn paths_mut(&mut self) -> Vec<(&'static str, &mut PathBuf)> {
        let files = [
            ("data.path", &mut self.path),
            ("data.test_path", &mut self.test_path),
            ("data.client_map", &mut self.client_map),
            ("data.python", &mut self.python),
        ];
        files.into_iter().filter_map(|(key, path)| Some((key, path.as_mut()?))).collect()
    }

    /// Writes out the hold-out, and where the data is if this machine has it in a usual place.
    pub fn fill_defaults(&mut self) {
        if matches!(self.source, Some(Source::Mnist | Source::FashionMnist)) && self.path.is_none() {
            self.path = idx::locate(self.source_name()).ok();
        }
        if matches!(self.source, Some(Source::Npz | Source::Leaf | Source::Csv | Source::Parquet | Source::Images)) {
            self.holdout = Some(self.holdout());
        }
    }

    /// Whether a setting tells a sample's values apart by their position.
    pub(crate) fn is_by_position(&self) -> bool {
        self.shape().is_some() || self.normalize.as_ref().is_some_and(|each| each.mean.len().max(each.std.len()) > 1)
    }

    /// The share that data without a test split gives up for one.
    pub(crate) fn holdout(&self) -> f64 {
        self.holdout.unwrap_or(HOLDOUT)
    }

    pub(crate) fn shape(&self) -> Option<Shape> {
        match *self.shape.as_deref()? {
            [features] => Some(Shape::flat(features)),
            [height, width] => Some(Shape::image(1, height, width)),
            [channels, height, width] => Some(Shape::image(channels, height, width)),
            _ => None,
        }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let missing_path = |advice: &str| Err(Invalid::new("data.path", format!("is missing; {advice}")));
        match (self.source, &self.path) {
            (None, _) if self.python.is_some() => {}
            (Some(_), _) if self.python.is_some() => {
                return Err(Invalid::new("data.python", "takes the place of data.source; keep one of the two"));
            }
            (None, _) => {
                let problem = "is missing; under [data], set it to \"synthetic\", \"mnist\", \"fashion-mnist\", \
                               \"cifar10\", \"cifar100\", \"npz\", \"leaf\", \"csv\", \"parquet\" or \"images\"";
                return Err(Invalid::new("data.source", problem));
            }
            (Some(Source::Npz), None) => return missing_path("name the .npz file, or a folder of them"),
            (Some(Source::Cifar10), None) => return missing_path(&Variant::Ten.advice()),
            (Some(Source::Cifar100), None) => return missing_path(&Variant::Fine.advice()),
            (Some(Source::Cifar100), Some(_)) => _ = Variant::of_cifar100(self)?,
            (Some(Source::Parquet), None) => return missing_path("name the .parquet file, or the folder of them"),
            (Some(Source::Leaf), None) => return missing_path("name the folder, the archive or the .json file"),
            (Some(Source::Csv), None) => return missing_path("name the .csv file"),
            (Some(Source::Images), None) => return missing_path("name the folder of images"),
            _ => {}
        }
        self.validate_layout()?;
        check::positive("data.holdout", self.holdout())?;
        check::below_one("data.holdout", self.holdout())?;
        check::between("data.clients", self.clients, 1, MAX_CLIENTS)?;
        check::positive("data.concentration", self.concentration)?;
        check::between("data.shards_per_client", self.shards_per_client, 1, 1_000_000)?;
        check::between("data.max_samples", self.max_samples.unwrap_or(u32::MAX), self.min_samples.max(1), u32::MAX)?;
        check::below_one("data.validation", self.validation)?;
        check::between("data.flipped_clients", self.flipped_clients, 0.0, 1.0)?;
        check::between("data.synthetic.alpha", self.synthetic.alpha, 0.0, 1e6)?;
        check::between("data.synthetic.beta", self.synthetic.beta, 0.0, 1e6)?;
        if let Some(Normalize { mean, std }) = &self.normalize {
            mean.iter().try_for_each(|&mean| check::between("data.normalize.mean", mean, -1e12, 1e12))?;
            std.iter().try_for_each(|&std| check::positive("data.normalize.std", std))?;
        }
        Ok(())
    }

    fn validate_layout(&self) -> Result<(), Invalid> {
        if self.shape.is_some() && self.shape().is_none() {
            return Err(Invalid::new("data.shape", "must be [channels, height, width], such as [1, 28, 28]"));
        } else if self.shape().is_some_and(|shape| !(1..=MAX_VALUES).contains(&shape.len())) {
            return Err(Invalid::new("data.shape", format!("must make 1 to {MAX_VALUES} values a sample")));
        } else if self.feature_columns.is_some() && self.ignore_columns.is_some() {
            return Err(Invalid::new("data.ignore_columns", "does nothing beside data.feature_columns; keep one"));
        }
        if let (Some(Source::Images), Some(shape)) = (self.source, self.shape()) {
            Canvas::resizing(shape)?;
        }
        let Some(classes) = &self.classes else { return Ok(()) };
        let distinct = BTreeSet::from_iter(classes.iter().map(|name| IdKey::new(name))).len();
        if distinct < classes.len() || !(1..=MAX_CLASSES as usize).contains(&distinct) {
            return Err(Invalid::new("data.classes", format!("must list 1 to {MAX_CLASSES} classes, each once")));
        }
        Ok(())
    }

    /// The sizes of the clients that may be sampled.
    pub fn eligible(&self) -> RangeInclusive<u32> {
        self.min_samples.max(1)..=self.max_samples.unwrap_or(u32::MAX)
    }

    /// The same, where it is an error if none of `sizes` is among them.
    pub fn eligible_sizes(&self, sizes: &[u32]) -> Result<RangeInclusive<u32>> {
        let eligible = self.eligible();
        if sizes.iter().any(|size| eligible.contains(size)) {
            return Ok(eligible);
        }
        Err(Error::Input(format!(
            "no client is eligible: clients hold {} to {} samples, but data.min_samples is {}{}",
            sizes.iter().min().unwrap_or(&0),
            sizes.iter().max().unwrap_or(&0),
            self.min_samples,
            self.max_samples.map_or(String::new(), |most| format!(" and data.max_samples is {most}")),
        )))
    }
}
