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

use super::Millis;
use super::consistency::{decode_ranges, decode_retries};

/// How many restores are remembered, so that their retries are recognised.
const RESTORES: usize = 1024;
const OTHER_CAUSES: &str = "other causes";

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

/// What is known about a range's earlier attempts in this pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct History {
    /// In a row, without progress.
    pub failures: u32,
    /// A trainer timed out while reading it.
    pub suspect: bool,
    /// Who lost it last. `None` on a first attempt.
    pub lost_by: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lease {
    /// Not yet consumed. Never empty.
    #[serde(deserialize_with = "decode_ranges")]
    pub remaining: RangeSet<u64>,
    pub history: History,
    pub started: bool,
    /// Its trainer sends no heartbeats.
    pub polled: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub text: String,
    pub ranges: u64,
    pub records: u64,
}

/// The account of a pass, so far or for good.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub pass: u64,
    pub began: Millis,
    pub ended: Millis,
    pub done: u64,
    pub redealt: u64,
    pub failed: u64,
    pub causes: Vec<Cause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SaveGrant {
    pub trainer: Uuid,
    pub duration: Millis,
}

/// Ranges are offsets in the current pass. What is in no queue here is done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobState {
    pub name: String,
    pub records: u64,
    pub settings: JobSettings,
    pub ledger: Ledger,
    /// Todo, for the first time. Its last range starts at the pass's cursor.
    #[serde(deserialize_with = "decode_ranges")]
    pub fresh: RangeSet<u64>,
    /// Todo, again.
    #[serde(deserialize_with = "decode_retries")]
    pub retries: RangeMap<u64, History>,
    /// Pending, by trainer and lease id. A trainer without leases has no entry.
    pub holders: BTreeMap<Uuid, BTreeMap<u64, Lease>>,
    #[serde(deserialize_with = "decode_ranges")]
    pub failed: RangeSet<u64>,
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
}

/// Except in `Dealt`, a range means whatever part of it the lease still holds.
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
        suspect: bool,
    },
    Failed {
        range: Range<u64>,
        cause: String,
    },
}

/// All that a lease can hold.
pub(crate) const EVERYTHING: Range<u64> = 0..u64::MAX;

pub(crate) fn size<'a>(ranges: impl IntoIterator<Item = &'a Range<u64>>) -> u64 {
    ranges
        .into_iter()
        .map(|range| range.end - range.start)
        .sum()
}

impl JobState {
    pub fn new(name: String, records: u64, settings: JobSettings, at: Millis) -> Self {
        let mut state = Self {
            name,
            records,
            settings,
            ledger: Ledger::default(),
            fresh: RangeSet::new(),
            retries: RangeMap::new(),
            holders: BTreeMap::new(),
            failed: RangeSet::new(),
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
        self.fresh
            .iter()
            .chain(self.retries.iter().map(|(range, _)| range))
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
            .chain(self.failed.iter())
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
                self.ledgers.push_back(Ledger {
                    ended: *at,
                    ..self.ledger.clone()
                });
                self.begin_pass(self.pass() + 1, *at);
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
                self.fresh.extend(std::mem::take(&mut self.failed));
                self.ledger.redealt += std::mem::take(&mut self.ledger.failed);
                self.ledger.causes.clear();
            }
            JobChange::SaveGrant(grant) => self.save_grant = *grant,
            JobChange::Settings(settings) => self.settings = *settings,
        }
    }

    fn begin_pass(&mut self, pass: u64, at: Millis) {
        self.ledger = Ledger {
            pass,
            began: at,
            ..Ledger::default()
        };
        self.fresh = std::iter::once(0..self.records).collect();
        self.retries.clear();
        self.holders.clear();
        self.failed.clear();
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
                suspect,
            } => {
                let history = History {
                    failures: *failures,
                    suspect: *suspect,
                    lost_by: Some(trainer),
                };
                let (parts, _) = self.release(trainer, id, range);
                self.retries
                    .extend(parts.into_iter().map(|part| (part, history)));
            }
            LeaseChange::Failed { range, cause } => {
                let (parts, _) = self.release(trainer, id, range);
                self.ledger.count_failure(cause, size(&parts));
                self.failed.extend(parts);
            }
        }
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
        let parts = held
            .map(|held| held.start.max(range.start)..held.end.min(range.end))
            .collect();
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

impl Ledger {
    fn count_failure(&mut self, cause: &str, records: u64) {
        self.failed += records;
        let find =
            |causes: &[Cause], text: &str| causes.iter().position(|cause| cause.text == text);
        let fits = self.causes.len() < limits::CAUSES || find(&self.causes, cause).is_some();
        let text = if fits { cause } else { OTHER_CAUSES };
        let at = find(&self.causes, text).unwrap_or_else(|| {
            self.causes.push(Cause {
                text: text.to_owned(),
                ranges: 0,
                records: 0,
            });
            self.causes.len() - 1
        });
        self.causes[at].ranges += 1;
        self.causes[at].records += records;
    }
}
