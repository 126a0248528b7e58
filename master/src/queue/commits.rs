//! Decides which commit counts. A commit is a trainer's report that it has consumed some records.
//!
//! The first commit that is stored for a record wins, even if its trainer has lost the lease. Late
//! commits stop counting when the pass ends or the job is restored.
//!
//! ```text
//! A holds 0..100, and commits 0..40   A wins 0..40
//! A falls silent                      40..100 is taken back, and dealt to B
//! A returns, and commits 40..60       A wins 40..60; B loses its lease; 60..100 is todo
//! B commits 40..70                    B wins 60..70, and is told that 40..60 does not count
//! ```

use std::ops::Range;

use croupier_proto::limits;
use croupier_proto::v1::{LeaseReport, Span, Uncounted};
use rangemap::RangeSet;
use uuid::Uuid;

use super::change::{EVERYTHING, JobChange, LeaseChange};
use super::job::{Context, Job};
use super::ranges::{clip, size};
use super::state::Holder;

impl Job {
    /// Records that `trainer` has consumed `range` of lease `id`. If the trainer may have lost that
    /// lease, call [`make_way`](Self::make_way) first.
    pub(super) fn commit(&mut self, cx: &mut Context, trainer: Uuid, id: u64, range: Range<u64>) {
        let is_held = self.holds(trainer, id, &range);
        let is_late = self.late_parts(trainer, id, range.clone()).next().is_some();
        if !is_held && !is_late {
            return;
        }
        // Records that were reported as processed already count in the rates.
        let before = self.state().ledger.done + self.processed_within(trainer, id, &range);
        if is_held {
            self.note_read(cx, trainer, id);
            self.note_consumed(cx.now, trainer, id, &range);
            self.record_lease(cx, trainer, id, LeaseChange::Consumed(range.clone()));
        }
        if is_late {
            self.record_lease(cx, trainer, id, LeaseChange::ConsumedLate(range));
        }
        let consumed = self.state().ledger.done.saturating_sub(before);
        self.note_progress(cx, trainer, consumed);
    }

    pub(super) fn note_progress(&mut self, cx: &Context, trainer: Uuid, consumed: u64) {
        self.consumed = self.consumed.wrapping_add(consumed);
        self.trainers.update(trainer, |trainer| {
            trainer.consumed += consumed;
            trainer.progress_at = cx.now;
            trainer.blocked_since = None;
        });
    }

    /// Takes back every lease that holds a record which these reports commit late. The lease's
    /// holder is told and stops reading, but can still commit what it has read. A group never
    /// commits late, so a group loses only the contested records.
    pub(super) fn make_way(&mut self, cx: &mut Context, trainer: Uuid, reports: &[LeaseReport]) {
        let mut late = RangeSet::new();
        for report in reports {
            for span in &report.consumed {
                late.extend(self.late_parts(trainer, report.id, (*span).into()));
            }
        }
        if late.is_empty() {
            return;
        }
        let mut overtaken = Vec::new();
        for (holder, leases) in &self.state().holders {
            for (id, lease) in leases {
                if lease.remaining.iter().any(|range| late.overlaps(range)) {
                    overtaken.push((*holder, *id, lease.history, lease.holder));
                }
            }
        }
        for (holder, id, history, kind) in overtaken {
            if kind == Holder::Group {
                for range in late.iter() {
                    if self.holds(holder, id, range) {
                        self.record_lease(cx, holder, id, LeaseChange::Overtaken(range.clone()));
                    }
                }
                continue;
            }
            self.record_lease(cx, holder, id, LeaseChange::TakenBack);
            let change = LeaseChange::Lost {
                range: EVERYTHING,
                failures: history.failures,
                crashes: history.crashes,
            };
            self.record_lease(cx, holder, id, change);
        }
    }

    /// The consumed offsets in `report` that the trainer did not win, if there are any.
    pub(super) fn uncounted(&self, trainer: Uuid, report: &LeaseReport) -> Option<Uncounted> {
        let none = RangeSet::new();
        let won = (self.state().claim(trainer, report.id)).map_or(&none, |claim| &claim.won);
        let mut spans = Vec::new();
        for range in report.consumed.iter().map(|span| Range::from(*span)) {
            if !range.is_empty() {
                spans.extend(won.gaps(&range).map(Span::from));
            }
        }
        let lease = report.id;
        (!spans.is_empty()).then_some(Uncounted { lease, spans })
    }

    /// Whether `trainer` has won every record of its finished lease `id`.
    pub(super) fn has_won(&self, trainer: Uuid, id: u64) -> bool {
        let claim = self.state().claim(trainer, id);
        claim.is_some_and(|claim| !claim.has_lost && claim.taken_back.is_empty())
    }

    /// Forgets the trainer's claims under the `chosen` leases, which it will not report again.
    pub(super) fn settle(&mut self, cx: &mut Context, trainer: Uuid, chosen: impl Fn(u64) -> bool) {
        let claims = self.state().claims.get(&trainer);
        let ids = claims.into_iter().flat_map(|claims| claims.leases.keys());
        let leases: Vec<_> = ids.copied().filter(|id| chosen(*id)).collect();
        if !leases.is_empty() {
            self.record(cx, JobChange::Settled { trainer, leases });
        }
    }

    /// Keeps the claims of trainers that never came back from piling up. The oldest go first.
    pub(super) fn settle_absent(&mut self, cx: &mut Context) {
        if self.state().claims.len() <= limits::ABSENT_TRAINERS {
            return;
        }
        let claims = self.state().claims.iter();
        let absent = claims.filter(|(id, _)| !self.trainers.contains_key(id));
        let mut absent: Vec<_> = absent
            .map(|(id, claims)| (claims.leases.keys().next_back().copied(), *id))
            .collect();
        absent.sort_unstable();
        absent.truncate(absent.len().saturating_sub(limits::ABSENT_TRAINERS));
        for (_, trainer) in absent {
            self.settle(cx, trainer, |_| true);
        }
    }

    /// The ledger's estimate of how many records taken back from `trainer` will be delivered twice.
    pub(super) fn expected_repeats(&self, trainer: Uuid) -> u64 {
        let claims = self.state().claims.get(&trainer);
        claims.map_or(0, |claims| claims.expected_repeats)
    }

    /// About how many of the records that `trainer` holds have reached its caller.
    pub(super) fn exposed(&self, trainer: Uuid) -> u64 {
        let leases = self.state().leases_of(trainer);
        let held = size(leases.flat_map(|(_, lease)| lease.remaining.iter()));
        held.min(self.trainers[&trainer].exposure.unwrap_or(u64::MAX))
    }

    pub(super) fn expect_repeats(&mut self, cx: &mut Context, trainer: Uuid, records: u64) {
        if records != self.expected_repeats(trainer) {
            self.record(cx, JobChange::RepeatsExpected { trainer, records });
        }
    }

    pub(super) fn holds(&self, trainer: Uuid, id: u64, range: &Range<u64>) -> bool {
        let lease = self.state().lease(trainer, id);
        !range.is_empty() && lease.is_some_and(|lease| lease.remaining.overlaps(range))
    }

    /// The parts of `range` that were taken back from lease `id`, and are not reported yet.
    pub(super) fn late_parts(
        &self,
        trainer: Uuid,
        id: u64,
        range: Range<u64>,
    ) -> impl Iterator<Item = Range<u64>> {
        let claim = self.state().claim(trainer, id);
        let claim = claim.filter(|claim| !range.is_empty() && !claim.taken_back.is_empty());
        claim.into_iter().flat_map(move |claim| {
            let bounds = range.clone();
            let parts = claim.taken_back.overlapping(range.clone());
            parts.map(move |part| clip(part, &bounds))
        })
    }
}
