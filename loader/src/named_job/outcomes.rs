//! What a group has done with the offsets of one pass.

use std::ops::Range;
use std::sync::Arc;

use croupier_plan::Lanes;
use croupier_proto::limits;
use croupier_proto::text::shorten;
use rangemap::{RangeMap, RangeSet};

/// Offsets that could not be read, with the causes.
pub type Failures = Vec<(Range<u64>, String)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Consumed,
    Failed(Arc<str>),
    HandedBack,
}

/// The outcome of each offset. Outcomes outlive their leases, so that a lease that is lost and
/// regained can be reported again.
#[derive(Debug, Default)]
pub(super) struct Outcomes {
    lanes: Option<Arc<Lanes>>,
    cursor: u64,
    pub by_offset: RangeMap<u64, Outcome>,
}

impl Outcomes {
    pub fn follow(&mut self, lanes: Arc<Lanes>, cursor: u64) {
        (self.lanes, self.cursor) = (Some(lanes), 0);
        self.advance(cursor, Vec::new());
    }

    /// Forgets the lanes, so that turns map to no offsets until there are new lanes.
    pub fn drop_lanes(&mut self) {
        self.lanes = None;
    }

    pub fn advance(&mut self, cursor: u64, failed: Failures) {
        if self.lanes.is_none() {
            return;
        }
        for (range, cause) in failed.into_iter().filter(|(range, _)| !range.is_empty()) {
            let cause = shorten(&cause, limits::CAUSE_BYTES).into();
            self.by_offset.insert(range, Outcome::Failed(cause));
        }
        if cursor > self.cursor {
            self.set_outcome(&self.offsets_in(self.cursor..cursor), &Outcome::Consumed);
            self.cursor = cursor;
        }
    }

    pub fn offsets_in(&self, turns: Range<u64>) -> RangeSet<u64> {
        let lanes = self.lanes.as_ref();
        lanes.map_or_else(RangeSet::new, |lanes| lanes.offsets_in(turns))
    }

    /// Gives `outcome` to those of `offsets` that have none.
    pub fn set_outcome(&mut self, offsets: &RangeSet<u64>, outcome: &Outcome) {
        for range in self.open(offsets.iter()) {
            self.by_offset.insert(range, outcome.clone());
        }
    }

    /// The parts of `ranges` that have no outcome.
    pub fn open<'a>(&'a self, ranges: impl Iterator<Item = &'a Range<u64>>) -> RangeSet<u64> {
        ranges
            .flat_map(|range| self.by_offset.gaps(range))
            .collect()
    }

    /// The parts of `range` that have an outcome.
    pub fn within<'a>(
        &'a self,
        range: &'a Range<u64>,
    ) -> impl Iterator<Item = (Range<u64>, &'a Outcome)> {
        let parts = self.by_offset.overlapping(range);
        parts.map(|(part, outcome)| {
            (
                part.start.max(range.start)..part.end.min(range.end),
                outcome,
            )
        })
    }

    /// Takes back the outcomes in `offsets` that are `chosen`.
    pub fn reopen(&mut self, offsets: &RangeSet<u64>, chosen: impl Fn(&Outcome) -> bool) {
        let parts = offsets.iter().flat_map(|range| self.within(range));
        let parts = parts.filter_map(|(part, outcome)| chosen(outcome).then_some(part));
        for part in parts.collect::<Vec<_>>() {
            self.by_offset.remove(part);
        }
    }
}

pub(super) fn size(offsets: &RangeSet<u64>) -> u64 {
    offsets.iter().map(|range| range.end - range.start).sum()
}

pub(super) fn covers(offsets: &RangeSet<u64>, range: &Range<u64>) -> bool {
    offsets.gaps(range).next().is_none()
}
