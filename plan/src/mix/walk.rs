//! The records that a source will give, from a state on.
//!
//! A walk numbers those records from 0. For a state in pass 2 with 10 turns, whose cursor is 7 and
//! whose turns 3 and 5 are *open*, which means that they still wait for a row:
//!
//! ```text
//! number   0  1  2  3  4  5  6 ...
//! pass     2  2  2  2  2  3  3
//! turn     3  5  7  8  9  0  1
//! ```

use std::collections::VecDeque;
use std::sync::Arc;

use croupier_proto::Position;
use croupier_records::sync::Mutex;

use super::holders::Holders;
use crate::Plan;
use crate::lanes::{Lanes, Laying};

/// A record of a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The source's pass.
    pub pass: u64,
    /// The record's turn in that pass's lanes.
    pub turn: u64,
    /// The record's lane.
    pub lane: usize,
    /// The record's offset in the pass's order.
    pub offset: u64,
}

/// Numbers a source's records from 0: first a state's open records, then the rest of the state's
/// pass, and then whole passes.
#[derive(Debug)]
pub struct Walk {
    pub(super) first_pass: u64,
    pub(super) first_lanes: Arc<Lanes>,
    /// The turns below `cursor` that are not used up, in order.
    pub(super) open: Vec<u64>,
    pub(super) cursor: u64,
    pub(super) later: Option<LaterPasses>,
    pub(super) holders: Holders,
}

/// The lanes of the passes after the first. A turn has the same lane and place in each of those
/// passes, but its offset may differ.
#[derive(Debug)]
pub(super) struct LaterPasses {
    plan: Arc<Plan>,
    laying: Laying,
    of_any_pass: Arc<Lanes>,
    /// The lanes of the last few passes, by pass. Reading runs ahead of the steps, so several
    /// passes are in use at once.
    recent: Mutex<VecDeque<(u64, Arc<Lanes>)>>,
}

impl LaterPasses {
    const KEPT: usize = 8;

    pub fn new(plan: Arc<Plan>, laying: Laying) -> Self {
        Self {
            of_any_pass: laying.over(&plan, &Position::new(plan.info(), 0)).into(),
            plan,
            laying,
            recent: Mutex::default(),
        }
    }

    fn of(&self, pass: u64) -> Arc<Lanes> {
        if !self.laying.follows_files() {
            return self.of_any_pass.clone();
        }
        let mut recent = self.recent.lock();
        if let Some((_, lanes)) = recent.iter().find(|(laid, _)| *laid == pass) {
            return lanes.clone();
        }
        let start = Position::new(self.plan.info(), pass);
        recent.truncate(Self::KEPT);
        recent.push_front((pass, self.laying.over(&self.plan, &start).into()));
        recent[0].1.clone()
    }
}

impl Walk {
    /// The record with this number.
    pub fn place(&self, number: u64) -> Place {
        let (pass, turn) = self.turn(number);
        self.place_of(pass, turn)
    }

    /// The records that `rank` decodes, in order. The iterator may be endless.
    pub fn held_by(self: Arc<Self>, rank: usize) -> impl Iterator<Item = Place> + Send {
        let open = self.open.iter().copied();
        let open = open.filter(|turn| self.holder_of(self.first_pass, *turn) == rank);
        let open: Vec<_> = open
            .map(|turn| self.place_of(self.first_pass, turn))
            .collect();
        let rest = self.clone().held_in(self.first_pass, self.cursor, rank);
        // All later passes are divided alike. If the rank has no record in the next pass, a search
        // through further passes would never end.
        let next = self.first_pass + 1;
        let has_more = self.later.is_some() && self.clone().held_in(next, 0, rank).next().is_some();
        let passes = next..if has_more { u64::MAX } else { next };
        let later = passes.flat_map(move |pass| self.clone().held_in(pass, 0, rank));
        open.into_iter().chain(rest).chain(later)
    }

    /// How many lanes `rank` reads side by side.
    pub fn lanes_of(&self, rank: usize) -> usize {
        let lanes = self.turns(self.first_pass + 1).count();
        let is_read = |lane: &usize| self.holders.shares_lane(lanes, *lane, rank);
        (0..lanes).filter(is_read).count()
    }

    /// The lanes that count the turns of `pass`.
    pub fn lanes(&self, pass: u64) -> Arc<Lanes> {
        let later = self.later.as_ref().filter(|_| pass != self.first_pass);
        later.map_or_else(|| self.first_lanes.clone(), |later| later.of(pass))
    }

    /// Lanes with the same turns as those of `pass`, and perhaps other offsets.
    fn turns(&self, pass: u64) -> &Lanes {
        let later = self.later.as_ref().filter(|_| pass != self.first_pass);
        later.map_or(&self.first_lanes, |later| &later.of_any_pass)
    }

    /// The rank that decodes the record with this number.
    pub(super) fn holder(&self, number: u64) -> usize {
        let (pass, turn) = self.turn(number);
        self.holder_of(pass, turn)
    }

    /// The number of the first record after `pass`.
    pub(super) fn end_of(&self, pass: u64) -> u64 {
        let rest = self.open.len() as u64 + self.first_lanes.records() - self.cursor;
        rest + (pass - self.first_pass) * self.turns(pass).records()
    }

    /// The number of records, or `None` if the source repeats endlessly.
    pub(super) fn end(&self) -> Option<u64> {
        (self.later.is_none()).then(|| self.end_of(self.first_pass))
    }

    /// The pass and the turn of the record with this number.
    pub(super) fn turn(&self, number: u64) -> (u64, u64) {
        let (open, rest) = (self.open.len() as u64, self.end_of(self.first_pass));
        if number < open {
            return (self.first_pass, self.open[number as usize]);
        }
        if number < rest {
            return (self.first_pass, self.cursor + number - open);
        }
        let (later, records) = (number - rest, self.turns(self.first_pass + 1).records());
        (self.first_pass + 1 + later / records, later % records)
    }

    fn place_of(&self, pass: u64, turn: u64) -> Place {
        let lanes = self.lanes(pass);
        Place {
            pass,
            turn,
            lane: lanes.locate(turn).0,
            offset: lanes.offset_of(turn),
        }
    }

    fn holder_of(&self, pass: u64, turn: u64) -> usize {
        let lanes = self.turns(pass);
        let (lane, place) = lanes.locate(turn);
        self.holders.of(lanes.count(), lane, place, turn)
    }

    /// The records of `pass` that `rank` decodes, from turn `from` on. Only the rank's own lanes
    /// are searched.
    fn held_in(self: Arc<Self>, pass: u64, from: u64, rank: usize) -> impl Iterator<Item = Place> {
        let lanes = self.turns(pass);
        let (count, records) = (lanes.count(), lanes.records());
        let read = (0..count).filter(|lane| self.holders.shares_lane(count, *lane, rank));
        let mut visits: Vec<_> = read.map(|lane| lanes.turn(lane, 0)).collect();
        visits.sort_unstable();
        let (count, each) = (count as u64, visits.len() as u64);
        (from / count * each..records.div_ceil(count) * each).filter_map(move |visit| {
            let turn = visit / each * count + visits[(visit % each) as usize];
            let is_held = (from..records).contains(&turn) && self.holder_of(pass, turn) == rank;
            is_held.then(|| self.place_of(pass, turn))
        })
    }
}
