//! What stored state must satisfy before the queue may run on it.

use std::ops::Range;

use croupier_proto::limits;
use rangemap::{RangeMap, RangeSet};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::state::{History, JobChange, JobState, LeaseChange, size};

/// No count gets near this in use, and below it no sum overflows.
const LARGEST_COUNT: u64 = 1 << 62;

impl JobState {
    pub fn can_hold(records: u64) -> bool {
        (1..=limits::RECORDS).contains(&records)
    }

    /// Whether each record is in exactly one queue, and the accounts add up.
    pub fn is_consistent(&self) -> bool {
        let mut queued = self.todo().chain(self.pending()).chain(self.failed.iter());
        let queued = queued.try_fold(self.ledger.done, |sum, range| {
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
            && size(self.unconsumed().iter()) + self.ledger.done == self.records
            && size(self.failed.iter()) == self.ledger.failed
            && counts.all(|count| count < LARGEST_COUNT)
            && self
                .retries
                .iter()
                .all(|(_, history)| history.lost_by.is_some())
            && self
                .ledgers
                .iter()
                .all(|ledger| ledger.done.saturating_add(ledger.failed) <= self.records)
            && self.holders.values().all(|leases| {
                !leases.is_empty()
                    && leases
                        .iter()
                        .all(|(id, lease)| *id < LARGEST_COUNT && !lease.remaining.is_empty())
            })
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
                (None, _) | (Some(_), LeaseChange::Dealt { .. }) => false,
                (Some(_), LeaseChange::Started) => true,
                (
                    Some(_),
                    LeaseChange::Consumed(range)
                    | LeaseChange::HandedBack(range)
                    | LeaseChange::Lost { range, .. }
                    | LeaseChange::Failed { range, .. },
                ) => !range.is_empty(),
            },
            JobChange::Restored { pass, consumed, .. } => {
                *pass <= limits::COUNTER && consumed.iter().all(|range| !range.is_empty())
            }
            JobChange::PassEnded { .. }
            | JobChange::FailedRetried
            | JobChange::SaveGrant(_)
            | JobChange::Settings(_) => true,
        }
    }
}

/// rangemap's own decoding panics on an empty range.
fn checked<E: Error>((start, end): (u64, u64)) -> Result<Range<u64>, E> {
    if start < end {
        Ok(start..end)
    } else {
        Err(E::custom("an empty range"))
    }
}

pub(super) fn decode_ranges<'de, D: Deserializer<'de>>(
    decoder: D,
) -> Result<RangeSet<u64>, D::Error> {
    Vec::deserialize(decoder)?
        .into_iter()
        .map(checked)
        .collect()
}

pub(super) fn decode_retries<'de, D: Deserializer<'de>>(
    decoder: D,
) -> Result<RangeMap<u64, History>, D::Error> {
    Vec::<(_, History)>::deserialize(decoder)?
        .into_iter()
        .map(|(range, history)| Ok((checked(range)?, history)))
        .collect()
}
