//! The passes that a Loader reports: the current one, and ended ones that the master has not
//! confirmed.

use std::collections::VecDeque;
use std::ops::Range;

use croupier_proto::limits;
use croupier_proto::text::shorten;
use croupier_proto::v1::{Damage, DamageKind, PassReport};

use crate::link::{Failure, Place};

/// How many ended passes are kept for reporting, beside the oldest. A tiny source of a mix can end
/// passes faster than a master stores them.
const ENDED_PASSES: usize = 16;
/// Limits for each pass, so that the failures of all passes fit in one request.
const FAILURES_WITH_CAUSES: usize = 1000;
const FAILURES: usize = 5000;

#[derive(Clone, Debug)]
struct Pass {
    number: u64,
    /// `None` once the Loader has passed all records of the pass.
    place: Option<Place>,
    resumed_with: u64,
    failed: Vec<(Range<u64>, String)>,
    is_ended: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Backlog {
    records: u64,
    passes: VecDeque<Pass>,
    /// How often the Loader has been moved. An answer from before a move confirms nothing.
    moves: u64,
}

impl Backlog {
    pub fn new(records: u64) -> Self {
        Self {
            records,
            passes: VecDeque::new(),
            moves: 0,
        }
    }

    pub fn move_to(&mut self, place: Place) {
        self.moves += 1;
        self.passes.retain(|pass| pass.number <= place.pass());
        let (pass, passed) = (self.reach(place.pass()), place.passed());
        pass.failed.retain(|(range, _)| passed.overlaps(range));
        pass.resumed_with = place.start.consumed() + place.cursor;
        (pass.place, pass.is_ended) = (Some(place), false);
    }

    /// The Loader has read on to `place`, through all of any passes on the way.
    pub fn advance(&mut self, place: Place, failed: Vec<Failure>) {
        let last = self.passes.back().map_or(place.pass(), |pass| pass.number);
        let first_kept = place.pass().saturating_sub(ENDED_PASSES as u64);
        for number in (last..=last).chain(first_kept.max(last + 1)..=place.pass()) {
            self.reach(number).place = (number == place.pass()).then(|| place.clone());
        }
        for (number, offsets, cause) in failed {
            let mut passes = self.passes.iter_mut();
            if let Some(pass) = passes.find(|it| it.number == number && it.failed.len() < FAILURES)
            {
                let cause = match pass.failed.len() {
                    ..FAILURES_WITH_CAUSES => shorten(&cause, limits::CAUSE_BYTES),
                    _ => "other causes".to_owned(),
                };
                pass.failed.push((offsets, cause));
            }
        }
    }

    pub fn end_pass(&mut self) {
        if let Some(pass) = self.passes.back_mut() {
            pass.is_ended = true;
        }
    }

    pub fn has_ended_passes(&self) -> bool {
        self.passes.iter().any(|pass| pass.is_ended)
    }

    pub fn reports(&self) -> Vec<PassReport> {
        let report = |pass: &Pass| {
            let all = || std::iter::once(0..self.records).collect();
            let passed = pass.place.as_ref().map_or_else(all, Place::passed);
            let failed = pass.failed.iter().map(|(offsets, cause)| Damage {
                span: Some(offsets.clone().into()),
                cause: cause.clone(),
                kind: DamageKind::GivenUp.into(),
            });
            PassReport {
                pass: pass.number,
                passed: (passed.into_iter().take(limits::RANGES).map(Into::into)).collect(),
                failed: failed.collect(),
                resumed_with: pass.resumed_with,
                ended: pass.is_ended,
            }
        };
        self.passes.iter().map(report).collect()
    }

    /// The master has stored the reports of `sent`, an earlier copy of this backlog.
    pub fn confirm(&mut self, sent: &Self) {
        let ended = sent.passes.iter().rfind(|pass| pass.is_ended);
        if let Some(ended) = ended.filter(|_| sent.moves == self.moves) {
            self.passes.retain(|pass| pass.number > ended.number);
        }
    }

    /// The entry for pass `number`. Adding a new entry ends the previous pass.
    fn reach(&mut self, number: u64) -> &mut Pass {
        if self.passes.back().is_none_or(|pass| pass.number != number) {
            self.end_pass();
            // Keep the oldest entry, which is the pass that the master's job is in.
            if self.passes.len() > ENDED_PASSES + 1 {
                self.passes.remove(1);
            }
            self.passes.push_back(Pass {
                number,
                place: None,
                resumed_with: 0,
                failed: Vec::new(),
                is_ended: false,
            });
        }
        self.passes.back_mut().expect("it was just added")
    }
}
