//! A range's earlier attempts, which are stored, and how they limit its next lease.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// From this many crashes on, a range is read unmixed, in leases of at most `SUSPECT_RECORDS`.
pub(super) const SUSPECT_CRASHES: u32 = 2;
const SUSPECT_RECORDS: u64 = 256;
/// From this many crashes on, a range is dealt one record at a time.
pub(super) const NARROWED_CRASHES: u32 = 3;

/// What is known about a range's earlier attempts in this pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct History {
    /// Reads in a row that found it damaged.
    pub failures: u32,
    /// How many trainers died when they may have had it in hand.
    pub crashes: u32,
    /// Who lost it last. `None` on a first attempt.
    pub lost_by: Option<Uuid>,
}

impl History {
    pub(super) fn is_suspect(&self) -> bool {
        self.crashes >= SUSPECT_CRASHES
    }

    /// Whether a death has counted against this one record.
    pub(super) fn is_blamed(&self) -> bool {
        self.crashes > NARROWED_CRASHES
    }

    /// The most records that one lease on this range may hold.
    pub(super) fn longest_lease(&self) -> u64 {
        match self.crashes {
            NARROWED_CRASHES.. => 1,
            SUSPECT_CRASHES.. => SUSPECT_RECORDS,
            _ => u64::MAX,
        }
    }
}
