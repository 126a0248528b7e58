//! What stored state must satisfy before the queue may run on it.

use std::ops::Range;

use croupier_proto::limits;

use super::change::{JobChange, LeaseChange};
use super::ledger::Ledger;
use super::ranges::size;
use super::state::JobState;

/// A bound on stored counts. Real counts stay far below it, and sums of them cannot overflow.
const LARGEST_COUNT: u64 = 1 << 62;

impl JobState {
    pub fn can_hold(records: u64) -> bool {
        (1..=limits::RECORDS).contains(&records)
    }

    /// Whether each record is in exactly one queue, and the accounts add up.
    pub fn is_consistent(&self) -> bool {
        let failed = self.ledger.list.offsets();
        let mut queued = self.todo().chain(self.pending()).chain(failed);
        let over = self.ledger.done.saturating_add(self.skipped);
        let queued = queued.try_fold(over, |sum, range| {
            sum.checked_add(range.end - range.start)
                .filter(|_| range.end <= self.records)
        });
        let causes = self
            .ledger
            .causes
            .iter()
            .flat_map(|cause| [cause.ranges, cause.records]);
        let mut counts = causes.chain([self.pass(), self.ledger.redealt, self.leases_dealt]);
        Self::can_hold(self.records)
            && queued == Some(self.records)
            && size(self.unconsumed().iter()) + over == self.records
            && self.ledger.is_listed()
            && counts.all(|count| count < LARGEST_COUNT)
            && self
                .attempted()
                .all(|(_, history)| history.lost_by.is_some())
            && self.parked.values().all(|parked| !parked.ranges.is_empty())
            && self
                .ledgers
                .iter()
                .chain([&self.ledger])
                .all(|ledger| self.fits(ledger))
            && self.passes.is_none_or(|passes| passes < LARGEST_COUNT)
            && (self.claims.values()).all(|claims| claims.expected_repeats < LARGEST_COUNT)
            && self.holders.values().all(|leases| {
                !leases.is_empty()
                    && leases
                        .iter()
                        .all(|(id, lease)| *id < LARGEST_COUNT && !lease.remaining.is_empty())
            })
    }

    fn fits(&self, ledger: &Ledger) -> bool {
        let mut listed = ledger.list.ranges.iter();
        ledger.done.saturating_add(ledger.failed) <= self.records
            && listed.all(|(range, at)| range.end <= self.records && *at < ledger.list.causes.len())
    }

    /// Whether the queue could have made `change` in this state.
    pub fn allows(&self, change: &JobChange) -> bool {
        match change {
            JobChange::Lease {
                trainer,
                id,
                change,
            } => match (self.lease(*trainer, *id), change) {
                (None, LeaseChange::Dealt { range, .. }) => {
                    let retry = || {
                        self.retries
                            .get_key_value(&range.start)
                            .map(|(todo, _)| todo)
                    };
                    let todo = self.fresh.get(&range.start).or_else(retry);
                    !range.is_empty() && todo.is_some_and(|todo| range.end <= todo.end)
                }
                (None, LeaseChange::DealtToGroup { until }) => {
                    self.todo().any(|todo| todo.start < *until)
                }
                (_, LeaseChange::ConsumedLate(range)) => {
                    !range.is_empty() && self.claim(*trainer, *id).is_some()
                }
                (None, _)
                | (Some(_), LeaseChange::Dealt { .. } | LeaseChange::DealtToGroup { .. }) => false,
                (Some(_), LeaseChange::Started | LeaseChange::TakenBack) => true,
                (
                    Some(_),
                    LeaseChange::Consumed(range)
                    | LeaseChange::HandedBack(range)
                    | LeaseChange::Overtaken(range)
                    | LeaseChange::Lost { range, .. }
                    | LeaseChange::Failed { range, .. }
                    | LeaseChange::GivenUp { range, .. }
                    | LeaseChange::Parked { range, .. },
                ) => !range.is_empty(),
            },
            JobChange::Restored { pass, consumed, .. } => {
                *pass <= limits::COUNTER && consumed.iter().all(|range| !range.is_empty())
            }
            JobChange::Unparked { file, range } => {
                self.parked.contains_key(file) && !range.is_empty()
            }
            JobChange::ParkedFailed { file, .. } => self.parked.contains_key(file),
            JobChange::PassReopened { .. } => self.ledgers.back().is_some_and(Ledger::is_listed),
            JobChange::RepeatsExpected { records, .. } => *records < LARGEST_COUNT,
            JobChange::ReportedDone(ranges) | JobChange::ReportedFailed { ranges, .. } => {
                let is_fresh = |it: &Range<u64>| self.fresh.gaps(it).next().is_none();
                ranges.is_sorted_by(|first, next| first.end <= next.start)
                    && ranges.iter().all(|it| !it.is_empty() && is_fresh(it))
            }
            JobChange::PassEnded { .. }
            | JobChange::Settled { .. }
            | JobChange::SuspectsCleared
            | JobChange::Passes(_)
            | JobChange::FailedRetried
            | JobChange::SaveGrant(_)
            | JobChange::Settings(_) => true,
        }
    }
}
