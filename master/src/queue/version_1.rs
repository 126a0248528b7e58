//! The queue's stored types as format version 1 has them, and what they become. Never change them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use serde::Deserialize;
use uuid::Uuid;

use super::ranges::{decode_map, decode_set};
use super::{change, history, ledger, output, state};

/// Version 1 counted a pass's causes without noting which range had which.
const UNKNOWN_CAUSE: &str = "one of the causes in the job's status";

#[derive(Deserialize)]
pub(crate) enum Change {
    Created {
        job: u64,
        name: String,
        records: u64,
        settings: JobSettings,
        at: u64,
    },
    Job(u64, JobChange),
    Deleted(u64),
}

#[derive(Deserialize)]
pub(crate) enum JobChange {
    Lease(Uuid, u64, LeaseChange),
    PassEnded(u64),
    Restored(Uuid, u64, Vec<Range<u64>>, u64),
    FailedRetried,
    SaveGrant(Option<SaveGrant>),
    Settings(JobSettings),
}

#[derive(Deserialize)]
pub(crate) enum LeaseChange {
    Dealt(Range<u64>, bool),
    Started,
    Consumed(Range<u64>),
    HandedBack(Range<u64>),
    Lost(Range<u64>, u32, bool),
    Failed(Range<u64>, String),
}

#[derive(Deserialize)]
pub(crate) struct JobState {
    name: String,
    records: u64,
    settings: JobSettings,
    ledger: Ledger,
    #[serde(deserialize_with = "decode_set")]
    fresh: RangeSet<u64>,
    #[serde(deserialize_with = "decode_map")]
    retries: RangeMap<u64, History>,
    holders: BTreeMap<Uuid, BTreeMap<u64, Lease>>,
    #[serde(deserialize_with = "decode_set")]
    failed: RangeSet<u64>,
    leases_dealt: u64,
    ledgers: Vec<Ledger>,
    restores: VecDeque<Uuid>,
    save_grant: Option<SaveGrant>,
}

#[derive(Deserialize)]
pub(crate) struct JobSettings {
    task_timeout: Option<u64>,
    max_failures: Option<u32>,
    temporary: bool,
}

#[derive(Deserialize)]
pub(crate) struct SaveGrant {
    trainer: Uuid,
    duration: u64,
}

#[derive(Clone, PartialEq, Eq, Deserialize)]
struct History {
    failures: u32,
    suspect: bool,
    lost_by: Option<Uuid>,
}

#[derive(Deserialize)]
struct Lease {
    #[serde(deserialize_with = "decode_set")]
    remaining: RangeSet<u64>,
    history: History,
    started: bool,
    polled: bool,
}

#[derive(Deserialize)]
struct Ledger {
    pass: u64,
    began: u64,
    ended: u64,
    done: u64,
    redealt: u64,
    failed: u64,
    /// Each text, with its counts of ranges and records.
    causes: Vec<(String, u64, u64)>,
}

/// The count of crashes at which a range is treated as version 1 treated a suspect.
fn crashes(suspect: bool) -> u32 {
    if suspect {
        super::history::SUSPECT_CRASHES
    } else {
        0
    }
}

impl From<Change> for output::Change {
    fn from(old: Change) -> Self {
        match old {
            Change::Created {
                job,
                name,
                records,
                settings,
                at,
            } => Self::Created {
                job,
                name,
                records,
                settings: settings.into(),
                at,
            },
            Change::Job(job, change) => Self::Job(job, change.into()),
            Change::Deleted(job) => Self::Deleted(job),
        }
    }
}

impl From<JobChange> for change::JobChange {
    fn from(old: JobChange) -> Self {
        match old {
            JobChange::Lease(trainer, id, change) => Self::Lease {
                trainer,
                id,
                change: change.into(),
            },
            JobChange::PassEnded(at) => Self::PassEnded { at },
            JobChange::Restored(request, pass, consumed, at) => Self::Restored {
                request,
                pass,
                consumed,
                at,
            },
            JobChange::FailedRetried => Self::FailedRetried,
            JobChange::SaveGrant(grant) => Self::SaveGrant(grant.map(Into::into)),
            JobChange::Settings(settings) => Self::Settings(settings.into()),
        }
    }
}

impl From<LeaseChange> for change::LeaseChange {
    fn from(old: LeaseChange) -> Self {
        match old {
            LeaseChange::Dealt(range, polled) => Self::Dealt { range, polled },
            LeaseChange::Started => Self::Started,
            LeaseChange::Consumed(range) => Self::Consumed(range),
            LeaseChange::HandedBack(range) => Self::HandedBack(range),
            LeaseChange::Lost(range, failures, suspect) => Self::Lost {
                range,
                failures,
                crashes: crashes(suspect),
            },
            LeaseChange::Failed(range, cause) => Self::Failed { range, cause },
        }
    }
}

impl From<JobState> for state::JobState {
    fn from(old: JobState) -> Self {
        let mut ledger = ledger::Ledger::from(old.ledger);
        if !old.failed.is_empty() {
            let cause = match &ledger.causes[..] {
                [only] => &only.text,
                _ => UNKNOWN_CAUSE,
            };
            ledger.list.insert(cause, old.failed);
        }
        let retries = old.retries.into_iter();
        let holders = old.holders.into_iter().map(|(trainer, leases)| {
            let leases = leases.into_iter().map(|(id, lease)| (id, lease.into()));
            (trainer, leases.collect())
        });
        Self {
            name: old.name,
            records: old.records,
            settings: old.settings.into(),
            ledger,
            fresh: old.fresh,
            retries: retries
                .map(|(range, history)| (range, history.into()))
                .collect(),
            parked: BTreeMap::new(),
            holders: holders.collect(),
            skipped: 0,
            leases_dealt: old.leases_dealt,
            ledgers: old.ledgers.into_iter().map(Into::into).collect(),
            restores: old.restores,
            save_grant: old.save_grant.map(Into::into),
            claims: BTreeMap::new(),
            passes: None,
        }
    }
}

impl From<JobSettings> for state::JobSettings {
    fn from(old: JobSettings) -> Self {
        Self {
            task_timeout: old.task_timeout,
            max_failures: old.max_failures,
            temporary: old.temporary,
        }
    }
}

impl From<SaveGrant> for state::SaveGrant {
    fn from(SaveGrant { trainer, duration }: SaveGrant) -> Self {
        Self { trainer, duration }
    }
}

impl From<History> for history::History {
    fn from(old: History) -> Self {
        Self {
            failures: old.failures,
            crashes: crashes(old.suspect),
            lost_by: old.lost_by,
        }
    }
}

impl From<Lease> for state::Lease {
    fn from(old: Lease) -> Self {
        Self {
            remaining: old.remaining,
            history: old.history.into(),
            started: old.started,
            holder: state::Holder::single(old.polled),
        }
    }
}

impl From<Ledger> for ledger::Ledger {
    fn from(old: Ledger) -> Self {
        let cause = |(text, ranges, records)| ledger::Cause {
            text,
            ranges,
            records,
        };
        Self {
            pass: old.pass,
            began: old.began,
            ended: old.ended,
            done: old.done,
            redealt: old.redealt,
            failed: old.failed,
            causes: old.causes.into_iter().map(cause).collect(),
            ..Self::default()
        }
    }
}
