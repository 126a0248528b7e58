//! What a trainer is handed.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

/// One record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Its number in file order.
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
    /// The leases and offsets that committing it acknowledges.
    pub(crate) spans: Vec<(u64, Range<u64>)>,
    /// Each record's lease. A lease's records come in the order of its spans.
    pub(crate) leases: Vec<u64>,
    /// The client that delivered it. Lease ids mean nothing to another.
    pub(crate) trainer: uuid::Uuid,
}

impl Batch {
    /// How many records it holds.
    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// Whether it holds no records.
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// The pass that it belongs to.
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
        self.leases.reserve(records);
    }

    #[inline]
    pub(crate) fn push(&mut self, id: u64, record: Bytes, lease: u64) {
        self.ids.push(id);
        self.records.push(record);
        self.leases.push(lease);
    }

    /// Where its records stand in the pass's order.
    #[doc(hidden)]
    pub fn offsets(&self) -> impl Iterator<Item = Range<u64>> {
        self.spans.iter().map(|(_, offsets)| offsets.clone())
    }

    /// Each record's offset.
    #[doc(hidden)]
    pub fn row_offsets(&self) -> impl Iterator<Item = u64> {
        let mut by_lease = BTreeMap::new();
        for &(lease, _) in &self.spans {
            let spans = self.spans.iter().filter(move |(id, _)| *id == lease);
            by_lease
                .entry(lease)
                .or_insert(spans.flat_map(|(_, offsets)| offsets.clone()));
        }
        self.leases
            .iter()
            .filter_map(move |lease| by_lease.get_mut(lease)?.next())
    }

    /// The records at `rows`, as a batch that is committed without the rest. `None` unless the
    /// rows exist and rise.
    #[doc(hidden)]
    pub fn select(&self, rows: &[usize]) -> Option<Self> {
        if !rows.is_sorted_by(|a, b| a < b) || rows.last().is_some_and(|&row| row >= self.len()) {
            return None;
        }
        let offsets: Vec<_> = self.row_offsets().collect();
        let mut places: Vec<_> = rows
            .iter()
            .map(|&row| (self.leases[row], offsets[row]))
            .collect();
        places.sort_unstable();
        let runs = places.chunk_by(|a, b| (a.0, a.1 + 1) == *b);
        Some(Self {
            pass: self.pass,
            ids: rows.iter().map(|&row| self.ids[row]).collect(),
            records: rows.iter().map(|&row| self.records[row].clone()).collect(),
            spans: runs
                .map(|run| (run[0].0, run[0].1..run[0].1 + run.len() as u64))
                .collect(),
            leases: rows.iter().map(|&row| self.leases[row]).collect(),
            trainer: self.trainer,
        })
    }
}

#[test]
fn a_selection_keeps_the_offsets_of_mixed_rows() {
    let batch = Batch {
        ids: vec![0, 1, 2, 3, 4],
        records: vec![Bytes::new(); 5],
        spans: vec![(9, 50..52), (7, 10..12), (7, 20..21)],
        leases: vec![7, 9, 7, 7, 9],
        ..Batch::default()
    };
    assert_eq!(
        batch.row_offsets().collect::<Vec<_>>(),
        [10, 50, 11, 20, 51]
    );
    let part = batch.select(&[0, 2, 3, 4]).unwrap();
    assert_eq!(part.ids(), [0, 2, 3, 4]);
    assert_eq!(part.spans, [(7, 10..12), (7, 20..21), (9, 51..52)]);
    assert_eq!(part.row_offsets().collect::<Vec<_>>(), [10, 11, 20, 51]);
    assert!(batch.select(&[1, 1]).is_none() && batch.select(&[5]).is_none());
}
