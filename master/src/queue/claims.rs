//! Claims: the offsets that a trainer's commits have won, and those that it may still commit after
//! losing a lease. Claims are stored. `commits` has an example.
//!
//! A reply can be lost, so a claim outlives its lease, and even its pass, until a heartbeat shows
//! that the trainer has its answer. A commit with neither a lease nor a claim does not count.

use std::collections::BTreeMap;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::ranges::decode_set;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claims {
    /// By lease id.
    pub leases: BTreeMap<u64, Claim>,
    /// This trainer's part of the ledger's `redealt`: an estimate of the records that it received
    /// but did not commit. A late commit corrects the estimate.
    pub expected_repeats: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// The offsets whose first commit came under this lease.
    #[serde(deserialize_with = "decode_set")]
    pub won: RangeSet<u64>,
    /// The offsets that were taken back in the current pass, and are not reported yet.
    #[serde(deserialize_with = "decode_set")]
    pub taken_back: RangeSet<u64>,
    /// Some offsets of the lease can no longer be won.
    pub has_lost: bool,
}

impl Claims {
    /// Stops late commits from counting, because the pass has ended or the job was restored.
    pub fn expire(&mut self) {
        self.expected_repeats = 0;
        self.leases.retain(|_, claim| {
            claim.has_lost |= !std::mem::take(&mut claim.taken_back).is_empty();
            !claim.won.is_empty()
        });
    }

    pub fn is_empty(&self) -> bool {
        self.leases.is_empty()
    }
}
