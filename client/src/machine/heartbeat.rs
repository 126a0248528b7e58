//! What the trainer tells the master, and what it makes of the answers.
//!
//! Each heartbeat carries the trainer's whole state, and only the answer to the latest counts. So
//! any may be lost, repeated or overtaken.

use croupier_proto::v1::{HeartbeatRequest, HeartbeatResponse, Lease, Verdict};
use croupier_proto::{Error, limits};

use super::lease::Held;
use super::{Answer, Machine, Millis};

/// A caller that loops on `next_record` counts as blocked for this long after each call.
const STILL_BLOCKED: Millis = 1500;

impl Machine {
    /// Whether it is a trainer yet. A client that only manages jobs sends no heartbeats.
    pub fn is_active(&self) -> bool {
        self.active
    }

    /// Whether the next heartbeat should not wait for a held reply.
    pub fn is_urgent(&self) -> bool {
        self.urgent
    }

    /// Whether a later heartbeat than `sequence` has been made.
    pub fn is_overtaken(&self, sequence: u64) -> bool {
        sequence != self.sequence
    }

    /// Asks for a heartbeat at once, and returns its number for [`confirms`](Self::confirms).
    pub fn flush(&mut self) -> u64 {
        self.wakes.link |= !self.active;
        self.active = true;
        self.hurry();
        self.sequence + 1
    }

    /// Whether the master has stored that heartbeat or a later one. Fails if it refused.
    pub fn confirms(&self, sequence: u64) -> Result<bool, Error> {
        match &self.answer {
            _ if self.confirmed >= sequence => Ok(true),
            Some(Answer {
                sequence: refused,
                outcome: Err(error),
            }) if *refused >= sequence => Err(error.clone()),
            _ => Ok(false),
        }
    }

    /// The next heartbeat. Send it once the last has an answer or has failed, or at once if the
    /// last may be held and this one is urgent.
    pub fn heartbeat(&mut self, now: Millis) -> HeartbeatRequest {
        self.sequence += 1;
        // Until one is answered, what was urgent in a lost heartbeat is urgent in the next.
        let hold = !std::mem::take(&mut self.urgent) && self.confirmed + 1 == self.sequence;
        for lease in self.leases.iter_mut().filter(|lease| lease.is_finished()) {
            lease.finished_in.get_or_insert(self.sequence);
        }
        HeartbeatRequest {
            job: self.settings.job.clone(),
            trainer: self.settings.trainer.to_string(),
            name: self.settings.name.clone(),
            sequence: self.sequence,
            pass: self.pass,
            newest_lease: self.newest_lease,
            leases: self.leases.iter_mut().map(Held::report).collect(),
            want: self.want() as u32,
            blocked: self.is_blocked(now),
            spare: self.untaken() - self.kept_when_sharing(1),
            hold,
            seen: self.seen,
            fingerprint: self
                .dataset
                .as_ref()
                .map(|dataset| dataset.fingerprint.clone())
                .unwrap_or_default(),
            closing: self.closing,
            crash: self.crash.clone(),
            reading_alone: Some(self.mix.alone.unwrap_or(0)),
            group: false,
        }
    }

    /// Takes the master's answer to heartbeat `sequence`. `Unavailable` is no answer.
    pub fn answered(&mut self, sequence: u64, answer: Result<HeartbeatResponse, Error>) {
        if self.is_overtaken(sequence) || sequence == self.confirmed {
            return;
        }
        let is_current = sequence > self.asked_after;
        match answer.and_then(|response| self.accept(sequence, response)) {
            Err(Error::Unavailable(_)) => {}
            Ok(explanation) => {
                let outcome = Ok((self.seen.unwrap_or_default(), explanation));
                self.answer = is_current.then_some(Answer { sequence, outcome });
            }
            Err(error) if is_current => {
                if matches!(error, Error::UnknownJob(_) | Error::DatasetMismatch(_)) {
                    self.drop_leases(|_| true);
                }
                self.answer = Some(Answer {
                    sequence,
                    outcome: Err(error),
                });
            }
            Err(_) => {}
        }
    }

    pub(super) fn is_blocked(&self, now: Millis) -> bool {
        self.starved_at.is_some_and(|at| now <= at + STILL_BLOCKED) && self.untaken() == 0
    }

    fn accept(&mut self, sequence: u64, response: HeartbeatResponse) -> Result<String, Error> {
        self.confirmed = sequence;
        self.seen = response.standing;
        if self.dataset.is_none() {
            self.dataset = response.dataset;
        }
        for ledger in response.failed_passes {
            if !self.failed_passes.contains(&ledger) {
                for ledgers in [&mut self.failed_passes, &mut self.untold_failures] {
                    if ledgers.len() == limits::LEDGERS {
                        ledgers.pop_front();
                    }
                    ledgers.push_back(ledger.clone());
                }
            }
        }
        let is_lost =
            |lease: &Held| lease.finished_in.is_none() && response.lost.contains(&lease.id);
        self.halted |= self.leases.iter().any(is_lost);
        if (self.leases.iter()).any(|lease| is_lost(lease) && lease.is_open()) {
            self.lost_open_records = true;
            self.mix.stop_any_wait_for_commits();
        }
        self.leases.iter_mut().for_each(Held::report_stored);
        self.wakes.readers |= self.unreadable.recheck(&response.read_by_others);
        // A restore has reopened a pass that was over, and the caller may never come back to it.
        self.halted |= self.was_told_pass_finished() && self.master_pass() <= self.pass;
        self.drop_leases(|lease| lease.finished_in.is_some() || is_lost(lease));
        for lease in response.leases {
            self.add(lease)?;
        }
        self.keep_to_quota();
        if response.share_with > 0 {
            let kept = self.kept_when_sharing(response.share_with.into());
            self.has_shared |= kept < self.untaken();
            self.keep_only(kept);
        }
        Ok(response.explanation)
    }

    fn was_told_pass_finished(&self) -> bool {
        let outcome = self.answer.as_ref().map(|answer| &answer.outcome);
        matches!(outcome, Some(Ok((standing, _))) if standing.verdict() == Verdict::PassFinished)
    }

    fn add(&mut self, lease: Lease) -> Result<(), Error> {
        if lease.id <= self.newest_lease {
            return Ok(());
        }
        self.newest_lease = lease.id;
        let is_wanted = self.pass == Some(lease.pass) && !self.halted;
        let mut held = Held::new(lease, &mut self.chunks)?;
        if !is_wanted {
            held.hand_back_undelivered();
            self.hurry();
        }
        self.leases.push(held);
        Ok(())
    }

    fn want(&self) -> usize {
        let unread = self.leases.iter().filter(|lease| lease.untaken > 0).count();
        let is_full = self
            .allowance()
            .is_some_and(|allowance| allowance <= self.untaken());
        if self.pass.is_none() || self.halted || is_full || (self.has_shared && unread > 0) {
            return 0;
        }
        (self.width() + self.ahead).saturating_sub(unread)
    }

    /// An equal share, and at least the caller's next batch, so that no range bounces for ever.
    /// A quota is already a share.
    fn kept_when_sharing(&self, others: u64) -> u64 {
        let untaken = self.untaken();
        if self.allowance().is_some() {
            return untaken;
        }
        let next_batch = self.batch_size.saturating_sub(self.gathered.len() as u64);
        untaken.div_ceil(others + 1).max(next_batch).min(untaken)
    }
}
