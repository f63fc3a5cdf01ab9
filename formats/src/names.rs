//! Lists the names of columns, arrays or files in a message, however many of them there are.

/// A list shows this many names, and this many characters of each.
const SHOWN_NAMES: usize = 12;
const SHOWN_CHARACTERS: usize = 200;

/// The first few names, each in quotes, and a count of the rest: `"a", "b" and 3 more`.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter();
    let mut quoted = Vec::new();
    for name in names.by_ref().take(SHOWN_NAMES) {
        let start: String = name.as_ref().chars().take(SHOWN_CHARACTERS).collect();
        quoted.push(format!("{start:?}"));
    }
    let shown = quoted.join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// As [`listed`], in brackets. That suits a list that may be empty, and names that the user knows from Python.
pub fn bracketed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", listed(names))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_quoted_and_a_long_list_is_cut() {
        assert_eq!(listed(["a", "b\n"]), r#""a", "b\n""#);
        assert_eq!(bracketed(["a"; 0]), "[]");
        assert!(listed((0..15).map(|number| number.to_string())).ends_with(r#""10", "11" and 3 more"#));
        assert_eq!(listed(["é".repeat(500)]).chars().count(), 202);
    }
}
