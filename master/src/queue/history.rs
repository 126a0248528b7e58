//! A range's earlier attempts, which are stored, and how they limit its next lease.
//!
//! Each death that a range may have caused takes it up this ladder. `blame` has an example.
//!
//! | `crashes` | The range is dealt |
//! |---|---|
//! | 1 | As usual, but its trainer delivers nothing until the lease's start is stored |
//! | 2, 3, 4 | As a *suspect*, in lots of 256, 16 and 1. A trainer holds one lot at a time |
//! | 5 or more | With nothing else. Each step above 4 is a *strike* against its one record |

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(super) const SUSPECT_CRASHES: u32 = 2;
const LOTS: [u64; 3] = [256, 16, 1];
/// From this many crashes on, a lot is one record.
pub(super) const NARROWED_CRASHES: u32 = SUSPECT_CRASHES + LOTS.len() as u32 - 1;

/// What is known about a range's earlier attempts in this pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct History {
    /// How many reads in a row found the range damaged.
    pub failures: u32,
    /// The range's step on the ladder above.
    pub crashes: u32,
    /// The trainer that lost the range last. `None` on a first attempt.
    pub lost_by: Option<Uuid>,
}

/// What else a trainer may hold together with a range. Later variants allow less.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Company {
    #[default]
    Any,
    NoOtherSuspect,
    None,
}

impl History {
    pub(super) fn is_suspect(&self) -> bool {
        self.crashes >= SUSPECT_CRASHES
    }

    /// How many deaths have counted against this one record.
    pub(super) fn strikes(&self) -> u32 {
        self.crashes.saturating_sub(NARROWED_CRASHES)
    }

    /// What else the range's trainer may hold. A record may fail only by killing a trainer that
    /// held nothing else. Before its first strike a record is probably healthy, so it may travel
    /// with records that are not suspects.
    pub(super) fn company(&self, max_failures: u32) -> Company {
        match self.crashes {
            NARROWED_CRASHES.. if self.strikes() > 0 || max_failures == 1 => Company::None,
            SUSPECT_CRASHES.. => Company::NoOtherSuspect,
            _ => Company::Any,
        }
    }

    /// The most records that one lease on this range may hold.
    pub(super) fn longest_lease(&self) -> u64 {
        match self
            .crashes
            .min(NARROWED_CRASHES)
            .checked_sub(SUSPECT_CRASHES)
        {
            Some(step) => LOTS[step as usize],
            None => u64::MAX,
        }
    }

    /// The range's next step, after a death with `suspects` records in hand. Steps whose lots would
    /// not split those records are skipped: with 100 suspects, the next lots hold 16, not 256.
    pub(super) fn narrowed(&self, suspects: u64) -> u32 {
        let whole = LOTS.iter().filter(|lot| **lot >= suspects).count() as u32;
        let dividing = (SUSPECT_CRASHES + whole).min(NARROWED_CRASHES);
        dividing.max(self.crashes.saturating_add(1))
    }

    /// Clears the range once the culprit is found, unless the range has a strike of its own.
    pub(super) fn clear_suspicion(&mut self) {
        if self.strikes() == 0 {
            self.crashes = self.crashes.min(1);
        }
    }
}
