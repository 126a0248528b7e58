//! Keeps a group's own job where the group stands. The group never waits for it.

use std::collections::VecDeque;
use std::sync::Arc;

use croupier_plan::Lanes;
use croupier_proto::v1::{DatasetInfo, HeartbeatRequest};
use croupier_proto::{Position, limits};
use rangemap::RangeSet;

use super::leases::Leases;
use super::progress::{Failures, Outcome, Progress, covers};
use super::source::{PASSES_BETWEEN, SourceReport};

/// What the link asks of the master.
#[derive(Debug)]
pub(super) enum Call {
    Heartbeat(Box<HeartbeatRequest>),
    Restore(Position),
    SkipPass(u64),
}

/// A stretch of the group's progress through one pass. A restore or a new pass begins another.
#[derive(Debug)]
struct Leg {
    start: Position,
    /// The job must be restored even if it is in the right pass.
    jumps: bool,
    progress: Progress,
    is_ended: bool,
}

#[derive(Debug, Default)]
pub(super) struct Mirror {
    dataset: DatasetInfo,
    /// The job is brought through these in order. The group is in the last.
    legs: VecDeque<Leg>,
    /// Where a source has gone since the last leg. It waits until the job has reached that leg.
    backlog: Option<SourceReport>,
    /// Whether the job has been moved to the first leg.
    is_placed: bool,
    /// Whether the master is being asked to move the job to the first leg.
    is_placing: bool,
    pub job_pass: Option<u64>,
}

impl Mirror {
    pub fn new(dataset: DatasetInfo) -> Self {
        Self {
            dataset,
            ..Self::default()
        }
    }

    pub fn follow(&mut self, start: &Position, lanes: Arc<Lanes>, cursor: u64) {
        self.take_backlog();
        let mut consumed: RangeSet<_> = lanes.offsets_in(0..cursor);
        consumed.extend(start.offsets());
        let goes_on = self.legs.back().is_some_and(|leg| {
            let mut before = leg.progress.outcomes.iter();
            leg.start.pass() == start.pass()
                && !leg.is_ended
                && before.all(|(range, _)| covers(&consumed, range))
        });
        if !goes_on {
            self.begin_leg(start.pass(), &consumed);
        }
        if let Some(leg) = self.legs.back_mut() {
            leg.progress.set_outcome(&consumed, &Outcome::Consumed);
            leg.progress.follow(lanes, cursor);
        }
    }

    fn begin_leg(&mut self, pass: u64, consumed: &RangeSet<u64>) {
        let mut jumps = !consumed.is_empty();
        // A restore drops the ledgers from its pass on, so these legs need not be reported.
        while self.legs.back().is_some_and(|leg| leg.start.pass() >= pass) {
            self.legs.pop_back();
            jumps = true;
        }
        self.end_pass();
        // The master keeps no older ledgers, so a long outage need not fill the memory.
        let is_full = self.legs.len() > limits::LEDGERS;
        if is_full {
            self.legs.pop_front();
        }
        if is_full || self.legs.is_empty() {
            (self.is_placed, self.is_placing) = (false, false);
        }
        // Ranges beyond a position's limit are reported afterwards, as consumed.
        let mut start = Position::new(&self.dataset, pass);
        for range in consumed.iter().take(limits::RANGES) {
            start.insert(range.clone());
        }
        self.legs.push_back(Leg {
            start,
            jumps,
            progress: Progress::default(),
            is_ended: false,
        });
    }

    pub fn advance(&mut self, cursor: u64, failed: Failures) {
        if let Some(leg) = self.legs.back_mut() {
            leg.progress.advance(cursor, failed);
        }
    }

    pub fn report_source(&mut self, report: SourceReport) {
        self.backlog = Some(report.after(self.backlog.take()));
    }

    /// Reads the last leg to where the source stands, and adds legs for its later passes.
    fn take_backlog(&mut self) {
        let Some(mut report) = self.backlog.take() else {
            return;
        };
        let pass = report.start.pass();
        let last = self.legs.back().map(|leg| leg.start.pass());
        let last = last.filter(|last| *last <= pass);
        let first_new = last.map_or(pass, |last| {
            (last + 1).max(pass.saturating_sub(PASSES_BETWEEN))
        });
        let whole = std::iter::once(0..self.dataset.records)
            .filter(|all| !all.is_empty())
            .collect();
        for number in last.into_iter().chain(first_new..=pass) {
            if Some(number) != last {
                self.begin_leg(number, &RangeSet::new());
            }
            let Some(leg) = self.legs.back_mut().filter(|leg| !leg.is_ended) else {
                continue;
            };
            leg.progress
                .fail(report.failed.remove(&number).unwrap_or_default());
            if number < pass {
                leg.progress.set_outcome(&whole, &Outcome::Consumed);
            } else {
                leg.progress
                    .set_outcome(&report.start.offsets().collect(), &Outcome::Consumed);
                leg.progress.follow(report.lanes.clone(), report.cursor);
            }
        }
    }

    pub fn end_pass(&mut self) {
        self.take_backlog();
        if let Some(leg) = self.legs.back_mut() {
            leg.is_ended = true;
        }
    }

    /// Whether the master has stored all that the group has done.
    pub fn is_synced(&self, leases: &Leases) -> bool {
        self.backlog.is_none()
            && self.legs.front().is_none_or(|leg| {
                !leg.is_ended
                    && self.is_placed
                    && leases.has_all_leases()
                    && !leases.has_unreported(&leg.progress)
            })
    }

    pub fn next_call(&mut self, leases: &mut Leases) -> Call {
        if self.legs.len() <= 1 {
            self.take_backlog();
        }
        let (Some(leg), Some(job_pass)) = (self.legs.front(), self.job_pass) else {
            leases.switch_pass(None);
            return Call::Heartbeat(leases.heartbeat(&Progress::default(), false).into());
        };
        let pass = leg.start.pass();
        if !self.is_placed || job_pass < pass {
            leases.switch_pass(Some(pass));
            if leg.jumps || job_pass != pass {
                self.is_placing = true;
                return Call::Restore(leg.start.clone());
            }
            self.is_placed = true;
        }
        if leg.is_ended && job_pass > pass {
            self.legs.pop_front();
            self.is_placed = false;
            return self.next_call(leases);
        }
        if leg.is_ended && leases.has_all_leases() && !leases.has_unreported(&leg.progress) {
            return Call::SkipPass(pass);
        }
        let mut request = leases.heartbeat(&leg.progress, true);
        request.hold &= leases.has_all_leases() && !leg.is_ended;
        Call::Heartbeat(request.into())
    }

    /// A restore or a skip has left the job in `pass`.
    pub fn moved(&mut self, pass: u64) {
        self.job_pass = Some(pass);
        self.is_placed |= std::mem::take(&mut self.is_placing);
    }
}
