//! The checks of the `[data]` section that need no file to be read.

use crate::config::{DataConfig, Normalize, Source};
use crate::limits::{MAX_CLASSES, MAX_VALUES};
use crate::sources::cifar::Variant;
use crate::sources::images::Canvas;
use fedclock_base::{IdKey, Invalid, check};
use fedclock_protocol::MAX_CLIENTS;
use std::collections::BTreeSet;

impl DataConfig {
    /// Finds the first setting that is missing, out of its range or in conflict with another.
    pub fn validate(&self) -> Result<(), Invalid> {
        self.validate_source()?;
        self.validate_shape()?;
        if self.feature_columns.is_some() && self.ignore_columns.is_some() {
            return Err(Invalid::new("data.ignore_columns", "does nothing beside data.feature_columns; keep one"));
        }
        if let (Some(Source::Images), Some(shape)) = (self.source, self.shape()) {
            Canvas::resizing(shape)?;
        }
        self.validate_classes()?;
        self.augment.validate()?;
        self.validate_numbers()
    }

    fn validate_source(&self) -> Result<(), Invalid> {
        let source = match (self.source, &self.python) {
            (Some(source), None) => source,
            (None, Some(_)) => return Ok(()),
            (Some(_), Some(_)) => {
                return Err(Invalid::new("data.python", "takes the place of data.source; keep one of the two"));
            }
            (None, None) => {
                let problem = "is missing; under [data], set it to \"synthetic\", \"mnist\", \"fashion-mnist\", \
                               \"cifar10\", \"cifar100\", \"npz\", \"leaf\", \"csv\", \"parquet\" or \"images\"";
                return Err(Invalid::new("data.source", problem));
            }
        };
        if self.path.is_none()
            && let Some(advice) = advice_on_path(source)
        {
            return Err(Invalid::new("data.path", format!("is missing; {advice}")));
        }
        if source == Source::Cifar100 {
            Variant::of_cifar100(self)?;
        }
        Ok(())
    }

    fn validate_shape(&self) -> Result<(), Invalid> {
        if self.shape.is_none() {
            return Ok(());
        }
        let Some(shape) = self.shape() else {
            return Err(Invalid::new("data.shape", "must be [channels, height, width], such as [1, 28, 28]"));
        };
        if !(1..=MAX_VALUES).contains(&shape.len()) {
            return Err(Invalid::new("data.shape", format!("must make 1 to {MAX_VALUES} values a sample")));
        }
        Ok(())
    }

    fn validate_classes(&self) -> Result<(), Invalid> {
        let Some(classes) = &self.classes else { return Ok(()) };
        let distinct: BTreeSet<IdKey> = classes.iter().map(|name| IdKey::new(name)).collect();
        if distinct.len() < classes.len() || !(1..=MAX_CLASSES as usize).contains(&distinct.len()) {
            return Err(Invalid::new("data.classes", format!("must list 1 to {MAX_CLASSES} classes, each once")));
        }
        Ok(())
    }

    fn validate_numbers(&self) -> Result<(), Invalid> {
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
            for &value in mean {
                check::between("data.normalize.mean", value, -1e12, 1e12)?;
            }
            for &value in std {
                check::positive("data.normalize.std", value)?;
            }
        }
        Ok(())
    }
}

/// What `data.path` must name for this source, or `None` if the source can do without it.
fn advice_on_path(source: Source) -> Option<String> {
    match source {
        Source::Synthetic | Source::Mnist | Source::FashionMnist => None,
        Source::Cifar10 => Some(Variant::Ten.advice()),
        Source::Cifar100 => Some(Variant::Fine.advice()),
        Source::Npz => Some("name the .npz file, or a folder of them".into()),
        Source::Leaf => Some("name the folder, the archive or the .json file".into()),
        Source::Csv => Some("name the .csv file".into()),
        Source::Parquet => Some("name the .parquet file, or the folder of them".into()),
        Source::Images => Some("name the folder of images".into()),
    }
}
