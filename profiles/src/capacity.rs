pub(crate) const COMPUTATION: &str = "computation";
pub(crate) const COMMUNICATION: &str = "communication";
/// Some forks of FedScale give a speed for each direction.
pub(crate) const DOWN: &str = "dl_kbps";
pub(crate) const UP: &str = "ul_kbps";
pub(crate) const BOTH_WAYS: &str = "`dl_kbps` and `ul_kbps` are not used, since the file also has `communication`";

/// A device's speed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Capacity {
    /// Milliseconds for the forward pass of one sample.
    pub computation: f64,
    /// kbit/s, in either direction.
    pub communication: f64,
}

impl Capacity {
    pub(crate) fn new(computation: f64, communication: f64) -> Result<Self, String> {
        Ok(Self { computation: speed(COMPUTATION, computation)?, communication: speed(COMMUNICATION, communication)? })
    }
}

/// The one speed at which a download and an upload together take as long as at these two: their harmonic mean.
pub(crate) fn both_ways(down: f64, up: f64) -> Result<f64, String> {
    Ok(2.0 / (1.0 / speed(DOWN, down)? + 1.0 / speed(UP, up)?))
}

fn speed(name: &str, value: f64) -> Result<f64, String> {
    if value > 0.0 && value.is_finite() { Ok(value) } else { Err(format!("`{name}` must be above 0, but is {value}")) }
}
