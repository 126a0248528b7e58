//! Follows the progress that a Loader reports. A Loader computes its own schedule, and so needs no
//! lease.

use std::ops::Range;

use croupier_proto::limits;
use croupier_proto::text::shorten;
use croupier_proto::v1::{PassReport, Span};
use rangemap::RangeSet;
use uuid::Uuid;

use super::change::JobChange;
use super::job::{Context, Job};
use super::ranges::{clip, size};

impl Job {
    /// Moves the job to `report`, forwards or back. Only what is new is stored.
    pub(super) fn follow(&mut self, cx: &mut Context, trainer: Uuid, report: &PassReport) {
        let (pass, all) = (report.pass, 0..self.state().records);
        let within = |span: &Span| Some(clip(&(*span).into(), &all)).filter(|it| !it.is_empty());
        let passed: RangeSet<u64> = report.passed.iter().filter_map(within).collect();
        if self.has_ended_with(report, size(passed.iter())) {
            return;
        }
        let is_passed = |range: Range<u64>| passed.gaps(&range).next().is_none();
        if pass != self.state().pass() || !self.state().fresh.gaps(&all).all(is_passed) {
            let change = JobChange::Restored {
                request: Uuid::nil(),
                pass,
                consumed: Vec::new(),
                at: cx.now,
            };
            self.record(cx, change);
        }
        let done_before = self.state().ledger.done.max(report.resumed_with);
        for damage in &report.failed {
            let ranges = self.fresh_in(damage.span.as_ref().and_then(within).iter());
            if let Some(first) = ranges.first() {
                let cause = shorten(&damage.cause, limits::CAUSE_BYTES);
                self.warn_of_failure(cx, Some(trainer), first.start, &cause);
                self.record(cx, JobChange::ReportedFailed { ranges, cause });
            }
        }
        let ranges = self.fresh_in(passed.iter());
        if !ranges.is_empty() {
            self.record(cx, JobChange::ReportedDone(ranges));
            let consumed = self.state().ledger.done.saturating_sub(done_before);
            self.consumed = self.consumed.wrapping_add(consumed);
            self.trainers.update(trainer, |trainer| {
                trainer.consumed += consumed;
                trainer.progress_at = cx.now;
            });
        }
        match report.ended {
            true => self.end_pass(cx),
            false => self.advance(cx),
        }
    }

    /// Whether `report` repeats an earlier report that already ended its pass.
    fn has_ended_with(&self, report: &PassReport, passed: u64) -> bool {
        let mut ledgers = self.state().ledgers.iter();
        (report.ended || passed == self.state().records)
            && ledgers.any(|it| it.pass == report.pass && it.done + it.failed == passed)
    }

    fn fresh_in<'a>(&self, ranges: impl Iterator<Item = &'a Range<u64>>) -> Vec<Range<u64>> {
        let fresh = &self.state().fresh;
        let parts = ranges.flat_map(|range| fresh.overlapping(range).map(|it| clip(it, range)));
        parts.collect()
    }
}
