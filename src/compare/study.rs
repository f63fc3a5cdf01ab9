//! What a comparison varies, and over how many seeds.

use fedclock_base::{Error, Result, check};
use std::fmt::Display;

const DEFAULT_SEEDS: usize = 5;
const MAX_SEEDS: usize = 1024;
/// The most runs of one comparison.
const MAX_RUNS: usize = 10_000;

/// The variants and seeds of a comparison. A variant is one combination of the varied values, and the first is the
/// baseline.
#[derive(Clone, Debug)]
#[must_use]
pub struct Study {
    /// Each is `KEY=A,B`, as `--vary` takes it.
    pub(super) vary: Vec<String>,
    pub(super) seeds: usize,
    pub(super) target: Option<f64>,
}

impl Default for Study {
    fn default() -> Self {
        Self { vary: Vec::new(), seeds: DEFAULT_SEEDS, target: None }
    }
}

/// One varied key and its values.
pub(super) struct Axis<'a> {
    pub(super) key: &'a str,
    pub(super) values: Vec<&'a str>,
}

impl Study {
    /// A study of five seeds that varies nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the dotted `key` each of `values` in turn, the baseline's first. Several calls make a grid, in which the
    /// last key changes fastest. Values are read as [`Config::set`](crate::Config::set) reads them, but a string that
    /// holds a comma needs TOML's quotes.
    pub fn vary(self, key: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        let values: Vec<String> = values.into_iter().map(|value| value.to_string()).collect();
        self.with_axes(&[format!("{key}={}", values.join(","))])
    }

    /// As [`Self::vary`], for keys and values that are written as `KEY=A,B` already.
    #[doc(hidden)]
    pub fn with_axes(mut self, vary: &[String]) -> Self {
        self.vary.extend_from_slice(vary);
        self
    }

    /// How many seeds each variant runs with, counting up from the config's `seed`.
    pub fn seeds(self, seeds: usize) -> Self {
        Self { seeds, ..self }
    }

    /// The top-1 accuracy to reach, in percent. The default is the highest that all runs reach.
    pub fn target(self, percent: f64) -> Self {
        Self { target: Some(percent), ..self }
    }

    pub(super) fn validate(&self) -> Result<()> {
        if self.vary.is_empty() {
            return Err(Error::Input("a comparison must vary at least one setting".into()));
        }
        check::between("seeds", self.seeds, 1, MAX_SEEDS)?;
        check::between("target", self.target.unwrap_or(0.0), 0.0, 100.0)?;
        Ok(())
    }

    pub(super) fn axes(&self) -> Result<Vec<Axis<'_>>> {
        let mut axes: Vec<Axis> = Vec::new();
        let mut runs = self.seeds;
        for written in &self.vary {
            let refuse = |problem: &str| Err(Error::Input(format!("--vary {written}: {problem}")));
            let Some((key, values)) = written.split_once('=') else {
                return refuse("write it as KEY=A,B, such as sampler.policy=random,oort");
            };
            let axis = Axis { key: key.trim(), values: split_values(values) };
            runs = runs.saturating_mul(axis.values.len());
            if runs > MAX_RUNS {
                return refuse(&format!("the grid has more than the limit of {MAX_RUNS} runs"));
            }
            let is_repeated = |place: usize| axis.values[..place].contains(&axis.values[place]);
            if axis.values.contains(&"") || (0..axis.values.len()).any(is_repeated) {
                return refuse("a value is empty or repeated");
            }
            if axes.iter().any(|earlier| earlier.key == axis.key) {
                return refuse("this key is varied twice");
            }
            axes.push(axis);
        }
        Ok(axes)
    }
}

/// Splits at the commas that are outside brackets and quotes.
fn split_values(text: &str) -> Vec<&str> {
    let mut values = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    let mut open_quote = None;
    let mut characters = text.char_indices();
    while let Some((place, character)) = characters.next() {
        match (open_quote, character) {
            // In TOML's double quotes, a backslash escapes the next character.
            (Some('"'), '\\') => drop(characters.next()),
            (Some(quote), _) if character == quote => open_quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') => open_quote = Some(character),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth -= 1,
            (None, ',') if depth == 0 => {
                values.push(text[start..place].trim());
                start = place + 1;
            }
            (None, _) => {}
        }
    }
    values.push(text[start..].trim());
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_split_only_at_commas_outside_brackets_and_quotes() {
        let text = r#"a, [1, 2],{ x = 1, y = "}" },'b,\',"c\",d""#;
        assert_eq!(split_values(text), ["a", "[1, 2]", r#"{ x = 1, y = "}" }"#, r"'b,\'", r#""c\",d""#]);
    }
}
