//! The one kind of text that is built in: LEAF's Shakespeare, in which each character is a number.

/// Its characters, in the order in which LEAF's models number them. That is also the order of their codes.
pub(super) const ALPHABET: &str = "\n !\"&'(),-.0123456789:;>?ABCDEFGHIJKLMNOPQRSTUVWXYZ[]abcdefghijklmnopqrstuvwxyz}";

/// The advice for text of any other kind.
pub(super) const OTHER_TEXT: &str = "the only text that is built in is Shakespeare's, so data such as CelebA, Sent140 \
                                     or Reddit needs data.python, a loader of your own (docs/python.md)";

/// The number of a character, if the alphabet has it.
#[inline]
pub(super) fn position(character: char) -> Option<u8> {
    let byte = u8::try_from(character).ok()?;
    let position = ALPHABET.as_bytes().binary_search(&byte).ok()?;
    Some(position as u8)
}
