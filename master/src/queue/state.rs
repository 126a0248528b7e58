//! A job's stored state, and the changes that are the only way to alter it.
//!
//! The queue and the replay of a journal both go through [`JobState::apply`], so they cannot
//! disagree. These types are the stored format: add variants at the end, and change no field.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use croupier_proto::limits;
use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::history::History;
use super::ledger::{FailedList, Ledger};
use super::ranges::{clip, decode_map, decode_set, size};
use super::types::Millis;

/// How many restores are remembered, so that their retries are recognised.
const RESTORES: usize = 1024;

/// What a job has chosen instead of the master's settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSettings {
    /// Replaces the master's task timeout.
    pub task_timeout: Option<Millis>,
    /// Replaces the master's failure cap.
    pub max_failures: Option<u32>,
    /// The job is removed once it is abandoned.
    pub temporary: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lease {
    /// Not yet consumed. Never empty.
    #[serde(deserialize_with = "decode_set")]
    pub remaining: RangeSet<u64>,
    pub history: History,
    pub started: bool,
    /// Its trainer sends no heartbeats.
    pub polled: bool,
}

/// Ranges of one file that a trainer could not open. They wait for others to try it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Parked {
    /// Never empty.
    #[serde(deserialize_with = "decode_map")]
    pub ranges: RangeMap<u64, History>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SaveGrant {
    pub trainer: Uuid,
    pub duration: Millis,
}

/// Ranges are offsets in the current pass. What is in no queue here is done, or was skipped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobState {
    pub name: String,
    pub records: u64,
    pub settings: JobSettings,
    pub ledger: Ledger,
    /// Todo, for the first time. Its last range starts at the pass's cursor.
    #[serde(deserialize_with = "decode_set")]
    pub fresh: RangeSet<u64>,
    /// Todo, again.
    #[serde(deserialize_with = "decode_map")]
    pub retries: RangeMap<u64, History>,
    /// Todo, once somebody can open the file. By the file's number.
    pub parked: BTreeMap<usize, Parked>,
    /// Pending, by trainer and lease id. A trainer without leases has no entry.
    pub holders: BTreeMap<Uuid, BTreeMap<u64, Lease>>,
    /// How many records were skipped before this pass was opened again for a retry.
    pub skipped: u64,
    pub leases_dealt: u64,
    pub ledgers: VecDeque<Ledger>,
    pub restores: VecDeque<Uuid>,
    pub save_grant: Option<SaveGrant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum JobChange {
    Lease {
        trainer: Uuid,
        id: u64,
        change: LeaseChange,
    },
    /// Whatever is not done or failed counts as skipped.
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
    /// What `range` holds of the file's parked ranges can be dealt again.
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
}

/// Except in a deal, a range means whatever part of it the lease still holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum LeaseChange {
    Dealt {
        range: Range<u64>,
        polled: bool,
    },
    Started,
    Consumed(Range<u64>),
    HandedBack(Range<u64>),
    /// Goes back to todo for another attempt.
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
}

/// All that a lease can hold.
pub(crate) const EVERYTHING: Range<u64> = 0..u64::MAX;

impl JobState {
    pub fn new(name: String, records: u64, settings: JobSettings, at: Millis) -> Self {
        let mut state = Self {
            name,
            records,
            settings,
            ledger: Ledger::default(),
            fresh: RangeSet::new(),
            retries: RangeMap::new(),
            parked: BTreeMap::new(),
            holders: BTreeMap::new(),
            skipped: 0,
            leases_dealt: 0,
            ledgers: VecDeque::new(),
            restores: VecDeque::new(),
            save_grant: None,
        };
        state.begin_pass(0, at);
        state
    }

    pub fn pass(&self) -> u64 {
        self.ledger.pass
    }

    /// Whether anything can be dealt to whoever asks. Parked ranges cannot.
    pub fn has_todo(&self) -> bool {
        !self.fresh.is_empty() || !self.retries.is_empty()
    }

    pub fn lease(&self, trainer: Uuid, id: u64) -> Option<&Lease> {
        self.holders.get(&trainer)?.get(&id)
    }

    /// A trainer's leases, oldest first.
    pub fn leases_of(&self, trainer: Uuid) -> impl DoubleEndedIterator<Item = (u64, &Lease)> {
        self.holders
            .get(&trainer)
            .into_iter()
            .flatten()
            .map(|(id, lease)| (*id, lease))
    }

    pub fn todo(&self) -> impl Iterator<Item = &Range<u64>> {
        let again = self.attempted().map(|(range, _)| range);
        self.fresh.iter().chain(again)
    }

    /// The part of todo that was dealt before.
    pub fn attempted(&self) -> impl Iterator<Item = (&Range<u64>, &History)> {
        let parked = self.parked.values().flat_map(|parked| parked.ranges.iter());
        self.retries.iter().chain(parked)
    }

    pub fn pending(&self) -> impl Iterator<Item = &Range<u64>> {
        self.holders
            .values()
            .flat_map(BTreeMap::values)
            .flat_map(|lease| lease.remaining.iter())
    }

    /// The offsets that are not done.
    pub fn unconsumed(&self) -> RangeSet<u64> {
        self.todo()
            .chain(self.pending())
            .chain(self.ledger.list.offsets())
            .cloned()
            .collect()
    }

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
                    // The time between its end and the retry is no part of its duration.
                    began: at.saturating_sub(ended.ended.saturating_sub(ended.began)),
                    ended: 0,
                    ..ended
                };
            }
        }
    }

    /// Keeps the state small when many passes have many failures. The latest list always stays.
    fn drop_old_lists(&mut self) {
        let mut weight = 0;
        for (age, ledger) in self.ledgers.iter_mut().rev().enumerate() {
            weight += ledger.list.weight();
            if age > 0 && weight > limits::RANGES {
                ledger.list = FailedList::default();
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

    fn begin_pass(&mut self, pass: u64, at: Millis) {
        self.ledger = Ledger {
            pass,
            began: at,
            ..Ledger::default()
        };
        self.fresh = std::iter::once(0..self.records).collect();
        self.retries.clear();
        self.parked.clear();
        self.holders.clear();
        self.skipped = 0;
    }

    fn apply_to_lease(&mut self, trainer: Uuid, id: u64, change: &LeaseChange) {
        match change {
            LeaseChange::Dealt { range, polled } => {
                let history = self.retries.get(&range.start).copied().unwrap_or_default();
                if history.lost_by.is_some() {
                    self.retries.remove(range.clone());
                    self.ledger.redealt += size([range]);
                } else {
                    self.fresh.remove(range.clone());
                }
                let remaining = std::iter::once(range.clone()).collect();
                let lease = Lease {
                    remaining,
                    history,
                    started: *polled,
                    polled: *polled,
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
                self.ledger.done += size(&self.release(trainer, id, range).0);
                if let Some(lease) = self.lease_mut(trainer, id) {
                    lease.started = true;
                    lease.history.failures = 0;
                }
            }
            LeaseChange::HandedBack(range) => match self.release(trainer, id, range) {
                (parts, History { lost_by: None, .. }) => self.fresh.extend(parts),
                (parts, history) => {
                    // They count when they are dealt again, and must not count twice.
                    self.ledger.redealt = self.ledger.redealt.saturating_sub(size(&parts));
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
            LeaseChange::Parked { range, file } => {
                let (parts, mut history) = self.release(trainer, id, range);
                history.lost_by = Some(trainer);
                for part in parts {
                    let parked = self.parked.entry(*file).or_default();
                    parked.ranges.insert(part, history);
                }
            }
        }
    }

    /// The lease has one history for all its ranges, which says only whether the group lost any.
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
        self.ledger.redealt += size(again.iter().map(|(part, _)| part));
        let fresh = self.fresh.overlapping(range).map(|part| clip(part, range));
        let lease = Lease {
            remaining: fresh
                .chain(again.into_iter().map(|(part, _)| part))
                .collect(),
            history,
            started: false,
            polled: false,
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
