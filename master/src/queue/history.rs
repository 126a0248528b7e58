//! A range's earlier attempts, which are stored, and how they limit its next lease.
//!
//! Each death that a range may have caused takes it a step up this ladder:
//!
//! | `crashes` | The range is dealt |
//! |---|---|
//! | 1 | As usual, but its trainer has the start of the lease stored before it delivers any |
//! | 2, 3, 4 | As a *suspect*, in lots of 256, 16 and 1. A trainer holds one lot at a time |
//! | 5 or more | With nothing else. Each step from 4 on is a *strike* against its one record |

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(super) const SUSPECT_CRASHES: u32 = 2;
const LOTS: [u64; 3] = [256, 16, 1];
/// From this many crashes on, a lot is one record.
pub(super) const NARROWED_CRASHES: u32 = SUSPECT_CRASHES + LOTS.len() as u32 - 1;

/// What is known about a range's earlier attempts in this pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct History {
    /// Reads in a row that found it damaged.
    pub failures: u32,
    /// Its step on the ladder.
    pub crashes: u32,
    /// Who lost it last. `None` on a first attempt.
    pub lost_by: Option<Uuid>,
}

/// What may be in a trainer's hand beside a range. Later variants allow less.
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

    /// A record fails only by a death with nothing else in hand. Before its first strike it is
    /// most likely healthy, and holds up no other record.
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

    /// The step after a death with the range among this many `suspects`: the first above its own
    /// whose lots divide them.
    pub(super) fn narrowed(&self, suspects: u64) -> u32 {
        let whole = LOTS.iter().filter(|lot| **lot >= suspects).count() as u32;
        let dividing = (SUSPECT_CRASHES + whole).min(NARROWED_CRASHES);
        dividing.max(self.crashes.saturating_add(1))
    }

    /// The culprit is found, so only a record with a strike of its own stays a suspect.
    pub(super) fn clear_suspicion(&mut self) {
        if self.strikes() == 0 {
            self.crashes = self.crashes.min(1);
        }
    }
}
