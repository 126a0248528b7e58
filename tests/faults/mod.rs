//! Faults that are not a record's own fail no record, and users can act on those that do fail.

pub mod bucket;
mod deaths;
mod late;
mod outages;
mod retries;
mod unreadable;

use croupier_client::Client;

use crate::harness::{Master, ids_by_pass};

pub const REST: usize = usize::MAX;

/// The ids of the next `count` records, or of the rest of the pass.
#[track_caller]
pub fn take(client: &Client, pass: u64, count: usize) -> Vec<u64> {
    let records = client.records(pass).take(count);
    records.map(|record| record.unwrap().id).collect()
}

/// The ids of pass 0 in the output of `read --output hex`.
fn ids(output: &str) -> Vec<u64> {
    ids_by_pass(output).remove(&0).unwrap_or_default()
}

pub fn failed_ids(client: &Client, pass: u64) -> Vec<u64> {
    let failed = client.failed(pass).unwrap();
    failed.iter().map(|record| record.id).collect()
}

/// The done, failed and skipped records of a pass that has ended.
#[track_caller]
pub fn ledger(master: &Master, pass: u64) -> (u64, u64, u64) {
    let mut ledgers = master.status().ledgers;
    ledgers.retain(|ledger| ledger.pass == pass);
    assert_eq!(ledgers.len(), 1, "{ledgers:?}");
    (ledgers[0].done, ledgers[0].failed, ledgers[0].skipped)
}
