//! A job's stored state. These types are the stored format: change no field.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::claims::{Claim, Claims};
use super::history::History;
use super::ledger::Ledger;
use super::ranges::{decode_map, decode_set, size};
use super::types::Millis;

/// A job's overrides of the master's settings.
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
    /// The offsets that are not yet consumed. Never empty.
    #[serde(deserialize_with = "decode_set")]
    pub remaining: RangeSet<u64>,
    pub history: History,
    pub started: bool,
    pub holder: Holder,
}

/// The kind of trainer that holds a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Holder {
    Client,
    /// A caller that polls for leases, and sends no heartbeats.
    Poller,
    Group,
}

impl Holder {
    pub fn single(polls: bool) -> Self {
        if polls { Self::Poller } else { Self::Client }
    }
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

/// A job's queues, as ranges of offsets in the current pass. An offset that is in none of them is
/// done, or was skipped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobState {
    pub name: String,
    pub records: u64,
    pub settings: JobSettings,
    pub ledger: Ledger,
    /// The part of todo that has no failed attempt behind it.
    #[serde(deserialize_with = "decode_set")]
    pub fresh: RangeSet<u64>,
    /// The part of todo that a trainer lost, with each range's history.
    #[serde(deserialize_with = "decode_map")]
    pub retries: RangeMap<u64, History>,
    /// The part of todo that waits until some trainer can open its file. By the file's number.
    pub parked: BTreeMap<usize, Parked>,
    /// Pending, by trainer and lease id. A trainer without leases has no entry.
    pub holders: BTreeMap<Uuid, BTreeMap<u64, Lease>>,
    /// How many records were skipped before this pass was opened again for a retry.
    pub skipped: u64,
    pub leases_dealt: u64,
    pub ledgers: VecDeque<Ledger>,
    pub restores: VecDeque<Uuid>,
    pub save_grant: Option<SaveGrant>,
    /// By trainer. A trainer without claims has no entry.
    pub claims: BTreeMap<Uuid, Claims>,
    /// How many passes the job is to have, if anyone has said.
    pub passes: Option<u64>,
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
            parked: BTreeMap::new(),
            holders: BTreeMap::new(),
            skipped: 0,
            leases_dealt: 0,
            ledgers: VecDeque::new(),
            restores: VecDeque::new(),
            save_grant: None,
            claims: BTreeMap::new(),
            passes: None,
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

    pub fn claim(&self, trainer: Uuid, id: u64) -> Option<&Claim> {
        self.claims.get(&trainer)?.leases.get(&id)
    }

    /// Whether the job has had all its passes, and no record of a further pass has been dealt.
    pub fn is_finished(&self) -> bool {
        self.passes.is_some_and(|passes| passes <= self.pass())
            && size(self.fresh.iter()) == self.records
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

    /// The part of todo and pending that is suspected of ending trainers.
    pub fn suspects(&self) -> impl Iterator<Item = &Range<u64>> {
        let todo = self.attempted().filter(|(_, history)| history.is_suspect());
        let leases = self.holders.values().flat_map(BTreeMap::values);
        let pending = leases.filter(|lease| lease.history.is_suspect());
        (todo.map(|(range, _)| range)).chain(pending.flat_map(|lease| lease.remaining.iter()))
    }

    /// The offsets that are not done.
    pub fn unconsumed(&self) -> RangeSet<u64> {
        self.todo()
            .chain(self.pending())
            .chain(self.ledger.list.offsets())
            .cloned()
            .collect()
    }

    pub(super) fn begin_pass(&mut self, pass: u64, at: Millis) {
        self.ledger = Ledger {
            pass,
            began: at,
            ..Ledger::default()
        };
        self.fresh = std::iter::once(0..self.records).collect();
        self.retries.clear();
        self.parked.clear();
        self.holders.clear();
        self.claims.retain(|_, claims| {
            claims.expire();
            !claims.is_empty()
        });
        self.skipped = 0;
    }
}
