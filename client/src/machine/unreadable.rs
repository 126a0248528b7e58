//! The files that this trainer could not open, and has left to others.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::read_ahead::Slot;

/// The most files that are remembered. One is enough to show that a trainer is at fault.
const FILES: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Unreadable {
    /// One chunk of each file, by the file's name.
    chunks: BTreeMap<String, Arc<Slot>>,
    /// Chunks of files that another trainer has read since. Each is tried once more, because the
    /// file may only have been away for a moment.
    pub rechecks: Vec<Arc<Slot>>,
}

impl Unreadable {
    pub fn insert(&mut self, slot: &Arc<Slot>) {
        if let Some(chunk) = &slot.piece.chunk
            && self.chunks.len() < FILES
        {
            self.chunks.insert(chunk.file.clone(), slot.clone());
        }
    }

    /// Other trainers have read `files`. Returns whether any chunk now waits for a recheck.
    pub fn recheck(&mut self, files: &[String]) -> bool {
        let known = files.iter().filter_map(|file| self.chunks.remove(file));
        self.rechecks
            .extend(known.filter(|slot| slot.records.get().is_none()));
        !self.rechecks.is_empty()
    }

    /// A read of `slot` has ended. Returns whether it was a recheck.
    pub fn read_done(&mut self, slot: &Arc<Slot>) -> bool {
        if let Some(chunk) = &slot.piece.chunk
            && (self.chunks.get(&chunk.file)).is_some_and(|known| Arc::ptr_eq(known, slot))
        {
            // The slot may hold records now, and this map must not keep them in memory.
            self.chunks.remove(&chunk.file);
        }
        let before = self.rechecks.len();
        self.rechecks.retain(|other| !Arc::ptr_eq(other, slot));
        self.rechecks.len() < before
    }
}
