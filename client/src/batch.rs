//! What a trainer is handed.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use croupier_records::Table;

use crate::read_ahead::Records;

/// One record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The record's number in file order.
    pub id: u64,
    /// Empty when the data set is only a length.
    pub data: Bytes,
}

/// Records of one pass. Each shares its chunk's buffer, so copy those that you keep for long.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(crate) pass: u64,
    pub(crate) ids: Vec<u64>,
    pub(crate) records: Vec<Bytes>,
    /// For a client that keeps columns: the records that are rows of tables, each with its place
    /// in the batch. Their bytes are empty.
    #[doc(hidden)]
    pub table_rows: Vec<(usize, Arc<Table>, usize)>,
    /// The leases and offsets that committing this batch acknowledges.
    #[doc(hidden)]
    pub spans: Vec<(u64, Range<u64>)>,
    /// The client that delivered the batch. Lease ids mean nothing to another client.
    pub(crate) trainer: uuid::Uuid,
}

impl Batch {
    /// How many records the batch holds.
    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// Whether the batch holds no records.
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// The pass that the batch belongs to.
    pub fn pass(&self) -> u64 {
        self.pass
    }

    /// Each record's number in file order.
    pub fn ids(&self) -> &[u64] {
        &self.ids
    }

    /// The records. Each is empty when the data set is only a length.
    pub fn records(&self) -> &[Bytes] {
        &self.records
    }

    pub(crate) fn reserve(&mut self, records: usize) {
        self.ids.reserve(records);
        self.records.reserve(records);
    }

    #[inline]
    pub(crate) fn push(&mut self, id: u64, records: &Records, index: usize) {
        if let Records::Table { table, .. } = records {
            self.table_rows.push((self.len(), table.clone(), index));
        }
        self.ids.push(id);
        self.records.push(records.bytes(index));
    }
}
