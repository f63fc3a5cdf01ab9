//! What a comparison varies, and over how many seeds.

use fedclock_base::{Error, Result, check};
use std::collections::BTreeSet;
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
    axes: Vec<Axis>,
    pub(super) seeds: usize,
    pub(super) target: Option<f64>,
}

impl Default for Study {
    fn default() -> Self {
        Self { axes: Vec::new(), seeds: DEFAULT_SEEDS, target: None }
    }
}

/// One varied key and its values.
#[derive(Clone, Debug)]
pub(super) struct Axis {
    pub(super) key: String,
    pub(super) values: Vec<String>,
    /// As `--vary` takes it: `KEY=A,B`. Errors show this, and the name of the default folder depends on it.
    pub(super) written: String,
}

impl Study {
    /// A study of five seeds that varies nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the dotted `key` each of `values` in turn, the baseline's first. Several calls make a grid, in which the
    /// last key changes fastest. Values are read as [`Config::set`](crate::Config::set) reads them.
    pub fn vary(mut self, key: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        let values: Vec<String> = values.into_iter().map(|value| value.to_string()).collect();
        let written = format!("{key}={}", values.join(","));
        self.axes.push(Axis { key: key.to_owned(), values, written });
        self
    }

    /// As [`Self::vary`], for a key and values that are `written` as `KEY=A,B`.
    #[doc(hidden)]
    pub fn vary_as_written(mut self, written: &str) -> Result<Self> {
        let Some((key, values)) = written.split_once('=') else {
            return Err(refusal(written, "write it as KEY=A,B, such as sampler.policy=random,oort"));
        };
        let values = split_values(values).into_iter().map(str::to_owned).collect();
        self.axes.push(Axis { key: key.trim().to_owned(), values, written: written.to_owned() });
        Ok(self)
    }

    /// How many seeds each variant runs with, counting up from the config's `seed`.
    pub fn seeds(self, seeds: usize) -> Self {
        Self { seeds, ..self }
    }

    /// The top-1 accuracy to reach, in percent. The default is the highest that all runs reach.
    pub fn target(self, percent: f64) -> Self {
        Self { target: Some(percent), ..self }
    }

    pub(super) fn axes(&self) -> &[Axis] {
        &self.axes
    }

    pub(super) fn validate(&self) -> Result<()> {
        if self.axes.is_empty() {
            return Err(Error::Input("a comparison must vary at least one setting".into()));
        }
        check::between("seeds", self.seeds, 1, MAX_SEEDS)?;
        check::between("target", self.target.unwrap_or(0.0), 0.0, 100.0)?;
        let mut runs = self.seeds;
        for (place, Axis { key, values, written }) in self.axes.iter().enumerate() {
            runs = runs.saturating_mul(values.len());
            if runs > MAX_RUNS {
                return Err(refusal(written, &format!("the grid has more than the limit of {MAX_RUNS} runs")));
            }
            let distinct: BTreeSet<&str> = values.iter().map(String::as_str).collect();
            if values.is_empty() || distinct.contains("") || distinct.len() < values.len() {
                return Err(refusal(written, "a value is empty or repeated"));
            }
            if self.axes[..place].iter().any(|earlier| earlier.key == *key) {
                return Err(refusal(written, "this key is varied twice"));
            }
        }
        Ok(())
    }
}

fn refusal(written: &str, problem: &str) -> Error {
    Error::Input(format!("--vary {written}: {problem}"))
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
