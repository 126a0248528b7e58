//! What the queue remembers of a file that a trainer could not open. None of it is stored.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::types::Millis;

/// What is known of a file with parked ranges.
#[derive(Debug, Default)]
pub(super) struct UnreadableFile {
    pub since: Millis,
    /// When the current round began. During the pause between rounds, when the next will begin.
    pub round_begins: Millis,
    pub failed_this_round: BTreeSet<Uuid>,
    pub failed_ever: BTreeSet<Uuid>,
    /// The trainer and the lease of the trial that is under way.
    pub trial: Option<(Uuid, u64)>,
    pub cause: String,
}

impl UnreadableFile {
    pub fn new(now: Millis) -> Self {
        Self {
            since: now,
            round_begins: now,
            ..Self::default()
        }
    }

    pub fn restart(&mut self, now: Millis) {
        (self.since, self.round_begins) = (now, now);
    }
}
