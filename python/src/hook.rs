use fedclock_base::{Input, Invalid, Result, read_input};
use serde::Serialize;
use std::fmt;
use std::path::Path;

const LIMIT_MIB: u64 = 64;

/// A function or class in one of the user's files, and the keyword arguments that the config gives it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Hook {
    /// The config's section, such as `model`.
    section: &'static str,
    file: String,
    name: String,
    args: toml::Table,
}

impl Hook {
    /// From a section's `python = "FILE:NAME"` and `args`. A section without `python` has none.
    pub fn new(
        section: &'static str,
        python: Option<&Path>,
        args: Option<&toml::Table>,
    ) -> Result<Option<Self>, Invalid> {
        let Some(python) = python else {
            let unused = Invalid::new(format!("{section}.args"), format!("has no use without {section}.python"));
            return if args.is_some() { Err(unused) } else { Ok(None) };
        };
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c == '_' || c.is_alphanumeric());
        match python.to_str().and_then(|text| text.rsplit_once(':')) {
            Some((file, name)) if file.ends_with(".py") && is_name(name) => Ok(Some(Self {
                section,
                file: file.into(),
                name: name.into(),
                args: args.cloned().unwrap_or_default(),
            })),
            _ => Err(Invalid::new(
                format!("{section}.python"),
                "must be a file and the name of a function or class in it, as \"FILE.py:NAME\"",
            )),
        }
    }

    /// Its file, for the run's record of its inputs.
    pub fn input(&self) -> Result<Input> {
        source_input(self.file.as_ref())
    }
}

/// One of the user's source files, for the run's record of its inputs.
pub fn source_input(file: &Path) -> Result<Input> {
    Ok(read_input(file, LIMIT_MIB)?.1)
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hook_splits_at_its_last_colon() {
        let hook = |text: &str| Hook::new("model", Some(text.as_ref()), None);
        let Hook { file, name, .. } = hook("/a:b/net.py:Net_2").unwrap().unwrap();
        assert_eq!((file.as_str(), name.as_str()), ("/a:b/net.py", "Net_2"));
        for bad in ["net.py", "net.py:", "net:build", "net.py:build()", "/a:b/net.py"] {
            assert_eq!(hook(bad).unwrap_err().key, "model.python", "{bad}");
        }
        assert_eq!(Hook::new("model", None, Some(&toml::Table::new())).unwrap_err().key, "model.args");
    }
}
