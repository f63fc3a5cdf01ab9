use std::fmt::{self, Display};
use std::path::Path;

/// A failure, split by whose it is to fix.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A bad call, config or input file. The command exits with 2.
    Input(String),
    /// A run that could not go on. The command exits with 1.
    Run(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Something is wrong with the input file at `path`.
    pub fn in_file(path: &Path, cause: impl Display) -> Self {
        Self::Input(format!("{}: {cause}", path.display()))
    }

    /// The output file at `path` could not be written.
    pub fn writing(path: &Path, cause: impl Display) -> Self {
        Self::Run(format!("cannot write {}: {cause}", path.display()))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Input(message) | Self::Run(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Error {}

/// A setting whose value is impossible. The config loader turns the key into a line number.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Invalid {
    /// The dotted path of the setting, such as `round.overcommit`.
    pub key: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into() }
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::Input(format!("{}: {}", invalid.key, invalid.problem))
    }
}

/// Range checks for settings. None of them lets NaN or infinity through.
pub mod check {
    use super::Invalid;
    use std::fmt::Display;

    fn require(ok: bool, key: &str, value: impl Display, wanted: impl Display) -> Result<(), Invalid> {
        if ok { Ok(()) } else { Err(Invalid::new(key, format!("must be {wanted}, but is {value}"))) }
    }

    pub fn positive(key: &str, value: f64) -> Result<(), Invalid> {
        require(value > 0.0 && value.is_finite(), key, value, "above 0")
    }

    pub fn not_negative(key: &str, value: f64) -> Result<(), Invalid> {
        require(value >= 0.0 && value.is_finite(), key, value, "0 or more")
    }

    /// From 0 up to, but not including, 1.
    pub fn below_one(key: &str, value: f64) -> Result<(), Invalid> {
        require((0.0..1.0).contains(&value), key, value, "0 or more and below 1")
    }

    pub fn between<T: PartialOrd + Display>(key: &str, value: T, low: T, high: T) -> Result<(), Invalid> {
        require(low <= value && value <= high, key, &value, format_args!("from {low} to {high}"))
    }
}
