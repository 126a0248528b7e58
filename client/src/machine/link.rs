//! Numbers the heartbeats, and knows which of them the master has stored and what it answered.

use croupier_proto::Error;
use croupier_proto::v1::{Standing, Verdict};

/// The master's answer to one heartbeat: the job's standing, and an explanation of it.
pub(super) type Outcome = Result<(Standing, String), Error>;

#[derive(Debug, Default)]
pub(super) struct Link {
    is_active: bool,
    is_urgent: bool,
    must_wake: bool,
    /// The last heartbeat made.
    sequence: u64,
    /// The last heartbeat that the master has stored.
    confirmed: u64,
    /// Heartbeats up to this one asked about another pass.
    asked_after: u64,
    /// The latest answer about the caller's pass, with its heartbeat's number.
    answer: Option<(u64, Outcome)>,
    /// The latest standing, whichever pass was asked about.
    seen: Option<Standing>,
}

impl Link {
    pub fn is_active(&self) -> bool {
        self.is_active
    }

    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    #[inline]
    pub fn confirmed(&self) -> u64 {
        self.confirmed
    }

    pub fn seen(&self) -> Option<Standing> {
        self.seen
    }

    pub fn last_saw(&self, verdict: Verdict) -> bool {
        self.seen.is_some_and(|seen| seen.verdict() == verdict)
    }

    /// Whether a heartbeat has become urgent since the last call.
    #[inline]
    pub fn take_wake(&mut self) -> bool {
        std::mem::take(&mut self.must_wake)
    }

    /// Has the next heartbeat sent without waiting for a reply that the master holds.
    pub fn make_urgent(&mut self) {
        self.must_wake |= !self.is_urgent;
        self.is_urgent = true;
    }

    /// Asks for a heartbeat at once, even if it is the first, and returns its number.
    pub fn flush(&mut self) -> u64 {
        self.must_wake |= !self.is_active;
        self.is_active = true;
        self.make_urgent();
        self.sequence + 1
    }

    /// Returns the next heartbeat's number, and whether the master may hold its reply.
    pub fn begin_heartbeat(&mut self) -> (u64, bool) {
        // Until one is answered, what was urgent in a lost heartbeat is urgent in the next.
        let may_hold = !std::mem::take(&mut self.is_urgent) && self.confirmed == self.sequence;
        self.sequence += 1;
        (self.sequence, may_hold)
    }

    /// Only the latest heartbeat's answer counts, and only once.
    pub fn awaits_answer_to(&self, sequence: u64) -> bool {
        sequence == self.sequence && sequence != self.confirmed
    }

    /// The master has stored the latest heartbeat.
    pub fn confirm(&mut self, standing: Option<Standing>) {
        (self.confirmed, self.seen) = (self.sequence, standing);
    }

    /// Keeps the latest heartbeat's outcome and returns true, unless it is about another pass.
    pub fn keep_answer(&mut self, outcome: Outcome) -> bool {
        let is_current = self.sequence > self.asked_after;
        self.answer = is_current.then_some((self.sequence, outcome));
        is_current
    }

    /// The caller has turned to another pass, so answers to all heartbeats so far are outdated.
    pub fn forget_answers(&mut self) {
        (self.asked_after, self.answer) = (self.sequence, None);
    }

    /// The latest answer, if it is to a later heartbeat than `sequence`.
    pub fn answer_after(&self, sequence: u64) -> Option<&Outcome> {
        let (answered, outcome) = self.answer.as_ref()?;
        (*answered > sequence).then_some(outcome)
    }

    /// What the master last said of the caller's pass.
    pub fn verdict(&self) -> Option<Verdict> {
        let (standing, _) = self.answer_after(0)?.as_ref().ok()?;
        Some(standing.verdict())
    }

    /// Whether the master has stored that heartbeat or a later one. Fails if it refused.
    pub fn confirms(&self, sequence: u64) -> Result<bool, Error> {
        match &self.answer {
            _ if self.confirmed >= sequence => Ok(true),
            Some((refused, Err(error))) if *refused >= sequence => Err(error.clone()),
            _ => Ok(false),
        }
    }
}
