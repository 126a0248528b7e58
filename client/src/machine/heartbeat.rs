//! The master's side of the machine: what the trainer tells it, and what comes of the answers.
//!
//! Each heartbeat carries the trainer's whole state, and only the answer to the latest counts. So
//! any may be lost, repeated or overtaken.

use croupier_proto::Error;
use croupier_proto::v1::{HeartbeatRequest, HeartbeatResponse, Uncounted, Verdict};

use super::Machine;
use super::lease::HeldLease;
use super::link::{Hold, Outcome};
use super::time::Millis;

impl Machine {
    /// Whether the client has become a trainer. One that only manages jobs sends no heartbeats.
    pub fn is_active(&self) -> bool {
        self.link.is_active()
    }

    /// Whether the next heartbeat should not wait for a held reply.
    pub fn is_urgent(&self) -> bool {
        self.link.is_urgent()
    }

    /// Whether a later heartbeat than `sequence` has been made.
    pub fn is_overtaken(&self, sequence: u64) -> bool {
        sequence != self.link.sequence()
    }

    /// Asks for a heartbeat at once, and returns its number for [`confirms`](Self::confirms).
    pub fn flush(&mut self) -> u64 {
        self.link.flush()
    }

    /// Whether the master has stored heartbeat `sequence` or a later one. Fails if the master
    /// refused the heartbeat.
    pub fn confirms(&self, sequence: u64) -> Result<bool, Error> {
        self.link.confirms(sequence)
    }

    /// When to send the next heartbeat, even if the last is still under way. Ask again after each
    /// heartbeat, each answer and each [wake](super::Wakes::link).
    pub fn heartbeat_due_at(&mut self, now: Millis) -> Option<Millis> {
        self.link.due_at(now)
    }

    /// The next heartbeat. Send it when it is [due](Self::heartbeat_due_at).
    pub fn heartbeat(&mut self, now: Millis) -> HeartbeatRequest {
        let is_steady = self.link.update_pace(now) && self.link.verdict() == Some(Verdict::Dealing);
        let want = (self.pass).map_or(0, |_| {
            self.leases.wanted(self.interleaver.width(), is_steady)
        });
        let is_supplied = is_steady && want == 0 && self.has_untaken();
        let (sequence, hold) = self.link.begin_heartbeat(is_supplied);
        HeartbeatRequest {
            job: self.settings.job.clone(),
            trainer: self.settings.trainer.to_string(),
            name: self.settings.name.clone(),
            sequence,
            pass: self.pass,
            newest_lease: self.leases.newest(),
            leases: self.leases.reports(sequence),
            want: want as u32,
            blocked: self.delivery.is_blocked(now, &self.leases),
            spare: self.spare(1),
            hold: hold != Hold::No,
            hold_long: hold == Hold::Long,
            seen: self.link.seen(),
            fingerprint: self
                .dataset
                .as_ref()
                .map(|dataset| dataset.fingerprint.clone())
                .unwrap_or_default(),
            closing: self.closing,
            crash: self.crash.clone(),
            pace: Some(self.delivery.pace(now)),
            progress: Vec::new(),
            passes: self.passes,
            group: false,
            source: None,
            waits: None,
        }
    }

    /// Takes the master's answer to heartbeat `sequence`. `Unavailable` means that none came.
    pub fn answered(&mut self, sequence: u64, answer: Result<HeartbeatResponse, Error>) {
        if !self.link.awaits_answer_to(sequence) {
            return;
        }
        self.link.end_heartbeat(answer.as_ref().err());
        if matches!(answer, Err(Error::Unavailable(_))) {
            return;
        }
        let outcome = answer.and_then(|response| self.accept(response));
        let is_job_gone = matches!(
            outcome,
            Err(Error::UnknownJob(_) | Error::DatasetMismatch(_))
        );
        if self.link.keep_answer(outcome) && is_job_gone {
            self.abandon_leases();
        }
    }

    fn accept(&mut self, response: HeartbeatResponse) -> Outcome {
        self.link.confirm(response.standing);
        if let (None, Some(dataset)) = (&self.dataset, response.dataset) {
            self.set_dataset(dataset);
        }
        for ledger in response.failed_passes {
            self.failed_passes.insert(ledger);
        }
        self.take_verdicts(&response.uncounted, &response.lost);
        self.reading.recheck(&response.read_by_others);
        // A restore has reopened a pass that was over, and the caller may never come back to it.
        let was_over = self.link.verdict() == Some(Verdict::PassFinished);
        self.leases.is_prefetch_paused |= was_over && self.master_pass() <= self.pass;
        for lease in response.leases {
            (self.leases).add(lease, self.pass, &mut self.reading.chunks, &mut self.link)?;
        }
        if let spare @ 1.. = self.spare(response.share_with.into()) {
            self.leases.share(spare);
            self.leases_changed();
            self.link.make_urgent();
        }
        Ok((response.standing.unwrap_or_default(), response.explanation))
    }

    /// Notes the records that do not count for this trainer, and drops the leases that have nothing
    /// left to report.
    fn take_verdicts(&mut self, uncounted: &[Uncounted], lost: &[u64]) {
        for Uncounted { lease, spans } in uncounted {
            if let Some(lease) = self.leases.find(*lease) {
                let offsets = spans
                    .iter()
                    .flat_map(|span| lease.committable((*span).into()));
                self.uncounted.insert(lease, offsets);
            }
        }
        if (self.leases.iter()).any(|lease| lease.is_gathered() && lost.contains(&lease.id)) {
            self.drop_gathered();
        }
        self.leases.reports_stored(lost, &mut self.link);
        let master_pass = self.master_pass();
        // Once its pass is over, no commit of a lost lease can count.
        let is_spent = |lease: &HeldLease| {
            lease.is_lost
                && lease.is_reported()
                && (!lease.is_open() || Some(lease.pass) != master_pass)
        };
        for lease in self.leases.iter().filter(|lease| is_spent(lease)) {
            self.uncounted.insert(lease, lease.open_offsets());
        }
        self.drop_leases(|lease| lease.finished_in.is_some() || is_spent(lease));
    }

    fn spare(&self, others: u64) -> u64 {
        self.leases.spare(others, self.delivery.missing() as u64)
    }
}
