//! The simulated devices: how fast each computes and communicates, and when it is online.
//!
//! Profiles come from users' files or from a seeded generator. They alone drive the virtual clock.

mod availability;
mod capacity;
mod cells;
mod collect;
mod correlation;
mod document;
mod entry;
mod file;
mod fleet;
mod frame;
mod generate;
mod keyed;
mod summary;
mod table;
mod totals;
mod transposed;

pub use availability::{Availability, Presence};
pub use capacity::Capacity;
pub use file::ProfileFile;
pub use fleet::Fleet;
pub use summary::{Online, Percentiles, Summary};

use fedclock_base::{Error, Input, Invalid, Result, check};
use file::Kind;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// The value of `capacity` or `availability` that asks for the generator.
const GENERATED: &str = "generated";
/// The value of `availability` that keeps every client online.
const ALWAYS: &str = "always";

/// The `[profiles]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProfilesConfig {
    capacity: PathBuf,
    availability: PathBuf,
    clock_factor: f64,
    model_kbit: Option<f64>,
    formula: Formula,
    /// The deviation of the logarithm of the factors by which a launch's times differ from the profile's.
    jitter: f64,
    /// The rank correlation between a client's mean label and its device's slowness.
    correlation: f64,
    /// The forward cost of the model that `computation` was measured on.
    reference_mflop: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Formula {
    FedScale,
    Oort,
}

impl Default for ProfilesConfig {
    fn default() -> Self {
        Self {
            capacity: GENERATED.into(),
            availability: ALWAYS.into(),
            clock_factor: 1.0,
            model_kbit: None,
            formula: Formula::FedScale,
            jitter: 0.0,
            correlation: 0.0,
            reference_mflop: None,
        }
    }
}

impl ProfilesConfig {
    pub fn validate(&self) -> Result<(), Invalid> {
        check::positive("profiles.clock_factor", self.clock_factor)?;
        check::between("profiles.jitter", self.jitter, 0.0, 5.0)?;
        check::between("profiles.correlation", self.correlation, -1.0, 1.0)?;
        check::positive("profiles.reference_mflop", self.reference_mflop.unwrap_or(1.0))?;
        self.model_kbit.map_or(Ok(()), |kbit| check::not_negative("profiles.model_kbit", kbit))
    }

    /// Whether the fleet needs [`Fleet::correlate`].
    pub fn needs_labels(&self) -> bool {
        self.correlation != 0.0
    }

    /// Whether the fleet needs [`Fleet::scale_to_model`].
    pub fn needs_model_cost(&self) -> bool {
        self.reference_mflop.is_some()
    }

    /// The file of `profiles.capacity`, unless the devices are generated.
    #[doc(hidden)]
    pub fn capacity_file(&self) -> Option<&Path> {
        (self.capacity != Path::new(GENERATED)).then_some(&self.capacity)
    }

    /// The settings that name files, by key.
    pub fn paths_mut(&mut self) -> Vec<(&'static str, &mut PathBuf)> {
        let capacity = (self.capacity != Path::new(GENERATED)).then_some(("profiles.capacity", &mut self.capacity));
        let is_file = ![GENERATED, ALWAYS].map(Path::new).contains(&self.availability.as_path());
        capacity.into_iter().chain(is_file.then_some(("profiles.availability", &mut self.availability))).collect()
    }
}

/// The profile files of a config, read and checked before the number of clients is known.
pub struct Profiles {
    config: ProfilesConfig,
    capacities: Option<Vec<Capacity>>,
    availability: Option<Availability>,
    inputs: Vec<Input>,
}

impl Profiles {
    pub fn load(config: &ProfilesConfig) -> Result<Self> {
        let read = |path: &Path, kind, hint| match path.exists() {
            true => ProfileFile::read_as(path, Some(kind)),
            false => Err(Error::in_file(path, format!("there is no such file; {hint} or a pickle, JSON or CSV file"))),
        };
        let capacity_file = match config.capacity.to_str() {
            Some(GENERATED) => None,
            _ => Some(read(&config.capacity, Kind::Capacity, "profiles.capacity is \"generated\"")?),
        };
        let availability_file = match config.availability.to_str() {
            Some(GENERATED | ALWAYS) => None,
            _ => Some(read(
                &config.availability,
                Kind::Availability,
                "profiles.availability is \"generated\", \"always\"",
            )?),
        };
        if let (Some(first), Some(second)) = (&capacity_file, &availability_file)
            && first.ids().ne(second.ids())
        {
            tracing::warn!(
                "{} and {} have different ids ({} and {}); they are paired by position",
                first.input.path,
                second.input.path,
                first.ids().count(),
                second.ids().count()
            );
        }
        let inputs = capacity_file.iter().chain(&availability_file).map(|file| file.input.clone()).collect();
        let capacities =
            capacity_file.map(|file| file.devices.capacities.iter().map(|device| device.profile).collect());
        let availability = availability_file
            .map(|file| Availability::of(file.devices.schedules.iter().map(|device| &device.profile)))
            .or_else(|| (config.availability == Path::new(ALWAYS)).then(Availability::always));
        Ok(Self { config: config.clone(), capacities, availability, inputs })
    }

    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// How many devices the capacity file has, if there is one.
    #[doc(hidden)]
    pub fn devices_in_file(&self) -> Option<usize> {
        self.capacities.as_ref().map(Vec::len)
    }

    /// Gives a device to each of `clients` clients, who exchange a model of `parameters` floats. The settings that
    /// depend on the model and the data wait for [`Fleet::scale_to_model`] and [`Fleet::correlate`].
    pub fn into_fleet(self, seed: u64, clients: usize, parameters: usize) -> Fleet {
        let capacities = self.capacities.unwrap_or_else(|| generate::capacities(seed, clients));
        let availability = self.availability.unwrap_or_else(|| generate::availability(seed, clients));
        Fleet::new(self.config, seed, capacities, availability, parameters)
    }
}
