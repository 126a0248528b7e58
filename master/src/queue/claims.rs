//! What a trainer's commits have won, and what it may still commit after losing a lease. Stored.
//!
//! A reply can be lost, so a claim outlives its lease, and even its pass, until the trainer shows
//! that it has heard. Without a claim, the answer to a commit is no.

use std::collections::BTreeMap;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::ranges::decode_set;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claims {
    /// By lease id.
    pub leases: BTreeMap<u64, Claim>,
    /// How many repeats the current pass's ledger expects of records that the trainer was given
    /// and has not committed.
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
    /// A pass has ended or the job was restored, so no later commit counts.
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
