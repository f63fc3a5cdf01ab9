//! Who holds what, counted without a model.

use crate::Settings;
use fedclock_base::{Result, Unused};
use fedclock_data::{DataConfig, Dataset};

/// How an experiment's data is divided. Lists over clients are in id order.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Census {
    /// What a sample is, in words. `None` if only Python knows.
    pub sample: Option<String>,
    /// The name of each class, or else its number. Empty if only Python knows.
    pub classes: Vec<String>,
    /// The data's own client ids. Without them a client's id is its position.
    pub client_ids: Option<Vec<String>>,
    pub sizes: Vec<u32>,
    /// Whether each client's size lets it be sampled.
    pub eligible: Vec<bool>,
    /// Each client's training labels as (class, count), in class order. Empty if unknown or too costly to count.
    pub labels: Vec<Vec<(u32, u32)>>,
    /// Jensen–Shannon divergence of each client's labels from the whole, in bits; NaN if it has none. Empty likewise.
    pub divergence: Vec<f32>,
    /// How many clients have their labels flipped.
    pub flipped: usize,
    /// The samples that evaluations run on, if known, and where they come from, in words.
    pub test_samples: Option<usize>,
    pub test_origin: String,
    /// The settings that turned out to have no effect on this data.
    pub unused: Unused,
}

impl Census {
    /// Loads the data of [`Settings::to_toml`].
    pub fn take(text: &str) -> Result<Self> {
        let settings = Settings::parse(text)?;
        let data = match settings.data_hook()? {
            None => Dataset::load(&settings.data, settings.seed, &mut Vec::new())?,
            Some(hook) if settings.model.hook()?.is_none() => crate::python::gather(&settings, &hook, &mut Vec::new())?,
            // The samples may be anything, and never leave Python.
            Some(_) => {
                let (description, findings) = crate::examine(text)?;
                return Ok(Self {
                    eligible: description.work.iter().map(|&work| work > 0).collect(),
                    flipped: description.flipped.len(),
                    client_ids: description.client_ids,
                    sizes: description.sizes.0,
                    divergence: description.divergence.0,
                    unused: findings.unused,
                    ..Self::default()
                });
            }
        };
        Ok(Self::of(data, &settings.data, settings.seed))
    }

    fn of(data: Dataset, config: &DataConfig, run_seed: u64) -> Self {
        let divergence = data.label_divergence();
        let labels = (0..divergence.len() as u32).map(|client| {
            let (samples, rows) = data.client_rows(client, (0..data.sizes[client as usize]).collect());
            let mut labels: Vec<u32> = rows.iter().map(|&row| samples.labels[row as usize]).collect();
            labels.sort_unstable();
            labels.chunk_by(|a, b| a == b).map(|run| (run[0], run.len() as u32)).collect()
        });
        let seed = config.seed.unwrap_or(run_seed);
        let test_origin = match data.held_out {
            _ if config.validation > 0.0 => format!("data.validation = {}, with seed {seed}", config.validation),
            Some(share) => format!("held out by data.holdout = {share}, with seed {seed}"),
            None if config.python.is_some() => "from data.python".into(),
            None => "the data's own test split".into(),
        };
        Self {
            sample: Some(if data.is_text {
                format!("{} characters", data.shape.len())
            } else {
                data.shape.to_string()
            }),
            classes: data.class_names.clone().unwrap_or_else(|| (0..data.classes).map(|c| c.to_string()).collect()),
            eligible: data.sizes.iter().map(|size| config.eligible().contains(size)).collect(),
            labels: labels.collect(),
            flipped: data.flipped.len(),
            test_samples: Some(data.test.len()),
            client_ids: data.client_ids,
            unused: data.unused,
            sizes: data.sizes,
            divergence,
            test_origin,
        }
    }
}
