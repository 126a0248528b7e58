//! Numbers and times the heartbeats, and knows which the master has stored and what it answered.

use croupier_proto::Error;
use croupier_proto::v1::{Standing, Verdict};

use super::pace::Pace;
use super::time::Millis;

/// The pause after an answer. A busy trainer soon has news, which would only overtake a heartbeat
/// that was sent at once.
const LINGER_MS: Millis = 2;
const PAUSE_AFTER_REFUSAL_MS: Millis = 1000;
/// The longest that a consumed record goes unreported during a long hold.
const REPORT_WITHIN_MS: Millis = 1000;

/// The master's answer to one heartbeat: the job's standing, and an explanation of it.
pub(super) type Outcome = Result<(Standing, String), Error>;

/// How long the master may hold its reply to a heartbeat, if it has no news.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hold {
    No,
    /// For under a second, so the reply comes in time to prompt the next report.
    Short,
    /// For over a second, so the trainer must time the next report itself.
    Long,
}

/// What has become of the latest heartbeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Latest {
    /// The heartbeat reached no master, or none has been sent yet.
    #[default]
    Failed,
    UnderWay(Hold),
    Answered,
    Refused,
}

#[derive(Debug, Default)]
pub(super) struct Link {
    is_active: bool,
    latest: Latest,
    /// When the next heartbeat is due, unless one becomes urgent. Set by [`due_at`](Self::due_at).
    deadline: Option<Millis>,
    /// The next heartbeat must be sent at once, and answered at once.
    needs_answer: bool,
    /// A lease has ended, so the next heartbeat must be sent at once.
    has_finished_lease: bool,
    /// Records were consumed since the latest heartbeat.
    has_progress: bool,
    pace: Pace,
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
        self.needs_answer || self.has_finished_lease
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

    /// Whether the next heartbeat has become due sooner since the last call.
    #[inline]
    pub fn take_wake(&mut self) -> bool {
        std::mem::take(&mut self.must_wake)
    }

    /// Makes the next heartbeat go out without waiting for a reply that the master holds.
    pub fn make_urgent(&mut self) {
        self.must_wake |= !self.is_urgent();
        self.needs_answer = true;
    }

    /// Makes a heartbeat report the end of a lease at once.
    pub fn lease_finished(&mut self) {
        self.must_wake |= !self.is_urgent();
        self.has_finished_lease = true;
    }

    /// Makes a heartbeat report the consumed records within a second.
    #[inline]
    pub fn records_consumed(&mut self) {
        if !self.has_progress {
            self.has_progress = true;
            self.must_wake |= self.latest == Latest::UnderWay(Hold::Long);
        }
    }

    /// When to send the next heartbeat. A delay counts from the first call after its cause, which
    /// spares the caller's thread a look at the clock for each record.
    pub fn due_at(&mut self, now: Millis) -> Option<Millis> {
        let delay_ms = match self.latest {
            _ if !self.is_active => return None,
            Latest::UnderWay(Hold::No) => return None,
            _ if self.is_urgent() => return Some(now),
            Latest::Failed => return Some(now),
            Latest::UnderWay(Hold::Long) if self.has_progress => REPORT_WITHIN_MS,
            Latest::UnderWay(_) => return None,
            Latest::Answered => LINGER_MS,
            Latest::Refused => PAUSE_AFTER_REFUSAL_MS,
        };
        Some(*self.deadline.get_or_insert(now + delay_ms))
    }

    /// Asks for a heartbeat at once, even if it is the first, and returns its number.
    pub fn flush(&mut self) -> u64 {
        self.must_wake |= !self.is_active;
        self.is_active = true;
        self.make_urgent();
        self.sequence + 1
    }

    /// Whether the trainer is [steady](super::pace). Call it once before each heartbeat.
    pub fn update_pace(&mut self, now: Millis) -> bool {
        if self.has_finished_lease {
            self.pace.lease_finished(now);
        }
        self.pace.is_steady(now)
    }

    /// Returns the next heartbeat's number and hold. `is_supplied` says that the trainer is steady
    /// and has all the leases that it wants, so that it needs no answer to a report.
    pub fn begin_heartbeat(&mut self, is_supplied: bool) -> (u64, Hold) {
        let hold = match self.latest {
            _ if self.needs_answer => Hold::No,
            Latest::Answered | Latest::UnderWay(Hold::Short | Hold::Long) if is_supplied => {
                Hold::Long
            }
            Latest::Answered if !self.has_finished_lease => Hold::Short,
            // What was urgent in a heartbeat that failed is urgent in the next.
            _ => Hold::No,
        };
        (self.needs_answer, self.has_finished_lease) = (false, false);
        self.has_progress = false;
        self.sequence += 1;
        self.set_latest(Latest::UnderWay(hold));
        (self.sequence, hold)
    }

    /// The latest heartbeat has ended, with this error if any.
    pub fn end_heartbeat(&mut self, error: Option<&Error>) {
        self.set_latest(match error {
            None => Latest::Answered,
            Some(Error::Unavailable(_)) => Latest::Failed,
            Some(_) => Latest::Refused,
        });
    }

    fn set_latest(&mut self, latest: Latest) {
        (self.latest, self.deadline) = (latest, None);
    }

    /// Only the latest heartbeat's answer counts, and only once.
    pub fn awaits_answer_to(&self, sequence: u64) -> bool {
        sequence == self.sequence && sequence != self.confirmed
    }

    /// The master has stored the latest heartbeat.
    pub fn confirm(&mut self, standing: Option<Standing>) {
        (self.confirmed, self.seen) = (self.sequence, standing);
    }

    /// Keeps the latest heartbeat's outcome and returns true, unless that heartbeat asked about
    /// another pass.
    pub fn keep_answer(&mut self, outcome: Outcome) -> bool {
        let is_current = self.sequence > self.asked_after;
        self.answer = is_current.then_some((self.sequence, outcome));
        is_current
    }

    /// The caller has turned to another pass, so answers to all heartbeats so far are outdated.
    pub fn forget_answers(&mut self) {
        (self.asked_after, self.answer) = (self.sequence, None);
        self.pace = Pace::default();
    }

    /// The latest answer, if it answers a heartbeat after number `sequence`.
    pub fn answer_after(&self, sequence: u64) -> Option<&Outcome> {
        let (answered, outcome) = self.answer.as_ref()?;
        (*answered > sequence).then_some(outcome)
    }

    /// What the master last said of the caller's pass.
    pub fn verdict(&self) -> Option<Verdict> {
        let (standing, _) = self.answer_after(0)?.as_ref().ok()?;
        Some(standing.verdict())
    }

    /// Whether the master has stored heartbeat `sequence` or a later one. Fails if the master
    /// refused the heartbeat.
    pub fn confirms(&self, sequence: u64) -> Result<bool, Error> {
        match &self.answer {
            _ if self.confirmed >= sequence => Ok(true),
            Some((refused, Err(error))) if *refused >= sequence => Err(error.clone()),
            _ => Ok(false),
        }
    }
}
