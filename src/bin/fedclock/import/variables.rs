//! Variables in a job's values. The launchers pass each value through a shell, or fill them in themselves.

/// For a value with its variables filled in.
const MAX_BYTES: usize = 4096;

pub(super) struct Filled {
    /// The value, in which whatever could not be filled in stands as it was written.
    pub(super) text: String,
    /// Why the value is not complete, as clauses such as "$DATA is not set".
    pub(super) gaps: Vec<String>,
}

/// A `$NAME`, `${NAME}` or `${NAME:-fallback}`.
struct Reference<'a> {
    name: &'a str,
    fallback: Option<&'a str>,
    /// The text after it.
    rest: &'a str,
}

impl<'a> Reference<'a> {
    /// `text` is what follows a `$`.
    fn parse(text: &'a str) -> Option<Self> {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let reference = match text.strip_prefix('{') {
            Some(braced) => {
                let (inside, rest) = braced.split_once('}')?;
                match inside.split_once(":-") {
                    Some((name, fallback)) => Self { name, fallback: Some(fallback), rest },
                    None => Self { name: inside, fallback: None, rest },
                }
            }
            None => {
                let (name, rest) = text.split_at(text.find(|c| !is_in_name(c)).unwrap_or(text.len()));
                Self { name, fallback: None, rest }
            }
        };
        (!reference.name.is_empty() && reference.name.chars().all(is_in_name)).then_some(reference)
    }

    fn value(&self, lookup: impl Fn(&str) -> Option<String>) -> Result<String, String> {
        let name = self.name;
        let value = match (lookup(name), self.fallback) {
            (Some(value), Some(fallback)) if value.is_empty() => fallback.to_owned(),
            (Some(value), _) => value,
            (None, Some(fallback)) => fallback.to_owned(),
            (None, None) => return Err(format!("${name} is not set")),
        };
        if value.contains(char::is_control) { Err(format!("${name} holds a control character")) } else { Ok(value) }
    }
}

/// Fills in the variables of this process's environment.
pub(super) fn fill(text: &str) -> Filled {
    fill_from(text, |name| std::env::var(name).ok())
}

fn fill_from(text: &str, lookup: impl Fn(&str) -> Option<String>) -> Filled {
    let mut parts = text.split('$');
    let mut filled = Filled { text: parts.next().unwrap_or_default().to_owned(), gaps: Vec::new() };
    let mut needs_a_shell = text.contains('`');
    for part in parts {
        let Some(reference) = Reference::parse(part) else {
            needs_a_shell |= part.starts_with(['(', '{']);
            filled.text += &format!("${part}");
            continue;
        };
        match reference.value(&lookup) {
            Ok(value) => filled.text += &(value + reference.rest),
            Err(gap) => {
                filled.text += &format!("${part}");
                if !filled.gaps.contains(&gap) {
                    filled.gaps.push(gap);
                }
            }
        }
        if filled.text.len() > MAX_BYTES {
            let gap = format!("it is longer than the limit of {MAX_BYTES} bytes");
            return Filled { text: text.to_owned(), gaps: vec![gap] };
        }
    }
    if needs_a_shell {
        filled.gaps.push("only a shell could work it out".into());
    }
    filled
}

#[cfg(test)]
mod tests {
    fn fill(text: &str) -> (String, Vec<String>) {
        let variables = [("A", "1"), ("A_B", "two"), ("EMPTY", ""), ("DOLLAR", "$A"), ("LINES", "a\nb")];
        let lookup = |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into());
        let filled = super::fill_from(text, lookup);
        (filled.text, filled.gaps)
    }

    #[test]
    fn variables_are_filled_in_as_bash_does() {
        for (text, expected) in [
            ("$A/$A_B.${A}_B", "1/two.1_B"),
            ("${A:-5} ${UNSET:-5} ${EMPTY:-5} [$EMPTY]", "1 5 5 []"),
            ("$DOLLAR costs 5$", "$A costs 5$"),
        ] {
            assert_eq!(fill(text), (expected.into(), vec![]));
        }
    }

    #[test]
    fn what_cannot_be_filled_in_stays_and_is_named() {
        let (text, gaps) = fill("$X/$A/${Y}/$X");
        assert_eq!(text, "$X/1/${Y}/$X");
        assert_eq!(gaps, ["$X is not set", "$Y is not set"]);
        assert_eq!(fill("$LINES").1, ["$LINES holds a control character"]);
        assert_eq!(fill(&"$A_B".repeat(2000)).1, ["it is longer than the limit of 4096 bytes"]);
        for text in ["$(pwd)/data", "`pwd`", "${A%x}", "${A"] {
            assert_eq!(fill(text), (text.into(), vec!["only a shell could work it out".into()]));
        }
    }
}
