//! Remembers the delivered records whose commit does not count for this trainer, as when another
//! trainer committed them first. All its other commits count.
//!
//! ```text
//! 1. Lease 7 delivers offsets 0..100, and the trainer stalls.
//! 2. The master deals them again, and another trainer commits 0..40.
//! 3. This trainer wakes and commits 0..100. The master answers that 0..40 is uncounted.
//! 4. counts(7, 40..100) is true, and counts(7, 30..50) is false.
//! ```

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use croupier_proto::limits;
use rangemap::RangeSet;

use super::lease::{HeldLease, Placement};
use crate::Batch;

#[derive(Debug)]
struct Uncounted {
    offsets: RangeSet<u64>,
    placements: Arc<[Placement]>,
}

#[derive(Debug, Default)]
pub(super) struct UncountedRecords {
    by_lease: BTreeMap<u64, Uncounted>,
    /// The entries for leases up to this id may have been dropped, so none of those leases counts.
    forgotten_until: u64,
    has_news: bool,
}

impl UncountedRecords {
    pub fn insert(&mut self, lease: &HeldLease, offsets: impl IntoIterator<Item = Range<u64>>) {
        for range in offsets.into_iter().filter(|range| !range.is_empty()) {
            let known = self.by_lease.entry(lease.id).or_insert_with(|| Uncounted {
                offsets: RangeSet::new(),
                placements: lease.placements.clone(),
            });
            self.has_news |= known.offsets.gaps(&range).next().is_some();
            known.offsets.insert(range);
        }
        if self.by_lease.len() > limits::LEASES
            && let Some((oldest, _)) = self.by_lease.pop_first()
        {
            self.forgotten_until = self.forgotten_until.max(oldest);
        }
    }

    /// Whether a record has turned out not to count since the last call.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Whether all of these offsets count.
    pub fn counts(&self, lease: u64, offsets: &Range<u64>) -> bool {
        let known = self.by_lease.get(&lease);
        lease > self.forgotten_until && known.is_none_or(|it| !it.offsets.overlaps(offsets))
    }

    /// The ids of the batch's records that do not count, in ascending order.
    pub fn uncounted_ids(&self, batch: &Batch) -> Vec<u64> {
        let mut ids = Vec::new();
        for (lease, offsets) in &batch.spans {
            if *lease <= self.forgotten_until {
                ids.clone_from(&batch.ids);
                break;
            }
            let Some(known) = self.by_lease.get(lease) else {
                continue;
            };
            let uncounted = offsets.clone().filter(|at| known.offsets.contains(at));
            let id_at = |at| known.placements.iter().find_map(|piece| piece.id_at(at));
            ids.extend(uncounted.filter_map(id_at));
        }
        ids.sort_unstable();
        ids
    }
}
