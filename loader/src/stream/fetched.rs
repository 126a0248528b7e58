//! The records that a stream's `take` returns.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use croupier_client::read_ahead::{ReadFailure, ReaderThreads, Slot};

use crate::batch::Record;

/// Records in the order in which they were wanted.
#[derive(Clone, Debug, Default)]
pub struct Fetched {
    /// Each record's number in file order.
    pub ids: Vec<u64>,
    /// The records. Those that could not be read are empty.
    pub records: Vec<Record>,
    /// The rows that could not be read, in order.
    pub unread: Vec<Unread>,
    /// Keeps the records' memory counted in the budget.
    pub charge: Charge,
}

/// Chunks that only a batch still needs. They count against the budget until this is dropped.
#[derive(Clone, Default)]
pub struct Charge(
    pub(super) Vec<Arc<Slot>>,
    pub(super) Option<Arc<ReaderThreads>>,
);

impl Drop for Charge {
    fn drop(&mut self) {
        if !std::mem::take(&mut self.0).is_empty() {
            self.1.iter().for_each(|threads| threads.wake());
        }
    }
}

impl fmt::Debug for Charge {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Charge of {} chunks", self.0.len())
    }
}

/// Rows that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unread {
    /// Their places among the fetched records.
    pub rows: Range<usize>,
    /// What went wrong, for people.
    pub cause: String,
    /// The location of their file, if it could not be opened. `None` for a damaged chunk.
    pub unopened: Option<String>,
}

impl Fetched {
    pub(super) fn push_unread(
        &mut self,
        ids: impl Iterator<Item = u64>,
        slot: &Slot,
        failure: &ReadFailure,
    ) {
        let start = self.ids.len();
        self.ids.extend(ids);
        self.records
            .resize(self.ids.len(), Record::Bytes(Bytes::new()));
        let (cause, unopened) = match failure {
            ReadFailure::Damage(cause) => (cause.clone(), None),
            ReadFailure::Unreadable(cause) => (cause.clone(), slot.piece.chunk.as_ref()),
            ReadFailure::Trainer(error) => (error.to_string(), None),
        };
        self.unread.push(Unread {
            rows: start..self.ids.len(),
            cause,
            unopened: unopened.map(|chunk| chunk.location(&slot.root)),
        });
    }

    /// Replaces the last `count` records, which are of one chunk, by copies.
    pub(super) fn copy_last(&mut self, count: usize) {
        let start = self.records.len() - count;
        let mut rows = Vec::new();
        for record in &mut self.records[start..] {
            match record {
                Record::Bytes(bytes) => *bytes = Bytes::copy_from_slice(bytes),
                Record::Row(_, row) => rows.push(*row as u32),
            }
        }
        if let Some(Record::Row(table, _)) = self.records.get(start) {
            let copy = Arc::new(table.select(rows));
            self.records.truncate(start);
            (self.records).extend((0..count).map(|row| Record::Row(copy.clone(), row)));
        }
    }

    /// Keeps the first `count` rows, and returns the rest.
    pub(super) fn split_off(&mut self, count: usize) -> Self {
        let later = self.unread.iter().filter(|unread| unread.rows.end > count);
        let shift = |unread: &Unread| Unread {
            rows: unread.rows.start.saturating_sub(count)..unread.rows.end - count,
            ..unread.clone()
        };
        let rest = Self {
            ids: self.ids.split_off(count),
            records: self.records.split_off(count),
            unread: later.map(shift).collect(),
            charge: Charge::default(),
        };
        self.unread.retain_mut(|unread| {
            unread.rows.end = unread.rows.end.min(count);
            !unread.rows.is_empty()
        });
        rest
    }
}
