/// A client's position in id order, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct ClientId(pub u32);

impl ClientId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An id from a user's file, in id order: integers by value, then everything else as text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IdKey {
    Integer(i128),
    Text(String),
}

impl IdKey {
    /// `7`, `007` and `7.0` are one id, since spreadsheets and pandas turn each into the others.
    pub fn new(id: &str) -> Self {
        let whole = match id.split_once(['.', ',']) {
            Some((whole, "0" | "00")) => whole,
            _ => id,
        };
        whole.parse().map_or_else(|_| Self::Text(id.to_owned()), Self::Integer)
    }
}

impl std::fmt::Display for IdKey {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Integer(id) => id.fmt(f),
            Self::Text(id) => id.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_sort_by_value_and_before_text() {
        let mut ids = ["b", "10", "2.0", "a10", "-1", "a2", "003"].map(IdKey::new);
        ids.sort();
        assert_eq!(ids.map(|id| id.to_string()), ["-1", "2", "3", "10", "a10", "a2", "b"]);
    }
}
