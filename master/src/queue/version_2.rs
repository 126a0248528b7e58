//! A job's state as format version 2 has it. The types that are not repeated here are unchanged.

use std::collections::{BTreeMap, VecDeque};

use rangemap::{RangeMap, RangeSet};
use serde::Deserialize;
use uuid::Uuid;

use super::history::History;
use super::ledger::{self, Cause, FailedList};
use super::ranges::{decode_map, decode_set};
use super::state::{self, JobSettings, Lease, Parked, SaveGrant};
use super::types::Millis;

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
    parked: BTreeMap<usize, Parked>,
    holders: BTreeMap<Uuid, BTreeMap<u64, Lease>>,
    skipped: u64,
    leases_dealt: u64,
    ledgers: VecDeque<Ledger>,
    restores: VecDeque<Uuid>,
    save_grant: Option<SaveGrant>,
}

#[derive(Deserialize)]
struct Ledger {
    pass: u64,
    began: Millis,
    ended: Millis,
    done: u64,
    redealt: u64,
    failed: u64,
    causes: Vec<Cause>,
    list: FailedList,
}

impl From<Ledger> for ledger::Ledger {
    fn from(old: Ledger) -> Self {
        Self {
            pass: old.pass,
            began: old.began,
            ended: old.ended,
            done: old.done,
            redealt: old.redealt,
            failed: old.failed,
            causes: old.causes,
            list: old.list,
            given_up: RangeSet::new(),
        }
    }
}

impl From<JobState> for state::JobState {
    fn from(old: JobState) -> Self {
        Self {
            name: old.name,
            records: old.records,
            settings: old.settings,
            ledger: old.ledger.into(),
            fresh: old.fresh,
            retries: old.retries,
            parked: old.parked,
            holders: old.holders,
            skipped: old.skipped,
            leases_dealt: old.leases_dealt,
            ledgers: old.ledgers.into_iter().map(Into::into).collect(),
            restores: old.restores,
            save_grant: old.save_grant,
            claims: BTreeMap::new(),
            passes: None,
        }
    }
}
