//! The changes that are the only way to alter a job's state.
//!
//! The queue and the replay of a journal both go through [`JobState::apply`], so they cannot
//! disagree. These types are the stored format: add variants at the end, and change no field.

use std::collections::BTreeMap;
use std::ops::Range;

use croupier_proto::limits;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::claims::Claim;
use super::history::History;
use super::ledger::{FailedList, Ledger};
use super::ranges::{clip, size};
use super::state::{Holder, JobSettings, JobState, Lease, SaveGrant};
use super::types::Millis;

/// How many restores are remembered, so that their retries are recognised.
const RESTORES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum JobChange {
    Lease {
        trainer: Uuid,
        id: u64,
        change: LeaseChange,
    },
    /// Ends the pass. Records that are neither done nor failed count as skipped.
    PassEnded {
        at: Millis,
    },
    Restored {
        request: Uuid,
        pass: u64,
        consumed: Vec<Range<u64>>,
        at: Millis,
    },
    FailedRetried,
    SaveGrant(Option<SaveGrant>),
    Settings(JobSettings),
    /// The file's parked offsets within `range` can be dealt again.
    Unparked {
        file: usize,
        range: Range<u64>,
    },
    /// Nobody can open the file, so all its parked ranges fail.
    ParkedFailed {
        file: usize,
        cause: String,
    },
    /// The job goes back to the pass that has just ended, with nothing left but its failures.
    PassReopened {
        at: Millis,
    },
    /// The trainer's claims under these leases are forgotten.
    Settled {
        trainer: Uuid,
        leases: Vec<u64>,
    },
    /// Replaces what the ledger expects of the records that were taken from this trainer.
    RepeatsExpected {
        trainer: Uuid,
        records: u64,
    },
    /// A record has failed for killing its trainers. That explains the deaths, so the other
    /// suspects are cleared.
    SuspectsCleared,
    Passes(u64),
    /// A trainer without leases has consumed these ranges, which were never dealt.
    ReportedDone(Vec<Range<u64>>),
    /// A trainer without leases has given up on these ranges.
    ReportedFailed {
        ranges: Vec<Range<u64>>,
        cause: String,
    },
}

/// A change to one lease. Except in `Dealt`, a range covers only the offsets that the lease still
/// holds, so `EVERYTHING` means the rest of the lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum LeaseChange {
    Dealt {
        range: Range<u64>,
        polled: bool,
    },
    Started,
    Consumed(Range<u64>),
    HandedBack(Range<u64>),
    /// The range goes back to todo for another attempt.
    Lost {
        range: Range<u64>,
        failures: u32,
        crashes: u32,
    },
    Failed {
        range: Range<u64>,
        cause: String,
    },
    Parked {
        range: Range<u64>,
        file: usize,
    },
    /// A group gets all of todo below `until`, parked ranges included.
    DealtToGroup {
        until: u64,
    },
    /// The next change takes the lease from its trainer, which may still commit it.
    TakenBack,
    /// The trainer commits offsets that were taken back from it. No other lease may hold them.
    ConsumedLate(Range<u64>),
    /// Like `Failed`, but the trainer chose to give the range up.
    GivenUp {
        range: Range<u64>,
        cause: String,
    },
    /// Another trainer commits these offsets late. The holder keeps the rest of its lease.
    Overtaken(Range<u64>),
}

/// A range that covers every offset of any lease.
pub(crate) const EVERYTHING: Range<u64> = 0..u64::MAX;

impl JobState {
    pub fn apply(&mut self, change: &JobChange) {
        match change {
            JobChange::Lease {
                trainer,
                id,
                change,
            } => self.apply_to_lease(*trainer, *id, change),
            JobChange::PassEnded { at } => {
                if self.ledgers.len() == limits::LEDGERS {
                    self.ledgers.pop_front();
                }
                let ended = std::mem::take(&mut self.ledger);
                self.begin_pass(ended.pass + 1, *at);
                self.ledgers.push_back(Ledger {
                    ended: *at,
                    ..ended
                });
                self.drop_old_lists();
            }
            JobChange::Restored {
                request,
                pass,
                consumed,
                at,
            } => {
                if self.restores.len() == RESTORES {
                    self.restores.pop_front();
                }
                self.restores.push_back(*request);
                self.ledgers.retain(|ledger| ledger.pass < *pass);
                self.begin_pass(*pass, *at);
                for range in consumed {
                    self.fresh.remove(range.clone());
                }
                self.ledger.done = self.records - size(self.fresh.iter());
            }
            JobChange::FailedRetried => {
                let list = std::mem::take(&mut self.ledger.list);
                self.fresh.extend(list.offsets().cloned());
                self.ledger.redealt += std::mem::take(&mut self.ledger.failed);
                self.ledger.causes.clear();
                self.ledger.given_up.clear();
            }
            JobChange::SaveGrant(grant) => self.save_grant = *grant,
            JobChange::Settings(settings) => self.settings = *settings,
            JobChange::Unparked { file, range } => {
                let parts = self.unpark(*file, range);
                self.retries.extend(parts);
            }
            JobChange::ParkedFailed { file, cause } => {
                let parts = self.unpark(*file, &EVERYTHING).into_iter();
                self.ledger
                    .count_failure(cause, parts.map(|(part, _)| part).collect());
            }
            JobChange::PassReopened { at } => {
                let Some(ended) = self.ledgers.pop_back() else {
                    return;
                };
                self.begin_pass(ended.pass, *at);
                self.fresh.clear();
                self.skipped = self.records - ended.done - ended.failed;
                self.ledger = Ledger {
                    // The time between the pass's end and the retry does not count towards its
                    // duration.
                    began: at.saturating_sub(ended.ended.saturating_sub(ended.began)),
                    ended: 0,
                    ..ended
                };
            }
            JobChange::Settled { trainer, leases } => {
                if let Some(claims) = self.claims.get_mut(trainer) {
                    leases.iter().for_each(|id| _ = claims.leases.remove(id));
                    if claims.is_empty() {
                        self.claims.remove(trainer);
                    }
                }
            }
            JobChange::RepeatsExpected { trainer, records } => {
                // Without a claim no late commit can correct the count, so it is not remembered.
                let claims = self.claims.get_mut(trainer);
                let before = claims.map_or(0, |it| {
                    std::mem::replace(&mut it.expected_repeats, *records)
                });
                self.ledger.redealt = self
                    .ledger
                    .redealt
                    .saturating_sub(before)
                    .saturating_add(*records);
            }
            JobChange::SuspectsCleared => self.clear_suspects(),
            JobChange::Passes(passes) => self.passes = Some(*passes),
            JobChange::ReportedDone(ranges) => {
                ranges.iter().for_each(|it| self.fresh.remove(it.clone()));
                self.ledger.done += size(ranges);
            }
            JobChange::ReportedFailed { ranges, cause } => {
                ranges.iter().for_each(|it| self.fresh.remove(it.clone()));
                self.ledger.count_failure(cause, ranges.clone());
            }
        }
    }

    fn clear_suspects(&mut self) {
        let parked = self.parked.values_mut().map(|parked| &mut parked.ranges);
        for ranges in parked.chain([&mut self.retries]) {
            for (range, mut history) in std::mem::take(ranges) {
                history.clear_suspicion();
                ranges.insert(range, history);
            }
        }
        for lease in self.holders.values_mut().flat_map(BTreeMap::values_mut) {
            lease.history.clear_suspicion();
        }
    }

    /// Drops the oldest passes' lists of failed records, to keep the state small. The latest list
    /// always stays.
    fn drop_old_lists(&mut self) {
        let mut weight = 0;
        for (age, ledger) in self.ledgers.iter_mut().rev().enumerate() {
            weight += ledger.list.weight();
            if age > 0 && weight > limits::RANGES {
                ledger.list = FailedList::default();
                ledger.given_up.clear();
            }
        }
    }

    fn unpark(&mut self, file: usize, range: &Range<u64>) -> Vec<(Range<u64>, History)> {
        let Some(parked) = self.parked.get_mut(&file) else {
            return Vec::new();
        };
        let parts = parked.ranges.overlapping(range);
        let parts = parts
            .map(|(part, history)| (clip(part, range), *history))
            .collect();
        parked.ranges.remove(range.clone());
        if parked.ranges.is_empty() {
            self.parked.remove(&file);
        }
        parts
    }

    fn apply_to_lease(&mut self, trainer: Uuid, id: u64, change: &LeaseChange) {
        match change {
            LeaseChange::Dealt { range, polled } => {
                let history = self.retries.get(&range.start).copied().unwrap_or_default();
                if history.lost_by.is_some() {
                    self.retries.remove(range.clone());
                } else {
                    self.fresh.remove(range.clone());
                }
                let remaining = std::iter::once(range.clone()).collect();
                let lease = Lease {
                    remaining,
                    history,
                    started: *polled,
                    holder: Holder::single(*polled),
                };
                self.holders.entry(trainer).or_default().insert(id, lease);
                self.leases_dealt += 1;
            }
            LeaseChange::DealtToGroup { until } => self.deal_to_group(trainer, id, &(0..*until)),
            LeaseChange::Started => {
                if let Some(lease) = self.lease_mut(trainer, id) {
                    lease.started = true;
                }
            }
            LeaseChange::Consumed(range) => {
                let (parts, _) = self.release(trainer, id, range);
                self.ledger.done += size(&parts);
                self.claim_mut(trainer, id).won.extend(parts);
                if let Some(lease) = self.lease_mut(trainer, id) {
                    lease.started = true;
                    lease.history.failures = 0;
                }
            }
            LeaseChange::HandedBack(range) => match self.release(trainer, id, range) {
                (parts, History { lost_by: None, .. }) => self.fresh.extend(parts),
                (parts, history) => {
                    self.retries
                        .extend(parts.into_iter().map(|part| (part, history)));
                }
            },
            LeaseChange::Lost {
                range,
                failures,
                crashes,
            } => {
                let history = History {
                    failures: *failures,
                    crashes: *crashes,
                    lost_by: Some(trainer),
                };
                let (parts, _) = self.release(trainer, id, range);
                self.retries
                    .extend(parts.into_iter().map(|part| (part, history)));
            }
            LeaseChange::Failed { range, cause } => {
                let (parts, _) = self.release(trainer, id, range);
                self.ledger.count_failure(cause, parts);
            }
            LeaseChange::GivenUp { range, cause } => {
                let (parts, _) = self.release(trainer, id, range);
                self.ledger.given_up.extend(parts.iter().cloned());
                self.ledger.count_failure(cause, parts);
            }
            LeaseChange::Parked { range, file } => {
                let (parts, mut history) = self.release(trainer, id, range);
                history.lost_by = Some(trainer);
                for part in parts {
                    let parked = self.parked.entry(*file).or_default();
                    parked.ranges.insert(part, history);
                }
            }
            LeaseChange::TakenBack => {
                if let Some(lease) = self.lease(trainer, id) {
                    let remaining = lease.remaining.clone();
                    self.claim_mut(trainer, id).taken_back.extend(remaining);
                }
            }
            LeaseChange::ConsumedLate(range) => self.consume_late(trainer, id, range),
            LeaseChange::Overtaken(range) => {
                let (parts, _) = self.release(trainer, id, range);
                self.fresh.extend(parts.iter().cloned());
                self.claim_mut(trainer, id).taken_back.extend(parts);
            }
        }
    }

    fn consume_late(&mut self, trainer: Uuid, id: u64, range: &Range<u64>) {
        let taken_back = &mut self.claim_mut(trainer, id).taken_back;
        let parts = taken_back.overlapping(range).map(|part| clip(part, range));
        let parts: Vec<_> = parts.collect();
        taken_back.remove(range.clone());
        let mut won = Vec::new();
        for part in &parts {
            won.extend(self.fresh.overlapping(part).map(|todo| clip(todo, part)));
            won.extend((self.retries.overlapping(part)).map(|(todo, _)| clip(todo, part)));
            self.fresh.remove(part.clone());
            self.retries.remove(part.clone());
            for file in self.parked.keys().copied().collect::<Vec<_>>() {
                won.extend(self.unpark(file, part).into_iter().map(|(todo, _)| todo));
            }
            won.extend(self.ledger.withdraw_failures(part));
        }
        let second = size(&parts) - size(&won);
        self.ledger.done += size(&won);
        self.ledger.redealt += second;
        let claim = self.claim_mut(trainer, id);
        claim.has_lost |= second > 0;
        claim.won.extend(won);
    }

    fn claim_mut(&mut self, trainer: Uuid, id: u64) -> &mut Claim {
        let claims = self.claims.entry(trainer).or_default();
        claims.leases.entry(id).or_default()
    }

    /// Merges all of todo within `range` into one lease. The lease's single history records only
    /// whether this group lost any of those offsets before.
    fn deal_to_group(&mut self, trainer: Uuid, id: u64, range: &Range<u64>) {
        let retries = self.retries.overlapping(range);
        let mut again: Vec<_> = retries
            .map(|(part, history)| (clip(part, range), *history))
            .collect();
        for file in self.parked.keys().copied().collect::<Vec<_>>() {
            again.extend(self.unpark(file, range));
        }
        let mut losers = again.iter().filter_map(|(_, history)| history.lost_by);
        let history = History {
            lost_by: losers.find(|loser| *loser == trainer),
            ..History::default()
        };
        let fresh = self.fresh.overlapping(range).map(|part| clip(part, range));
        let lease = Lease {
            remaining: fresh
                .chain(again.into_iter().map(|(part, _)| part))
                .collect(),
            history,
            started: false,
            holder: Holder::Group,
        };
        self.fresh.remove(range.clone());
        self.retries.remove(range.clone());
        self.holders.entry(trainer).or_default().insert(id, lease);
        self.leases_dealt += 1;
    }

    fn lease_mut(&mut self, trainer: Uuid, id: u64) -> Option<&mut Lease> {
        self.holders.get_mut(&trainer)?.get_mut(&id)
    }

    /// Takes `range` out of a lease, and returns the parts of it that the lease held.
    fn release(
        &mut self,
        trainer: Uuid,
        id: u64,
        range: &Range<u64>,
    ) -> (Vec<Range<u64>>, History) {
        let Some(lease) = self.lease_mut(trainer, id) else {
            return Default::default();
        };
        let held = lease.remaining.overlapping(range);
        let parts = held.map(|held| clip(held, range)).collect();
        lease.remaining.remove(range.clone());
        let history = lease.history;
        if lease.remaining.is_empty()
            && let Some(leases) = self.holders.get_mut(&trainer)
        {
            leases.remove(&id);
            if leases.is_empty() {
                self.holders.remove(&trainer);
            }
        }
        (parts, history)
    }
}
