//! What a take gives.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use croupier_client::read_ahead::{ReadFailure, ReaderThreads, Records, Slot};

use crate::batch::Record;

/// Records in the order in which they were wanted.
#[derive(Clone, Debug, Default)]
pub struct Fetched {
    /// Each record's number in file order.
    pub ids: Vec<u64>,
    /// Those that could not be read are empty.
    pub records: Vec<Record>,
    /// The rows that could not be read, in order.
    pub unread: Vec<Unread>,
    /// Keeps the records' memory counted in the budget.
    pub charge: Charge,
}

/// Chunks that only a batch still needs.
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

    /// Replaces the records that lie in `slot` by copies, so that its memory can go.
    pub(super) fn copy_out_of(&mut self, slot: &Slot) {
        if let Some(Records::Table { table, .. }) = slot.records.get() {
            let own = self.records.iter_mut().filter_map(|record| match record {
                Record::Row(its, row) if Arc::ptr_eq(its, table) => Some((its, row)),
                _ => None,
            });
            let own = Vec::from_iter(own);
            let copy = Arc::new(table.select(own.iter().map(|(_, row)| **row as u32).collect()));
            for (number, (its, row)) in own.into_iter().enumerate() {
                (*its, *row) = (copy.clone(), number);
            }
            return;
        }
        let ids = slot.piece.first_id..slot.piece.first_id + slot.piece.chunk_records;
        for (id, record) in self.ids.iter().zip(&mut self.records) {
            if let (true, Record::Bytes(bytes)) = (ids.contains(id), record) {
                *bytes = Bytes::copy_from_slice(bytes);
            }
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
