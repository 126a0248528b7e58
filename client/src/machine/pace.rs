//! Recognises a steady trainer: one that finishes a lease about every second.
//!
//! Such a trainer would send three heartbeats for each lease: one that reports its end and fetches
//! the next, and two that wait for news. So it fetches several leases at once, and lets the master
//! hold the reply to each report in between. One heartbeat then does both jobs.

use std::ops::RangeInclusive;

use super::time::Millis;

/// The time between the ends of a steady trainer's leases. A faster trainer already reports
/// several in each heartbeat, and a slower one would save little.
const STEADY_GAP_MS: RangeInclusive<Millis> = 100..=3000;
/// How many such gaps in a row make a trainer steady.
const STEADY_GAPS: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Pace {
    last_finish_at: Option<Millis>,
    steady_gaps: u32,
}

impl Pace {
    /// A heartbeat is about to report the end of a lease.
    pub fn lease_finished(&mut self, now: Millis) {
        let gap = self.last_finish_at.replace(now).map(|at| now - at.min(now));
        self.steady_gaps = match gap {
            Some(gap) if STEADY_GAP_MS.contains(&gap) => self.steady_gaps.saturating_add(1),
            _ => 0,
        };
    }

    pub fn is_steady(&self, now: Millis) -> bool {
        let is_recent = |at| now <= at + STEADY_GAP_MS.end();
        self.steady_gaps >= STEADY_GAPS && self.last_finish_at.is_some_and(is_recent)
    }
}
