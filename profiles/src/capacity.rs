//! The speeds of one device.

pub(crate) const COMPUTATION: &str = "computation";
pub(crate) const COMMUNICATION: &str = "communication";
/// Some forks of FedScale give a rate for each direction.
pub(crate) const DOWN: &str = "dl_kbps";
pub(crate) const UP: &str = "ul_kbps";
pub(crate) const RATES_UNUSED: &str =
    "`dl_kbps` and `ul_kbps` are not used, since the file also has `communication`; remove that to use them";

/// A device's speed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Capacity {
    /// Milliseconds for the forward pass of one sample.
    pub computation: f64,
    /// The one rate in kbit/s at which a download and an upload together would take as long as they do. It is the
    /// harmonic mean of the next two.
    pub communication: f64,
    /// kbit/s from the server to the device.
    pub download_kbps: f64,
    /// kbit/s from the device to the server.
    pub upload_kbps: f64,
}

impl Capacity {
    /// A device that downloads and uploads at the same rate.
    pub(crate) fn symmetric(computation: f64, communication: f64) -> Self {
        Self { computation, communication, download_kbps: communication, upload_kbps: communication }
    }

    pub(crate) fn has_separate_rates(&self) -> bool {
        self.download_kbps != self.upload_kbps
    }
}

/// The speeds that a file gives for one device.
pub(crate) struct Speeds {
    pub(crate) computation: f64,
    pub(crate) communication: Option<f64>,
    pub(crate) down: Option<f64>,
    pub(crate) up: Option<f64>,
}

impl Speeds {
    /// The device. Its separate rates count unless they contradict `communication`. In a run's `clients.csv` all three
    /// agree.
    pub(crate) fn capacity(&self) -> Result<Capacity, String> {
        let Some(communication) = self.communication else { return self.with_separate_rates() };
        let symmetric =
            Capacity::symmetric(speed(COMPUTATION, self.computation)?, speed(COMMUNICATION, communication)?);
        if self.down.is_some()
            && let Ok(separate) = self.with_separate_rates()
            && (separate.communication / communication - 1.0).abs() < 1e-12
        {
            return Ok(separate);
        }
        Ok(symmetric)
    }

    /// Whether a separate rate is given that `capacity` does not have.
    pub(crate) fn has_unused_rate(&self, capacity: &Capacity) -> bool {
        self.down.is_some_and(|down| down != capacity.download_kbps)
            || self.up.is_some_and(|up| up != capacity.upload_kbps)
    }

    fn with_separate_rates(&self) -> Result<Capacity, String> {
        let missing = |name| Err(format!("`{name}` is missing"));
        let (download_kbps, upload_kbps) = match (self.down, self.up) {
            (Some(down), Some(up)) => (speed(DOWN, down)?, speed(UP, up)?),
            (Some(_), None) => return missing(UP),
            (None, Some(_)) => return missing(DOWN),
            (None, None) => return missing(COMMUNICATION),
        };
        let computation = speed(COMPUTATION, self.computation)?;
        if download_kbps == upload_kbps {
            return Ok(Capacity::symmetric(computation, download_kbps));
        }
        let communication = 2.0 / (1.0 / download_kbps + 1.0 / upload_kbps);
        Ok(Capacity { computation, communication, download_kbps, upload_kbps })
    }
}

fn speed(name: &str, value: f64) -> Result<f64, String> {
    if value > 0.0 && value.is_finite() { Ok(value) } else { Err(format!("`{name}` must be above 0, but is {value}")) }
}
