//! The records whose outputs are in a worker's open file, and when that file closes.

use std::collections::BTreeMap;

use croupier_client::machine::{LeaseSpan, Machine, Millis};
use rangemap::RangeSet;

use crate::Inputs;
use crate::coverage::note_for;

/// A file closes at this size, which is large enough to be read efficiently.
const BYTES: u64 = 128 << 20;
/// A file closes at this age, which bounds the work that a crash costs.
const AGE_MS: Millis = 60_000;
/// Each heartbeat lists all of a shard's leases and failures, and the master limits both.
const LEASES: usize = 1000;
const FAILURES: usize = 10_000;

/// The records of one open file. A job of `map` is not shuffled, so a record's offset is its id.
#[derive(Default)]
pub struct Shard {
    by_lease: BTreeMap<u64, RangeSet<u64>>,
    failures: usize,
    opened_at: Option<Millis>,
}

impl Shard {
    /// Adds a batch whose outputs are written. `failures` are the ids that gave no output, with
    /// causes.
    pub fn add(
        &mut self,
        machine: &mut Machine,
        spans: &[LeaseSpan],
        failures: &[(u64, String)],
        now: Millis,
    ) {
        for (lease, offsets) in spans.iter().filter(|(_, offsets)| !offsets.is_empty()) {
            let ids = self.by_lease.entry(*lease).or_default();
            ids.insert(offsets.clone());
            for (id, cause) in failures.iter().filter(|(id, _)| offsets.contains(id)) {
                machine.give_up_at(*lease, *id, cause);
                ids.remove(*id..id + 1);
            }
        }
        machine.mark_processed(spans);
        self.failures += failures.len();
        self.by_lease.retain(|_, ids| !ids.is_empty());
        match self.is_empty() {
            true => *self = Self::default(),
            false => _ = self.opened_at.get_or_insert(now),
        }
    }

    /// Whether the shard covers no record.
    pub fn is_empty(&self) -> bool {
        self.by_lease.is_empty()
    }

    /// Whether the shard's file, of this many bytes, should close now.
    pub fn is_due(&self, machine: &Machine, bytes: u64, now: Millis) -> bool {
        // After a lost lease, hurry: the commit counts only if it beats the next holder's.
        self.opened_at.is_some_and(|opened_at| {
            machine.has_lost_open_records()
                || bytes >= BYTES
                || now >= opened_at + AGE_MS
                || self.by_lease.len() >= LEASES
                || self.failures >= FAILURES
        })
    }

    /// What the file's footer must hold under [`NOTE_KEY`](crate::NOTE_KEY).
    pub fn note(&self, inputs: &Inputs) -> String {
        note_for(inputs, &self.spans().into_iter().map(|it| it.1).collect())
    }

    /// The leases and offsets to commit.
    pub fn spans(&self) -> Vec<LeaseSpan> {
        let leases = self.by_lease.iter();
        (leases.flat_map(|(lease, ids)| ids.iter().map(|ids| (*lease, ids.clone())))).collect()
    }
}
