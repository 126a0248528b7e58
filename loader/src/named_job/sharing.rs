//! A group's part in a named job, which other trainers may share, restore and skip.
//!
//! The group leases all that is todo, and hands back a part when another trainer asks. With 1,000
//! records in one lane, so that turns equal offsets:
//!
//! ```text
//! 1. acquire, grant     The group holds 0..1000, and starts to read.
//! 2. advance(400)       0..400 is consumed. The next heartbeat reports that.
//! 3. answered           Another trainer waits, so share_request() becomes Some(1).
//! 4. keep_until(700)    The ranks have agreed to stop at 700, and hand back 700..1000.
//! ```

use std::sync::Arc;

use croupier_plan::Lanes;
use croupier_proto::Error;
use croupier_proto::v1::{HeartbeatRequest, HeartbeatResponse, Verdict};
use rangemap::RangeSet;

use super::leases::{Leases, News};
use super::outcomes::{Failures, Outcome, Outcomes, covers, size};

#[derive(Debug)]
enum Activity {
    /// Whoever asks gets all but these offsets, which the caller has in hand.
    Paused(RangeSet<u64>),
    /// The caller waits for this many records.
    Acquiring(u64),
    Reading,
}

#[derive(Debug)]
pub(super) struct Sharing {
    activity: Activity,
    outcomes: Outcomes,
    /// What the caller was last told that it may read.
    granted: RangeSet<u64>,
    /// A lease is lost. The master's next deal will show whether the group regains its records.
    is_recovering: bool,
    /// All leases are gone, so the job may have been restored.
    may_be_restored: bool,
    /// The grant no longer holds.
    is_lost: bool,
    share_request: Option<u32>,
    explanation: String,
}

impl Sharing {
    pub fn new() -> Self {
        Self {
            activity: Activity::Paused(RangeSet::new()),
            outcomes: Outcomes::default(),
            granted: RangeSet::new(),
            is_recovering: false,
            may_be_restored: false,
            is_lost: false,
            share_request: None,
            explanation: String::new(),
        }
    }

    pub fn follow(&mut self, lanes: Arc<Lanes>, cursor: u64) {
        if !self.is_lost {
            self.outcomes.follow(lanes, cursor);
        }
    }

    pub fn advance(&mut self, cursor: u64, failed: Failures) {
        self.outcomes.advance(cursor, failed);
    }

    pub fn share_request(&self) -> Option<u32> {
        self.share_request
    }

    pub fn keep_until(&mut self, turn: u64) {
        self.share_request = None;
        let rest = self.outcomes.offsets_in(turn..u64::MAX);
        self.outcomes.set_outcome(&rest, &Outcome::HandedBack);
    }

    pub fn pause(&mut self, delivered: u64) {
        self.activity = Activity::Paused(self.outcomes.offsets_in(0..delivered));
    }

    /// Lets go of all leases, and of what was done with them.
    pub fn forget(&mut self, leases: &mut Leases) {
        leases.switch_pass(None);
        *self = Self::new();
    }

    /// The job is gone, or was created again with another data set.
    pub fn lose(&mut self, leases: &mut Leases) {
        leases.switch_pass(leases.pass());
        (self.outcomes, self.is_recovering) = (Outcomes::default(), false);
        (self.is_lost, self.share_request) = (true, Some(0));
    }

    pub fn acquire(&mut self, leases: &mut Leases, pass: u64, least: u64) {
        if leases.pass() != Some(pass) {
            self.forget(leases);
            leases.switch_pass(Some(pass));
        }
        self.outcomes.drop_lanes();
        self.granted.clear();
        self.activity = Activity::Acquiring(least.max(1));
        (self.is_lost, self.share_request) = (false, None);
    }

    /// What the last answer means for a caller that acquires. `None` if it must wait.
    pub fn grant(&mut self, leases: &Leases) -> Option<Result<Option<RangeSet<u64>>, Error>> {
        let (Activity::Acquiring(least), Some(standing), Some(pass)) =
            (&self.activity, leases.standing(), leases.pass())
        else {
            return Some(Ok(None));
        };
        let offsets = self.outcomes.open(leases.ranges());
        let is_enough = match standing.verdict() {
            Verdict::PassFinished => return Some(Ok(None)),
            verdict @ (Verdict::AllTasksFailed | Verdict::PassStalled) => {
                return verdict
                    .to_error(pass, standing.pass, &self.explanation)
                    .map(Err);
            }
            Verdict::NoMoreTasks => size(&offsets) >= *least || standing.awaits_commits,
            // The group holds all that it may.
            Verdict::Dealing => true,
            Verdict::Unspecified | Verdict::PassNotStarted => false,
        };
        (is_enough && leases.has_all_leases() && !offsets.is_empty()).then(|| {
            self.granted.clone_from(&offsets);
            self.activity = Activity::Reading;
            (self.is_lost, self.share_request) = (false, None);
            Ok(Some(offsets))
        })
    }

    /// The pass whose rest is to be skipped. `None` if someone else has moved the job meanwhile.
    pub fn pass_to_skip(&self, leases: &Leases) -> Result<Option<u64>, Error> {
        let standing = leases.standing().unwrap_or_default();
        if standing.verdict() == Verdict::AllTasksFailed {
            return Err(Error::AllTasksFailed(self.explanation.clone()));
        }
        Ok(leases
            .pass()
            .filter(|pass| *pass == standing.pass && !self.is_lost))
    }

    /// Whether the master has stored all that the group has done.
    pub fn is_synced(&self, leases: &Leases) -> bool {
        !self.is_recovering && !leases.has_unreported(&self.outcomes)
    }

    pub fn heartbeat(&self, leases: &mut Leases) -> HeartbeatRequest {
        let is_acquiring = matches!(self.activity, Activity::Acquiring(_));
        let wants = is_acquiring || self.is_recovering;
        let mut request = leases.heartbeat(&self.outcomes, wants);
        let unread = self.unread(leases);
        match self.activity {
            Activity::Acquiring(least) => {
                request.blocked = size(&unread) < least && !leases.is_full();
            }
            _ => request.spare = size(&unread),
        }
        request.hold &= !self.is_recovering && (!wants || leases.has_all_leases());
        request
    }

    /// What the group holds and the caller has not been given.
    fn unread(&self, leases: &Leases) -> RangeSet<u64> {
        let mut unread = self.outcomes.open(leases.ranges());
        if let Activity::Paused(in_hand) = &self.activity {
            in_hand
                .iter()
                .for_each(|range| unread.remove(range.clone()));
        }
        unread
    }

    /// Returns whether the next heartbeat should follow at once.
    pub fn answered(&mut self, leases: &Leases, news: &News, reply: HeartbeatResponse) -> bool {
        for (offsets, is_regained) in &news.dealt {
            // An outcome stands only in a regained lease. Other records must be read once more.
            let is_void = |outcome: &Outcome| !is_regained || *outcome == Outcome::HandedBack;
            self.outcomes.reopen(offsets, is_void);
        }
        self.may_be_restored |= news.has_lost_all;
        if self.is_recovering && (leases.has_all_leases() || !news.dealt.is_empty()) {
            self.recover(leases, news);
        }
        self.is_recovering |= news.has_lost;
        self.may_be_restored &= self.is_recovering;
        self.explanation = reply.explanation;
        let mut hands_back = false;
        // What is about to be handed back may be all that the others need.
        if reply.share_with > 0 && !self.is_handing_back(leases) {
            match self.activity {
                Activity::Reading => {
                    self.share_request = self.share_request.or(Some(reply.share_with))
                }
                Activity::Paused(_) => {
                    let unread = self.unread(leases);
                    self.outcomes.set_outcome(&unread, &Outcome::HandedBack);
                    hands_back = !unread.is_empty();
                }
                Activity::Acquiring(_) => {}
            }
        }
        hands_back || self.is_recovering || !news.dealt.is_empty()
    }

    fn is_handing_back(&self, leases: &Leases) -> bool {
        let mut parts = leases
            .ranges()
            .flat_map(|range| self.outcomes.within(range));
        parts.any(|(_, outcome)| *outcome == Outcome::HandedBack)
    }

    fn recover(&mut self, leases: &Leases, news: &News) {
        self.is_recovering = false;
        let held: RangeSet<_> = leases.ranges().cloned().collect();
        let to_read = self.outcomes.open(self.granted.iter());
        let is_covered = to_read.iter().all(|range| covers(&held, range));
        let is_regained = news.dealt.iter().any(|(_, is_regained)| *is_regained);
        // The master also calls a finished lease lost if its last report is sent twice.
        if is_covered && (is_regained || news.dealt.is_empty()) {
            return;
        }
        if self.may_be_restored && !is_regained {
            self.outcomes = Outcomes::default();
        }
        (self.is_lost, self.share_request) = (true, Some(0));
    }
}
