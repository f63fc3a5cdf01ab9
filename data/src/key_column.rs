//! A column of labels or of clients, which has few distinct keys in very many rows.

use fedclock_base::IdKey;
use std::collections::BTreeMap;

/// Each distinct key is held once, so that a row takes only four bytes.
#[derive(Default)]
pub(crate) struct KeyColumn {
    /// In the order in which they first came.
    pub(crate) distinct: Vec<IdKey>,
    /// For each row, the position of its key in `distinct`.
    pub(crate) of_rows: Vec<u32>,
    positions: BTreeMap<IdKey, u32>,
}

impl KeyColumn {
    pub(crate) fn push(&mut self, key: IdKey) {
        let position = self.positions.entry(key).or_insert_with_key(|key| {
            self.distinct.push(key.clone());
            self.distinct.len() as u32 - 1
        });
        self.of_rows.push(*position);
    }

    pub(crate) fn len(&self) -> usize {
        self.of_rows.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.of_rows.is_empty()
    }

    /// The key of each row.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &IdKey> + Clone {
        self.of_rows.iter().map(|&position| &self.distinct[position as usize])
    }
}
