use std::fmt;
use std::ops::{Add, Sub};

/// An instant or a span on the virtual clock, in whole microseconds. It prints as seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct VirtualTime(u64);

impl VirtualTime {
    pub const ZERO: Self = Self(0);
    /// Later than every instant. Sums stop here instead of overflowing.
    pub const NEVER: Self = Self(u64::MAX);
    /// The longest span that a setting or a profile may give, about 31 years.
    pub const LIMIT_S: f64 = 1e9;

    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Rounds to the nearest microsecond.
    pub fn from_seconds(seconds: f64) -> Self {
        Self((seconds * 1e6).round() as u64)
    }

    pub const fn micros(self) -> u64 {
        self.0
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// A rounded form for people, such as `3.2 h`.
    pub fn readable(self) -> String {
        let (unit_s, unit) = self.unit();
        format!("{:.1} {unit}", self.seconds() / unit_s)
    }

    /// The unit that suits a span of this length: its seconds and its name.
    pub fn unit(self) -> (f64, &'static str) {
        [(86_400.0, "days"), (3600.0, "h"), (60.0, "min")]
            .into_iter()
            .find(|(unit_s, _)| self.seconds() >= 3.0 * unit_s)
            .unwrap_or((1.0, "s"))
    }
}

impl Add for VirtualTime {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for VirtualTime {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for VirtualTime {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{:06}", self.0 / 1_000_000, self.0 % 1_000_000)
    }
}

/// How long each of the three parts of a launch takes. They follow each other in the order of the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Phases {
    /// Fetching the model.
    pub download: VirtualTime,
    /// Training it.
    pub compute: VirtualTime,
    /// Sending the update.
    pub upload: VirtualTime,
}

impl Phases {
    pub fn new(download: VirtualTime, compute: VirtualTime, upload: VirtualTime) -> Self {
        Self { download, compute, upload }
    }

    /// The duration of the whole launch.
    pub fn total(self) -> VirtualTime {
        self.download + self.compute + self.upload
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_exact_seconds_and_readable_units() {
        assert_eq!(VirtualTime::from_seconds(12.000_034_6).to_string(), "12.000035");
        let readable = [90.0, 600.0, 11_520.0, 345_600.0].map(|s| VirtualTime::from_seconds(s).readable());
        assert_eq!(readable, ["90.0 s", "10.0 min", "3.2 h", "4.0 days"]);
    }
}
