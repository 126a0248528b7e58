//! Which rank decodes which record.
//!
//! A *round* is as many turns as a step has rows. A round's records are sorted by lane, and each
//! rank gets an equal run of them, so a rank keeps reading the same few lanes. With four lanes,
//! two ranks and a batch size of 4, the turns are divided like this:
//!
//! ```text
//!               rank 0             rank 1
//!            lane 0  lane 1     lane 2  lane 3
//! round 0     0  4    2  6       1  5    3  7
//! round 1     8 12   10 14       9 13   11 15
//! ```

use std::ops::Range;
use std::sync::Arc;

use crate::lanes::{LaneRun, Lanes};

/// The rounds from some turn to the end of the lanes.
#[derive(Clone, Debug)]
pub struct Rounds {
    lanes: Arc<Lanes>,
    ranks: u64,
    size: u64,
    /// Where round 0 starts. The turns from there to `first` were consumed before a resume.
    origin: u64,
    first: u64,
}

impl Rounds {
    /// Rounds of `size` turns, one of which starts at `origin`, without the turns below `first`.
    pub(crate) fn new(lanes: Arc<Lanes>, ranks: usize, size: u64, origin: u64, first: u64) -> Self {
        Self {
            lanes,
            ranks: ranks as u64,
            size,
            origin: first - first.saturating_sub(origin) % size,
            first,
        }
    }

    /// The lanes that the rounds go through.
    pub fn lanes(&self) -> &Arc<Lanes> {
        &self.lanes
    }

    /// The number of rounds. The last round may be short.
    pub fn count(&self) -> u64 {
        if self.first >= self.lanes.records() {
            return 0;
        }
        (self.lanes.records() - self.origin).div_ceil(self.size)
    }

    /// The first turn of `round`, or the end of the lanes.
    pub(super) fn start(&self, round: u64) -> u64 {
        self.whole(round).start.max(self.first)
    }

    /// The round that holds `turn`.
    pub(super) fn holding(&self, turn: u64) -> u64 {
        (turn - self.origin) / self.size
    }

    /// The turns of `round`, those before a resume included.
    pub(super) fn whole(&self, round: u64) -> Range<u64> {
        let at = |round: u64| (self.origin + round * self.size).min(self.lanes.records());
        at(round)..at(round + 1)
    }

    /// The records that `rank` decodes in `round`, in the order of its batch.
    pub fn share(&self, round: u64, rank: usize) -> Vec<LaneRun> {
        let (turns, lanes) = (self.whole(round), self.lanes.count() as u64);
        let records = turns.end - turns.start;
        let wanted = equal_run(records, self.ranks, rank as u64);
        // If the round has equally many records in every lane, skip straight to this rank's first
        // lane.
        let (first_lane, mut before) = match records / lanes {
            each if each > 0 && records % lanes == 0 => {
                (wanted.start / each, wanted.start / each * each)
            }
            _ => (0, 0),
        };
        let mut share = Vec::new();
        for lane in first_lane as usize..lanes as usize {
            if before >= wanted.end {
                break;
            }
            let places = self.lanes.run(lane, &turns).places;
            let mut start = places.start + wanted.start.saturating_sub(before);
            let end = places.end.min(places.start + wanted.end - before);
            before += places.end - places.start;
            if start < end && turns.start < self.first {
                start = start.max(self.lanes.run(lane, &(0..self.first)).places.end);
            }
            if start < end {
                let places = start..end;
                share.push(LaneRun { lane, places });
            }
        }
        share
    }

    /// For each turn of [`whole`](Self::whole), the rank that decodes it.
    pub(super) fn decoders(&self, round: u64) -> Vec<u32> {
        let turns = self.whole(round);
        let records = turns.end - turns.start;
        let sizes = (0..self.ranks).map(|rank| equal_run(records, self.ranks, rank));
        let mut ranks = (0..)
            .zip(sizes)
            .flat_map(|(rank, run)| run.map(move |_| rank));
        let mut decoders = vec![0; records as usize];
        for lane in 0..self.lanes.count() {
            for (place, rank) in self.lanes.run(lane, &turns).places.zip(&mut ranks) {
                decoders[(self.lanes.turn(lane, place) - turns.start) as usize] = rank;
            }
        }
        decoders
    }
}

/// The part of `0..count` that falls to `rank`. If the parts are uneven, the first ranks get one
/// more.
pub(crate) fn equal_run(count: u64, ranks: u64, rank: u64) -> Range<u64> {
    let start = |rank: u64| rank * (count / ranks) + rank.min(count % ranks);
    start(rank)..start(rank + 1)
}
