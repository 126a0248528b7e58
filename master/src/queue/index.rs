//! Ordered sets of values, by key.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

/// No key has an empty set.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Index<K, V>(BTreeMap<K, BTreeSet<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Copy, V: Ord + Copy> Index<K, V> {
    /// Removes the entry `old` and adds the entry `new`.
    pub fn replace(&mut self, old: Option<(K, V)>, new: Option<(K, V)>) {
        if old == new {
            return;
        }
        if let Some((key, value)) = new {
            self.0.entry(key).or_default().insert(value);
        }
        if let Some((key, value)) = old
            && let Some(values) = self.0.get_mut(&key)
            && values.remove(&value)
            && values.is_empty()
        {
            self.0.remove(&key);
        }
    }

    pub fn count(&self, key: K) -> usize {
        self.0.get(&key).map_or(0, BTreeSet::len)
    }

    pub fn get(&self, key: K) -> impl DoubleEndedIterator<Item = V> {
        self.0.get(&key).into_iter().flatten().copied()
    }

    pub fn range(&self, keys: impl RangeBounds<K>) -> impl Iterator<Item = (K, &BTreeSet<V>)> {
        self.0.range(keys).map(|(key, values)| (*key, values))
    }

    /// All entries, by key and then by value.
    pub fn iter(&self) -> impl Iterator<Item = (K, V)> {
        self.range(..)
            .flat_map(|(key, values)| values.iter().map(move |value| (key, *value)))
    }
}
