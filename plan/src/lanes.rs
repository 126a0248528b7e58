//! Numbers the records that are left of a pass, so that any number of ranks can share them.
//!
//! What is left of the pass's order is cut into equal spans, the *lanes*. A record's *turn* is its
//! place when the lanes are visited one after another, over and over, a record at a time. Saved
//! states count turns, so this numbering can never change.
//!
//! With 10 offsets in four lanes, which are visited in the bit-reversed order 0, 2, 1, 3:
//!
//! ```text
//!           lane 0   lane 1   lane 2   lane 3
//! offset    0 1 2    3 4      5 6 7    8 9
//! turn      0 4 8    2 6      1 5 9    3 7
//! ```
//!
//! So a state whose cursor is 5 has consumed the turns 0 to 4, which are the offsets 0, 5, 3, 8, 1.

use std::ops::Range;
use std::sync::Arc;

use croupier_proto::Position;
use croupier_proto::v1::DatasetInfo;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::{PassOrder, Plan};

pub(crate) const MOST_LANES: usize = 1 << 16;

/// The offsets of `position`'s pass that are not consumed yet.
pub(crate) fn unconsumed(position: &Position, dataset: &DatasetInfo) -> RangeSet<u64> {
    let consumed: RangeSet<u64> = position.offsets().collect();
    consumed.gaps(&(0..dataset.records)).collect()
}

/// How a state's lanes are laid. A stored format: the number of lanes, plus `STARTS_AT_FILES`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Laying(u64);

impl Laying {
    /// In a whole pass, each lane begins at the first start of a file in it, and reads the skipped
    /// part last. So a lane over 10..40, with a file that starts at 25, reads 25..40, then 10..25.
    const STARTS_AT_FILES: u64 = 1 << 32;

    pub fn new(plan: &Plan, count: usize) -> Self {
        let has_streams = count > 1 && plan.usual_stream_records().is_some();
        Self(count as u64 | (Self::STARTS_AT_FILES * u64::from(has_streams)))
    }

    /// The number of lanes. Zero until the first iteration chooses it.
    pub fn count(self) -> usize {
        (self.0 & !Self::STARTS_AT_FILES) as usize
    }

    /// Whether the lanes differ from one whole pass to the next.
    pub fn follows_files(self) -> bool {
        self.0 & Self::STARTS_AT_FILES != 0
    }

    /// The lanes over the offsets that `start` has not consumed.
    pub fn over(self, plan: &Arc<Plan>, start: &Position) -> Lanes {
        let mut lanes = Lanes::new(&unconsumed(start, plan.info()), self.count());
        if self.follows_files() && start.consumed() == 0 {
            let mut order = PassOrder::new(plan.clone(), start.pass());
            let ends = lanes.lanes.iter().skip(1).map(|lane| lane.1);
            let spans = (lanes.lanes.iter().map(|lane| lane.1)).zip(ends.chain([lanes.records]));
            let parts = spans.flat_map(|(start, end)| {
                let file = order.next_task_start(start).min(end);
                [(start, file..end), (start + end - file, start..file)]
            });
            lanes.ranges = parts.filter(|(_, range)| !range.is_empty()).collect();
        }
        lanes
    }
}

/// Consecutive records of one lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneRun {
    /// Lanes are numbered in the pass's order.
    pub lane: usize,
    /// The records' places in the lane.
    pub places: Range<u64>,
}

/// The lanes over some offsets of a pass.
#[derive(Debug, PartialEq, Eq)]
pub struct Lanes {
    /// The offsets, each range with the number of records before it.
    ranges: Vec<(u64, Range<u64>)>,
    records: u64,
    /// The lanes, in the order in which they are visited.
    visits: Vec<usize>,
    /// For each lane, its place in `visits`, and the number of records in the lanes before it.
    lanes: Vec<(u64, u64)>,
}

impl Lanes {
    /// Cuts `offsets` into `count` lanes, or into fewer if some would be empty.
    pub fn new(offsets: &RangeSet<u64>, count: usize) -> Self {
        let mut records = 0;
        let counted = offsets.iter().map(|range| {
            let before = records;
            records += range.end - range.start;
            (before, range.clone())
        });
        let ranges = counted.collect();
        let count = (count as u64).min(records).max(1);
        // In bit-reversed order, any few visits in a row are spread over all the lanes.
        let mut visits: Vec<_> = (0..count as usize).collect();
        visits.sort_unstable_by_key(|lane| lane.reverse_bits());
        let mut lanes = vec![(0, 0); visits.len()];
        for (visit, &lane) in (0..).zip(&visits) {
            lanes[lane].0 = visit;
        }
        let mut before = 0;
        for (visit, first) in &mut lanes {
            *first = before;
            before += records / count + u64::from(*visit < records % count);
        }
        Self {
            ranges,
            records,
            visits,
            lanes,
        }
    }

    /// How many lanes there are.
    pub fn count(&self) -> usize {
        self.lanes.len()
    }

    /// How many records the lanes hold, which is also the number of turns.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The turn of the record at `place` in `lane`.
    pub fn turn(&self, lane: usize, place: u64) -> u64 {
        place * self.count() as u64 + self.lanes[lane].0
    }

    /// The lane of the record whose turn is `turn`, and its place there.
    pub fn locate(&self, turn: u64) -> (usize, u64) {
        let count = self.count() as u64;
        (self.visits[(turn % count) as usize], turn / count)
    }

    /// The records of `lane` whose turns are in `turns`.
    pub fn run(&self, lane: usize, turns: &Range<u64>) -> LaneRun {
        let count = self.count() as u64;
        let before = |turn: u64| turn / count + u64::from(self.lanes[lane].0 < turn % count);
        let places = before(turns.start.min(self.records))..before(turns.end.min(self.records));
        LaneRun { lane, places }
    }

    /// Where a run's records stand in the pass's order.
    pub fn offsets(&self, run: &LaneRun) -> impl Iterator<Item = Range<u64>> + use<'_> {
        let first = self.lanes[run.lane].1;
        let wanted = first + run.places.start..first + run.places.end;
        let from = self
            .ranges
            .partition_point(|(before, _)| *before <= wanted.start);
        let ranges = self.ranges[from.saturating_sub(1)..].iter();
        ranges.map_while(move |(before, range)| {
            let start = range.start + wanted.start.saturating_sub(*before);
            let end = range
                .end
                .min(range.start + wanted.end.checked_sub(*before)?);
            (start < end).then_some(start..end)
        })
    }

    /// The offset of the record whose turn is `turn`, which must be below [`records`](Self::records).
    pub fn offset_of(&self, turn: u64) -> u64 {
        let (lane, place) = self.locate(turn);
        let index = self.lanes[lane].1 + place;
        let after = self.ranges.partition_point(|(before, _)| *before <= index);
        let (before, range) = &self.ranges[after - 1];
        range.start + index - before
    }

    /// The offsets of the records whose turns are in `turns`.
    pub fn offsets_in(&self, turns: Range<u64>) -> RangeSet<u64> {
        let runs = (0..self.count()).map(|lane| self.run(lane, &turns));
        runs.flat_map(|run| self.offsets(&run)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_numbering_is_pinned() {
        let lanes = Lanes::new(&[0..4, 10..17].into(), 4);
        let offsets: Vec<_> = (0..11).map(|turn| lanes.offset_of(turn)).collect();
        assert_eq!(offsets, [0, 12, 3, 15, 1, 13, 10, 16, 2, 14, 11]);
        assert_eq!(
            lanes.offsets_in(2..7),
            [1..2, 3..4, 10..11, 13..14, 15..16].into()
        );
    }
}
