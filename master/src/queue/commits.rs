//! The rule for commits: the first that is stored for a record counts, however late, until the
//! pass ends or the job is restored.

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
    /// Takes in that `trainer` has consumed `range` of lease `id`, which it may have lost. For a
    /// lost lease, call [`make_way`](Self::make_way) first.
    pub(super) fn commit(&mut self, cx: &mut Context, trainer: Uuid, id: u64, range: Range<u64>) {
        let is_held = self.holds(trainer, id, &range);
        let is_late = self.late_parts(trainer, id, range.clone()).next().is_some();
        if !is_held && !is_late {
            return;
        }
        // What was processed has been counted for the rates already.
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

    /// Takes back every lease that holds a record which these reports commit late. Its holder
    /// hears of that, stops reading it, and can still commit what it has read. A group commits
    /// nothing late, so it loses only those records.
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

    /// The consumed offsets of a report that do not count, if there are any.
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

    /// Whether all of a finished lease counts for `trainer`.
    pub(super) fn has_won(&self, trainer: Uuid, id: u64) -> bool {
        let claim = self.state().claim(trainer, id);
        claim.is_some_and(|claim| !claim.has_lost && claim.taken_back.is_empty())
    }

    /// Forgets the chosen claims of a trainer, which will not ask about them again.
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

    /// How many of the records that were taken from `trainer` the ledger expects to come twice.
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
