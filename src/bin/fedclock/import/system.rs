//! The systems that a job file may be from, and what each calls a setting.

use super::job::Job;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum System {
    Oort,
    #[value(name = "fedscale")]
    FedScale,
    Refl,
}

/// One setting's key in each system. REFL is a fork of early FedScale, which still had some of Oort's keys.
pub(super) struct Synonyms {
    oort: &'static str,
    fedscale: &'static str,
    refl: &'static str,
}

pub(super) const PARTICIPANTS: Synonyms =
    Synonyms { oort: "total_worker", fedscale: "num_participants", refl: "total_worker" };
pub(super) const ROUNDS: Synonyms = Synonyms { oort: "epochs", fedscale: "rounds", refl: "epochs" };
pub(super) const STEPS: Synonyms = Synonyms { oort: "upload_epoch", fedscale: "local_steps", refl: "local_steps" };
pub(super) const CAPACITY: Synonyms =
    Synonyms { oort: "client_path", fedscale: "device_conf_file", refl: "device_conf_file" };
pub(super) const AVAILABILITY: Synonyms =
    Synonyms { oort: "user_trace", fedscale: "device_avail_file", refl: "device_avail_file" };
pub(super) const CLIENT_MAP: Synonyms =
    Synonyms { oort: "data_mapfile", fedscale: "data_map_file", refl: "data_map_dir" };
pub(super) const OVERCOMMIT: Synonyms =
    Synonyms { oort: "overcommit", fedscale: "overcommitment", refl: "overcommitment" };
pub(super) const DECAY_EVERY: Synonyms = Synonyms { oort: "decay_epoch", fedscale: "decay_round", refl: "decay_epoch" };

const ONLY_IN_REFL: [&str; 5] = ["exp_type", "stale_update", "avail_priority", "random_behv", "data_map_dir"];

impl Synonyms {
    pub(super) fn key_in(&self, system: System) -> &'static str {
        match system {
            System::Oort => self.oort,
            System::FedScale => self.fedscale,
            System::Refl => self.refl,
        }
    }

    pub(super) fn keys(&self) -> [&'static str; 3] {
        [self.oort, self.fedscale, self.refl]
    }
}

impl System {
    /// The system that the job's keys point to.
    pub(super) fn of(job: &Job) -> Self {
        if ONLY_IN_REFL.iter().any(|key| job.has(key)) {
            return Self::Refl;
        }
        if job.is_for_pyramid() {
            return Self::Oort;
        }
        // Early FedScale has many of Oort's keys, but Oort never names its entry points.
        if job.beside("executor_entry").or(job.beside("aggregator_entry")).is_some() {
            return Self::FedScale;
        }
        let settings = [PARTICIPANTS, ROUNDS, STEPS, CAPACITY, AVAILABILITY, CLIENT_MAP, OVERCOMMIT, DECAY_EVERY];
        let votes = |system| settings.iter().filter(|setting| job.has(setting.key_in(system))).count();
        let is_in_oorts_folder = job.text_beside("exp_path").is_some_and(|path| path.to_lowercase().contains("oort"));
        if votes(Self::Oort) + usize::from(is_in_oorts_folder) > votes(Self::FedScale) {
            Self::Oort
        } else {
            Self::FedScale
        }
    }

    /// Chooses between Oort's value and FedScale's, which REFL inherits.
    pub(super) fn pick<T>(self, oort: T, fedscale: T) -> T {
        if self == Self::Oort { oort } else { fedscale }
    }
}

impl std::fmt::Display for System {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Oort => "Oort",
            Self::FedScale => "FedScale",
            Self::Refl => "REFL",
        })
    }
}
