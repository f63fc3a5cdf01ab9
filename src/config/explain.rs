//! Turns serde's complaints into a config's own terms.

use super::Config;
use fedclock_base::Invalid;
use toml::{Table, Value};

pub(super) fn explain(error: &serde_path_to_error::Error<toml::de::Error>) -> Invalid {
    let (mut key, message) = (error.path().to_string(), error.inner().message());
    // Serde writes: unknown field `x`, expected one of `a`, `b`.
    let (complaint, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let valid: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    let unknown = |kind: &str| complaint.strip_prefix(kind)?.split('`').nth(1);
    let problem = if let Some(name) = unknown("unknown field") {
        if !key.ends_with(name) {
            key = format!("{key}.{name}");
        }
        let guess = nearest(name, &valid).map(|near| format!("did you mean `{near}`? "));
        let elsewhere = sections_with(name).map(|sections| format!("`{name}` belongs under {sections}. "));
        let valid = if valid.is_empty() {
            "There are no keys here".into()
        } else {
            format!("The keys here are {}", valid.join(", "))
        };
        format!("unknown key; {}{valid}", elsewhere.or(guess).unwrap_or_default())
    } else if let Some(name) = unknown("unknown variant") {
        let guess = nearest(name, &valid).map(|near| format!("did you mean {near:?}? "));
        format!("unknown value {name:?}; {}The values are {}", guess.unwrap_or_default(), valid.join(", "))
    } else {
        let expected = match expected {
            "u32" | "u64" | "usize" => "a whole number, not negative and not huge",
            "f64" => "a number",
            "a sequence" => "a list",
            "path string" => "a path in quotes",
            other if other.starts_with("struct") || other.starts_with("internally tagged") => "a table",
            other => other,
        };
        match complaint.split_once(": ") {
            _ if message.contains("unit variant") || message.contains("wanted") => "must be a name in quotes".into(),
            Some((_, found)) if !expected.is_empty() => format!("must be {expected}, but is the {found}"),
            _ => message.trim().to_owned(),
        }
    };
    Invalid::new(key, problem)
}

fn nearest<'a>(name: &str, valid: &[&'a str]) -> Option<&'a str> {
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), other);
    valid.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// The tables in which `name` is a key that has a default, for a key that has strayed into the wrong one.
fn sections_with(name: &str) -> Option<String> {
    fn search(table: &Table, path: &str, name: &str, found: &mut Vec<String>) {
        if table.contains_key(name) {
            found.push(if path.is_empty() {
                "no table, at the top of the file".into()
            } else {
                format!("[{}]", &path[1..])
            });
        }
        for (key, value) in table {
            if let Value::Table(inner) = value {
                search(inner, &format!("{path}.{key}"), name, found);
            }
        }
    }
    let mut found = Vec::new();
    search(&Table::try_from(Config::default()).ok()?, "", name, &mut found);
    (!found.is_empty()).then(|| found.join(" or "))
}
