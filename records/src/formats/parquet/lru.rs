//! A cache with a budget in bytes.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use crate::sync::Mutex;

/// Evicts the least recently used values. The newest value stays even if it exceeds the budget.
pub(super) struct Lru<K, V>(Mutex<Cached<K, V>>);

struct Cached<K, V> {
    entries: HashMap<K, Entry<V>>,
    by_use: BTreeMap<u64, K>,
    clock: u64,
    bytes: usize,
}

struct Entry<V> {
    value: Arc<V>,
    bytes: usize,
    used: u64,
}

impl<K, V> Default for Lru<K, V> {
    fn default() -> Self {
        Self(Mutex::new(Cached {
            entries: HashMap::new(),
            by_use: BTreeMap::new(),
            clock: 0,
            bytes: 0,
        }))
    }
}

impl<K: Clone + Eq + Hash, V> Lru<K, V> {
    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        let state = &mut *self.0.lock();
        let entry = state.entries.get_mut(key)?;
        let key = state.by_use.remove(&entry.used)?;
        state.clock += 1;
        entry.used = state.clock;
        state.by_use.insert(entry.used, key);
        Some(entry.value.clone())
    }

    pub fn put(&self, key: K, value: Arc<V>, bytes: usize, budget: usize) {
        let state = &mut *self.0.lock();
        state.remove(&key);
        while state.bytes + bytes > budget
            && let Some((_, oldest)) = state.by_use.pop_first()
        {
            state.remove(&oldest);
        }
        state.clock += 1;
        state.bytes += bytes;
        let used = state.clock;
        state.by_use.insert(used, key.clone());
        state.entries.insert(key, Entry { value, bytes, used });
    }
}

impl<K: Eq + Hash, V> Cached<K, V> {
    fn remove(&mut self, key: &K) {
        if let Some(entry) = self.entries.remove(key) {
            self.by_use.remove(&entry.used);
            self.bytes -= entry.bytes;
        }
    }
}

#[test]
fn what_was_used_longest_ago_makes_way() {
    let cache = Lru::<char, ()>::default();
    let kept = || -> String { ('a'..='d').filter(|key| cache.get(key).is_some()).collect() };
    for key in ['a', 'b', 'b'] {
        cache.put(key, Arc::new(()), 4, 10);
    }
    cache.get(&'a');
    cache.put('c', Arc::new(()), 4, 10);
    assert_eq!(kept(), "ac");
    cache.put('d', Arc::new(()), 11, 10);
    assert_eq!(kept(), "d");
}
