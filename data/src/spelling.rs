//! Telling when two names are most likely one name that was written in two ways.

use std::collections::BTreeMap;
use unicode_normalization::UnicodeNormalization;

/// A way in which two spellings of one name may differ.
struct Variation {
    name: &'static str,
    /// Gives all the spellings that differ in this way the same text.
    remove: fn(&str) -> String,
}

const VARIATIONS: [Variation; 6] = [
    Variation { name: "markup", remove: without_markup },
    Variation { name: "Unicode form", remove: |name| name.nfkc().collect() },
    Variation { name: "invisible characters", remove: |name| name.replace(is_invisible, "") },
    Variation { name: "letter case", remove: str::to_lowercase },
    Variation { name: "punctuation", remove: without_stray_punctuation },
    Variation { name: "spacing", remove: without_spacing },
];

/// Drops what copying from a web page, a chat or a terminal leaves around a name.
fn without_markup(name: &str) -> String {
    let name = name.replace("&nbsp;", "");
    let inside = |open: &str, close: &str| name.strip_prefix(open)?.strip_suffix(close);
    let in_html = || {
        let (tag, rest) = name.strip_prefix('<')?.split_once('>')?;
        rest.strip_suffix(&format!("</{tag}>"))
    };
    let in_colour = || Some(inside("\x1b[", "\x1b[0m")?.split_once('m')?.1);
    let content = inside("**", "**").or_else(|| inside("`", "`")).or_else(in_html).or_else(in_colour);
    content.unwrap_or(&name).to_owned()
}

/// Control characters, the soft hyphen, those of no width, the marks of writing direction and the byte-order mark.
fn is_invisible(character: char) -> bool {
    (character.is_control() && !character.is_whitespace())
        || matches!(character, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{feff}')
}

/// Drops quotes around a name and the marks that end a sentence. Signs stay, since `A+` is not `A-`, nor `C` `C#`.
fn without_stray_punctuation(name: &str) -> String {
    let plain = name.replace(['‘', '’'], "'").replace(['“', '”'], "\"").replace(['‐', '–', '—', '−'], "-");
    let mut core = plain.trim();
    for quote in ['"', '\''] {
        core = core.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote)).unwrap_or(core);
    }
    match core.trim_end_matches(['.', ',', ';', ':', '!', '?', '。']) {
        "" => name.to_owned(),
        word => plain.replacen(plain.trim(), word, 1),
    }
}

/// Makes one spelling of `hot dog`, `hot_dog`, `hot-dog` and `hotdog`, but keeps `1 11` apart from `11 1`.
fn without_spacing(name: &str) -> String {
    let mut joined = String::new();
    for word in name.split(|character: char| character.is_whitespace() || character == '_') {
        if joined.ends_with(char::is_numeric) && word.starts_with(char::is_numeric) {
            joined.push(' ');
        }
        for (index, part) in word.split('-').enumerate() {
            let joins_letters = joined.ends_with(char::is_alphabetic) && part.starts_with(char::is_alphabetic);
            if index > 0 && !joins_letters {
                joined.push('-');
            }
            joined.push_str(part);
        }
    }
    joined
}

/// What is left of a name without any variation but the one that is `kept`.
fn essence(name: &str, kept: Option<&str>) -> String {
    let removed = VARIATIONS.iter().filter(|variation| Some(variation.name) != kept);
    removed.fold(name.to_owned(), |name, variation| (variation.remove)(&name))
}

/// Names, by their essence.
#[derive(Default)]
pub(crate) struct Spellings(BTreeMap<String, String>);

impl Spellings {
    pub(crate) fn add(&mut self, name: &str) {
        self.0.entry(essence(name, None)).or_insert_with(|| name.to_owned());
    }

    /// If `name` is another spelling of one that was added, says so in words that can follow `name`.
    pub(crate) fn likeness(&self, name: &str) -> Option<String> {
        let other = self.0.get(&essence(name, None)).filter(|other| *other != name)?;
        let tells_apart = |kept: &&str| essence(name, Some(kept)) != essence(other, Some(kept));
        let variations: Vec<&str> = VARIATIONS.iter().map(|variation| variation.name).filter(tells_apart).collect();
        let difference = if variations.is_empty() { "spelling".to_owned() } else { variations.join(" and ") };
        Some(format!("differs from {other:?} only in {difference}"))
    }

    /// The first of the `names` of declared classes that is like an earlier one, and how. Single characters are never
    /// alike, since data sets of handwriting have the classes `A` and `a`.
    pub(crate) fn first_look_alike(names: impl IntoIterator<Item = String>) -> Option<String> {
        let mut earlier = Self::default();
        for name in names.into_iter().filter(|name| name.chars().count() > 1) {
            if let Some(likeness) = earlier.likeness(&name) {
                return Some(format!("the class {name:?} {likeness}"));
            }
            earlier.add(&name);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn likeness(first: &str, second: &str) -> Option<String> {
        let mut spellings = Spellings::default();
        spellings.add(first);
        spellings.likeness(second)
    }

    #[test]
    fn two_spellings_of_a_name_are_alike_and_their_difference_is_named() {
        for (first, second, difference) in [
            ("cat", "Cat", "letter case"),
            ("tea", "tea.", "punctuation"),
            ("<=50K.", "<=50K", "punctuation"),
            ("tea", "'tea'", "punctuation"),
            ("men's", "men’s", "punctuation"),
            ("caf\u{e9}", "cafe\u{301}", "Unicode form"),
            ("cat", "ｃａｔ", "Unicode form"),
            ("cat", "\u{feff}cat\u{200b}", "invisible characters"),
            ("cat", "cat\0", "invisible characters"),
            ("cat", "<b>cat</b>&nbsp;", "markup"),
            ("cat", "**cat**", "markup"),
            ("cat", "\x1b[32mcat\x1b[0m", "markup"),
            ("cat", " cat", "spacing"),
            ("hot dog", "hot  dog", "spacing"),
            ("hot dog", "hot_dog", "spacing"),
            ("nonsmoker", "non-smoker", "spacing"),
            ("type 2", "type2", "spacing"),
            ("tea", "Tea!", "letter case and punctuation"),
        ] {
            assert_eq!(likeness(first, second), Some(format!("differs from {first:?} only in {difference}")));
        }
        assert!(likeness("hot dog", "hot\u{a0}dog").is_some());
    }

    #[test]
    fn signs_digits_and_accents_tell_names_apart() {
        let names =
            "A|A+|A-|C|C++|C#|<=50K|>50K|x1|x-1|v1.1|v11|c_1_11|c_11_1|c1-11|<s>|</s>|s|NET|.NET|.|,|!|ma|má|mà|か|が";
        for first in names.split('|') {
            for second in names.split('|') {
                assert_eq!(likeness(first, second), None, "{second}");
            }
        }
    }
}
