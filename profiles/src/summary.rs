//! What `fedclock profiles` says of a file.

use crate::Availability;
use crate::file::Devices;
use fedclock_base::{ClientId, VirtualTime, percentile};
use serde::Serialize;

/// How many instants of the median period are looked at.
const INSTANTS: u64 = 24;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Summary {
    #[non_exhaustive]
    Capacity { clients: usize, computation: Percentiles, communication: Percentiles },
    #[non_exhaustive]
    Availability {
        clients: usize,
        /// As the file lists them, before any are joined.
        intervals: usize,
        period_s: Percentiles,
        /// The part of its period that a client is online, from 0 to 1.
        share_online: Percentiles,
        online: Vec<Online>,
    },
}

/// Interpolated between the nearest two values, as numpy does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Percentiles {
    pub min: f64,
    pub p10: f64,
    pub p50: f64,
    pub p90: f64,
    pub max: f64,
}

/// The clients that are online at one instant.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Online {
    pub time_s: f64,
    pub clients: usize,
    pub share: f64,
}

impl Percentiles {
    /// There is at least one value.
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let values: Vec<f64> = values.collect();
        let at = |percent| percentile(&values, percent).expect("a file of profiles has a device");
        Self { min: at(0), p10: at(10), p50: at(50), p90: at(90), max: at(100) }
    }
}

impl Summary {
    pub(crate) fn of(Devices { capacities, schedules, intervals, .. }: &Devices) -> Self {
        if schedules.is_empty() {
            return Self::Capacity {
                clients: capacities.len(),
                computation: Percentiles::of(capacities.iter().map(|device| device.profile.computation)),
                communication: Percentiles::of(capacities.iter().map(|device| device.profile.communication)),
            };
        }
        let availability = Availability::of(schedules.iter().map(|device| &device.profile));
        let everyone = || (0..schedules.len() as u32).map(ClientId);
        let period_s = Percentiles::of(schedules.iter().map(|device| device.profile.period.seconds()));
        let online = (0..INSTANTS).map(|instant| {
            let time = VirtualTime::from_seconds(period_s.p50 * instant as f64 / INSTANTS as f64);
            let clients = everyone().filter(|&client| availability.at(client, time).online).count();
            Online { time_s: time.seconds(), clients, share: clients as f64 / schedules.len() as f64 }
        });
        Self::Availability {
            clients: schedules.len(),
            intervals: *intervals,
            period_s,
            share_online: Percentiles::of(availability.shares()),
            online: online.collect(),
        }
    }
}
