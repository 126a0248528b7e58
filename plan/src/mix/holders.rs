//! Which rank reads and decodes a record of a source.
//!
//! The lanes of all sources lie side by side, and each rank takes an equal stretch. With two ranks,
//! a source A with weight 3 and three lanes, and a source B with weight 1 and one lane:
//!
//! ```text
//! lanes    | A0 | A1 | A2 | B0 |
//! ranks    | rank 0  | rank 1  |
//! ```
//!
//! Where a boundary between ranks falls inside a lane, those ranks share the lane's records.

use std::ops::Range;

/// Lanes are cut into slots, at least this many to a rank's stretch, so ranks can share a lane.
const SLOTS_PER_RANK: u64 = 4;

/// Assigns records to ranks. Steps and drops never change the assignment, so a rank knows in
/// advance all that it will read.
#[derive(Clone, Debug)]
pub(super) enum Holders {
    /// For sources without files, where any order costs the same: records go to the ranks in turn,
    /// starting with rank `first`.
    InTurn { ranks: u64, first: u64 },
    /// The sources with files lie side by side on `0..total`, and this source's lanes fill `span`.
    /// Every rank takes an equal stretch, so it opens few lanes and has an equal load.
    ByLane {
        ranks: u64,
        span: Range<u64>,
        total: u64,
    },
}

impl Holders {
    /// The rank that reads the record at `place` in `lane`. `lanes` is the number of lanes, and
    /// `turn` is the record's turn.
    pub fn of(&self, lanes: usize, lane: usize, place: u64, turn: u64) -> usize {
        match self {
            Self::InTurn { ranks, first } => ((first + turn) % ranks) as usize,
            Self::ByLane { .. } => {
                // Bit-reversed, so that any few places in a row are spread over the lane's ranks.
                let slots = self.slots(lanes);
                let slot = (u128::from(place.reverse_bits()) * u128::from(slots)) >> u64::BITS;
                self.of_slot(lanes, lane, slot as u64)
            }
        }
    }

    /// Whether `rank` may have records of `lane`.
    pub fn shares_lane(&self, lanes: usize, lane: usize, rank: usize) -> bool {
        let last = self.slots(lanes) - 1;
        matches!(self, Self::InTurn { .. })
            || (self.of_slot(lanes, lane, 0)..=self.of_slot(lanes, lane, last)).contains(&rank)
    }

    fn slots(&self, lanes: usize) -> u64 {
        let Self::ByLane { ranks, span, total } = self else {
            return 1;
        };
        let wanted = u128::from(SLOTS_PER_RANK * ranks) * u128::from(span.end - span.start);
        let slots = wanted.div_ceil(u128::from(*total) * lanes as u128);
        (slots as u64).next_power_of_two()
    }

    /// The rank whose stretch of `0..total` contains the middle of a slot.
    fn of_slot(&self, lanes: usize, lane: usize, slot: u64) -> usize {
        let Self::ByLane { ranks, span, total } = self else {
            return 0;
        };
        let slots = u128::from(self.slots(lanes));
        let halves = 2 * slots * lanes as u128;
        let middle = 2 * (slots * lane as u128 + u128::from(slot)) + 1;
        let point = u128::from(span.start) * halves + u128::from(span.end - span.start) * middle;
        let rank = point * u128::from(*ranks) / (u128::from(*total) * halves);
        (rank as u64).min(ranks - 1) as usize
    }
}
